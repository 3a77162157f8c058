"""Keeps the rows' checkpoints in a cache folder, and writes each when it is first needed."""

import hashlib
import json
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bench.checkpoints import write_checkpoint, write_layout, write_nano
from bench.gguf_writer import write_gguf
from bench.layouts import LAYOUTS
from bench.published import download, published_tensors
from bench.rows import Row
from bench.schemes import SCHEMES

Container = Literal["safetensors", "nano", "gguf", "served.gguf"]  # the last has a vocabulary
DEFAULT_FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "telquel/bench"


def write(row: Row, container: Container, weights: str, path: Path, source: Path | None) -> None:
    """`source` is the real checkpoint to convert, if the row has one."""
    if source:
        write_gguf(row.config, path, dtype=row.dtype, tensors=published_tensors(row.config, source))
    elif row.repository:
        download(row.repository, path)
    elif row.layout:
        write_layout(row.config, path, LAYOUTS[row.layout], dtype=row.dtype)
    elif container == "safetensors":
        write_checkpoint(row.config, path, dtype=row.dtype, scheme=SCHEMES.get(weights))
    elif container == "nano":
        write_nano(row.config, path)
    else:
        write_gguf(row.config, path, dtype=row.dtype, projections=weights, has_tokens=container != "gguf")


def cache_pages(model: Path) -> None:
    """Leaves a model's files in the page cache, and clean, so that no timing waits for the disk."""
    for path in filter(Path.is_file, [model, *model.glob("*")]):
        with path.open("rb", buffering=0) as file:
            os.fsync(file.fileno())
            while file.read(1 << 20):
                pass


@dataclass(frozen=True)
class Store:
    folder: Path

    def path(self, row: Row, container: Container, variant: str | None = None) -> Path:
        weights = variant or row.layout or row.scheme or row.dtype
        key = hashlib.sha256(json.dumps([row.config, row.dtype], sort_keys=True).encode()).hexdigest()[:12]
        suffix = "" if container == "safetensors" else f".{container}"
        stem = row.repository.replace("/", "--") if row.repository else row.config["model_type"]
        path = self.folder / f"{stem}-{weights}-{key}{suffix}"
        if not path.exists():
            source = self.path(row, "safetensors") if row.repository and suffix else None
            print(f"writing {path}", file=sys.stderr)
            self.folder.mkdir(parents=True, exist_ok=True)
            # A child inherits its parent's peak memory as its own, so this process must stay small.
            with (
                tempfile.TemporaryDirectory(dir=self.folder) as scratch,
                ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as writer,
            ):
                unfinished = Path(scratch) / path.name
                writer.submit(write, row, container, weights, unfinished, source).result()
                unfinished.rename(path)
        return path
