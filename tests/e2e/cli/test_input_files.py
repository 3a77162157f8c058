"""Files as editors and shells save them give what clean ones do, or a message that names the cause."""

import json
import os
import re
import shutil
import socket
import subprocess

import pytest

import small_model
from common import ROOT
from small_model import MESSAGES, as_json

SAMPLE = ("--max-tokens", "12", "--ignore-eos", "--seed", "1", "--threads", "1")
RUN = ("run", "model", "--chat", "--prompt", "the café", *SAMPLE, "--oracle", "/dev/stdout")
# Each file, and a command whose output depends on it.
READERS = {
    "model/config.json": RUN,
    "model/generation_config.json": RUN,
    "model/model.safetensors.index.json": RUN,
    "model/vocab.json": RUN,
    "model/merges.txt": RUN,
    "model/added_tokens.json": RUN,
    "model/special_tokens_map.json": RUN,
    "model/tokenizer_config.json": RUN,
    "model/chat_template.jinja": RUN,
    "model/CHAT_SYSTEM_PROMPT.txt": RUN,
    "tokenizer.json": ("tokenize", "--tokenizer", "tokenizer.json", "--text", "the café"),
    "description.json": (*RUN, "--architecture", "description.json"),
    "schema.json": ("run", "model", "--ids", "1", "--json-schema", "schema.json", "--seed", "1"),
    "messages.json": ("tokenize", "model", "--messages", "messages.json"),
    "chat.json": ("tokenize", "model", "--messages", "chat.json"),
    "oracle.jsonl": ("verify", "model", "--against", "oracle.jsonl"),
    "text.txt": ("perplexity", "model", "--file", "text.txt"),
}
# In these, a blank line is part of the text; in the last, so is each line's end.
PROSE = ("model/chat_template.jinja", "model/CHAT_SYSTEM_PROMPT.txt", "text.txt")

ENCODINGS = {
    "UTF-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "two marks": lambda text: ("\ufeff" + text).encode("utf-8-sig"),
}
LINE_ENDS = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
}
BLANK_LINES = {"blank lines": lambda text: ("\n" + text).replace("\n", "\n\n \t\r\n").encode()}
UNREADABLE = {
    "UTF-16": lambda text: ("\ufeff" + text).encode("utf-16-le"),
    "big-endian UTF-16": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-le"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "UTF-16 appended to UTF-8": lambda text: text.encode() + "more\r\n".encode("utf-16-le"),
    "zeros after a power cut": lambda text: text.encode() + bytes(9),
}


@pytest.fixture(scope="module")
def clean(telquel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    small_model.write(folder / "model")
    small_model.write_for_pipe(folder / "model.bin")
    shutil.copy(ROOT / "examples/architectures/llama.json", folder / "description.json")
    tokenizer = json.loads((ROOT / "examples/byte-rewriter/step-00005000/tokenizer.json").read_bytes())
    for name, text in {
        "tokenizer.json": as_json(tokenizer),
        "schema.json": as_json({"enum": ["thé"]}),
        "messages.json": as_json({"messages": MESSAGES}),
        "text.txt": "the café\r\nis shut 🦀\n",
    }.items():
        (folder / name).write_bytes(text.encode())
    telquel("chat", "model", *SAMPLE, stdin="thé\n/save chat.json\n", cwd=folder)
    telquel("run", "model", "--ids", "1,2", *SAMPLE, "--oracle", "oracle.jsonl", cwd=folder)
    return folder


@pytest.fixture
def folder(clean, tmp_path):
    return shutil.copytree(clean, tmp_path / "copy")


@pytest.mark.parametrize("name", READERS)
def test_each_way_to_save_a_file_gives_the_same_result(telquel, folder, name):
    text = (folder / name).read_bytes().decode()
    expected = telquel(*READERS[name], cwd=folder).stdout
    ways = ENCODINGS | ({} if name == "text.txt" else LINE_ENDS) | ({} if name in PROSE else BLANK_LINES)
    for way, save in ways.items():
        (folder / name).write_bytes(save(text))
        assert telquel(*READERS[name], cwd=folder).stdout == expected, way


@pytest.mark.parametrize("name", READERS)
def test_what_cannot_be_read_is_named(telquel, folder, name):
    text = (folder / name).read_bytes().decode()
    for way, save in UNREADABLE.items():
        (folder / name).write_bytes(save(text))
        result = telquel(*READERS[name], cwd=folder, check=False)
        assert (result.returncode > 0, result.stdout) == (True, ""), way
        assert re.search(rf"{name} is not UTF-8 text: line \d+ .*; save it as UTF-8$", result.stderr), way
    if "é" in text:
        (folder / name).write_bytes(text.encode("cp1252", errors="replace"))
        error = telquel(*READERS[name], cwd=folder, check=False).stderr.splitlines()[-1]
        assert name in error
        assert "UTF-8" in error


def test_merges_in_another_encoding_are_called_that(telquel, clean, tmp_path):
    model = shutil.copytree(clean / "model", tmp_path / "model")
    (model / "merges.txt").write_bytes("caf é\n".encode("cp1252"))
    assert "merges.txt is not UTF-8" in telquel("tokenize", model, "--text", "a", check=False).stderr


def test_a_piped_description_serves_a_command_that_builds_the_model_twice(telquel, clean, tmp_path):
    for name, stdin in (("description.json", ""), ("/dev/stdin", (clean / "description.json").read_text())):
        trace = tmp_path / ("piped" if stdin else "named")
        telquel(
            "run",
            "model",
            "--ids",
            1,
            *SAMPLE,
            "--architecture",
            name,
            "--taps",
            trace,
            stdin=stdin,
            cwd=clean,
        )
    assert (tmp_path / "piped").read_bytes() == (tmp_path / "named").read_bytes()


def test_perplexity_says_that_it_scores_crlf_as_text(telquel, clean):
    for text, warns in (("a\r\nb\r\n", True), ("a\nb\n", False)):
        result = telquel("perplexity", clean / "model", "--file", "-", stdin=text)
        assert result.stdout.split()[:2] == ["Tokens", f"{len(text) - 1},"]  # all but the first
        assert ("standard input has CRLF line ends" in result.stderr) == warns


def test_the_clean_files_are_read_as_they_are_meant(telquel, clean):
    start = json.loads(telquel(*RUN, cwd=clean).stdout.splitlines()[0])
    system, user = "«system» Sé brief.\nBe kind.".encode(), "\n«user» ".encode()
    assert start["prompt_ids"] == [*system, 258, *user, 257, *" café".encode(), 258, 10]


@pytest.mark.parametrize("name", ["mes modèles (2) 🦀", os.fsdecode(b"mod\xe8les in Latin-1")])
def test_a_path_may_have_spaces_and_accents(telquel, clean, tmp_path, name):
    folder = shutil.copytree(clean, tmp_path / name)
    for command in set(READERS.values()):
        moved = [folder / word if word == "model" or word in READERS else word for word in command]
        output = telquel(*moved).stdout
        assert command[0] == "verify" or output == telquel(*command, cwd=clean).stdout
    model, trace, page = folder / "model", folder / f"{name}.safetensors", folder / f"{name}.html"
    telquel("run", model, "--ids", "1,2", *SAMPLE, "--taps", trace)
    for command in (("verify", model, "--against", trace, "--html", page), ("inspect", model)):
        assert json.loads(telquel(*command, "--json").stdout.encode())
    assert "mod" in page.read_text("utf-8")


def test_a_prompt_is_passed_on_byte_for_byte(telquel, clean, tmp_path):
    prompt = "\ufeff a\r\n\r\0e\u0301\u00a0\n\n".encode()
    (tmp_path / "prompt").write_bytes(prompt)
    oracle = telquel("run", "model", "--prefill-only", "--oracle", "/dev/stdout", stdin=prompt, cwd=clean)
    assert json.loads(oracle.stdout.splitlines()[0])["prompt_ids"] == list(prompt)
    ids = telquel("tokenize", clean / "model", "--file", tmp_path / "prompt").stdout
    assert ids == ",".join(map(str, prompt)) + "\n"


def test_an_argument_may_be_a_files_contents(telquel, clean):
    def run(ids, schema, **options):
        arguments = ("--ids", ids, "--json-schema", schema, "--oracle", "/dev/stdout")
        return telquel("run", clean / "model", *arguments, **options)

    output = run("\ufeff1, 2,\r\n\r\n3\r", '\ufeff{"const": 7}\r').stdout
    assert output.startswith('{"prompt_ids":[1,2,3],')
    in_utf16 = "1,2".encode("utf-16").replace(b"\0", b"")  # as a shell's $(cat FILE) leaves it
    assert "--ids is not UTF-8" in run(in_utf16, "{}", check=False).stderr


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("command", [("chat", "model"), ("pipe",)], ids=["chat", "pipe"])
def test_lines_in_a_wide_encoding_are_refused_and_not_passed_over(telquel, clean, command, encoding):
    result = telquel(*command, stdin="GEN a 1 1 1 1 5\r\n".encode(encoding), cwd=clean, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert "standard input is not UTF-8" in result.stderr


def test_standard_input_may_be_a_socket_as_node_gives_its_children(binary, clean):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(as_json(MESSAGES).encode())
        ours.shutdown(socket.SHUT_WR)
        command = [binary, "tokenize", "model", "--messages", "-", "--print-prompt"]
        prompt = subprocess.check_output(command, stdin=theirs, cwd=clean).decode()
    assert prompt == "«user» the café 🦀<end>\n"
