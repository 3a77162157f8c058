"""Records what a PyTorch model computes, as a trace for `telquel verify` and `telquel diff`.

`python -m telquel.reference` loads a model and records it; `record` takes one that is in memory.
"""

import importlib.util
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

__all__ = ["record"]


def _require(package: str) -> None:
    if importlib.util.find_spec(package) is None:
        message = f"recording a reference needs {package}; install it with: pip install 'telquel[reference]'"
        raise ModuleNotFoundError(message, name=package)


def record(
    model: "torch.nn.Module",
    ids: Sequence[int],
    path: str | PathLike[str],
    *,
    taps: Sequence[str] = (),
    text: str | None = None,
    add_special_tokens: bool = True,
    name: str = "",
) -> list[str]:
    """Runs `model` on `ids`, writes the trace to `path`, and returns the names of its taps.

    `taps` are patterns that choose among the activations: * is any text, # a number, and | separates
    alternatives. `text` is what `ids` were encoded from, with or without special tokens such as BOS, and
    `name` says which model this is.
    """
    _require("torch")
    from ._outputs import Destination
    from ._recorder import write_trace

    if source := getattr(model, "name_or_path", ""):  # where transformers loaded it from
        Destination(Path(path)).check_against_model(source)
    metadata = {"model": name, "add_special_tokens": "true" if add_special_tokens else "false"}
    if text is not None:
        metadata["text"] = text
    return write_trace(model, [int(token) for token in ids], path, taps, metadata)
