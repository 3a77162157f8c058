"""Python's values in the forms that the extension takes."""

import json
import operator
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import SupportsIndex

from telquel._errors import InvalidArgumentError


def to_utf8(text: str, what: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a str, not {type(text).__name__}")
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        around = text[max(error.start - 20, 0) : error.start + 1]
        raise InvalidArgumentError(
            f"there is a lone surrogate, which is not a character, in {what}: {around!a}"
        ) from None


def to_json(value: object, what: str) -> bytes:
    def plain(item: object) -> object:
        if hasattr(item, "tolist"):  # NumPy's and PyTorch's arrays and scalars
            return item.tolist()
        if isinstance(item, Mapping):
            return dict(item)
        if isinstance(item, Sequence) and not isinstance(item, bytes | bytearray):
            return list(item)
        raise TypeError(f"{what} cannot hold a value of type {type(item).__name__}")

    return to_utf8(json.dumps(value, ensure_ascii=False, default=plain), what)


def to_ids(ids: Iterable[SupportsIndex]) -> list[int]:
    """The engine checks the ids against its vocabulary."""
    try:
        if isinstance(ids, str | bytes | bytearray):  # bytes would pass for ids
            raise TypeError
        numbers = [operator.index(token) for token in ids]
    except TypeError:
        raise TypeError(f"{reprlib.repr(ids)} is not a flat sequence of token ids") from None
    for number in numbers:
        if not 0 <= number < 2**31:
            raise InvalidArgumentError(f"token id {number} is out of range")
    return numbers
