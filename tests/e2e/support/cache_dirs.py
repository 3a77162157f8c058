"""Looks into the folder of the prefix cache on disk."""

import struct
import zlib

import numpy as np

PROMPT = [7 * i % 97 for i in range(300)]  # four whole pages


def entries(cache):
    """A text's pages in order, since each is recorded as a little older than the one before."""
    return sorted((cache / "telquel-pages").iterdir(), key=lambda file: -file.stat().st_mtime_ns)


def assert_run_resumes(logits_after, model, cache, *options, **keywords):
    """Zeros under a right checksum change the logits, which shows that the entries are what is used."""

    def logits(*more):
        return logits_after(model, PROMPT, *options, *more, **keywords).tobytes()

    expected = logits("--cache-dir", cache)
    assert logits("--cache-dir", cache) == expected
    data = entries(cache)[0].read_bytes()
    magic, version, checksum, key = struct.unpack_from("<8sII32s", data)
    assert (magic, version, checksum) == (b"telquelP", 1, zlib.crc32(data[48:]))
    zeros = bytes(len(data) - 48)
    entries(cache)[0].write_bytes(struct.pack("<8sII32s", magic, version, zlib.crc32(zeros), key) + zeros)
    assert logits("--cache-dir", cache) != expected
    return np.frombuffer(expected, np.float32)
