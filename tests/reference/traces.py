"""A trace: the likeliest tokens and their log-probabilities after a prompt and after each forced token."""

import hashlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

FOLDER = Path(__file__).parent / "traces"
STEPS = 32


@dataclass(frozen=True)
class Trace:
    digest: str  # of the checkpoint that was traced
    tokens: NDArray[np.uint16]  # the prompt, then the STEPS forced tokens
    top_ids: NDArray[np.uint16]  # [1 + STEPS, k], best first
    top_logprobs: NDArray[np.float32]  # [1 + STEPS, k], from the float32 run
    bfloat16_kl: float  # `mean_kl` of transformers' own bfloat16 run

    @property
    def prompt(self) -> list[int]:
        return [int(token) for token in self.tokens[:-STEPS]]

    @property
    def forced(self) -> list[int]:
        return [int(token) for token in self.tokens[-STEPS:]]

    def save(self, name: str) -> None:
        np.savez_compressed(FOLDER / f"{name}.npz", **asdict(self))

    @staticmethod
    def load(name: str) -> "Trace":
        with np.load(FOLDER / f"{name}.npz") as arrays:
            fields = {key: array.item() if array.ndim == 0 else array for key, array in arrays.items()}
        return Trace(**fields)


def mean_kl(reference: NDArray[Any], other: NDArray[Any]) -> float:
    return float(kl_by_position(reference, other).mean())


def kl_by_position(reference: NDArray[Any], other: NDArray[Any]) -> NDArray[np.float64]:
    """KL(reference || other), from log-probabilities of the same tokens.

    All the other tokens form one more outcome, so the whole probability mass takes part.
    """

    def with_rest(logprobs: NDArray[Any]) -> NDArray[np.float64]:
        listed = np.exp(logprobs.astype(np.float64))
        # Float32 log-probabilities resolve the remainder no finer than this.
        rest = np.maximum(1 - listed.sum(axis=1, keepdims=True), 1e-7)
        return np.hstack([listed, rest])

    p, q = with_rest(reference), with_rest(other)
    return (p * np.log(p / q)).sum(axis=1)


def checkpoint_digest(folder: Path) -> str:
    digest = hashlib.sha256()
    patterns = ("config.json", "params.json", "model*.safetensors", "consolidated*.safetensors")
    for path in (path for pattern in patterns for path in sorted(folder.glob(pattern))):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def require_traced(name, folder, digest):
    """Gives the folder back, if it holds the checkpoint that the case's trace was recorded from."""
    assert checkpoint_digest(folder) == digest, (
        f"{name} is not the checkpoint that was traced; see tests/reference/regenerate.py"
    )
    return folder
