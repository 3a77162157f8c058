"""Times transformers on the CPU in bfloat16. This runs in the peer's Python, and imports nothing of bench.

usage: transformers_worker.py FOLDER THREADS PROMPT GENERATE

Dequantising the model is slow, so the result is kept in FOLDER-bf16. A line is printed once it is
loaded. Each line of input names an implementation of the experts, and gets the prefill and decode speeds.
"""

import json
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from typing import Any

torch, transformers = import_module("torch"), import_module("transformers")


def load(folder: Path) -> Any:
    kind, plain = transformers.AutoModelForCausalLM, folder.with_name(f"{folder.name}-bf16")
    if not plain.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            unfinished = Path(scratch) / plain.name
            config = transformers.FineGrainedFP8Config(dequantize=True)
            model = kind.from_pretrained(folder, dtype=torch.bfloat16, quantization_config=config)
            model.save_pretrained(unfinished, save_original_format=False, max_shard_size="2GB")
            unfinished.rename(plain)
        return model
    model = kind.from_pretrained(plain, dtype=torch.bfloat16)
    # Out of the mapped files, so that the page cache has no say in its speed.
    for parameter in model.parameters():
        parameter.data = parameter.data.clone()
    return model


def speeds(model: Any, prompt: int, generate: int) -> list[float]:
    ids = torch.randint(model.config.vocab_size, (1, prompt + generate))
    start = time.perf_counter()
    cache = model(ids[:, :prompt], use_cache=True, logits_to_keep=1).cache
    prefilled = time.perf_counter()
    for token in ids[:, prompt:].split(1, dim=1):
        cache = model(token, cache=cache, use_cache=True).cache
    return [prompt / (prefilled - start), generate / (time.perf_counter() - prefilled)]


def main() -> None:
    threads, prompt, generate = map(int, sys.argv[2:])
    torch.set_num_threads(threads)
    model = load(Path(sys.argv[1]))
    print(json.dumps(transformers.__version__), flush=True)
    warm = set()
    with torch.inference_mode():
        for line in sys.stdin:
            model.set_experts_implementation(line.strip())
            if line not in warm:
                speeds(model, prompt, 2)
                warm.add(line)
            print(json.dumps(speeds(model, prompt, generate)), flush=True)


if __name__ == "__main__":
    main()
