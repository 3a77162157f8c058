"""Cases whose activations are recorded, from hooks in transformers.

A record holds `tokens`, `embedding`, and for layer I: `I.q`, `I.k` and `I.v` before RoPE, the stages
`I.attn`, `I.post_attn`, `I.ffn` and `I.post_ffn`, and the last `I.logits` if the model ended there.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from bench.schemes import SCHEMES

from .cases import MINISTRAL3, Tiny
from .quantised import shaped

FOLDER = Path(__file__).parent / "activations"
STAGES = ("attn", "post_attn", "ffn", "post_ffn")
TOLERANCE = 1e-4

Taps = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Tapped:
    model: Tiny
    # How the input of each FP8 matrix is scaled before it is rounded to E4M3.
    rounding: Literal["static", "per token", "per 128 inputs"] | None = None


def w8a8(scheme: str, rounding: Any) -> Tapped:
    """Small, because a prompt must be found in which no input lies near the middle of two E4M3 values."""
    config = shaped(138, 150, 2, 1, 22) | {"num_hidden_layers": 1}
    return Tapped(
        Tiny(f"w8a8-{scheme}", config, dtype="BF16", scheme=SCHEMES[scheme], prompt_tokens=3), rounding
    )


TAPPED = {
    case.model.name: case
    for case in (
        Tapped(Tiny("dumps", MINISTRAL3, prompt_tokens=7)),
        w8a8("fp8", "static"),
        w8a8("ct-fp8", "static"),
        w8a8("modelopt-fp8", "static"),
        w8a8("ct-fp8-channel", "per token"),
        w8a8("modelopt-fp8-channel", "per token"),
        w8a8("fp8-block", "per 128 inputs"),
    )
}


def save_taps(name: str, taps: Taps) -> None:
    FOLDER.mkdir(exist_ok=True)
    np.savez_compressed(FOLDER / f"{name}.npz", **taps)


def load_taps(name: str) -> Taps:
    with np.load(FOLDER / f"{name}.npz") as arrays:
        return dict(arrays)
