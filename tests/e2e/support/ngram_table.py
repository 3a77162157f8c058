"""A tiny model with a large n-gram table, to see how much of the table a run reads."""

import ctypes
import mmap
import shutil

import numpy as np

from bench.checkpoints import decoder_entries
from bench.safetensors_writer import write_json, write_safetensors
from reference.hybrids import QWEN4_EXP


def share_in_page_cache(path):
    pages = np.zeros(-(-path.stat().st_size // mmap.PAGESIZE), np.uint8)
    mapped = np.memmap(path, mode="r")
    arguments = (
        ctypes.c_void_p(mapped.ctypes.data),
        ctypes.c_size_t(mapped.size),
        ctypes.c_void_p(pages.ctypes.data),
    )
    assert ctypes.CDLL(None).mincore(*arguments) == 0
    return np.mean(pages & 1)


def assert_reads_little_of_the_table(run, folder, *options):
    """The table is 3.4 GB of holes, in a file of its own."""
    config = QWEN4_EXP | {"ngram_vocab_size_base": 20_000_000}
    entries = decoder_entries(config, "F32", None, 0)
    places = {
        entry.name: f"{'table' if '.shard_' in entry.name else 'rest'}.safetensors" for entry in entries
    }
    write_json(folder / "config.json", config)
    write_json(folder / "model.safetensors.index.json", {"weight_map": places})
    try:
        for file in set(places.values()):
            own = [entry for entry in entries if places[entry.name] == file]
            write_safetensors(folder / file, own, sparse=file.startswith("table"))
        run("run", folder, "--ids", "1,2,3,4,6,7", "-n", 4, *options)
        assert 0 < share_in_page_cache(folder / "table.safetensors") < 0.01
    finally:
        shutil.rmtree(folder)  # whatever copies the test's files might fill their holes
