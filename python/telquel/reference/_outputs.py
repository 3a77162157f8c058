"""Keeps a trace from replacing an input, by the rules of the command's src/cli/ledger.cc."""

import itertools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

TRACE_FORMAT = "telquel-trace"
LONGEST_HEADER = 100_000_000
WEIGHTS_MAGIC = (b"PK\x03\x04", b"GGUF")
WEIGHTS_SUFFIXES = (".bin", ".ckpt", ".nano", ".pt", ".pth")
MODEL_NAMES = (
    *("config.json", "*_config.json", "params.json", "architecture.json", "*.index.json"),
    *("model.safetensors", "model-*-of-*.safetensors", "consolidated.safetensors", "adapter_model.*"),
    *("pytorch_model.bin", "model.pt", "model.pth", "ckpt.pt", "meta.pkl"),
    *("tokenizer.json", "tokenizer.model", "spiece.model", "tekken.json", "vocab.json", "merges.txt"),
    *("added_tokens.json", "special_tokens_map.json", "chat_template.*", "CHAT_SYSTEM_PROMPT.txt"),
)


def has_model_name(path: Path) -> bool:
    return any(path.match(pattern) for pattern in MODEL_NAMES)


def hub_cache_part(path: Path) -> str | None:
    for repository, part in itertools.pairwise(path.parts):
        if repository.startswith("models--") and part in ("blobs", "snapshots", "refs", "trees"):
            return part
    return None


def is_same_file(path: Path, other: str | os.PathLike[str] | int) -> bool:
    with suppress(OSError, ValueError):
        return os.path.samestat(path.stat(), os.stat(other))  # noqa: PTH116
    return False


class Destination:
    """Where a trace is to go. Constructing one refuses what no trace may replace, whatever the inputs."""

    def __init__(self, name: Path) -> None:
        self.name, self.target = name, name.resolve()
        start = header = b""
        if self.target.is_file():
            with self.target.open("rb") as file:
                start = file.read(8)
                size = min(int.from_bytes(start, "little"), self.target.stat().st_size, LONGEST_HEADER)
                header = file.read(size)
        is_trace = header.startswith(b"{") and TRACE_FORMAT.encode() in header
        self.holds_other_data = bool(start) and not is_trace
        # Traces and weights share an extension, so a shell's completion offers one for the other.
        if not is_trace and (
            (header.startswith(b"{") and start.endswith(b"\0"))
            or start.startswith(WEIGHTS_MAGIC)
            or (header and self.target.suffix in WEIGHTS_SUFFIXES)
        ):
            self.refuse("holds tensors that are not a trace")
        if (part := hub_cache_part(self.target)) and (part != "snapshots" or self.holds_other_data):
            self.refuse("is a file of the hub cache")
        if self.holds_other_data and (has_model_name(name) or has_model_name(self.target)):
            self.refuse("is a file of a model")

    def refuse(self, reason: str) -> None:
        raise ValueError(f"{self.name} {reason}; choose another name")

    def check_against_input(self, path: str | os.PathLike[str] | int) -> None:
        if is_same_file(self.target, path):
            self.refuse(f"would replace {'standard input' if path == 0 else path}, which is an input")

    def check_against_model(self, name: str) -> None:
        """`name` is the file, folder or hub name of a model or a tokenizer."""
        path = Path(name)
        self.check_against_input(path)
        if path.is_file() and has_model_name(path):
            path = path.parent
        if not path.exists():
            with suppress(ImportError):
                from huggingface_hub.constants import HF_HUB_CACHE

                path = Path(HF_HUB_CACHE, "--".join(["models", *name.split("/")]))
        if not path.is_dir():
            return
        folder = path.resolve()
        entries = itertools.chain(folder.glob("*"), folder.glob("*/*"))
        if self.holds_other_data and (
            self.target.is_relative_to(folder) or any(is_same_file(self.target, entry) for entry in entries)
        ):
            self.refuse(f"is a file of the model in {folder}")
        if self.target.parent == folder and has_model_name(self.target):
            self.refuse(f"would be read as a part of the model in {folder}")

    @contextmanager
    def checking_reads(self) -> Iterator[None]:
        """At the end, refuses if the block opened or imported the file. A script may read any file."""
        opened: set[str] = set()
        is_listening = True

        def listen(event: str, arguments: tuple[object, ...]) -> None:
            if is_listening and event == "open" and isinstance(arguments[0], str | bytes | os.PathLike):
                opened.add(os.fsdecode(arguments[0]))

        sys.addaudithook(listen)  # which cannot be removed
        try:
            yield
        finally:
            is_listening = False
        # The source of a module is not opened when its bytecode is cached.
        sources = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
        for path in opened | {source for source in sources if isinstance(source, str)}:
            self.check_against_input(path)
