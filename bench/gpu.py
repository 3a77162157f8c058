"""Times a model on a Vulkan device, beside the card's copy bandwidth and bf16 matrix rate."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

DECODE_TARGET, PREFILL_TARGET = 0.8, 0.5


def measure_peaks(card: int) -> tuple[float, float] | None:
    """GB/s read and written by a copy, and TFLOP/s, if PyTorch sees the card through CUDA or ROCm."""
    try:
        import torch
    except ImportError:
        return None
    if card >= torch.cuda.device_count():
        return None
    print(f"PyTorch measures {torch.cuda.get_device_name(card)}")

    def best_seconds(action: Callable[[], object]) -> float:
        times = []
        for _ in range(20):
            torch.cuda.synchronize(card)
            start = time.perf_counter()
            action()
            torch.cuda.synchronize(card)
            times.append(time.perf_counter() - start)
        return min(times)

    def rates() -> tuple[float, float]:
        source, target = torch.ones(2, 1 << 30, dtype=torch.uint8, device=card)
        square = torch.randn(8192, 8192, dtype=torch.bfloat16, device=card)
        copy, product = best_seconds(lambda: target.copy_(source)), best_seconds(lambda: square @ square.T)
        return 2 * source.numel() / copy / 1e9, 2 * len(square) ** 3 / product / 1e12

    peaks = rates()
    torch.cuda.empty_cache()  # or its gigabytes would be missing for the model
    return peaks


def has_cooperative_matrices(binary: Path, device: str) -> bool:
    listed = json.loads(subprocess.check_output([binary, "devices", "--json"]))["devices"]
    return any(each["device"] == device and "cooperative matrices" in each["details"] for each in listed)


def report(args: argparse.Namespace, model: Path | str) -> None:
    decode, prefill = ("-p", "0", "-n", str(args.tokens // 4)), ("-p", str(args.tokens), "-n", "0")
    tests: dict[str, tuple[str, ...]] = {"decode": decode, "prefill": prefill}
    if has_cooperative_matrices(args.binary, args.device):
        tests["prefill, cooperative"] = (*prefill, "--cooperative-matrices")
    else:
        print(f"{args.device} has no cooperative matrices that this build can use; see docs/guides/gpu.md")
    print("| test | tokens/s | rate | of the card's | target |\n|---|--:|--:|--:|---|")
    for name, options in tests.items():
        command = [args.binary, "bench", model, "--devices", args.device, "-r", "3", "-o", "json", *options]
        (result,) = json.loads(subprocess.check_output(command))
        if name == "decode":
            work, unit, peak, target = result["bytes_per_token"] / 1e9, "GB/s", args.copy_gbps, DECODE_TARGET
        else:
            work, unit = result["flops_per_token"] / 1e12, "TFLOP/s"
            peak, target = args.bf16_tflops, PREFILL_TARGET
        rate = work * result["avg_ts"]
        share = f"{rate / peak:.0%}" if peak else "unknown"
        verdict = "not checked" if not peak else "met" if rate >= target * peak else "missed"
        print(f"| {name} | {result['avg_ts']:.1f} | {rate:.3g} {unit} | {share} | {target:.0%}: {verdict} |")


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.gpu", description=__doc__)
    add = parser.add_argument
    add("binary", type=Path)
    add("device", help="such as vulkan:0")
    add("--model", help="default: four layers of Devstral's shape, with 5 GB of random FP8 weights")
    add("--tokens", type=int, default=512, metavar="N", help="of the prompt; a quarter as many are decoded")
    add("--copy-gbps", type=float, metavar="RATE", help="default: measured with PyTorch")
    add("--bf16-tflops", type=float, metavar="RATE", help="default: measured with PyTorch")
    add("--torch-device", type=int, default=0, metavar="N", help="PyTorch's number for the same card")
    args = parser.parse_args()
    if args.tokens < 4:
        parser.error("--tokens must be at least 4")

    if not (args.copy_gbps and args.bf16_tflops):
        if peaks := measure_peaks(args.torch_device):
            args.copy_gbps, args.bf16_tflops = args.copy_gbps or peaks[0], args.bf16_tflops or peaks[1]
            print(f"copy: {args.copy_gbps:.0f} GB/s; bf16 matrices: {args.bf16_tflops:.0f} TFLOP/s")
        else:
            print("PyTorch does not see the card; give --copy-gbps and --bf16-tflops", file=sys.stderr)

    try:
        with tempfile.TemporaryDirectory(dir=args.binary.parent) as folder:
            if not args.model:
                write = ["-m", "bench.write", "devstral", folder, "--layers", "4", "--scheme", "fp8"]
                subprocess.run([sys.executable, *write], check=True)
            report(args, args.model or folder)
    except subprocess.CalledProcessError as error:
        parser.exit(1, f"{parser.prog}: a command failed with status {error.returncode}\n")


if __name__ == "__main__":
    main()
