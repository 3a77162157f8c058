"""Measures how the work grows from a usual input to one ten times as large. See docs/performance.md.

It needs what scripts/test builds and installs. Words after the command choose the rows that hold them.
"""

import argparse
import contextlib
import http.client
import json
import os
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from bench.blocks import Config
from bench.checkpoints import write_checkpoint, write_layout
from bench.command import run_command
from bench.engines import Record
from bench.layouts import LAYOUTS
from bench.programs import BUILT, BenchError, run
from bench.rows import DEEPSEEK_FLASH
from bench.vocabulary import packaged, write_byte_tokenizer

ROUNDS = 3
ONE_THREAD = ("--threads", 1, "--speculate", "off")
LINE = "Step {0}: the engine reads `layers[{0}].weight` as it was published, naïvely or not.\n"
CHATML = ("<|im_start|>", "<|im_end|>", "<tool_call>", "</tool_call>")
TINY: Config = {
    "model_type": "mistral",
    "vocab_size": 272,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "sliding_window": 128,
    "max_position_embeddings": 1 << 22,
}

Job = Callable[[], float]  # runs once, and gives its CPU seconds


def telquel(*arguments: object, stdin: str = "") -> Job:
    return lambda: run([BUILT, *arguments], stdin=stdin).cpu_seconds


def prose(size: int) -> str:
    return "".join(LINE.format(number) for number in range(size // 80 + 1))[:size]


def write_model(folder: Path, **changes: object) -> Path:
    write_checkpoint(TINY | changes, folder)
    write_byte_tokenizer(folder / "tokenizer.json", CHATML)
    (folder / "chat_template.jinja").write_text(packaged("trl", "trl/chat_templates/qwen3.jinja").read_text())
    return folder


def prompt(folder: Path, tokens: int, window: int | None) -> Job:
    model = write_model(
        folder,
        hidden_size=256,
        intermediate_size=768,
        num_attention_heads=2,
        num_hidden_layers=2,
        sliding_window=window,
    )
    return telquel("run", model, "--prefill-only", *ONE_THREAD, stdin="x" * tokens)


def text(_: Path, size: int, tokenizer: str, write: Callable[[int], str] = prose) -> Job:
    path = packaged("mistral-common", f"mistral_common/data/{tokenizer}")
    return telquel("tokenize", path, "--file", "-", stdin=write(size))


def flash_layers(folder: Path, layers: int) -> Job:
    ratios = [0, 0, *[4, 128] * layers][:layers]
    config = DEEPSEEK_FLASH | {
        "num_hidden_layers": layers,
        "compress_ratios": [*ratios, 0],
        "num_hash_layers": 1,
    }
    return telquel(
        "inspect", write_layout(config, folder, LAYOUTS["deepseek"], shards=layers + 1, sparse=True)
    )


def first_token(folder: Path, layers: int) -> Job:
    return telquel(
        "run", write_model(folder, num_hidden_layers=layers), "--ids", 1, "-n", 1, "-c", 64, *ONE_THREAD
    )


def tools(count: int) -> list[Record]:
    parameters = {"type": "object", "properties": {"path": {"type": "string"}, "line": {"type": "integer"}}}
    return [
        {"type": "function", "function": {"name": f"tool_{n}", "parameters": parameters}}
        for n in range(count)
    ]


def turn(first: int, calls: int) -> list[Record]:
    """A question, a reply that makes calls, their results with the last first, and an answer."""
    ids = [f"call{n:05}" for n in range(first, first + calls)]
    function = {"name": "tool_0", "arguments": '{"path": "src/main.cc"}'}
    return [
        {"role": "user", "content": prose(400)},
        {"role": "assistant", "tool_calls": [{"id": each, "function": function} for each in ids]},
        *({"role": "tool", "tool_call_id": each, "content": prose(400)} for each in reversed(ids)),
        {"role": "assistant", "content": prose(400)},
    ]


def long_chat(messages: int) -> list[Record]:
    return [message for first in range(messages // 4 + 1) for message in turn(first, 1)][:messages]


def conversation(folder: Path, size: int, write: Callable[[int], list[Record]], native: bool = False) -> Job:
    tekken = packaged("mistral-common", "mistral_common/data/tekken_240911.json")
    body = json.dumps({"messages": write(size), "tools": tools(1)})
    return telquel("tokenize", tekken if native else write_model(folder), "--messages", "-", stdin=body)


def serve_once(model: Path, body: Record) -> float:
    command = [str(word) for word in (BUILT, "serve", model, "--port", 0, *ONE_THREAD)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    try:
        assert process.stdout
        address = urlsplit(process.stdout.readline().strip()).netloc
        with contextlib.closing(http.client.HTTPConnection(address)) as link:
            link.request("POST", "/v1/chat/completions", json.dumps(body))
            answer = link.getresponse().read()
    finally:
        process.terminate()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if b'"finish_reason":"length"' not in answer.replace(b" ", b""):
        raise BenchError(f"the reply did not reach its length: {answer[-200:]!r}")
    return usage.ru_utime + usage.ru_stime


def request(folder: Path, **fields: object) -> Job:
    body = {
        "messages": [{"role": "user", "content": "Go on."}],
        "stream": True,
        "ignore_eos": True,
        "max_tokens": 1,
    }
    return partial(serve_once, write_model(folder), body | fields)


def reply(folder: Path, tokens: int) -> Job:
    return request(folder, max_tokens=tokens, tools=tools(1), stop=[f"never said {n}" for n in range(64)])


def penalised_reply(folder: Path, tokens: int) -> Job:
    return request(
        folder, max_tokens=tokens, temperature=5, seed=1, repetition_penalty=1.1, presence_penalty=0.5
    )


def strict_tools(folder: Path, count: int) -> Job:
    return request(folder, tools=tools(count), tool_choice="required")


def schema(folder: Path, count: int) -> Job:
    properties = {f"field_{n}": {"type": "integer", "minimum": 0, "maximum": n} for n in range(count)}
    shape = {"type": "object", "properties": properties, "required": list(properties)}
    return request(
        folder, response_format={"type": "json_schema", "json_schema": {"name": "form", "schema": shape}}
    )


@dataclass(frozen=True)
class Row:
    name: str
    usual: int
    prepare: Callable[[Path, int], Job]


ROWS = [
    Row("Prompt tokens, with a window", 2000, partial(prompt, window=128)),
    Row("Prompt tokens, with full attention", 2000, partial(prompt, window=None)),
    Row("Characters of prose, Tekken", 1_000_000, partial(text, tokenizer="tekken_240911.json")),
    Row("Characters of prose, SentencePiece", 100_000, partial(text, tokenizer="tokenizer.model.v1")),
    Row(
        "Characters of one word, Tekken",
        200_000,
        partial(text, tokenizer="tekken_240911.json", write=lambda size: "a" * size),
    ),
    Row("Layers of DeepSeek V4-Flash, inspected", 43, flash_layers),
    Row("Layers, to the first token", 100, first_token),
    Row("Messages, Mistral's format", 1000, partial(conversation, write=long_chat, native=True)),
    Row("Messages, Qwen3's template", 1000, partial(conversation, write=long_chat)),
    Row("Calls in one message, Qwen3's template", 1000, partial(conversation, write=partial(turn, 0))),
    Row("Tools, with a call required", 128, strict_tools),
    Row("Properties of a schema", 200, schema),
    Row("Tokens streamed, with 64 stop strings", 4000, reply),
    Row("Tokens sampled, with penalties and speculation", 4000, penalised_reply),
]


def least_seconds(row: Row, size: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        job = row.prepare(Path(folder), size)
        return min(job() for _ in range(ROUNDS))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.growth", description=__doc__)
    parser.add_argument("words", nargs="*")
    words = parser.parse_args().words
    rows = [row for row in ROWS if not words or any(word in row.name for word in words)]
    if not rows:
        parser.error(f"no row's name holds {' or '.join(words)}")
    print("| Input | Usual size | At size 1, ms | Usual, ms | Ten times, ms | Growth |")
    print("|---|--:|--:|--:|--:|--:|")
    for row in rows:
        fixed, usual, large = (1e3 * least_seconds(row, size) for size in (1, row.usual, 10 * row.usual))
        growth = (large - fixed) / (usual - fixed)
        print(
            f"| {row.name} | {row.usual:,} | {fixed:,.0f} | {usual:,.0f} | {large:,.0f} | {growth:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    run_command("bench", main)
