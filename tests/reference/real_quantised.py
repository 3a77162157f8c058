"""Quantises a real model with compressed-tensors, and compares telquel with transformers on the result.

From the repository's root:

pip install -r tests/reference/requirements.txt
PYTHONPATH=python python -m tests.reference.real_quantised [MODEL]
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationScheme
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from safetensors.torch import load_file, save_file

from bench.command import table
from bench.schemes import SCHEMES, Scheme, config_group
from bench.storage import Nvfp4, Storage
from telquel.reference._loading import load_transformers

from .cases import TOLERANCE
from .downloads import download_model
from .edits import edit_config
from .makers import Entries
from .models import dequantised

FORMATS = {"FP8, per channel": "ct-fp8-channel", "int4, groups of 32": "ct-int4-g32", "NVFP4": "ct-nvfp4"}
QUESTION = "What is the capital of France, and what is it known for?"
TOKENS = 32
TOP_K = 20


def quantise_matrix(weight: torch.Tensor, storage: Storage) -> Entries:
    """Rounds to nearest between each group's least and greatest weight; nothing is calibrated."""
    name, weights, _ = config_group(storage)
    scheme = QuantizationScheme(targets=["Linear"], weights=weights)
    groups = weight.unflatten(1, (-1, scheme.weights.group_size or weight.shape[1]))
    state = {"weight": weight}
    if isinstance(storage, Nvfp4):
        state["weight_global_scale"] = generate_gparam(weight.min(), weight.max())
    state["weight_scale"], _ = calculate_qparams(
        groups.amin(dim=2), groups.amax(dim=2), scheme.weights, state.get("weight_global_scale")
    )
    return BaseCompressor.get_value_from_registry(name).compress(state, scheme)


def quantise(weights: Entries, scheme: Scheme) -> Entries:
    entries: Entries = {}
    for name, weight in weights.items():
        module = name.removesuffix(".weight")
        if storage := scheme.storage_of(module):
            entries |= {f"{module}.{part}": entry for part, entry in quantise_matrix(weight, storage).items()}
        else:
            entries[name] = weight
    return entries


def save(entries: Entries, snapshot: Path, folder: Path) -> Path:
    shutil.copytree(snapshot, folder, ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True)
    save_file(entries, folder / "model.safetensors", {"format": "pt"})
    return folder


def generate(binary: Path, folder: Path, prompt: list[int], precision: str) -> tuple[str, list[dict]]:
    """The text, and the oracle record of each of its tokens."""
    with tempfile.NamedTemporaryFile("r") as oracle:
        command = [binary, "run", folder, "--ids", ",".join(map(str, prompt)), "--precision", precision]
        command += ["--temperature", 0, "-n", TOKENS, "--oracle", oracle.name, "--oracle-topk", TOP_K]
        result = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True)
        return result.stdout, [json.loads(line) for line in Path(oracle.name).read_text().splitlines()[1:]]


@torch.inference_mode()
def compare(model: torch.nn.Module, prompt: list[int], records: list[dict]) -> tuple[float, int]:
    """The largest error in a listed log-probability, and at how many steps the best tokens agree."""
    tokens = prompt + [record["input_id"] for record in records[1:]]
    expected = model(torch.tensor([tokens])).logits[0, len(prompt) - 1 :].double().log_softmax(-1).numpy()
    ids, actual = (np.array([[e[key] for e in r["topk"]] for r in records]) for key in ("id", "logprob"))
    error = np.abs(actual - np.take_along_axis(expected, ids, axis=1)).max()
    return float(error), int((expected.argmax(axis=1) == ids[:, 0]).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name")
    parser.add_argument("--telquel", type=Path, default="build/release/telquel", metavar="PATH")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the quantised checkpoints here")
    args = parser.parse_args()

    snapshot = download_model(args.model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(snapshot)
    messages = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)

    rows, errors = [], []
    for title, name in FORMATS.items():
        scheme = SCHEMES[name]
        entries = quantise(load_file(snapshot / "model.safetensors"), scheme)
        with tempfile.TemporaryDirectory() as scratch:
            folder = save(entries, snapshot, (args.keep or Path(scratch)) / name)
            with edit_config(folder) as config:
                config["quantization_config"] = scheme.config
            plain = save(
                dequantised(entries, scheme, from_maker=True), snapshot, Path(scratch) / "dequantised"
            )
            model = load_transformers(plain, torch.float32)
            error, _ = compare(model, prompt, generate(args.telquel, folder, prompt, "f32")[1])
            text, records = generate(args.telquel, folder, prompt, "auto")
            _, agreed = compare(model, prompt, records)
        errors.append(error)
        rows.append([title, f"{error:.1e}", f"{agreed} of {len(records)}", " ".join(text.split())])

    print(f"{args.model}, asked: {QUESTION}\n")
    print(
        table(["Weights", "Largest log-probability error, f32", "Same best token, auto", "Text, auto"], rows)
    )
    if not np.max(errors) <= TOLERANCE:
        raise SystemExit(f"an error exceeds {TOLERANCE}")


if __name__ == "__main__":
    main()
