"""Times `telquel serve` beside llama.cpp's server on random checkpoints, in interleaved rounds.

Run nothing else meanwhile. Speculation is off, replies are greedy, and no two prompts start alike.
"""

import argparse
import itertools
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from bench import servers
from bench.command import add_telquel_options, parse_with_minima, run_command, spread, table, table_row
from bench.programs import BenchError, cpuinfo, program, require_fair_build
from bench.rows import ROWS, Row
from bench.servers import Server
from bench.store import DEFAULT_FOLDER, Store
from bench.vocabulary import write_tokenizer

PROMPT, REPLY = 512, 128
CONVERSATION, TURN = 4000, 64
SHAPES = ("smollm2-512", "devstral-slice", "slice-fp8", "slice-awq", "slice-mxfp4", "slice-nvfp4")


@dataclass
class Entrant:
    server: Server
    rates: list[float] = field(default_factory=list)  # generated tokens a second, by round
    turns: list[tuple[float, float]] = field(default_factory=list)  # seconds to each turn's first token


def distinct_prompts(count: int, length: int, vocabulary: int) -> list[list[int]]:
    draws = random.Random(length)
    return [[first + 1, *draws.choices(range(vocabulary), k=length - 1)] for first in range(count)]


def throughput(server: Server, vocabulary: int, clients: int, requests: int) -> float:
    """Each client sends a request as soon as its last is answered. The time includes the prompts."""
    prompts = distinct_prompts(clients * requests, PROMPT, vocabulary)
    with ThreadPoolExecutor(clients) as pool, server.running(clients, PROMPT + 2 * REPLY) as client:
        start = time.perf_counter()
        cached = sum(pool.map(client.complete, prompts, itertools.repeat(REPLY)))
        seconds = time.perf_counter() - start
    if cached:
        raise BenchError(f"{server.name} took {cached} tokens of distinct prompts from a cache")
    return len(prompts) * REPLY / seconds


def two_turns(server: Server, vocabulary: int) -> tuple[float, float]:
    (text,) = distinct_prompts(1, CONVERSATION + TURN, vocabulary)
    with server.running(1, CONVERSATION + 2 * TURN) as client:
        start = time.perf_counter()
        client.complete(text[:CONVERSATION], 1)
        middle = time.perf_counter()
        client.complete(text, 1)
        return middle - start, time.perf_counter() - middle


def measure(row: Row, tokenizer: Path, options: argparse.Namespace) -> list[Entrant]:
    """telquel, and then the peer at the setting that was fastest in the first round."""
    store, vocabulary = Store(options.cache), row.config["vocab_size"]
    model, tokenizer = store.path(row, "safetensors"), write_tokenizer(vocabulary, tokenizer)
    entrants = [Entrant(servers.telquel(options.telquel, model, tokenizer, options.threads, options.isa))]
    if options.llama_server:
        gguf = store.path(row, "served.gguf", row.gguf_formats[-1])
        entrants += map(Entrant, servers.llama_cpp(options.llama_server, gguf, options.threads))
    for index in range(options.rounds):
        for entrant in entrants[:: -1 if index % 2 else 1]:
            entrant.rates.append(throughput(entrant.server, vocabulary, options.clients, options.requests))
            print(
                f"{row.name}, round {index + 1}: {entrant.server.name} {entrant.rates[-1]:.1f}/s",
                file=sys.stderr,
            )
        entrants[1:] = sorted(entrants[1:], key=lambda peer: peer.rates[0])[-1:]
        if index < options.turn_rounds:
            for entrant in entrants:
                entrant.turns.append(two_turns(entrant.server, vocabulary))
    return entrants


def table_rows(row: Row, entrants: list[Entrant]) -> list[list[str]]:
    rows = []
    for entrant in entrants:
        ratios = [own / other for own, other in zip(entrants[0].rates, entrant.rates, strict=True)]
        is_peer = entrant is not entrants[0]
        cells = [row.name, entrant.server.name, row.gguf_formats[-1] if is_peer else row.scheme or row.dtype]
        cells += [f"{median(entrant.rates):.1f}", spread(ratios, ".2f") if is_peer else ""]
        if entrant.turns:
            cells += [f"{median(seconds):.3f}" for seconds in zip(*entrant.turns, strict=True)]
            cells.append(spread([second / first for first, second in entrant.turns], ".1%"))
        rows.append(cells)
    return rows


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python3 -m bench.serving", description=__doc__)
    add = parser.add_argument
    add("--row", choices=SHAPES, action="append", help=f"may be repeated (default: {SHAPES[0]})")
    add("--llama-server", type=program, metavar="PATH", help="llama.cpp's llama-server")
    add("--rounds", type=int, default=5, help="default: %(default)s")
    add("--turn-rounds", type=int, default=5, metavar="N", help="those that also time two turns (default: 5)")
    add("--clients", type=int, default=8, help="default: %(default)s")
    add("--requests", type=int, default=2, help="from each client (default: %(default)s)")
    add_telquel_options(parser)
    add("--cache", type=Path, default=DEFAULT_FOLDER, metavar="DIR", help="of checkpoints (%(default)s)")
    return parse_with_minima(parser, rounds=1, clients=1, requests=1, threads=1)


def main() -> None:
    options = parse_arguments()
    if options.llama_server:
        require_fair_build(options.llama_server.resolve(), options.isa)
    counts = "{threads} threads, {clients} clients; medians of {rounds} rounds".format(**vars(options))
    print(f"{cpuinfo('model name')}, {counts}.\n")
    titles = ["Row", "Server", "Weights", "Generated tokens/s", "telquel's ratio (range)"]
    titles += ["First turn, s", "Second turn, s", "Share (range)"] if options.turn_rounds > 0 else []
    print(table(titles))
    with tempfile.TemporaryDirectory() as scratch:
        for row in (ROWS[name] for name in options.row or SHAPES[:1]):
            for cells in table_rows(row, measure(row, Path(scratch) / "tokenizer.json", options)):
                print(table_row(cells), flush=True)


if __name__ == "__main__":
    run_command("bench", main)
