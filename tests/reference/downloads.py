"""Real models, fetched by huggingface_hub."""

from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

from huggingface_hub import hf_hub_download, model_info

MODEL_FILES = ("*config.json", "*token*.json", "vocab.json", "merges.txt", "*.jinja", "model*.safetensors*")


def download_model(name: str, patterns: Sequence[str] = MODEL_FILES) -> Path:
    """The snapshot folder, with the top-level files that match.

    They come one by one: snapshot_download needs the listing of a commit, which some mirrors lack.
    """
    files = [file.rfilename for file in model_info(name).siblings or () if "/" not in file.rfilename]
    wanted = [file for file in files if any(fnmatch(file, pattern) for pattern in patterns)]
    (folder,) = {Path(hf_hub_download(name, file)).parent for file in wanted}
    return folder
