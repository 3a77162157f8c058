"""Times transformers on the CPU in bfloat16. This runs in the peer's Python, and imports nothing of bench.

usage: transformers_worker.py FOLDER THREADS PROMPT GENERATE

Loading dequantises the whole model, which is slow, so the process stays. It prints a line when it is ready.
Each line of input names an implementation of the experts, and is answered by prefill and decode speeds.
"""

import json
import sys
import time
from importlib import import_module
from typing import Any

torch, transformers = import_module("torch"), import_module("transformers")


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
    dequantised = transformers.FineGrainedFP8Config(dequantize=True)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        sys.argv[1], dtype=torch.bfloat16, quantization_config=dequantised
    )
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
