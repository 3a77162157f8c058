"""libtelquel.so through ctypes."""

import ctypes
import json
from ctypes import POINTER, byref, c_char, c_char_p, c_float, c_int32, c_size_t, c_void_p

OK, INVALID_ARGUMENT, CANCELLED = 0, 1, 9


# The layout is a promise: fields may only be added at the end.
class Token(ctypes.Structure):
    _fields_ = (
        ("id", c_int32),
        ("text", POINTER(c_char)),
        ("text_size", c_size_t),
        ("reasoning", POINTER(c_char)),
        ("reasoning_size", c_size_t),
        ("logprob", c_float),
        ("top_count", c_size_t),
        ("top_ids", POINTER(c_int32)),
        ("top_logprobs", POINTER(c_float)),
    )


class Library:
    """`call` passes a list as an array and its size, and checks the status."""

    def __init__(self, path):
        self.c = ctypes.CDLL(str(path))
        self.c.telquel_last_error.restype = c_char_p

    def call(self, name, *arguments, expect=OK):
        flat = []
        for item in arguments:
            flat += [(c_int32 * len(item))(*item), c_size_t(len(item))] if isinstance(item, list) else [item]
        assert getattr(self.c, f"telquel_{name}")(*flat) == expect, self.c.telquel_last_error()

    def make(self, name, *arguments):
        handle = c_void_p()
        self.call(name, *arguments, byref(handle))
        return handle

    def array(self, name, kind, *arguments):
        items, size = POINTER(kind)(), c_size_t()
        self.call(name, *arguments, byref(items), byref(size))
        copy = items[: size.value]
        self.c.telquel_free(items)
        return copy

    def options(self, **values):
        options = self.make("options_create")
        for name, value in values.items():
            self.call("options_set_json", options, name.encode(), json.dumps(value).encode())
        return options

    def tokens(self, generation):
        token = POINTER(Token)()
        while self.call("generation_next", generation, byref(token)) or token:
            yield token.contents
