"""Runs language-model checkpoints exactly as they were published.

model = telquel.Model("openai-community/gpt2")
print(model.generate("The capital of France is", max_tokens=10))
"""

import importlib
from typing import TYPE_CHECKING

from telquel._errors import (
    BadFileError,
    ContextOverflowError,
    Error,
    InvalidArgumentError,
    NetworkError,
    NotFoundError,
    OutOfMemoryError,
    StorageError,
    UnsupportedError,
)

__all__ = [
    "BadFileError",
    "Completion",
    "ContextOverflowError",
    "Error",
    "GenerateOptions",
    "InvalidArgumentError",
    "Model",
    "ModelOptions",
    "NetworkError",
    "NotFoundError",
    "OutOfMemoryError",
    "StorageError",
    "Stream",
    "Token",
    "Tokenizer",
    "UnsupportedError",
    "__version__",
]

if TYPE_CHECKING:
    from telquel._model import Model, Tokenizer
    from telquel._options import GenerateOptions, ModelOptions
    from telquel._stream import Completion, Stream, Token

    __version__: str
else:
    # These load on first use, so that telquel.reference runs where the extension is not built.
    _MODULE_OF = {
        "Completion": "_stream",
        "GenerateOptions": "_options",
        "Model": "_model",
        "ModelOptions": "_options",
        "Stream": "_stream",
        "Token": "_stream",
        "Tokenizer": "_model",
        "__version__": "_core",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'telquel' has no attribute {name!r}")
        return getattr(importlib.import_module(f"telquel.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
