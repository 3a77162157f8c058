"""Writes the trace format of docs/reference/traces.md, a tensor at a time."""

import json
import os
import secrets
import shutil
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from ._outputs import TRACE_FORMAT, Destination

FORMAT = {"format": TRACE_FORMAT, "version": "1"}
TYPES = {torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16", torch.int32: "I32"}
COPY_BYTES = 1 << 24


@dataclass(frozen=True)
class Spooled:
    dtype: str
    shape: tuple[int, ...]
    offset: int
    size: int


class TraceFile:
    """Tensors wait in a nameless file, rather than in memory. The trace appears whole or not at all."""

    def __init__(self, path: Path) -> None:
        self.path = Destination(path).target
        if self.path.exists() and not self.path.is_file():
            raise ValueError(f"{path} is not a regular file")
        if not self.path.parent.is_dir():
            raise ValueError(f"cannot write {path}: its folder does not exist")
        if self.path.exists() and not self.path.stat().st_mode & 0o222:  # which a rename would not heed
            raise ValueError(f"{path} is read-only; remove it, or choose another name")
        with self.writing():
            self.spool = tempfile.TemporaryFile(dir=self.path.parent)  # noqa: SIM115
        self.tensors: dict[str, Spooled] = {}

    @contextmanager
    def writing(self) -> Iterator[None]:
        """An error names the trace, rather than a temporary file or none."""
        try:
            yield
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.path)) from None

    def close(self) -> None:
        with suppress(OSError):  # from flushing what nobody will read
            self.spool.close()

    def add(self, name: str, tensor: Tensor) -> None:
        if tensor.dtype not in TYPES:
            tensor = tensor.float() if tensor.is_floating_point() else tensor.int()
        data = tensor.detach().cpu().flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)
        self.tensors[name] = Spooled(TYPES[tensor.dtype], tuple(tensor.shape), self.spool.tell(), len(data))
        with self.writing():
            self.spool.write(data.numpy().data)

    def commit(self, metadata: dict[str, str]) -> None:
        header: dict[str, object] = {"__metadata__": FORMAT | metadata}
        # The widest numbers go first, which keeps every tensor aligned.
        tensors = sorted(self.tensors.items(), key=lambda item: item[1].dtype in ("F16", "BF16"))
        end = 0
        for name, tensor in tensors:
            header[name] = {
                "dtype": tensor.dtype,
                "shape": tensor.shape,
                "data_offsets": [end, end + tensor.size],
            }
            end += tensor.size
        text = json.dumps(header, ensure_ascii=False).encode(errors="replace")
        text += b" " * (-len(text) % 8)

        partial = self.path.with_name(f"telquel-{secrets.token_hex(8)}.partial")
        try:
            with self.writing(), partial.open("xb") as file:
                with suppress(OSError):  # there may be no older trace, or no modes
                    shutil.copymode(self.path, partial)
                file.write(struct.pack("<Q", len(text)) + text)
                for _, tensor in tensors:
                    self.spool.seek(tensor.offset)
                    for done in range(0, tensor.size, COPY_BYTES):
                        file.write(self.spool.read(min(COPY_BYTES, tensor.size - done)))
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self.path)
        finally:
            partial.unlink(missing_ok=True)
