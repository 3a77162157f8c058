"""Times the prefill of two MPI ranks of one thread each against one such rank, in interleaved rounds."""

import argparse
from statistics import median

from bench.command import parse_with_minima, run_command
from bench.engines import only_test
from bench.programs import BUILT, program, run
from bench.rows import ROWS
from bench.store import DEFAULT_FOLDER, Store

TEST = "-t 1 -b 128 -p 2048 -n 0 -r 1 -o json"


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.ranks", description=__doc__)
    parser.add_argument("--telquel", type=program, default=str(BUILT), metavar="PATH")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parse_with_minima(parser, rounds=1)
    model = Store(DEFAULT_FOLDER).path(ROWS["smollm2-512"], "safetensors")
    bench = [arguments.telquel, "bench", model, *TEST.split()]

    def speed(ranks: int) -> float:
        command = ["mpirun", "-n", ranks, "--use-hwthread-cpus", *bench]
        return float(only_test(run(command).stdout)["avg_ts"])

    ratios = []
    for _ in range(arguments.rounds):
        one, two = speed(1), speed(2)
        ratios.append(two / one)
        print(f"one rank {one:.0f} tokens/s, two ranks {two:.0f}: {ratios[-1]:.2f}x")
    print(f"median {median(ratios):.2f}x")


if __name__ == "__main__":
    run_command("bench", main)
