"""Neither a model's text nor a string from its files can send a control sequence to a terminal."""

import contextlib
import json
import os
import re
import subprocess
import tty

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from bench.checkpoints import write_checkpoint
from bench.vocabulary import write_byte_tokenizer
from common import HANG_SECONDS, ROOT
from reference.edits import edit_json

# Clears the screen, sets the title, does both again with C1 codes, and writes over the line.
SEQUENCES = "\x1b[2J\x1b]0;title\x07\x9b2J\x9d0;title\x9c\r\x08\x7f"
SHOWN = r"\x1b[2J\x1b]0;title\x07\x9b2J\x9d0;title\x9c\x0d\x08\x7f"
CONFIG = {
    "model_type": "gpt2",
    "vocab_size": 257,
    "n_embd": 64,
    "n_head": 1,
    "n_layer": 1,
    "n_positions": 64,
    "tie_word_embeddings": False,
}
DESCRIPTION = ROOT / "examples/architectures/gpt2.json"


@pytest.fixture
def model(tmp_path):
    """After a prompt of one token it says SEQUENCES and then a bare 9B, a byte at a time."""
    folder = write_checkpoint(CONFIG, tmp_path / "model", strip_prefix="transformer.")
    tensors = {
        name: np.zeros_like(values) for name, values in load_file(folder / "model.safetensors").items()
    }
    tensors["wpe.weight"] = np.eye(64, dtype=np.float32)
    tensors["ln_f.weight"] += 1
    for position, byte in enumerate(SEQUENCES.encode() + b"\x9b"):
        tensors["lm_head.weight"][byte, position] = 100
    save_file(tensors, folder / "model.safetensors")
    write_byte_tokenizer(folder / "tokenizer.json")
    (folder / "chat_template.jinja").write_text("{{ messages[-1].content }}")
    return folder


@pytest.fixture
def screen(binary, tmp_path):
    """What a command shows on a terminal, which must be UTF-8 with no controls but the program's own."""

    def run(*arguments, status=0, stdin=b""):
        ours, theirs = os.openpty()
        tty.setraw(theirs)
        command = [binary, *map(str, arguments)]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=theirs, stderr=theirs, cwd=tmp_path
        ) as process:
            os.close(theirs)
            process.stdin.write(stdin)
            process.stdin.close()
            received = b""
            with contextlib.suppress(OSError):  # the other end has closed
                while piece := os.read(ours, 1 << 16):
                    received += piece
            os.close(ours)
            assert process.wait(HANG_SECONDS) == status, received
        text = received.decode().replace("\r\x1b[Ktelquel: ", "telquel: ")
        text = re.sub(r"\r[\w ]+ \[[= ]{16}\][\w %,/]+\x1b\[K", "", text)  # a progress bar
        assert re.findall("[\x00-\x08\x0b-\x1f\x7f-\x9f]", text) == []
        return text

    return run


def test_a_reply(screen, telquel, model):
    length = len(SEQUENCES.encode()) + 1
    generate = ("run", model, "--prompt", "a", "--max-tokens", length)
    assert telquel(*generate).stdout == SEQUENCES + "\ufffd\n"  # a pipe gets the text itself
    assert SHOWN + "\ufffd" in screen(*generate)
    assert SHOWN + "\ufffd" in screen("chat", model, "--max-tokens", length, stdin=b"a\n")
    rewrite = ("rewrite", model, "--prompt", "a", "--temperature", 0, "--max-new-tokens", length)
    assert SHOWN + "\ufffd" in screen(*rewrite, "--no-stream", "--show-top-tokens", 257)
    assert SHOWN + "\ufffd" in screen(*rewrite)


def test_a_template(screen, model):
    ask = ("tokenize", model, "--messages", "-", "--print-prompt")
    messages = b'[{"role": "user", "content": "a"}]'
    (model / "chat_template.jinja").write_text(f"{{{{ {json.dumps(SEQUENCES)} }}}}")
    assert SHOWN in screen(*ask, stdin=messages)
    (model / "chat_template.jinja").write_text(f"{{{{ raise_exception({json.dumps(SEQUENCES)}) }}}}")
    assert SHOWN in screen(*ask, stdin=messages, status=1)


def test_names_in_a_config_and_of_tensors(screen, model):
    weights = model / "model.safetensors"
    save_file(load_file(weights) | {SEQUENCES: np.zeros(1, np.float32)}, weights)
    edit_json(model / "config.json", model_type=SEQUENCES)
    assert screen("inspect", model, status=1).count(SHOWN) == 2  # the unknown architecture, and the tensor

    description = json.loads(DESCRIPTION.read_text())
    description["layers"]["blocks"][0]["name"] = SEQUENCES
    description |= {"head": {"name": "lm_head"}, "ignore": ["*title*"]}
    (model / "architecture.json").write_text(json.dumps(description))
    assert f"architecture  {SHOWN}:" in screen("inspect", model)
    assert SHOWN in screen("run", model, "--prompt", "a", "--max-tokens", 0)
    assert SHOWN in screen("verify", model)
    for command in (
        ("inspect", model, "--json"),
        ("verify", model, "--json"),
        ("rewrite", model, "--prompt", "a", "--max-new-tokens", 1),
    ):
        assert json.dumps(SEQUENCES)[1:-1] in screen(*command)


def test_a_shards_name(screen, model):
    (model / "model.safetensors").unlink()
    (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": SEQUENCES}}))
    assert SHOWN in screen("inspect", model, status=1)


def test_a_trace(screen, tmp_path):
    tensors = {
        "ids": np.zeros(1, np.int32),
        "logits": np.ones((1, 4), np.float32),
        SEQUENCES: np.ones((1, 4), np.float32),
    }
    metadata = {
        "format": "telquel-trace",
        "version": "1",
        "precision": "f32",
        "taps": json.dumps([SEQUENCES]),
    }
    save_file(tensors, tmp_path / "trace", metadata | {"producer": SEQUENCES, "model": SEQUENCES})
    assert SHOWN in screen("diff", "trace", "trace")
    assert json.dumps(SEQUENCES) in screen("diff", "trace", "trace", "--json")
