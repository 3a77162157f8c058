"""Tokenizers for random checkpoints, since a server needs a text for each id: made up, or from a package."""

import json
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

MERGE = "t 0"  # llama.cpp refuses a vocabulary without merges


def packaged(distribution: str, name: str) -> Path:
    return Path(str(metadata.distribution(distribution).locate_file(name)))


def made_up_tokens(count: int) -> list[str]:
    return ["t", "0", *(f"t{number}" for number in range(count - 2))]


def write_tokenizer(count: int, path: Path) -> Path:
    vocabulary = {token: index for index, token in enumerate(made_up_tokens(count))}
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    model = {"type": "BPE", "vocab": vocabulary, "merges": [MERGE]}
    path.write_text(json.dumps({"version": "1.0", "pre_tokenizer": level, "decoder": level, "model": model}))
    return path


def write_byte_tokenizer(path: Path, markers: Sequence[str] = ()) -> Path:
    """Id N is byte N, 256 is a space, and the markers follow. It normalises as Llama 2's does."""
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)} | {"▁": 256}
    added = [
        {"id": index, "content": marker, "normalized": True} for index, marker in enumerate(markers, 257)
    ]
    unmark = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
    file = {
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [], "byte_fallback": True},
        "added_tokens": added,
        "decoder": {"type": "Sequence", "decoders": [unmark, {"type": "ByteFallback"}, {"type": "Fuse"}]},
    }
    path.write_text(json.dumps(file))
    return path
