"""The types of the keyword arguments, for editors and type checkers. None stands for the default.

The engine checks names and values against its table of options, src/api/option_table.cc, and a test keeps
these annotations equal to that table. docs/reference/options.md describes each option.
"""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from telquel import _core
from telquel._convert import to_ids, to_json

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]


class ModelOptions(TypedDict, total=False):
    """The keyword arguments of `Model`."""

    threads: int | None
    context: int | None
    batch_size: int | None
    parallel: int | None
    precision: Literal["auto", "f32", "int8"] | None
    kv_cache: Literal["auto", "int8"] | None
    devices: str | None
    split: Sequence[int] | None
    experts_on_cpu: bool | None
    cooperative_matrices: bool | None
    isa: str | None
    fp8_activations: bool | None
    published_rounding: bool | None
    cache_bytes: int | None
    cache_dir: Path | None
    cache_dir_bytes: int | None
    expert_memory_bytes: int | None
    tokenizer: Path | None
    chat_template: Path | None
    architecture: Path | None
    speculate: bool | None
    draft_model: Path | None
    overrides: Mapping[str, Any] | None
    force: bool | None


class GenerateOptions(TypedDict, total=False):
    """The keyword arguments of `generate`, `stream` and `chat`."""

    max_tokens: int | None
    reasoning_budget: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    repetition_window: int | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[int, float] | None
    seed: int | None
    stop: str | Sequence[str] | None
    stop_token_ids: Sequence[int] | None
    skip_special_tokens: bool | None
    ignore_eos: bool | None
    logprobs: int | None
    json_schema: Mapping[str, Any] | str | None


_PATHS = {name for name, kind in ModelOptions.__annotations__.items() if kind == Path | None}


def to_options(given: Mapping[str, Any]) -> _core.Options:
    options = _core.Options()
    for name, value in given.items():
        if name == "logit_bias" and isinstance(value, Mapping):
            biases = (False if bias == -math.inf else bias for bias in value.values())
            value = dict(zip(to_ids(list(value)), biases, strict=True))
        if name in _PATHS and value is not None:
            options.set_string(name, os.fsencode(value))
        elif isinstance(
            value, float
        ):  # JSON cannot carry a NaN or an infinity, which the engine refuses by name
            options.set_number(name, value)
        else:
            options.set_json(name, to_json(value, name))
    return options
