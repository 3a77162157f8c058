"""Times telquel and its peers in interleaved rounds. Run nothing else meanwhile."""

import argparse
import json
from dataclasses import asdict, replace
from pathlib import Path

from bench import chart, deepseek, engines, report, startup
from bench.checkpoints import DTYPES
from bench.command import add_telquel_options, parse_with_minima, run_command
from bench.gguf_writer import FORMATS
from bench.programs import BenchError, cpuinfo, program, require_fair_build
from bench.rounds import Rounds, measure
from bench.rows import DEEP, PHASES, ROWS, Row, matching
from bench.store import DEFAULT_FOLDER, Store
from bench.tensors import tensors_of

MIN_ROUNDS = 5
NAMES = [*ROWS, deepseek.ROW.name, startup.ROW.name]
TESTS = (*PHASES, "int8", "sequences")
EXAMPLES = """examples:
  bench/run --llama-cpp ~/llama.cpp/build/bin/llama-bench --json results.json
  bench/run 'moe-slice-*' --tests prefill,decode --fastest-peer --ik-llama-cpp ./llama-bench
  bench/run nano-51m --inference-cpp ./inference --threads 2
  bench/run deepseek-slice --transformers ~/venv/bin/python
  bench/run --config config.json --dtype F16 --prompt 1024"""


def test_names(text: str) -> set[str]:
    names = set(text.split(","))
    if not (names <= set(TESTS) and names & set(PHASES)):
        raise argparse.ArgumentTypeError(f"expected prefill or decode, and any more of {', '.join(TESTS)}")
    return names


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "bench/run",
        description=__doc__,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "rows",
        nargs="*",
        metavar="ROW",
        help=f"names or shell patterns, of {', '.join(NAMES)} (default: all)",
    )
    add("--tests", type=test_names, default=set(TESTS), metavar="LIST", help=f"default: {','.join(TESTS)}")
    add("--rounds", type=int, default=MIN_ROUNDS, help="at least, and by default, %(default)s")
    add("--deep-rounds", type=int, default=1, metavar="N", help=f"at depth {DEEP} (default: 1)")
    add("--trial", action="store_true", help="one round, to see that everything runs; too few for a result")
    add_telquel_options(parser)
    add("--cache", type=Path, default=DEFAULT_FOLDER, metavar="DIR", help="of checkpoints (%(default)s)")
    add("--json", type=Path, metavar="FILE", help="also write the figures and every round's measurements")
    add("--chart", type=Path, metavar="FILE", help="also draw the ratios to the fastest peers, as SVG")

    add = parser.add_argument_group("peers").add_argument
    add("--llama-cpp", type=program, metavar="PATH", help="llama.cpp's llama-bench")
    add("--ik-llama-cpp", type=program, metavar="PATH", help="ik_llama.cpp's llama-bench")
    add("--inference-cpp", type=program, metavar="PATH", help="inference.cpp, for the NANO row")
    add("--transformers", type=program, metavar="PATH", help="a Python with it, for deepseek-slice")
    add("--fastest-peer", action="store_true", help="drop the slower peers after the first round")
    add("--skip-format", choices=FORMATS, action="append", default=[], help="a GGUF format to leave out")

    add = parser.add_argument_group("a row of your own").add_argument
    add("--config", type=Path, metavar="FILE", help="a transformers config.json")
    add("--dtype", choices=DTYPES, default="BF16", help="default: %(default)s")
    add("--prompt", type=int, default=512, metavar="N", help="tokens to prefill (default: %(default)s)")
    add("--generate", type=int, default=128, metavar="N", help="tokens to decode (default: %(default)s)")
    add("--depth", type=int, default=0, metavar="N", help="tokens before those (default: %(default)s)")
    return parser


def parse_arguments() -> argparse.Namespace:
    parser = make_parser()
    args = parse_with_minima(
        parser, rounds=MIN_ROUNDS, deep_rounds=0, threads=1, prompt=1, generate=1, depth=0
    )
    try:
        args.rows = matching(args.rows, NAMES) if args.rows or args.config else NAMES
    except BenchError as error:
        parser.error(str(error))
    if args.trial:
        args.rounds = 1
    return args


def with_tests(row: Row, tests: set[str], *, one_peer: bool) -> Row:
    return replace(
        row,
        phases=tuple(phase for phase in row.phases if phase in tests),
        int8=row.int8 and "int8" in tests,
        together=row.together if {"decode", "sequences"} <= tests else 0,
        one_peer=row.one_peer or one_peer,
    )


def chosen_rows(args: argparse.Namespace) -> list[Row]:
    rows = [ROWS[name] for name in args.rows if name in ROWS]
    if args.config:
        try:
            config = dict(json.loads(args.config.read_text()))
            tensors_of(config)
        except KeyError as error:
            raise BenchError(f"{args.config} lacks the key {error}") from error
        except (TypeError, ValueError) as error:
            raise BenchError(f"{args.config}: {error}") from error
        rows.append(Row(args.config.stem, config, args.dtype, args.prompt, args.generate, args.depth))
    rows = [with_tests(row, args.tests, one_peer=args.fastest_peer) for row in rows]
    return [row for row in rows if row.phases]


def chosen_peers(args: argparse.Namespace) -> list[engines.Peer]:
    peers: list[engines.Peer] = []
    for binary, settings in ((args.llama_cpp, engines.llama_cpp), (args.ik_llama_cpp, engines.ik_llama_cpp)):
        if binary:
            require_fair_build(binary.resolve(), args.isa)
            peers += [peer for peer in settings(binary) if peer.gguf_format not in args.skip_format]
    # Its kernels are AVX2 by design, so it is not held to AVX-512.
    if args.inference_cpp:
        peers.append(engines.InferenceCpp(args.inference_cpp))
    return peers


def publish(
    setup: engines.Record,
    measured: list[Rounds],
    sliced: deepseek.Slice | None,
    start: startup.Startup | None,
    path: Path | None,
) -> None:
    print("{processor}, {threads} threads, ISA {isa}; medians of {rounds} rounds.".format(**setup))
    if measured:
        print(f"\n{report.markdown(measured)}")
    if sliced:
        print(f"\n{deepseek.markdown(sliced)}")
    if start:
        print(f"\n{startup.markdown(start)}")
    if path:
        rows = [asdict(rounds) | {"summary": asdict(report.summarise(rounds))} for rounds in measured]
        results = setup | {"rows": rows, "startup": asdict(start) if start else None}
        results["deepseek"] = asdict(sliced) if sliced else None
        path.write_text(json.dumps(results, indent=2) + "\n")


def main() -> None:
    args = parse_arguments()
    rows, peers = chosen_rows(args), chosen_peers(args)
    telquel, store = engines.Telquel(args.telquel, args.isa), Store(args.cache)
    setup = {
        "processor": cpuinfo("model name"),
        "threads": args.threads,
        "isa": args.isa,
        "rounds": args.rounds,
    }

    measured: list[Rounds] = []
    sliced: deepseek.Slice | None = None
    start: startup.Startup | None = None
    try:
        for row in rows:
            if count := args.deep_rounds if ROWS.get(row.name) and row.depth == DEEP else args.rounds:
                measured.append(measure(row, telquel, peers, store, count=count, threads=args.threads))
        if deepseek.ROW.name in args.rows:
            counts = {"count": args.rounds, "deep_count": args.deep_rounds, "threads": args.threads}
            sliced = deepseek.measure(deepseek.ROW, telquel, args.transformers, store, **counts)
        if startup.ROW.name in args.rows:
            start = startup.measure(startup.ROW, telquel, store, count=args.rounds, threads=args.threads)
    finally:
        # Finished rows took minutes each: a failure or Ctrl-C in a later one must not lose them.
        if measured or sliced or start:
            publish(setup, measured, sliced, start, args.json)
        if measured and args.chart:
            title = "Speed as a multiple of the fastest peer's: {processor}, {threads} threads, ISA {isa}"
            args.chart.write_text(chart.svg(measured, title.format(**setup)))


if __name__ == "__main__":
    run_command("bench/run", main)
