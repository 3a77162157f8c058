"""Nothing is lost to a full disk, a kill or a closed pipe. Downloads are in test_hub_failures.py."""

import os
import resource
import signal
import subprocess
from pathlib import Path

import pytest

import small_model
from common import HANG_SECONDS, subcommands

RUN = ("run", "model", "--ids", "1,2,3", "--max-tokens", "4", "--ignore-eos", "--seed", "1", "--threads", "1")
REQUEST = b"GEN a 2 1 1 1 5,6,7\n"
# What is written, the command, and its standard input.
WRITERS = {
    "oracle.jsonl": ((*RUN, "--oracle", "oracle.jsonl"), b""),
    "taps.safetensors": ((*RUN, "--taps", "taps.safetensors"), b""),
    "logits.npy": ((*RUN, "--dump-logits", "logits.npy"), b""),
    "layer.npy": ((*RUN, "--dump-layer", "0", "--dump-layer-path", "layer.npy"), b""),
    "qkv.npz": ((*RUN, "--dump-qkv", "0", "--dump-qkv-path", "qkv.npz"), b""),
    "verify.html": (("verify", "model", "--against", "given.jsonl", "--html", "verify.html"), b""),
    "diff.html": (("diff", "given.jsonl", "given.jsonl", "--html", "diff.html"), b""),
    "chat.json": (("chat", "model", "--max-tokens", "1"), b"a" * 200 + b"\n/save chat.json\n"),
    "logits.bin": (("pipe", "--dump-logits"), REQUEST),
}
PRINTERS = {
    "--help": (("--help",), b""),
    "--version": (("--version",), b""),
    "run": (RUN, b""),
    "chat": (("chat", "model", "--max-tokens", "1"), b"one\ntwo\n"),
    "serve": (("serve", "model", "--port", "0", "--context", "64"), b""),
    "rewrite": (("rewrite", "model", "--prompt", "a", "--max-new-tokens", "2"), b""),
    "tokenize": (("tokenize", "model", "--text", "a"), b""),
    "inspect": (("inspect", "model"), b""),
    "verify": (("verify", "model", "--against", "given.jsonl"), b""),
    "diff": (("diff", "given.jsonl", "given.jsonl"), b""),
    "perplexity": (("perplexity", "model", "--file", "-"), b"some text"),
    "bench": (("bench", "model", "-p", "1", "-n", "1", "-r", "1"), b""),
    "devices": (("devices",), b""),
    "pipe": (("pipe",), REQUEST),
    "completion": (("completion", "bash"), b""),
}


@pytest.fixture(scope="module")
def given(telquel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("given")
    small_model.write(folder / "model")
    small_model.write_for_pipe(folder / "model.bin")
    telquel(*RUN, "--oracle", "given.jsonl", cwd=folder)
    return folder


@pytest.fixture
def folder(given, tmp_path):
    for path in given.iterdir():
        (tmp_path / path.name).symlink_to(path)
    return tmp_path


@pytest.fixture
def call(binary, folder):
    def run(arguments, stdin=b"", **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        return subprocess.run(
            [binary, *arguments], input=stdin, cwd=folder, timeout=HANG_SECONDS, check=False, **pipes
        )

    return run


def written(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.is_symlink()}


def errors(result):
    return [line for line in result.stderr.decode().splitlines() if line.startswith("telquel: error: ")]


def limit_files(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


@pytest.mark.parametrize("name", WRITERS)
def test_a_write_that_runs_out_of_room_leaves_the_old_file_or_none(call, folder, name):
    call(*WRITERS[name], preexec_fn=limit_files(100))
    assert written(folder) == {}
    assert call(*WRITERS[name]).returncode == 0
    whole = written(folder)
    assert list(whole) == [name]

    result = call(*WRITERS[name], preexec_fn=limit_files(len(whole[name]) // 2))
    assert written(folder) == whole
    assert errors(result) == [f"telquel: error: cannot write {folder / name}: File too large"]
    assert (result.returncode > 0) == (name != "logits.bin")  # `pipe` still answers


@pytest.mark.parametrize("name", WRITERS)
def test_a_read_only_file_is_not_replaced(call, folder, name):
    (folder / name).touch(0o444)
    (error,) = errors(call(*WRITERS[name]))
    assert f"{name} is read-only" in error
    assert written(folder) == {name: b""}


@pytest.mark.parametrize(
    "weights", ["model.safetensors", "starts-like-html.safetensors", "nano.bin", "state.pt", "checkpoint"]
)
def test_no_output_replaces_weights(call, folder, weights):
    import torch

    from telquel.reference._file import TraceFile

    sources = {"model.safetensors": min(folder.glob("model/*.safetensors")), "nano.bin": folder / "model.bin"}
    if weights in sources:
        (folder / weights).write_bytes(sources[weights].read_bytes())
    elif "html" in weights:
        header = b'{"weight": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}'
        length = b"<!".ljust(8, b"\0")
        (folder / weights).write_bytes(length + header.ljust(int.from_bytes(length, "little")) + b"\1")
    else:
        torch.save({"weight": torch.ones(2)}, folder / weights)
    before = written(folder)
    for name in ("oracle.jsonl", "taps.safetensors", "verify.html", "diff.html"):
        (error,) = errors(call((*WRITERS[name][0][:-1], weights)))
        assert f"{weights} holds tensors" in error
    with pytest.raises(ValueError, match="holds tensors"):
        TraceFile(folder / weights)
    assert written(folder) == before


@pytest.mark.parametrize("name", ["oracle.jsonl", "taps.safetensors", "diff.html"])
def test_an_output_with_a_name_like_weights_can_be_written_again(call, name):
    for _ in range(2):
        assert call((*WRITERS[name][0][:-1], "output.pt")).returncode == 0


def test_a_replaced_file_keeps_its_mode_and_the_links_to_it(call, folder):
    name = "é " + "x" * 252  # as long as a name can be
    (folder / name).touch()
    (folder / name).chmod(0o664)
    (folder / "link").symlink_to(name)
    assert call((*RUN, "--oracle", "link"), umask=0o077).returncode == 0
    assert written(folder) == {name: (folder / "given.jsonl").read_bytes()}
    assert (folder / name).stat().st_mode & 0o777 == 0o664


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGPIPE])
def test_a_kill_in_the_middle_of_a_write_leaves_the_old_file(binary, folder, ending):
    (folder / "oracle.jsonl").write_bytes(b"old")
    endless = [binary, *RUN, "--max-tokens", "100000", "--oracle", "oracle.jsonl"]  # its text fills the pipe
    with subprocess.Popen(endless, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert len(process.stdout.read(100)) == 100
        process.send_signal(ending)
        assert process.wait(HANG_SECONDS) != 0
    left = written(folder)
    if ending == signal.SIGKILL:  # the one signal that no program can act on
        left = {name: data for name, data in left.items() if not name.endswith(".partial")}
    assert left == {"oracle.jsonl": b"old"}


def test_a_file_does_not_take_the_place_of_a_closed_stream(call, folder):
    arguments = (*RUN, "--oracle", "oracle.jsonl")
    assert "cannot write standard output" in errors(call(arguments, preexec_fn=lambda: os.close(1)))[0]
    assert written(folder) == {}
    assert call(arguments, preexec_fn=lambda: os.close(2)).returncode == 0
    assert written(folder) == {"oracle.jsonl": (folder / "given.jsonl").read_bytes()}


def test_the_python_recorder_keeps_the_old_trace_too(tmp_path):
    import torch

    from telquel.reference import record

    model = torch.nn.Sequential(torch.nn.Embedding(9, 64), torch.nn.Linear(64, 9)).eval()
    record(model, [1, 2], path := tmp_path / "trace.safetensors")
    whole = written(tmp_path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in (10, path.stat().st_size - 1):  # for neither the spool nor the trace, and for the spool alone
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            with pytest.raises(OSError, match=r"File too large: .*trace\.safetensors"):
                record(model, [3, 4], path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert written(tmp_path) == whole
    path.chmod(0o444)
    with pytest.raises(ValueError, match="read-only"):
        record(model, [3, 4], path)


def test_every_subcommand_is_among_the_printers(telquel):
    assert set(subcommands(telquel)) == set(PRINTERS) - {"--help", "--version"}


@pytest.mark.parametrize("name", PRINTERS)
def test_a_full_standard_output_is_one_error(call, name):
    with Path("/dev/full").open("wb") as full:
        result = call(*PRINTERS[name], stdout=full)
    assert result.returncode == (2 if name in ("verify", "diff") else 1)
    (error,) = errors(result)
    assert "cannot write standard output: No space left on device; make room" in error


@pytest.mark.parametrize("name", PRINTERS)
def test_a_closed_pipe_is_a_quiet_end_even_if_the_parent_ignores_sigpipe(call, name):
    reading, writing = os.pipe()
    os.close(reading)
    result = call(*PRINTERS[name], stdout=writing, restore_signals=False)  # Python ignores it
    os.close(writing)
    assert (result.returncode, errors(result)) == (-signal.SIGPIPE, [])
