"""Measures what the clients of `telquel serve` do to one another, in interleaved rounds.

Run nothing else meanwhile. Weights are random and tiny, lest they hide the server's own costs. The vocabulary
is Mistral's real one, since the cost of a schema depends on it.
"""

import argparse
import contextlib
import http.client
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.checkpoints import write_checkpoint
from bench.command import add_telquel_options, parse_with_minima, run_command, spread, table
from bench.engines import Record
from bench.programs import BenchError, cpuinfo
from bench.servers import HOST, PATIENCE_SECONDS, Client, Server
from bench.serving import distinct_prompts
from bench.vocabulary import packaged

VOCABULARY = 131072
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 32768,
    "tie_word_embeddings": True,
}
LONG_PROMPT, SHORT_PROMPT, STREAM = 20_000, 700, 2000
SLOTS, CONTEXT = 16, 32768
# Every pattern stays possible for long and counts its characters, so each token needs a new mask.
PATTERNS = [f"^.{{0,{200 + n}}}x{n}$" for n in range(60)]
COSTLY_SCHEMA = {
    "type": "array",
    "minItems": 1000,
    "items": {"anyOf": [{"type": "string", "pattern": pattern} for pattern in PATTERNS]},
}


def seconds_to_complete(client: Client, prompt: list[int], tokens: int) -> float:
    start = time.perf_counter()
    client.complete(prompt, tokens)
    return time.perf_counter() - start


def short_behind_long(server: Server) -> float:
    """The short prompt's time, as a share of the long one's."""
    long, short = distinct_prompts(2, LONG_PROMPT, VOCABULARY)
    with server.running(SLOTS, CONTEXT) as client, ThreadPoolExecutor(1) as pool:
        first = pool.submit(seconds_to_complete, client, long, 1)
        time.sleep(0.2)
        second = seconds_to_complete(client, short[:SHORT_PROMPT], 1)
        return second / first.result()


@contextlib.contextmanager
def streaming(client: Client, body: Record) -> Iterator[None]:
    """Keeps a request running from its first token on, and checks afterwards that it still was."""
    with contextlib.closing(http.client.HTTPConnection(HOST, client.port, PATIENCE_SECONDS)) as link:
        link.request("POST", "/v1/completions", json.dumps(body | {"stream": True}))
        response = link.getresponse()
        if b'"choices"' not in (first := response.readline()):
            raise BenchError(f"the costly request did not start: {first!r}")
        yield
        with contextlib.closing(http.client.HTTPConnection(HOST, client.port)) as probe:
            probe.request("GET", "/metrics")
            if f"telquel_requests_running {body['n']}\n".encode() not in probe.getresponse().read():
                raise BenchError("the costly request ended too soon")


def stream_beside_schema(server: Server) -> float:
    """A reply's speed beside fifteen with the costly schema, as a share of its speed alone."""
    output = {"type": "json_schema", "json_schema": {"schema": COSTLY_SCHEMA}}
    costly = {
        "prompt": "a",
        "n": SLOTS - 1,
        "temperature": 1,
        "seed": 1,
        "max_tokens": -1,
        "response_format": output,
    }
    with server.running(SLOTS, CONTEXT) as client:
        alone = seconds_to_complete(client, [1], STREAM)
        with streaming(client, costly):
            return alone / seconds_to_complete(client, [2], STREAM)


@contextlib.contextmanager
def busy_loop() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def lost_on_one_connection(client: Client, requests: int, seed: int) -> int:
    draws, lost = random.Random(seed), 0
    with contextlib.closing(http.client.HTTPConnection(HOST, client.port, 30)) as link:
        for _ in range(requests):
            body = {"prompt": [1], "max_tokens": 1, "user": "x" * draws.randint(50_000, 200_000)}
            try:
                link.request("POST", "/v1/completions", json.dumps(body))
                lost += b'"finish_reason"' not in link.getresponse().read()
            except (OSError, http.client.HTTPException):
                lost += 1
                link.close()
    return lost


def lost_requests(server: Server, requests: int) -> int:
    """Each of four kept-alive connections sends a request as soon as its last is answered."""
    connections = 4
    with (
        server.running(SLOTS, CONTEXT) as client,
        busy_loop(),
        busy_loop(),
        ThreadPoolExecutor(connections) as pool,
    ):
        shares = [len(range(first, requests, connections)) for first in range(connections)]
        return sum(pool.map(lost_on_one_connection, [client] * connections, shares, range(connections)))


def main() -> None:
    parser = argparse.ArgumentParser("python3 -m bench.fairness", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="default: %(default)s")
    parser.add_argument(
        "--requests", type=int, default=20_000, help="on kept-alive connections (%(default)s)"
    )
    add_telquel_options(parser)
    options = parse_with_minima(parser, rounds=1, requests=0, threads=1)
    tokenizer = packaged("mistral-common", "mistral_common/data/tekken_240911.json")
    with tempfile.TemporaryDirectory() as scratch:
        model = write_checkpoint(CONFIG, Path(scratch))
        flags = ["--tokenizer", tokenizer, "-t", options.threads, "--isa", options.isa, "--speculate", "off"]
        server = Server("telquel", [options.telquel, "serve", model, *flags])
        waits, speeds = zip(
            *((short_behind_long(server), stream_beside_schema(server)) for _ in range(options.rounds)),
            strict=True,
        )
        lost = lost_requests(server, options.requests)
    print(f"{cpuinfo('model name')}, {options.threads} threads; medians of {options.rounds} rounds.\n")
    rows = [
        [
            f"Time of {SHORT_PROMPT} tokens behind a prompt of {LONG_PROMPT:,}, as a share of its time",
            spread(list(waits), ".1%"),
        ],
        [
            "Speed of a reply beside 15 with a costly schema, as a share of its own",
            spread(list(speeds), ".0%"),
        ],
        [f"Requests of 50 to 200 kB lost, of {options.requests:,} beside two busy loops", str(lost)],
    ]
    print(table(["Measure", "Result (range)"], rows))


if __name__ == "__main__":
    run_command("bench", main)
