"""Real weights from the hub, as tensors that the GGUF writer can store."""

import json
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.blocks import Config, Floats, Tensor
from bench.programs import BenchError
from bench.tensors import tensors_of

WEIGHTS = "model.safetensors"


@dataclass(frozen=True, kw_only=True)
class PublishedTensor(Tensor):
    """BF16 values at an offset in a file."""

    path: Path
    offset: int

    def chunks(self, _seed: int) -> Iterator[Floats]:
        bits = np.fromfile(self.path, "<u2", self.size, offset=self.offset)
        yield (bits.astype(np.uint32) << 16).view(np.float32).reshape(-1, self.shape[-1])


def download(repository: str, folder: Path) -> None:
    # Imported here, so that only the process that writes checkpoints grows by the client's size.
    from huggingface_hub import snapshot_download

    try:
        snapshot_download(repository, local_dir=folder, allow_patterns=["config.json", WEIGHTS])
    except Exception as error:
        raise BenchError(f"cannot download {repository}: {' '.join(str(error).split())}") from None


def published_tensors(config: Config, folder: Path) -> list[Tensor]:
    """The tensors of a BF16 checkpoint in one file, which must be those that `config` describes."""
    path = folder / WEIGHTS
    with path.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    expected = tensors_of(config)
    found = {name: (entry["dtype"], tuple(entry["shape"])) for name, entry in header.items()}
    if found != {tensor.name: ("BF16", tensor.shape) for tensor in expected}:
        raise BenchError(f"{path} does not hold the BF16 tensors of the row's config")
    return [
        PublishedTensor(**vars(tensor), path=path, offset=8 + length + header[tensor.name]["data_offsets"][0])
        for tensor in expected
    ]
