"""Times one instruction set against another on each weight format, in interleaved rounds."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

# The scheme of the weights, where None is BF16, and the precisions that matter for it.
FORMATS: dict[str | None, tuple[str, ...]] = {
    None: ("auto",),
    "fp8": ("auto",),
    "fp8-block": ("auto",),
    "awq": ("auto", "int8"),
    "ct-mxfp4": ("auto", "int8"),
    "modelopt-nvfp4": ("auto", "int8"),
}
TESTS = {
    "prefill": ("-p", "256", "-n", "0"),
    "decode": ("-p", "0", "-n", "16"),
    "decode, 16 sequences": ("-p", "0", "-n", "16", "--parallel", "16"),
}


def compare(args: argparse.Namespace, folder: str, options: tuple[str, ...]) -> str:
    """Returns table cells with the two median speeds, and the median of the rounds' ratios."""

    def speed(isa: str) -> float:
        command = [args.binary, "bench", folder, "--devices", "cpu", "--isa", isa, "-t", str(args.threads)]
        command += ["-r", "1", "-o", "json", *options]
        output = subprocess.check_output(command, stderr=subprocess.PIPE, text=True)
        (result,) = json.loads(output)
        return float(result["avg_ts"])

    rounds = [(speed(args.isa), speed(args.baseline)) for _ in range(args.rounds)]
    own, baseline = (statistics.median(speeds) for speeds in zip(*rounds, strict=True))
    return f"{own:.1f} | {baseline:.1f} | {statistics.median(a / b for a, b in rounds):.2f}"


def report(args: argparse.Namespace) -> None:
    print(f"| weights | precision | test | {args.isa}, tokens/s | {args.baseline}, tokens/s | ratio |")
    print("|---|---|---|--:|--:|--:|")
    for scheme, precisions in FORMATS.items():
        with tempfile.TemporaryDirectory(dir=args.binary.parent) as folder:
            write = ["-m", "bench.write", args.model, folder, *(("--scheme", scheme) if scheme else ())]
            subprocess.run([sys.executable, *write], check=True)
            for precision in precisions:
                for name, options in TESTS.items():
                    cells = compare(args, folder, (*options, "--precision", precision))
                    print(f"| {scheme or 'BF16'} | {precision} | {name} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.isas", description=__doc__)
    add = parser.add_argument
    add("binary", type=Path)
    add("isa", help="such as amx")
    add("baseline", help="such as avx512")
    add("--model", default="devstral-slice", help="a shape that bench.write knows (default: %(default)s)")
    add("--threads", type=int, default=2, metavar="N", help="default: %(default)s")
    add("--rounds", type=int, default=5, metavar="N", help="default: %(default)s")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    try:
        report(args)
    except subprocess.CalledProcessError as error:
        parser.exit(
            1, f"{parser.prog}: a command failed with status {error.returncode}\n{error.stderr or ''}"
        )


if __name__ == "__main__":
    main()
