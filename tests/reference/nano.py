"""A NANO file read straight from its bytes, and its forward pass in float64."""

import math
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
HEADER_BYTES = 64


def gelu_tanh(x: Array) -> Array:
    return np.asarray(0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3))))


def gelu_erf(x: Array) -> Array:
    return np.asarray(0.5 * x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))))


class Nano:
    """Version 1 or 2. `weights` are views of the file, in its order: writing to them edits it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        data = np.memmap(path, dtype=np.uint8, mode="r+")
        fields = struct.unpack("<4s2I5i", data[:32].tobytes())
        _, self.version, _, self.layers, self.heads, self.width, self.context, self.vocab = fields
        self.weights: dict[str, Array] = {}
        self.offsets: dict[str, int] = {}
        offset = HEADER_BYTES
        for name, shape in self.shapes().items():
            self.offsets[name] = offset
            self.weights[name] = np.ndarray(shape, "<f4", data, offset)
            offset += self.weights[name].nbytes
        if offset != len(data):
            raise ValueError(f"{path} has {len(data)} bytes, but its header describes {offset}")

    def shapes(self) -> dict[str, tuple[int, ...]]:
        c = self.width
        modules: dict[str, tuple[int, ...]] = {
            "ln1": (c,),
            "c_attn": (3 * c, c),
            "c_proj": (c, c),
            "ln2": (c,),
            "fc": (4 * c, c),
            "mlp_proj": (c, 4 * c),
        }
        shapes: dict[str, tuple[int, ...]] = {"wte": (self.vocab, c), "wpe": (self.context, c)}
        for layer in range(self.layers):
            for module, shape in modules.items():
                shapes |= {f"h.{layer}.{module}_w": shape, f"h.{layer}.{module}_b": shape[:1]}
        shapes |= {"ln_f_w": (c,), "ln_f_b": (c,)}
        if self.version == 1:
            shapes["lm_head_w"] = (self.vocab, c)
        return shapes

    def norm(self, module: str, x: Array) -> Array:
        unit = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5)
        return np.asarray(unit * self.weights[f"{module}_w"] + self.weights[f"{module}_b"])

    def linear(self, module: str, x: Array) -> Array:
        return np.asarray(x @ self.weights[f"{module}_w"].T + self.weights[f"{module}_b"])

    def attend(self, qkv: Array) -> Array:
        length = len(qkv)
        q, k, v = qkv.reshape(length, 3, self.heads, -1).transpose(1, 2, 0, 3)
        scores = q @ k.transpose(0, 2, 1) / math.sqrt(q.shape[-1])
        weights = np.tril(np.exp(scores))
        mixed = weights / weights.sum(axis=-1, keepdims=True) @ v
        return np.asarray(mixed.transpose(1, 0, 2).reshape(length, self.width))

    def logits(self, ids: list[int], gelu: str = "tanh") -> Array:
        """Returns [len(ids), vocabulary]."""
        activate = {"tanh": gelu_tanh, "erf": gelu_erf}[gelu]
        x = self.weights["wte"][ids].astype(np.float64) + self.weights["wpe"][: len(ids)]
        for layer in (f"h.{index}" for index in range(self.layers)):
            qkv = self.linear(f"{layer}.c_attn", self.norm(f"{layer}.ln1", x))
            x += self.linear(f"{layer}.c_proj", self.attend(qkv))
            inner = self.linear(f"{layer}.fc", self.norm(f"{layer}.ln2", x))
            x += self.linear(f"{layer}.mlp_proj", activate(inner))
        return np.asarray(self.norm("ln_f", x) @ self.weights.get("lm_head_w", self.weights["wte"]).T)

    def greedy(self, prompt: list[int], count: int) -> list[int]:
        ids = list(prompt)
        for _ in range(count):
            ids.append(int(self.logits(ids)[-1].argmax()))
        return ids[len(prompt) :]
