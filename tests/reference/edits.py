"""Changes a written checkpoint, for tests of what a damaged or unusual one gets."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import safetensors

from bench.blocks import Config
from bench.safetensors_writer import ITEM_BYTES, Stored, write_json, write_safetensors

# Each entry's dtype, and its bits as unsigned integers of that width.
Entries = dict[str, tuple[str, np.ndarray]]


@contextmanager
def edit_entries(folder: Path) -> Iterator[Entries]:
    path = folder / "model.safetensors"
    entries = {
        name: (
            entry["dtype"],
            np.frombuffer(entry["data"], f"<u{ITEM_BYTES[entry['dtype']]}").reshape(entry["shape"]).copy(),
        )
        for name, entry in sorted(safetensors.deserialize(path.read_bytes()))
    }
    yield entries
    write_safetensors(
        path, [Stored(name, dtype, bits.shape, [bits]) for name, (dtype, bits) in entries.items()]
    )


@contextmanager
def edit_config(folder: Path) -> Iterator[Config]:
    config = json.loads((folder / "config.json").read_text())
    yield config
    write_json(folder / "config.json", config)


def edit_json(path: Path, **changes: object) -> None:
    write_json(path, json.loads(path.read_text()) | changes)
