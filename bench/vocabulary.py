"""Made-up tokens for random checkpoints, since a server needs a text for each id."""

import json
from pathlib import Path

MERGE = "t 0"  # llama.cpp refuses a vocabulary without merges


def made_up_tokens(count: int) -> list[str]:
    return ["t", "0", *(f"t{number}" for number in range(count - 2))]


def write_tokenizer(count: int, path: Path) -> Path:
    vocabulary = {token: index for index, token in enumerate(made_up_tokens(count))}
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    model = {"type": "BPE", "vocab": vocabulary, "merges": [MERGE]}
    path.write_text(json.dumps({"version": "1.0", "pre_tokenizer": level, "decoder": level, "model": model}))
    return path
