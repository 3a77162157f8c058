"""Times `telquel rewrite` against recomputing the prefix in PyTorch, on a Loom of 60M random parameters."""

import argparse
import json
import random
import string
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import torch
from loom import EOS, Loom, Settings
from train import save

SETTINGS = Settings(width=576, tiers=13, heads=9, expansion=4, windows=(None,))
PROMPT_BYTES = 512
NEW_TOKENS = 128


@torch.inference_mode()
def pytorch_seconds(model: Loom, prompt: str, tokens: int) -> float:
    """It takes the best token, so it is not charged for sampling."""
    ids, started = torch.tensor([list(prompt.encode())]), time.perf_counter()
    for _ in range(tokens):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            logits = model(input_ids=ids, return_last_logits=True).logits
        ids = torch.cat([ids, logits.argmax(-1)], dim=1)
    return time.perf_counter() - started


def telquel_seconds(binary: Path, folder: Path, prompt: str) -> float:
    command = [binary, "rewrite", "--model", folder, "--prompt", prompt, "--max-new-tokens", NEW_TOKENS]
    command += ["--threads", torch.get_num_threads(), "--speculate", "off"]
    log = subprocess.run(list(map(str, command)), capture_output=True, check=True).stderr.decode()
    metrics = json.loads(log[log.rindex("\n{") :])
    if (metrics["prompt_tokens"], metrics["generated_tokens"]) != (PROMPT_BYTES, NEW_TOKENS):
        raise SystemExit(f"telquel did other work: {metrics}")
    return float(metrics["elapsed_seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--telquel", type=Path, default=Path("build/release/telquel"))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    model = Loom(SETTINGS).eval()
    with torch.no_grad():  # so that it never stops early
        model.settle.bias.add_(0.1)
        model.readout.weight[EOS] = -1
    prompt = "".join(random.Random(0).choices(string.ascii_letters, k=PROMPT_BYTES))
    parameters = sum(p.numel() for p in model.parameters())
    print(f"{parameters / 1e6:.1f}M parameters, {torch.get_num_threads()} threads")

    ratios = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "model"
        save(model, folder)
        pytorch_seconds(model, prompt, 2)
        telquel_seconds(arguments.telquel, folder, prompt)
        for _ in range(arguments.rounds):
            theirs = pytorch_seconds(model, prompt, NEW_TOKENS)
            ours = telquel_seconds(arguments.telquel, folder, prompt)
            ratios.append(theirs / ours)
            print(f"PyTorch {theirs:.1f} s, telquel {ours:.3f} s: {ratios[-1]:.1f}x")
    print(f"median {median(ratios):.1f}x")


if __name__ == "__main__":
    main()
