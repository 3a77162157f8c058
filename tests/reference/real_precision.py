"""Quantises a real model, and measures how far each `--precision` moves its predictions from those of `f32`.

From the repository's root:

pip install -r tests/reference/requirements.txt
PYTHONPATH=python python -m tests.reference.real_precision [MODEL]
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from safetensors.torch import load_file

from bench.command import table
from bench.schemes import SCHEMES

from .downloads import download_model
from .edits import edit_config
from .real_quantised import quantise, save
from .traces import mean_kl

FORMATS = {"int4, groups of 32": "ct-int4-g32", "NVFP4": "ct-nvfp4"}
PROMPTS = (
    "Write a long story about a lighthouse keeper.",
    "Explain in detail how vaccines work.",
    "Write a Python class for a binary search tree, with insertion and deletion.",
    "Plan a week in Japan, day by day.",
)
TOKENS = 128
LISTED = 512  # at each step; the tokens that either run leaves out count as one

Step = dict[int, float]  # log-probabilities by token, best first


def trace(binary: Path, folder: Path, oracle: Path, *options: object) -> list[Step]:
    command = [binary, "run", folder, "--oracle", oracle, "--oracle-topk", LISTED, *options]
    subprocess.run(list(map(str, command)), stdout=subprocess.DEVNULL, check=True)
    records = map(json.loads, oracle.read_text().splitlines()[1:])
    return [{entry["id"]: entry["logprob"] for entry in record["topk"]} for record in records]


def divergence(reference: Step, other: Step) -> float:
    shared = [token for token in reference if token in other]
    return mean_kl(*(np.array([[step[token] for token in shared]]) for step in (reference, other)))


def distance(reference: list[Step], other: list[Step]) -> str:
    pairs = list(zip(reference, other, strict=True))
    agreed = np.mean([next(iter(ours)) == next(iter(theirs)) for ours, theirs in pairs])
    return f"{np.mean([divergence(*pair) for pair in pairs]):.1e} ({agreed:.1%})"


def measure(binary: Path, folder: Path, original: Path, scratch: Path) -> list[str]:
    """Samples replies in f32, and feeds the same tokens to each of the others."""
    sampled, forced = scratch / "sampled.jsonl", scratch / "forced.jsonl"
    others = [(folder, "auto"), (folder, "int8"), (original, "f32")]
    reference: list[Step] = []
    steps: list[list[Step]] = [[] for _ in others]
    for prompt in PROMPTS:
        sampling = ["--chat", "--prompt", prompt, "-n", TOKENS, "--temperature", 0.8, "--seed", 1]
        reference += trace(binary, folder, sampled, *sampling, "--precision", "f32")
        forcing = ["--prompt-from-ids", sampled, "--force-decode-from-oracle", sampled]
        for (model, precision), found in zip(others, steps, strict=True):
            found += trace(binary, model, forced, *forcing, "--precision", precision)
    return [str(len(reference)), *(distance(reference, found) for found in steps)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name")
    parser.add_argument("--telquel", type=Path, default="build/release/telquel", metavar="PATH")
    args = parser.parse_args()

    snapshot = download_model(args.model)
    rows = []
    for title, name in FORMATS.items():
        with tempfile.TemporaryDirectory() as scratch:
            entries = quantise(load_file(snapshot / "model.safetensors"), SCHEMES[name])
            folder = save(entries, snapshot, Path(scratch) / name)
            with edit_config(folder) as config:
                config["quantization_config"] = SCHEMES[name].config
            rows.append([title, *measure(args.telquel, folder, snapshot, Path(scratch))])

    print(f"{args.model}: mean KL divergence from f32, and how often the best token is the same\n")
    print(table(["Weights", "Tokens", "auto", "int8", "Unquantised weights, f32"], rows))


if __name__ == "__main__":
    main()
