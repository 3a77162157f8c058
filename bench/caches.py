"""Times a restart with the prefix cache on disk, and decoding at depth with each type of KV cache.

Both use random weights in SmolLM2-135M's shape, in interleaved rounds. Run nothing else meanwhile.
"""

import argparse
import random
import re
import sys
import tempfile
from pathlib import Path
from statistics import median

from bench.command import add_telquel_options, parse_with_minima, run_command, table
from bench.programs import BenchError, run
from bench.rows import ROWS
from bench.startup import watch
from bench.store import DEFAULT_FOLDER, Store

RESTART_PROMPT = 4000
DECODED = 128


def prompt_of(length: int) -> list[object]:
    return ["--ids", ",".join(map(str, random.Random(0).choices(range(10_000), k=length)))]


def with_range(values: list[float], form: str) -> str:
    return f"**{median(values):{form}}** ({min(values):{form}} to {max(values):{form}})"


def time_restart(telquel: list[object], rounds: int) -> str:
    """Each time runs from the start of the process to its first token."""
    firsts, seconds = [], []
    for index in range(rounds):
        print(f"restart: round {index + 1} of {rounds}", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=DEFAULT_FOLDER) as cache:
            logits = [Path(cache) / f"{start}.npy" for start in ("first", "second")]
            command = [*telquel, *prompt_of(RESTART_PROMPT), "-n", 1, "--cache-dir", cache, "--dump-logits"]
            firsts.append(watch([*command, logits[0]], until_output=True)[0])
            seconds.append(watch([*command, logits[1]], until_output=True)[0])
            if logits[0].read_bytes() != logits[1].read_bytes():
                raise BenchError("the logits after the restart differ from the first ones")
    shares = [second / first for first, second in zip(firsts, seconds, strict=True)]
    cells = [
        f"{RESTART_PROMPT:,}",
        f"{median(firsts):.2f}",
        f"{median(seconds):.3f}",
        with_range(shares, ".1%"),
    ]
    return table(["Prompt tokens", "First start, s", "After a restart, s", "Share (range)"], [cells])


def time_decoding(telquel: list[object], rounds: int, depth: int) -> str:
    """The prompt is computed once for each type, and each round restores it from disk."""
    speeds: dict[str, list[float]] = {"auto": [], "int8": []}
    with tempfile.TemporaryDirectory(dir=DEFAULT_FOLDER) as cache:
        command = [*telquel, *prompt_of(depth), "--cache-dir", cache, "-n", DECODED]
        command += ["--set", f"max_position_embeddings={2 * depth + DECODED}"]
        for index in range(rounds + 1):
            print(f"decoding: round {index} of {rounds}", file=sys.stderr)
            for kind in sorted(speeds, reverse=index % 2 == 1):
                summary = run([*command, "--kv-cache", kind]).stderr
                match = re.search(r"generated \d+ at ([\d.]+)/s", summary)
                if match is None:
                    raise BenchError(f"telquel did not report its speed: {summary.strip()}")
                if index > 0:
                    speeds[kind].append(float(match[1]))
    ratios = [int8 / bf16 for bf16, int8 in zip(speeds["auto"], speeds["int8"], strict=True)]
    cells = [f"{depth:,}", *(f"{median(rates):.1f}" for rates in speeds.values()), with_range(ratios, ".2f")]
    return table(["Depth", "bf16, tokens/s", "int8, tokens/s", "Ratio (range)"], [cells])


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.caches", description=__doc__)
    add_telquel_options(parser)
    parser.add_argument("--restarts", type=int, default=5, help="rounds; 0 leaves the test out")
    parser.add_argument("--rounds", type=int, default=9, help="of decoding; 0 leaves the test out")
    parser.add_argument("--depth", type=int, default=16384)
    args = parse_with_minima(parser, restarts=0, rounds=0, depth=1)
    model = Store(DEFAULT_FOLDER).path(ROWS["smollm2-512"], "safetensors")
    telquel: list[object] = [args.telquel, "run", model, "-t", args.threads, "--isa", args.isa]
    telquel += ["--devices", "cpu", "--temperature", 0, "--ignore-eos", "--speculate", "off"]
    run([*telquel, "--ids", 1, "-n", 1])  # brings the weights into the page cache
    if args.restarts > 0:
        print(time_restart(telquel, args.restarts), end="\n\n")
    if args.rounds > 0:
        print(time_decoding(telquel, args.rounds, args.depth))


if __name__ == "__main__":
    run_command("bench", main)
