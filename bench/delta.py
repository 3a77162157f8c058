"""Measures the gated delta rule's share of a prompt's time, by sampling telquel with Linux's perf.

The program must have its symbols, as the release build does. Run nothing else meanwhile.
"""

import argparse
import re
import tempfile
from pathlib import Path
from statistics import fmean

from bench.command import add_telquel_options, parse_with_minima, run_command, spread, table, table_row
from bench.engines import Record, Telquel, only_test, prefill_options
from bench.programs import BenchError, run
from bench.rows import ROWS, Row, matching
from bench.store import DEFAULT_FOLDER, Store, cache_pages

SAMPLE_SECONDS = 0.0005
# The CPU back end's functions for the rule itself, and for the short convolution that comes before it.
DELTA_RULE = re.compile(r"cpu::.*(DeltaStrip|delta_rule|DeltaRuleTask|RecurrentTask)")
CONVOLUTION = re.compile(r"cpu::.*(RecurrentConv|recurrent_conv)")


def shares(symbols: list[str], test: Record) -> tuple[float, float]:
    """The delta rule's share and the convolution's, given the symbol of each sample of a whole run.

    The whole is the prompts' time on all threads, from telquel's own clock, so that loading does not
    count. The warm-up is one more prompt.
    """
    prompt_seconds = fmean(test["n_prompt"] / speed for speed in test["samples_ts"])
    whole = (1 + len(test["samples_ts"])) * prompt_seconds * test["n_threads"]
    rule, convolution = (
        sum(bool(part.search(name)) for name in symbols) for part in (DELTA_RULE, CONVOLUTION)
    )
    if not rule:
        raise BenchError("no sample was in the delta rule; use a row that has it, and an unstripped telquel")
    return rule * SAMPLE_SECONDS / whole, convolution * SAMPLE_SECONDS / whole


def profile(row: Row, command: list[object]) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        samples = Path(scratch) / "perf.data"
        record = ["perf", "record", "-q", "-N", "-e", "cpu-clock:u", "-c", round(SAMPLE_SECONDS * 1e9)]
        test = only_test(run([*record, "-o", samples, "--", *command, *prefill_options(row)]).stdout)
        return shares(run(["perf", "script", "-i", samples, "-F", "ip,sym"]).stdout.splitlines(), test)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.delta", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="+", metavar="ROW", help="names or shell patterns, as for bench/run")
    add("--rounds", type=int, default=3, help="default: %(default)s")
    add("--precision", default="auto", help="telquel's (default: %(default)s)")
    add_telquel_options(parser)
    add("--cache", type=Path, default=DEFAULT_FOLDER, metavar="DIR", help="of checkpoints (%(default)s)")
    args = parse_with_minima(parser, rounds=1, threads=1)
    telquel, names = Telquel(args.telquel, args.isa), matching(args.rows, list(ROWS))
    print(table(["Row", "Test", "The delta rule (range)", "With its convolution (range)"]))
    for row in (ROWS[name] for name in names):
        model = telquel.model(row, Store(args.cache))
        cache_pages(model)
        command = [*telquel.command(args.threads), model, "-r", row.repeats, "--precision", args.precision]
        rounds = [profile(row, command) for _ in range(args.rounds)]
        columns = [rule for rule, _ in rounds], [rule + convolution for rule, convolution in rounds]
        test = f"prefill {row.prompt}, `--precision {args.precision}`"
        print(table_row([row.name, test, *(spread(column, ".1%") for column in columns)]), flush=True)


if __name__ == "__main__":
    run_command("bench", main)
