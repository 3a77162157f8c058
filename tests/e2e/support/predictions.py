"""Runs a checkpoint on given tokens, and reads what it predicts at every position."""

import json
import os
import subprocess
from dataclasses import dataclass

import numpy as np

from common import RUN_SECONDS


@dataclass(frozen=True)
class Predictions:
    """Rows are positions from `first` on, and columns are the best tokens in order."""

    first: int
    ids: np.ndarray
    logits: np.ndarray
    logprobs: np.ndarray

    def of(self, wanted):
        """The log-probabilities of the tokens `wanted` at each position; minus infinity where not listed."""
        by_id = np.full((len(self.ids), 1 + max(self.ids.max(), int(wanted.max()))), -np.inf)
        np.put_along_axis(by_id, self.ids, self.logprobs, axis=1)
        return np.take_along_axis(by_id, wanted.astype(int), axis=1)

    @property
    def bits(self):
        """[positions, 2, k]: the ids, and the bits of their logits."""
        return np.stack([self.ids.astype(np.uint32), self.logits.astype(np.float32).view(np.uint32)], axis=1)


def predict(telquel, model, tokens, scratch, *options, prompt=1, top_k=16):
    """Prefills `prompt` tokens and decodes the others one by one. The file that it is fed has no logits."""
    tokens, given, taken = [int(token) for token in tokens], scratch / "in.jsonl", scratch / "out.jsonl"
    steps = [{"phase": "prefill", "pos": prompt - 1}] + [
        {"phase": "decode", "step": step, "pos": prompt + step, "input_id": token}
        for step, token in enumerate(tokens[prompt:])
    ]
    header = {"prompt_ids": tokens[:prompt], "context": len(tokens) + 1}
    given.write_text(
        "".join(json.dumps(line) + "\n" for line in [header, *(s | {"topk": []} for s in steps)])
    )
    telquel(
        *("run", model, "--max-tokens", max(1, len(tokens) - prompt), *options),
        *("--prompt-from-ids", given, "--force-decode-from-oracle", given),
        *("--oracle", taken, "--oracle-topk", top_k),
    )
    start, *records = map(json.loads, taken.read_text().splitlines())
    rows = [record.pop("topk") for record in records]
    assert (start["prompt_ids"], records) == (tokens[:prompt], steps)
    assert {len(row) for row in rows} == {top_k}
    columns = ([[entry[key] for entry in row] for row in rows] for key in ("id", "logit", "logprob"))
    return Predictions(prompt - 1, *map(np.array, columns))


def draft_logits(binary, model, ids, device, gpu=None):
    """The logits of the model's draft head: see tests/tools/draft_logits.cc."""
    result = subprocess.run(
        [binary.parent / "tests/draft_logits", model, device, *map(str, ids)],
        env=gpu and os.environ | gpu.env,
        capture_output=True,
        text=True,
        timeout=RUN_SECONDS,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return np.loadtxt((gpu.validated(result) if gpu else result).stdout.splitlines())
