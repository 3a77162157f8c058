"""A tiny model on a mock hub, and a user who fetches it: the fixtures of the tests of downloads."""

import os
import subprocess
from pathlib import Path

import huggingface_hub
import pytest

from bench.checkpoints import write_checkpoint
from byte_tokenizers import byte_tokenizer
from mock_hub import MockHub, blob_name

NAME = "acme/tiny"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
TOKEN = "hf_mocktoken"
CONFIG = {
    "model_type": "gpt2",
    "architectures": ["GPT2LMHeadModel"],
    "vocab_size": 256,
    "n_embd": 64,
    "n_head": 2,
    "n_layer": 3,
    "n_positions": 32,
}
UNNEEDED = {
    "README.md": b"# Tiny",
    "pytorch_model.bin": b"pickled",
    "onnx/model.onnx": b"graph",
    "onnx/config.json": b"{}",
    "vocab.json": b"{}",
    "merges.txt": b"",
}
RUN = ("--ids", "1,2", "--max-tokens", "1", "--temperature", "0")


def make_files(folder, **options):
    write_checkpoint(CONFIG, folder, **options)
    byte_tokenizer(controls=[]).save(str(folder / "tokenizer.json"))
    (folder / "generation_config.json").write_text('{"do_sample": false}')
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return make_files(tmp_path_factory.mktemp("single"))


@pytest.fixture(scope="module")
def sharded_files(tmp_path_factory):
    return make_files(tmp_path_factory.mktemp("sharded"), shards=3, seed=1)


@pytest.fixture
def hub(files):
    with MockHub() as server:
        server.publish(NAME, files | UNNEEDED)
        yield server


class User:
    """Someone with an empty home folder, and no hub or proxy settings but the mock's address."""

    def __init__(self, telquel, home, endpoint):
        self.telquel = telquel
        self.home = home
        self.cache = home / ".cache/huggingface/hub"
        self.repository = self.cache / "models--acme--tiny"
        (home / "tmp").mkdir(parents=True)
        prefixes = ("HF_", "HUGGING", "TRANSFORMERS_", "XDG_", "SSL_")
        suffixes = ("_PROXY", "_CA_BUNDLE")
        inherited = [
            name for name in os.environ if name.startswith(prefixes) or name.upper().endswith(suffixes)
        ]
        self.env = dict.fromkeys(inherited) | {"HOME": home, "TMPDIR": home / "tmp", "HF_ENDPOINT": endpoint}
        self.env["TELQUEL_HUB_RETRIES"] = 2  # so that a lasting failure is reported within a second

    def call(self, *args, check=True, **env):
        return self.telquel(*args, env=self.env | env, cwd=self.home, check=check)

    def start(self, binary, *args, **options):
        env = {name: str(value) for name, value in (os.environ | self.env).items() if value is not None}
        return subprocess.Popen([binary, *args], env=env, cwd=self.home, stderr=subprocess.PIPE, **options)

    def run(self, name=NAME, **env):
        return self.call("run", name, *RUN, **env)

    def error(self, name=NAME, **env):
        """The one error line of a run that must fail."""
        result = self.run(name, check=False, **env)
        assert (result.returncode, result.stdout) == (1, ""), result.stderr
        *before, last = result.stderr.splitlines()
        assert last.startswith("telquel: error: ")
        assert not any("error" in line for line in before)
        return last

    def snapshot(self, revision="main", repository=None):
        repository = repository or self.repository
        folder = repository / "snapshots" / (repository / "refs" / revision).read_text()
        return {
            str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()
        }

    def blob(self, files, suffix=""):
        return self.repository / "blobs" / (blob_name(WEIGHTS, files[WEIGHTS]) + suffix)

    def python_download(self, hub, **options):
        folder = huggingface_hub.snapshot_download(
            NAME, cache_dir=self.cache, endpoint=hub.url, token=False, **options
        )
        return Path(folder)


@pytest.fixture
def user(telquel, tmp_path, hub):
    return User(telquel, tmp_path / "a hôme", hub.url)


def listed(hub, name):
    return next(entry for entry in hub.entries[hub.refs[NAME, "main"]] if entry["path"] == name)


def redirect_to(base):
    return lambda exchange, *_: exchange.reply(302, headers={"Location": base + exchange.path})


def mirror_of(hub):
    mirror = MockHub()
    mirror.refs, mirror.commits, mirror.entries = hub.refs, hub.commits, hub.entries
    return mirror
