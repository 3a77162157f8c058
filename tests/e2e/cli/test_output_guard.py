"""No output replaces an input, a file of a model, or another output."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import small_model
from common import HANG_SECONDS

RUN = ("run", "model", "--max-tokens", "2", "--threads", "1")
IDS = (*RUN, "--ids", "1,2,3")
# A command that ends where the name of its output goes, and the extension that it adds to other names.
OUTPUTS = {
    "oracle": ((*IDS, "--oracle"), ""),
    "taps": ((*IDS, "--taps"), ""),
    "logits": ((*IDS, "--dump-logits"), ".npy"),
    "layer": ((*IDS, "--dump-layer", "0", "--dump-layer-path"), ".npy"),
    "qkv": ((*IDS, "--dump-qkv", "0", "--dump-qkv-path"), ".npz"),
    "verify": (("verify", "model", "--against", "given.jsonl", "--html"), ""),
    "diff": (("diff", "given.jsonl", "given.jsonl", "--tokenizer", "model", "--html"), ""),
}
SNAPSHOT = f"hub/models--acme--tiny/snapshots/{'0' * 40}"
BLOB = f"hub/models--acme--tiny/blobs/{'1' * 40}"


@pytest.fixture(scope="module")
def given(telquel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("given")
    small_model.write(folder / "model")
    for name in ("model/README.md", "model/original/notes/a.txt", "prompt.txt", "template.jinja", BLOB):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("Some text")
    shutil.copytree(folder / "model", folder / "draft")
    shutil.copytree(folder / "model", folder / SNAPSHOT)
    (folder / "schema.json").write_text('{"type": "boolean"}')
    (folder / "empty.txt").touch()
    telquel(*IDS, "--ignore-eos", "--oracle", "given.jsonl", cwd=folder)
    return folder


@pytest.fixture
def folder(given, tmp_path):
    return shutil.copytree(given, tmp_path / "work")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def refusal(binary, folder):
    """The message of a command that must print nothing else, and change no file."""

    def run(*arguments, stdin=os.devnull):
        before = contents(folder)
        with (folder / stdin).open("rb") as source:
            result = subprocess.run(
                [binary, *arguments],
                stdin=source,
                cwd=folder,
                capture_output=True,
                text=True,
                timeout=HANG_SECONDS,
                check=False,
            )
        assert (result.returncode > 0, result.stdout) == (True, ""), result.stderr
        assert contents(folder) == before
        assert result.stderr.endswith("; choose another name\n")
        return result.stderr

    return run


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to], ids=["symbolic", "hard"])
@pytest.mark.parametrize("output", OUTPUTS)
def test_no_link_leads_an_output_to_a_file_of_the_model(refusal, folder, output, link):
    command, extension = OUTPUTS[output]
    shard = min(folder.glob("model/*.safetensors")).name
    for number, name in enumerate(("config.json", "merges.txt", "README.md", shard)):
        link(folder / f"{number}{extension}", folder / "model" / name)
        refusal(*command, str(number))


@pytest.mark.parametrize("flag", ["--oracle", "--taps"])
@pytest.mark.parametrize(
    ("options", "output"),
    [
        (("--ids", "1"), "model/config.json"),
        (("--ids", "1"), "draft/../model/./vocab.json"),
        (("--ids", "1"), "model/chat_template.jinja"),
        (("--ids", "1"), "model/original/notes/a.txt"),
        (("--ids", "1"), "model/tokenizer.json"),  # a new file, which would hide vocab.json
        (("--ids", "1"), "draft/config.json"),
        (("--ids", "1"), BLOB),
        (("--ids", "1"), f"{SNAPSHOT}/README.md"),
        (("--ids", "1", "--draft", "draft"), "draft/README.md"),
        (("--ids", "1", "--tokenizer", "draft"), "draft/README.md"),
        (("--ids", "1", "--json-schema", "schema.json"), "schema.json"),
        (("--prompt-from-ids", "given.jsonl"), "given.jsonl"),
        (("--ids", "1", "--force-decode-from-oracle", "given.jsonl"), "./given.jsonl"),
        (("--chat", "--prompt", "a", "--chat-template", "template.jinja"), "template.jinja"),
        (("--chat", "--prompt", "a", "--chat-template", "empty.txt"), "empty.txt"),
        ((), "prompt.txt"),
    ],
)
def test_run_keeps_what_it_reads_and_its_models(refusal, flag, options, output):
    assert output in refusal(*RUN, *options, flag, output, stdin="prompt.txt")


@pytest.mark.parametrize("name", ["tokenizer/tokenizer.json", "additional_chat_templates/default.jinja"])
def test_a_new_file_cannot_join_the_model_from_a_subfolder(refusal, folder, name):
    (folder / "model" / name).parent.mkdir()
    assert "would be read as a part of the model" in refusal(*IDS, "--oracle", f"model/{name}")


def test_two_outputs_cannot_share_a_file(refusal, folder):
    assert "another output" in refusal(*IDS, "--oracle", "new", "--taps", "model/../new")
    assert "another output" in refusal(*IDS, "--oracle", "new.npy", "--dump-logits", "new")
    (folder / "twin").hardlink_to(folder / "empty.txt")
    assert "another output" in refusal(*IDS, "--oracle", "twin", "--taps", "empty.txt")


def test_pipe_keeps_a_model_or_requests_named_like_its_dump(refusal, telquel, folder):
    small_model.write_for_pipe(folder / "logits.bin")
    refusal("pipe", "--model", "logits.bin", "--dump-logits")
    (folder / "logits.bin").rename(folder / "model.bin")
    (folder / "logits.bin").write_text("GEN a 2 1 1 1 5,6,7\n")
    refusal("pipe", "--dump-logits", stdin="logits.bin")
    (folder / "logits.bin").write_bytes(b"rawfloat{" * 4)  # as the ninth byte of safetensors is
    assert "DONE" in telquel("pipe", "--dump-logits", stdin="GEN a 2 1 1 1 5\n", cwd=folder).stdout


def test_save_replaces_the_loaded_chat_and_no_file_of_the_model(telquel, folder):
    def chat(lines):
        return telquel("chat", "model", "-n", 1, stdin=lines, cwd=folder, check=False)

    assert chat("a\n/save model/c.json\n/load model/c.json\nb\n/save model/c.json\n").returncode == 0
    assert "loaded 5 messages" in chat("/load model/c.json\n").stderr
    (folder / "model/CHAT_SYSTEM_PROMPT.txt").write_text("")
    before = contents(folder)
    result = chat("/save model/CHAT_SYSTEM_PROMPT.txt\n/save model/tokenizer.json\n")
    assert (result.stderr.count("choose another name"), contents(folder)) == (2, before)


@pytest.mark.parametrize("output", OUTPUTS)
def test_earlier_outputs_and_unrelated_files_are_replaced(telquel, folder, output):
    command, extension = OUTPUTS[output]
    (folder / f"old{extension}").write_text("old")
    for name in ("model/mine", "model/mine", "old"):
        telquel(*command, name, cwd=folder)
        assert (folder / f"{name}{extension}").stat().st_size > 100


SCRIPT = """
import pathlib

def load_model_bundle(checkpoint, torch, nn, F):
    pathlib.Path("schema.json").read_text()
    return nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 9))
"""


@pytest.mark.parametrize(
    "output",
    [
        "model/config.json",
        "model/README.md",
        "model/tokenizer.json",
        "link",
        "script.py",
        "schema.json",
        BLOB,
    ],
)
def test_the_python_recorder_keeps_its_inputs(folder, monkeypatch, capsys, output):
    from telquel.reference.__main__ import main

    monkeypatch.chdir(folder)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    (folder / "script.py").write_text(SCRIPT)
    (folder / "link").hardlink_to(folder / "model/README.md")
    before = contents(folder)
    command = ["model", "--architecture-script", "script.py", "--ids", "1,2", "--out"]
    assert main([*command, output]) == 1
    assert capsys.readouterr().err.endswith("; choose another name\n")
    assert contents(folder) == before
    for allowed in ("model/mine.safetensors", "model/mine.safetensors", "prompt.txt"):
        assert main([*command, allowed]) == 0
