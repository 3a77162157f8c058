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
from bench.rows import Row
from bench.schemes import SCHEMES

Container = Literal["safetensors", "nano", "gguf", "served.gguf"]  # the last has a vocabulary
DEFAULT_FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "telquel/bench"


def write(row: Row, container: Container, weights: str, path: Path) -> None:
    if row.layout:
        write_layout(row.config, path, LAYOUTS[row.layout], dtype=row.dtype)
    elif container == "safetensors":
        write_checkpoint(row.config, path, dtype=row.dtype, scheme=SCHEMES.get(weights))
    elif container == "nano":
        write_nano(row.config, path)
    else:
        write_gguf(row.config, path, dtype=row.dtype, projections=weights, has_tokens=container != "gguf")


@dataclass(frozen=True)
class Store:
    folder: Path

    def path(self, row: Row, container: Container, variant: str | None = None) -> Path:
        weights = variant or row.layout or row.scheme or row.dtype
        key = hashlib.sha256(json.dumps([row.config, row.dtype], sort_keys=True).encode()).hexdigest()[:12]
        suffix = "" if container == "safetensors" else f".{container}"
        path = self.folder / f"{row.config['model_type']}-{weights}-{key}{suffix}"
        if not path.exists():
            print(f"writing {path}", file=sys.stderr)
            self.folder.mkdir(parents=True, exist_ok=True)
            # A child inherits its parent's peak memory as its own, so this process must stay small.
            with (
                tempfile.TemporaryDirectory(dir=self.folder) as scratch,
                ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as writer,
            ):
                unfinished = Path(scratch) / path.name
                writer.submit(write, row, container, weights, unfinished).result()
                unfinished.rename(path)
        return path
