"""Hub names, against a mock hub, with huggingface_hub as the reference for the cache."""

import fcntl
import io
import json
import os
import resource
import shutil
import ssl
import struct
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub
import pytest
import safetensors.torch
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from bench.checkpoints import write_checkpoint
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
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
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


# Which files are fetched


def test_run_fetches_what_it_needs_and_no_more(user, hub, files):
    user.run()
    assert user.snapshot() == files
    assert hub.files_asked_for() == set(files)


def test_tokenize_fetches_no_weights(user, hub, files):
    ids = Tokenizer.from_str(files["tokenizer.json"].decode()).encode("héllo").ids
    result = user.call("tokenize", NAME, "--text", "héllo")
    assert hub.files_asked_for() == set(files) - {WEIGHTS}
    assert result.stdout.strip() == ",".join(map(str, ids))


def test_a_template_for_tools_is_fetched_and_used(user, hub, files):
    templates = {"chat_template.jinja": b"usual", "additional_chat_templates/tool_use.jinja": b"for tools"}
    hub.publish(NAME, files | templates)
    body = {"messages": [{"role": "user", "content": "a"}], "tools": [{"function": {"name": "f"}}]}
    (user.home / "body.json").write_text(json.dumps(body))
    for offline in ("0", "1"):
        result = user.call(
            "tokenize", NAME, "--messages", "body.json", "--print-prompt", HF_HUB_OFFLINE=offline
        )
        assert result.stdout == "for tools"


def test_a_shipped_encoder_is_fetched_without_its_tests_even_into_an_older_cache(user, hub, files):
    encoder = {"encoding/encoding_tiny.py": b"A = 'a'"}
    others = ("encoding/test_encoding_tiny.py", "encoding/tests/test_input_1.json", "inference/model.py")
    hub.publish(NAME, files | encoder | dict.fromkeys(others, b"unneeded"))
    user.python_download(hub, allow_patterns=list(files))
    user.run()
    assert user.snapshot() == files | encoder


def test_only_the_shards_in_the_index_are_fetched(user, hub, sharded_files):
    others = {
        "model-00009-of-00009.safetensors": b"stale",
        "consolidated.safetensors": b"twin",
        "params.json": b"{}",
    }
    hub.publish(NAME, sharded_files | others)
    user.run()
    assert user.snapshot() == sharded_files
    assert hub.files_asked_for() == set(sharded_files)


@pytest.mark.parametrize("shards", [1, 2])
def test_pytorch_weights_are_fetched_when_there_are_no_others(user, hub, files, shards):
    expected = user.run().stdout
    state = safetensors.torch.load(files[WEIGHTS])
    names = ["pytorch_model.bin"] if shards == 1 else [f"pytorch_model-{i}.bin" for i in range(shards)]
    weight_map = {tensor: names[i % shards] for i, tensor in enumerate(state)}
    pickled = {name: data for name, data in files.items() if name != WEIGHTS}
    for name in names:
        torch.save({key: state[key] for key in state if weight_map[key] == name}, written := io.BytesIO())
        pickled[name] = written.getvalue()
    if shards > 1:
        pickled["pytorch_model.bin.index.json"] = json.dumps({"weight_map": weight_map}).encode()
    hub.publish("acme/old", pickled | {"training_args.bin": b"unneeded"})
    assert "gpt2" in user.call("inspect", "acme/old").stdout
    assert user.snapshot(repository=user.cache / "models--acme--old") == pickled
    assert user.run("acme/old", HF_HUB_OFFLINE=1).stdout == expected


def test_a_repository_without_usable_weights_is_refused_before_any_download(user, hub, files):
    hub.publish(NAME, {"config.json": files["config.json"], "model.onnx": b"graph"})
    error = user.error()
    assert "no model.safetensors" in error
    assert "model.onnx" in error
    assert not hub.files_asked_for()


@pytest.mark.parametrize("revision", ["v1.0", "refs/pr/7"])
def test_a_revision_is_fetched_and_recorded(user, hub, sharded_files, revision):
    hub.publish(NAME, sharded_files, revision)
    user.run(f"{NAME}@{revision}")
    assert user.snapshot(revision) == sharded_files


def test_a_commit_needs_no_request_once_cached(user, hub):
    name = f"{NAME}@{hub.refs[NAME, 'main']}"
    user.run(name)
    hub.requests.clear()
    user.run(name)
    assert not hub.requests
    assert not (user.repository / "refs").exists()


def test_a_bare_name_follows_the_hubs_redirect_with_its_token(user, hub, files):
    def rename(exchange):
        if NAME in exchange.path:
            hub.serve(exchange)
        else:
            exchange.reply(307, b"moved", {"Location": exchange.path.replace("/tiny/", f"/{NAME}/")})

    hub.on_request = rename
    user.run("tiny", HF_TOKEN=TOKEN)
    assert user.snapshot(repository=user.cache / "models--tiny") == files
    assert {request.headers.get("authorization") for request in hub.requests} == {f"Bearer {TOKEN}"}


@pytest.mark.parametrize(
    "path",
    ["./tiny", "/no/tiny", "../tiny", "~/tiny", "a/b/c", "tiny/", "model.safetensors", "tmp/tiny", "a b"],
)
def test_a_mistyped_path_makes_no_request(user, hub, path):
    assert f"'{path}': no such file or folder" in user.error(path)
    assert not hub.requests


def test_a_folder_named_after_the_owner_is_passed_by_naming_the_branch(user, files):
    (user.home / "acme").mkdir()
    assert f"write {NAME}@main" in user.error()
    user.run(f"{NAME}@main")
    assert user.snapshot() == files


# Headers alone


def with_padded_header(data, padding):
    (length,) = struct.unpack_from("<Q", data)
    return struct.pack("<Q", length + padding) + b"{" + b" " * padding + data[9:]


@pytest.mark.parametrize("padding", [0, 100_000])
def test_inspect_reads_headers_and_leaves_no_weights_behind(user, hub, files, padding):
    weights = with_padded_header(files[WEIGHTS], padding)
    hub.publish(NAME, files | {WEIGHTS: weights})
    result = user.call("inspect", NAME)
    header_size = 8 + struct.unpack_from("<Q", weights)[0]
    assert sum(request.bytes_sent for request in hub.requests_for(WEIGHTS)) == max(header_size, 65536)
    assert set(user.snapshot()) == set(files) - {WEIGHTS}
    assert len(list((user.repository / "blobs").iterdir())) == len(files) - 1
    assert not list((user.home / "tmp").iterdir())
    assert "gpt2" in result.stdout


def test_inspect_joins_cached_shards_with_remote_headers(user, hub, sharded_files):
    first, *others = sorted(name for name in sharded_files if name.endswith(".safetensors"))
    hub.publish(NAME, sharded_files)
    user.python_download(hub, allow_patterns=[first, "*.json"])
    hub.requests.clear()
    user.call("inspect", NAME)
    assert hub.files_asked_for() == set(others)


def test_a_killed_inspect_leaves_nothing_that_passes_for_weights(binary, user, hub, sharded_files):
    *_, last = sorted(name for name in sharded_files if name.endswith(".safetensors"))
    hub.publish(NAME, sharded_files)
    asked = threading.Event()
    hub.on_file[last] = lambda *_: (asked.set(), hub.closing.wait())
    with user.start(binary, "inspect", NAME) as process:
        assert asked.wait(120)
        process.kill()
    left = list(user.home.glob("tmp/*/*.safetensors"))
    assert len(left) == 2
    assert all(path.is_symlink() and path.readlink().is_relative_to("/proc/self") for path in left)


# The cache


def test_a_cached_model_makes_no_request(user, hub):
    first = user.run().stdout
    hub.requests.clear()
    assert user.run().stdout == first
    user.call("inspect", NAME)
    user.call("tokenize", NAME, "--text", "a")
    assert not hub.requests


def test_naming_the_branch_updates_and_a_failed_update_keeps_the_old_model(user, hub, files, sharded_files):
    user.run()
    hub.publish(NAME, sharded_files)
    hub.on_file["model-00003-of-00003.safetensors"] = lambda exchange, _: exchange.reply(403)
    assert "using the cached copy" in user.run(f"{NAME}@main").stderr
    assert user.snapshot() == files
    hub.on_file.clear()
    hub.requests.clear()
    user.run(f"{NAME}@main")
    assert user.snapshot() == sharded_files
    assert len(hub.files_asked_for()) == 1


def test_updating_the_tokenizer_alone_does_not_hide_a_whole_model(user, hub, files, sharded_files):
    user.run()
    hub.publish(NAME, sharded_files)
    user.call("tokenize", f"{NAME}@main", "--text", "a")
    assert user.snapshot() == files
    user.run(HF_HUB_OFFLINE="1")


def test_the_cache_serves_when_the_hub_is_down(user, hub):
    first = user.run().stdout
    hub.requests.clear()
    hub.on_request = lambda exchange: exchange.reply(503)
    result = user.run(f"{NAME}@main")
    assert result.stdout == first
    assert "using the cached copy" in result.stderr
    assert len(hub.requests) == 1


def test_offline_uses_the_cache_or_says_why_not(user, hub):
    user.call("tokenize", NAME, "--text", "a")
    hub.requests.clear()
    assert "unset HF_HUB_OFFLINE" in user.error(HF_HUB_OFFLINE="1")
    assert not hub.requests
    first = user.run().stdout
    hub.requests.clear()
    assert user.run(f"{NAME}@main", HF_HUB_OFFLINE="true").stdout == first
    assert not hub.requests


def test_offline_warns_of_an_optional_file_that_is_missing(user, hub):
    user.python_download(hub, ignore_patterns=["generation_config.json"])
    assert "lacks generation_config.json" in user.run(HF_HUB_OFFLINE="1").stderr


def test_python_reads_what_we_wrote(user, hub, files):
    user.run()
    hub.requests.clear()
    folder = user.python_download(hub, allow_patterns=list(files), local_files_only=True)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == files
    report = huggingface_hub.scan_cache_dir(user.cache)
    assert not report.warnings
    assert [(repo.repo_id, repo.nb_files, set(repo.refs)) for repo in report.repos] == [
        (NAME, len(files), {"main"})
    ]
    user.python_download(hub)
    assert hub.files_asked_for() <= set(UNNEEDED)


def test_the_layout_is_the_one_python_writes(telquel, tmp_path, user, hub, files):
    def layout(cache):
        def content(path):
            if path.is_symlink():
                return path.readlink()
            return json.loads(path.read_text()) if path.parent.name == "trees" else path.read_bytes()

        return {
            path.relative_to(cache): content(path) for path in cache.glob("models--*/**/*") if path.is_file()
        }

    python_user = User(telquel, tmp_path / "python", hub.url)
    python_user.python_download(hub, allow_patterns=list(files))
    user.run()
    assert layout(user.cache) == layout(python_user.cache)
    locks = [
        {path.relative_to(one.cache) for path in one.cache.glob(".locks/*/*")} for one in (user, python_user)
    ]
    assert locks[0] == locks[1]


@pytest.mark.parametrize("has_listing", [True, False])
def test_we_read_what_python_wrote(user, hub, files, has_listing):
    user.python_download(hub, allow_patterns=list(files))
    if not has_listing:
        shutil.rmtree(user.repository / "trees")
    hub.requests.clear()
    user.run(HF_HUB_OFFLINE="1")
    user.run()
    assert not hub.files_asked_for()
    assert bool(hub.requests) != has_listing


def test_truncated_weights_are_fetched_again_and_an_edited_config_is_kept(user, hub, files):
    user.run()
    os.truncate(user.blob(files), 1000)
    edited = files["config.json"] + b"\n\n"
    next(user.repository.glob("snapshots/*/config.json")).write_bytes(edited)
    user.run()
    assert user.snapshot() == files | {"config.json": edited}


@pytest.mark.parametrize("damaged", ["refs/main", "trees/*.json"])
def test_damaged_bookkeeping_is_rebuilt(user, hub, files, damaged):
    user.run()
    path = next(user.repository.glob(damaged))
    original = path.read_bytes()
    path.write_text("../../..")
    hub.requests.clear()
    user.run()
    assert path.read_bytes() == original
    assert not hub.files_asked_for()


def test_a_cache_that_cannot_be_written_names_the_way_out(user):
    (user.home / "file").touch()
    assert "set HF_HUB_CACHE" in user.error(HF_HUB_CACHE=user.home / "file/hub")


def test_a_model_larger_than_the_disk_is_refused_before_it_starts(user, hub):
    listed(hub, WEIGHTS)["size"] = 2**43
    assert shutil.disk_usage(user.home).free < 2**43
    assert "the download needs 8.8 TB" in user.error()
    assert not hub.requests_for(WEIGHTS)


# Broken transfers


def test_a_connection_that_keeps_breaking_is_resumed(user, hub, files):
    hub.on_file[WEIGHTS] = lambda exchange, data: exchange.reply_file(data, cut_after=120_000)
    user.run()
    assert user.snapshot() == files
    assert sum(request.bytes_sent for request in hub.requests_for(WEIGHTS)) == len(files[WEIGHTS])


def test_the_next_run_resumes_a_failed_download(user, hub, files):
    def fail_after_a_start(exchange, data):
        exchange.reply_file(data, cut_after=0 if "Range" in exchange.headers else 5000)

    hub.on_file[WEIGHTS] = fail_after_a_start
    assert f"cannot fetch {WEIGHTS}" in user.error()
    assert not user.blob(files).exists()
    assert user.blob(files, ".incomplete").read_bytes() == files[WEIGHTS][:5000]
    hub.on_file.clear()
    user.run()
    assert user.snapshot() == files
    assert hub.requests_for(WEIGHTS)[-1].bytes_sent == len(files[WEIGHTS]) - 5000


def test_an_update_that_runs_out_of_room_keeps_the_old_model_and_resumes(binary, user, hub, files):
    old = user.run().stdout
    newer = files | {WEIGHTS: files[WEIGHTS][:-4] + bytes(4)}
    hub.publish(NAME, newer)
    options = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (70_000, 70_000))}
    process = user.start(binary, "run", f"{NAME}@main", *RUN, stdout=subprocess.PIPE, text=True, **options)
    output, log = process.communicate()
    assert (process.returncode, output) == (0, old)
    assert ".incomplete: File too large" in log
    assert user.snapshot() == files
    assert not user.blob(newer).exists()
    user.run(f"{NAME}@main")
    assert user.snapshot() == newer
    assert hub.requests_for(WEIGHTS)[-1].headers["range"].startswith("bytes=70000-")


def test_a_process_that_was_waiting_takes_over_from_one_that_is_killed(binary, user, hub, files):
    stalled = threading.Event()

    def stall_once(exchange, data):
        del hub.on_file[WEIGHTS]
        exchange.reply_file(data, cut_after=5000)
        stalled.set()
        hub.closing.wait()

    hub.on_file[WEIGHTS] = stall_once
    with user.start(binary, "run", NAME, *RUN) as first:
        assert stalled.wait(120)
        with user.start(binary, "run", NAME, *RUN, stdout=subprocess.DEVNULL) as second:
            assert any(b"waiting for another process" in line for line in second.stderr)
            assert not user.blob(files).exists()
            first.kill()
            second.communicate()
    assert second.returncode == 0
    assert user.snapshot() == files


@pytest.mark.parametrize("partial", ["good", "whole", "damaged", "too long"])
@pytest.mark.parametrize("honours_ranges", [True, False])
def test_any_leftover_ends_as_the_right_file(user, hub, files, partial, honours_ranges):
    weights = files[WEIGHTS]
    leftover = user.blob(files, ".incomplete")
    leftover.parent.mkdir(parents=True)
    contents = {"good": weights[:70_001], "whole": weights, "damaged": b"x" * 999, "too long": weights + b"x"}
    leftover.write_bytes(contents[partial])
    if not honours_ranges:
        hub.on_file[WEIGHTS] = lambda exchange, data: exchange.reply(200, data)
    user.run()
    assert user.snapshot() == files
    assert not leftover.exists()


def test_a_stalled_connection_is_dropped_and_resumed(user, hub, files):
    def stall_once(exchange, data):
        del hub.on_file[WEIGHTS]
        exchange.reply_file(data, cut_after=5000)
        hub.closing.wait()

    hub.on_file[WEIGHTS] = stall_once
    user.run(HF_HUB_DOWNLOAD_TIMEOUT="1")
    assert user.snapshot() == files
    assert hub.requests_for(WEIGHTS)[-1].headers["range"].startswith("bytes=5000-")


def test_a_passing_server_error_is_retried(user, hub, files):
    statuses = [503, 429]
    hub.on_request = lambda exchange: exchange.reply(statuses.pop()) if statuses else hub.serve(exchange)
    user.run()
    assert user.snapshot() == files


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        (WEIGHTS, lambda data: data[:-1] + bytes([data[-1] ^ 1]), "arrived damaged"),
        ("config.json", lambda data: data.replace(b"gpt2", b"gpt3"), "arrived damaged"),
        (WEIGHTS, lambda data: data + b"x", "longer than its listed"),
        (WEIGHTS, lambda data: data[:-1], "it ended after"),
    ],
)
def test_wrong_bytes_never_get_the_files_name(user, hub, files, name, change, cause):
    hub.on_file[name] = lambda exchange, data: exchange.reply(200, change(data))
    error = user.error()
    assert name in error
    assert cause in error
    assert not (user.repository / "blobs" / blob_name(name, files[name])).exists()
    assert not list(user.repository.glob(f"snapshots/*/{name}"))
    hub.on_file.clear()
    user.run()
    assert user.snapshot() == files


def test_a_range_that_was_not_asked_for_is_refused(user, hub):
    hub.on_file[WEIGHTS] = lambda exchange, data: exchange.reply(
        206, data[9:], {"Content-Range": "bytes 9-99/*"}
    )
    assert "not the one asked for" in user.error()


def test_two_processes_download_each_file_once(user, hub, files):
    both_are_here = threading.Barrier(2)

    def meet_at_the_first_request(exchange):
        if "/revision/" in exchange.path:
            both_are_here.wait(timeout=60)
        hub.serve(exchange)

    hub.on_request = meet_at_the_first_request
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: user.run().stdout, range(2))
    assert first == second
    assert user.snapshot() == files
    assert [len(hub.requests_for(name)) for name in files] == [1] * len(files)


def test_pythons_lock_is_waited_for(binary, user, hub, files):
    lock = user.cache / ".locks" / user.repository.name / user.blob(files, ".lock").name
    lock.parent.mkdir(parents=True)
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        process = user.start(binary, "run", NAME, *RUN)
        watchdog = threading.Timer(120, process.kill)
        watchdog.start()
        waited = any(b"waiting for another process" in line for line in process.stderr)
        user.blob(files).write_bytes(files[WEIGHTS])
    process.communicate()
    watchdog.cancel()
    assert waited
    assert process.returncode == 0
    assert not hub.requests_for(WEIGHTS)


# Refusals


@pytest.mark.parametrize(
    ("status", "code", "token", "words"),
    [
        (401, "RepoNotFound", None, ["HTTP 401", "check the name", "HF_TOKEN"]),
        (404, "RepoNotFound", TOKEN, ["HTTP 404", "check the name"]),
        (401, "", TOKEN, ["the token was refused"]),
        (403, "", TOKEN, ["HTTP 403", "HF_TOKEN"]),
        (401, "GatedRepo", None, ["is gated", "ask for access", "HF_TOKEN"]),
        (403, "GatedRepo", TOKEN, ["is gated", "ask for access"]),
        (500, "", None, ["HTTP 500", "try again later"]),
    ],
)
def test_a_refusal_names_the_way_out(user, hub, status, code, token, words):
    headers = {"X-Error-Code": code, "X-Error-Message": "no \x1b[31m"}
    hub.on_request = lambda exchange: exchange.reply(status, b"<html>\nno\n</html>", headers)
    error = user.error(HF_TOKEN=token)
    assert [word for word in [NAME, *words] if word not in error] == []
    assert TOKEN not in error
    assert "\x1b" not in error
    assert not user.cache.exists()


def test_a_hidden_hash_means_gated_and_is_not_remembered(user, hub, files):
    entry = listed(hub, WEIGHTS)["lfs"]
    real, entry["oid"] = entry["oid"], "*" * 64
    assert "is gated" in user.error()
    entry["oid"] = real
    user.run()
    assert user.snapshot() == files


def test_an_unknown_revision_is_named(user):
    assert f"{NAME} has no revision 'v9'" in user.error(f"{NAME}@v9")


def test_a_hub_that_hangs_up_is_named(user, hub):
    hub.on_request = lambda exchange: setattr(exchange, "close_connection", True)
    assert f"cannot fetch {NAME} from {hub.url}" in user.error()


def test_a_login_page_is_not_taken_for_the_hub(user, hub):
    hub.on_request = lambda exchange: exchange.reply(200, b"<html>\nSign in\n</html>")
    assert "check HF_ENDPOINT" in user.error()


def test_a_redirect_loop_ends(user, hub):
    hub.on_request = redirect_to(hub.url)
    assert "redirects without end" in user.error()


# Names that point outside the cache


def assert_wrote_only_in_the_repository(user):
    allowed = (user.repository, user.cache / ".locks" / user.repository.name, user.cache / "CACHEDIR.TAG")
    written = [path for path in user.home.parent.rglob("*") if not path.is_dir()]
    assert [path for path in written if not any(path.is_relative_to(place) for place in allowed)] == []


@pytest.mark.parametrize(
    "shard", ["../../../x.safetensors", "{home}/x.safetensors", "a\nb.safetensors", "x.bin"]
)
def test_an_index_may_name_only_the_repositorys_safetensors(user, hub, files, shard):
    shard = shard.format(home=user.home)
    index = json.dumps({"weight_map": {"wte.weight": shard}}).encode()
    hub.publish(NAME, {"config.json": files["config.json"], INDEX: index, shard: files[WEIGHTS]})
    assert "not one of the repository's safetensors files" in user.error()
    assert user.call("inspect", NAME, check=False).returncode == 1
    assert hub.files_asked_for() == {"config.json", INDEX}
    assert_wrote_only_in_the_repository(user)


@pytest.mark.parametrize(
    ("key", "value"), [("oid", "../../../" + "x" * 31), ("size", -1), ("size", 2**64 - 1)]
)
def test_an_invalid_entry_is_refused(user, hub, key, value):
    listed(hub, "config.json")[key] = value
    assert "'config.json' with an invalid size" in user.error()
    assert_wrote_only_in_the_repository(user)


def test_an_invalid_commit_is_refused(user, hub):
    hub.refs[NAME, "main"] = "../../../" + "x" * 31
    assert "did not answer with a commit" in user.error()
    assert not user.cache.exists()


def test_a_redirect_to_a_local_file_is_refused(user, hub, files):
    (user.home / "weights").write_bytes(files[WEIGHTS])
    hub.on_file[WEIGHTS] = lambda exchange, _: exchange.reply(
        302, headers={"Location": (user.home / "weights").as_uri()}
    )
    assert "not HTTP or HTTPS" in user.error()


# Tokens, proxies and certificates


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_goes_to_the_hub_and_not_to_where_it_redirects(user, hub, files, source):
    if source == "file":
        user.cache.mkdir(parents=True)
        (user.cache.parent / "token").write_text(TOKEN + "\n")
    with mirror_of(hub) as store:
        hub.on_file[WEIGHTS] = redirect_to(store.url)
        store.on_file[WEIGHTS] = lambda exchange, data: exchange.reply_file(data, cut_after=400_000)
        user.run(HF_TOKEN=TOKEN if source == "variable" else None)
    assert user.snapshot() == files
    assert {request.headers.get("authorization") for request in hub.requests} == {f"Bearer {TOKEN}"}
    assert [request.headers.get("authorization") for request in store.requests] == [None, None]


def test_the_token_does_not_follow_a_listing_to_another_port(user, hub):
    with mirror_of(hub) as other:
        hub.url = other.url  # which the links to later pages are made from
        user.run(HF_TOKEN=TOKEN)
    assert {request.headers.get("authorization") for request in other.requests} == {None}


def test_a_token_cannot_add_a_header(user, hub):
    error = user.error(HF_TOKEN=f"{TOKEN}\r\nX-Extra: 1")
    assert "check HF_TOKEN" in error
    assert TOKEN not in error
    assert not hub.requests


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
def test_a_proxy_is_used(user, hub, files, variable):
    with mirror_of(hub) as proxy:
        user.run(**{variable: proxy.url})
    assert user.snapshot() == files
    assert proxy.requests[0].target.startswith(f"{hub.url}/api/")
    assert not hub.requests


def test_no_proxy_is_honoured(user, hub, files):
    with mirror_of(hub) as proxy:
        user.run(http_proxy=proxy.url, no_proxy="127.0.0.1")
    assert user.snapshot() == files
    assert not proxy.requests


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """A self-signed certificate for the loopback address, with its key in the same file."""
    path = tmp_path_factory.mktemp("tls") / "hub.pem"
    request = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=mock"
    )
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    command = [*request.split(), *names, "-keyout", "-"]
    path.write_bytes(subprocess.run(command, check=True, capture_output=True).stdout)
    return path


@pytest.fixture
def secure_hub(certificate, files):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    with MockHub(context) as server:
        server.publish(NAME, files)
        yield server


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_a_private_certificate_is_trusted_only_when_named(user, secure_hub, certificate, files, variable):
    assert "set SSL_CERT_FILE" in user.error(HF_ENDPOINT=secure_hub.url)
    assert not secure_hub.requests
    user.run(HF_ENDPOINT=secure_hub.url + "/", **{variable: certificate})
    assert user.snapshot() == files


def test_https_is_not_given_up_for_a_redirect(user, hub, secure_hub, certificate):
    secure_hub.on_request = redirect_to(hub.url)
    assert "not HTTPS" in user.error(HF_ENDPOINT=secure_hub.url, SSL_CERT_FILE=certificate)
    assert not hub.requests


# The real hub


def test_real_files_equal_pythons(telquel, hub_model, tmp_path):
    name = "distilbert/distilgpt2"
    reference = hub_model(name, ["*.json"])
    assert "gpt2" in telquel("inspect", name, env={"HF_HUB_CACHE": tmp_path}).stdout
    snapshot = tmp_path / "models--distilbert--distilgpt2/snapshots" / reference.name
    for file in ("config.json", "tokenizer.json"):
        assert (snapshot / file).readlink() == (reference / file).readlink()
        assert (snapshot / file).read_bytes() == (reference / file).read_bytes()
    assert not (snapshot / WEIGHTS).exists()
