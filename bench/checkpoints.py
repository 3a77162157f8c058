"""Writes random checkpoints, a chunk at a time: safetensors in transformers' layout, and NANO."""

import json
import math
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from bench.tensors import Config, Floats, Tensor, tensors_of, with_defaults

ITEM_BYTES = {"F32": 4, "F16": 2, "BF16": 2}


@dataclass(frozen=True)
class Stored:
    """One entry of a safetensors file. `chunks` is read once, when the entry is written."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    chunks: Iterable[NDArray[Any]]

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * ITEM_BYTES[self.dtype]


# Turns a tensor and a seed into the entries that hold it; a quantised scheme adds its scales.
Scheme = Callable[[Tensor, int], list[Stored]]


def encode(values: Floats, dtype: str) -> NDArray[Any]:
    """Rounds finite values to nearest even. numpy has no BF16, so that comes back as its bits."""
    if dtype == "BF16":
        bits = values.view(np.uint32)
        return ((bits + (0x7FFF + ((bits >> 16) & 1))) >> 16).astype("<u2")
    return values.astype({"F32": "<f4", "F16": "<f2"}[dtype], copy=False)


def dense(dtype: str) -> Scheme:
    def store(tensor: Tensor, seed: int) -> list[Stored]:
        chunks = (encode(chunk, dtype) for chunk in tensor.chunks(seed))
        return [Stored(tensor.name, dtype, tensor.shape, chunks)]

    return store


SCHEMES: dict[str, Scheme] = {dtype: dense(dtype) for dtype in ("F32", "F16", "BF16")}


def write_safetensors(path: Path, entries: Sequence[Stored]) -> None:
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    offset = 0
    for entry in entries:
        span = [offset, offset + entry.size_bytes]
        header[entry.name] = {"dtype": entry.dtype, "shape": entry.shape, "data_offsets": span}
        offset += entry.size_bytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for entry in entries:
            file.writelines(chunk.tobytes() for chunk in entry.chunks)


def write_shards(folder: Path, entries: Sequence[Stored], shards: int) -> None:
    weight_map: dict[str, str] = {}
    for index in range(shards):
        name = f"model-{index + 1:05}-of-{shards:05}.safetensors"
        part = entries[index * len(entries) // shards : (index + 1) * len(entries) // shards]
        write_safetensors(folder / name, part)
        weight_map |= {entry.name: name for entry in part}
    metadata = {"total_size": sum(entry.size_bytes for entry in entries)}
    write_json(folder / "model.safetensors.index.json", {"metadata": metadata, "weight_map": weight_map})


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")


def write_checkpoint(
    config: Config,
    folder: Path,
    *,
    dtype: str = "F32",
    seed: int = 0,
    shards: int = 1,
    strip_prefix: str = "",
) -> Path:
    """Writes `config` and random weights into `folder`, and returns it.

    `strip_prefix="transformer."` gives the tensor names of the original GPT-2 repositories.
    """
    if dtype not in SCHEMES:
        raise ValueError(f"dtype {dtype!r} is not one of {', '.join(SCHEMES)}")
    entries = [
        Stored(entry.name.removeprefix(strip_prefix), entry.dtype, entry.shape, entry.chunks)
        for tensor in tensors_of(config)
        for entry in SCHEMES[dtype](tensor, seed)
    ]
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "config.json", config)
    if shards == 1:
        write_safetensors(folder / "model.safetensors", entries)
    else:
        write_shards(folder, entries, shards)
    return folder


def output_major(tensor: Tensor, config: Config, seed: int) -> Iterator[Floats]:
    """Yields a tensor's values with matrices as [outputs, inputs], which GPT-2's are not."""
    if config["model_type"] == "gpt2" and tensor.is_projection:
        yield np.ascontiguousarray(tensor.values(seed).T)
    else:
        yield from tensor.chunks(seed)


def write_nano(config: Config, path: Path, *, version: Literal[1, 2, "legacy"] = 2, seed: int = 0) -> Path:
    """Writes the weights that `write_checkpoint` gives a gpt2 config as a NANO file, and returns `path`.

    Version 2 needs a tied head. The others hold a head of their own: a tied one is written again.
    """
    full = with_defaults(config)
    if full["model_type"] != "gpt2" or full["n_inner"] != 4 * full["n_embd"]:
        raise ValueError("NANO holds only gpt2 models whose MLP is four times as wide as the model")
    tied = full["tie_word_embeddings"]
    if version == 2 and not tied:
        raise ValueError("NANO version 2 has a tied head; write version 1")
    tensors = tensors_of(config)
    if version != 2 and tied:
        tensors.append(tensors[0])

    keys = ("n_layer", "n_head", "n_embd", "n_positions", "vocab_size")
    header = struct.pack("<5i", *(full[key] for key in keys))
    if version != "legacy":
        header = (b"NANO" + struct.pack("<2I", version, 64) + header).ljust(64, b"\0")
    with path.open("wb") as file:
        file.write(header)
        for tensor in tensors:
            file.writelines(encode(chunk, "F32").tobytes() for chunk in output_major(tensor, config, seed))
    return path
