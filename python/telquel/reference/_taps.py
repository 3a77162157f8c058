"""Turns the tensors of a forward pass into taps: named tables with a row for each position."""

import math
import re
from collections.abc import Sequence

import torch
from torch import Tensor

from ._file import TraceFile

PARTS = ("", ":picks", ":margins", ":positions")
RESERVED = ("", "ids", "logits")


def compile_glob(pattern: str) -> re.Pattern[str]:
    special = {"*": ".*", "#": r"\d+", "|": "|"}
    return re.compile("".join(special.get(character) or re.escape(character) for character in pattern))


def margins_of(picks: Tensor, scores: Tensor) -> Tensor:
    """Of picks [positions, count] among scores [positions, candidates]. An absent candidate scores -inf."""
    scores = scores.float()
    chosen = (torch.arange(scores.shape[1] + 1, device=scores.device) < 0).repeat(len(scores), 1)
    chosen = chosen.scatter(1, picks.long() % chosen.shape[1], True)[:, :-1]  # -1 goes to the extra column
    lowest = scores.masked_fill(~chosen, math.inf).amin(dim=1)
    best_other = scores.masked_fill(chosen, -math.inf).amax(dim=1)
    largest = scores.masked_fill(scores == -math.inf, 0).abs().amax(dim=1)
    return ((lowest - best_other) / largest.clamp(min=1e-30)).clamp(min=0)


class Taps:
    """Takes two passes. A short one, with no file, shows which axis of each tensor counts positions: in one
    pass alone, an axis of heads or channels could have the same length."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self.patterns = {pattern: compile_glob(pattern) for pattern in patterns}
        self.axes: dict[str, set[int]] = {}
        self.dtypes: set[torch.dtype] = set()
        self.begin(0, None)

    def begin(self, length: int, file: TraceFile | None) -> None:
        self.length, self.file = length, file
        self.offered: set[str] = set()
        self.names: list[str] = []

    def rows(self, name: str, tensor: Tensor) -> Tensor | None:
        """`tensor` as [positions, width], if it has one axis of positions."""
        axes = {axis for axis, size in enumerate(tensor.shape) if size == self.length}
        if self.file is None:
            self.axes[name] = axes
            return None
        axes &= self.axes.get(name, set())
        return tensor.movedim(axes.pop(), 0).reshape(self.length, -1) if len(axes) == 1 else None

    def add(self, name: str, tensor: Tensor) -> None:
        if not tensor.is_floating_point() or tensor.numel() == 0:
            return
        self.dtypes.add(tensor.dtype)
        if (rows := self.rows(name, tensor)) is not None:
            self.write(name, {"": rows})

    def add_blocks(self, name: str, tensor: Tensor, block: int) -> None:
        """`tensor` has a row for each block of positions, which belongs to the block's last."""
        if count := self.length // block:
            positions = torch.arange(1, count + 1) * block - 1
            self.write(name, {"": tensor.flatten(0, -2)[:count], ":positions": positions})

    def add_picks(
        self, name: str, picks: Tensor, scores: Tensor | None, weights: Tensor | None = None
    ) -> None:
        """Without scores, the picks are fixed."""
        margins = torch.full((len(picks),), math.inf) if scores is None else margins_of(picks, scores)
        self.write(name, {":picks": picks, ":margins": margins} | ({} if weights is None else {"": weights}))

    def write(self, name: str, parts: dict[str, Tensor]) -> None:
        if self.file is None or name in RESERVED:
            return
        if name in self.offered:
            # A module that runs twice has no one output.
            self.names = [other for other in self.names if other != name]
            for part in PARTS:
                self.file.tensors.pop(name + part, None)
            return
        self.offered.add(name)
        is_wanted = not self.patterns or any(glob.fullmatch(name) for glob in self.patterns.values())
        if is_wanted or ":picks" in parts:
            self.names.append(name)
            for part, tensor in parts.items():
                self.file.add(name + part, tensor)

    def check_patterns(self) -> None:
        for pattern, glob in self.patterns.items():
            if not any(glob.fullmatch(name) for name in self.offered):
                example = f"; names look like {min(self.offered)}" if self.offered else ""
                raise ValueError(f"no activation is named {pattern!r}{example}")

    def precision(self) -> str:
        return "bf16" if torch.bfloat16 in self.dtypes else "f16" if torch.float16 in self.dtypes else "f32"
