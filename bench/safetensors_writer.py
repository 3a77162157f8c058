"""Writes safetensors files a chunk at a time, so that a checkpoint need not fit in memory."""

import json
import math
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.blocks import Floats

ITEM_BYTES = {"I64": 8, "I32": 4, "F32": 4, "F16": 2, "BF16": 2}
ITEM_BYTES |= dict.fromkeys(("U8", "I8", "F8_E4M3", "F8_E5M2", "F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ"), 1)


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


def encode(values: Floats, dtype: str) -> NDArray[Any]:
    """Rounds finite values to nearest even. numpy has no BF16, so that comes back as its bits."""
    if dtype == "BF16":
        bits = values.view(np.uint32)
        return ((bits + (0x7FFF + ((bits >> 16) & 1))) >> 16).astype("<u2")
    return values.astype({"F32": "<f4", "F16": "<f2", "I64": "<i8"}[dtype], copy=False)


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")


def write_safetensors(path: Path, entries: Sequence[Stored], *, sparse: bool = False) -> None:
    """A sparse file has its header and its full length, but a hole in the place of the values."""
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
        if sparse:
            file.truncate(file.tell() + offset)
        else:
            file.writelines(chunk.tobytes() for entry in entries for chunk in entry.chunks)


def write_shards(
    folder: Path, stem: str, entries: Sequence[Stored], shards: int, *, sparse: bool = False
) -> None:
    """Cuts between any two entries, so a weight and its scale may be parted. One shard gets no index."""
    if shards == 1:
        write_safetensors(folder / f"{stem}.safetensors", entries, sparse=sparse)
        return
    weight_map: dict[str, str] = {}
    for index in range(shards):
        name = f"{stem}-{index + 1:05}-of-{shards:05}.safetensors"
        part = entries[index * len(entries) // shards : (index + 1) * len(entries) // shards]
        write_safetensors(folder / name, part, sparse=sparse)
        weight_map |= {entry.name: name for entry in part}
    metadata = {"total_size": sum(entry.size_bytes for entry in entries)}
    write_json(folder / f"{stem}.safetensors.index.json", {"metadata": metadata, "weight_map": weight_map})
