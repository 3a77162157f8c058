"""What the benchmarks share as commands: their common options, their way to fail, and their tables."""

import argparse
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from statistics import median

from bench.programs import BUILT, BenchError, program


def add_telquel_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--telquel", type=program, default=str(BUILT), metavar="PATH", help="default: the release build")
    add("-t", "--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: %(default)s")
    add("--isa", default="auto", help="telquel's instruction set (default: %(default)s)")


def parse_with_minima(parser: argparse.ArgumentParser, **minima: int) -> argparse.Namespace:
    args = parser.parse_args()
    for name, least in minima.items():
        if getattr(args, name) < least:
            parser.error(f"--{name.replace('_', '-')} must be at least {least}")
    return args


def run_command(name: str, main: Callable[[], None]) -> None:
    try:
        main()
    except (BenchError, OSError) as error:
        sys.exit(f"{name}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def spread(values: list[float], form: str) -> str:
    return f"**{median(values):{form}}** ({min(values):{form}} to {max(values):{form}})"


def table_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def table(titles: Sequence[str], rows: Iterable[Sequence[str]] = ()) -> str:
    return "\n".join(map(table_row, (titles, ["---"] * len(titles), *rows)))
