"""What the tests of `verify` and `diff` share: tiny models, their references, and edits to traces."""

import functools
import json

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file

from reference.cases import TINY
from reference.decoders import write_decoded
from reference.experts import MIXTURES
from reference.models import for_transformers
from reference.quantised import QUANTISED
from telquel.reference import record
from telquel.reference._loading import load_transformers

CASES = TINY | QUANTISED | MIXTURES

# These models are too small to gain by threads, which spin for a long time on a busy machine.
torch.set_num_threads(1)


def tokens_for(name):
    """A mixture's are enough for DeepSeek V4's longest block."""
    return (np.random.PCG64(1).random_raw(140 if name in MIXTURES else 60) % 200).tolist()


class Lab:
    def __init__(self, telquel, factory):
        self.telquel, self.scratch = telquel, lambda: factory.mktemp("verify")
        self.checkpoint = functools.cache(lambda name: CASES[name].write(self.scratch()))
        self.plain = functools.cache(self._plain)
        self.trace = functools.cache(
            lambda name, dtype=torch.float32: self.record(name, self.load(name, dtype))
        )

    def _plain(self, name):
        return (write_decoded if CASES[name].scheme else for_transformers)(CASES[name], self.scratch())

    def load(self, name, dtype=torch.float32):
        return load_transformers(self.plain(name), dtype)

    def spoiled(self):
        """A checkpoint with one NaN, in layer 1's up_proj."""
        folder = CASES["llama-f32"].write(self.scratch())
        weights = read_trace(folder / "model.safetensors")[0]
        weights["model.layers.1.mlp.up_proj.weight"][3, 4] = torch.nan
        save_file(weights, folder / "model.safetensors")
        return folder

    def record(self, name, model, /, **options):
        path = self.scratch() / "theirs.safetensors"
        record(model, tokens_for(name), path, **options)
        return path

    def own_trace(self, name, *options):
        path = self.scratch() / "ours.safetensors"
        ids = ",".join(map(str, tokens_for(name)))
        self.telquel("run", self.checkpoint(name), "--ids", ids, "--prefill-only", "--taps", path, *options)
        return path

    def report(self, *args):
        result = self.telquel(*args, "--json", check=False)
        assert result.returncode in (0, 1), result.stderr
        report = json.loads(result.stdout)
        assert report["match"] == (result.returncode == 0)
        return report

    def verify(self, name, trace, *options):
        return self.report("verify", self.checkpoint(name), "--against", trace, "--threads", 1, *options)

    def trouble(self, *args):
        """The message of a command that must end in trouble."""
        result = self.telquel(*args, check=False)
        assert (result.returncode, result.stdout) == (2, ""), result.stderr
        return result.stderr.splitlines()[-1]

    def edited(self, trace, edit):
        """A copy, after edit(tensors, metadata). Taps that lose their tensors leave the list too."""
        tensors, metadata = read_trace(trace)
        listed = json.loads(metadata["taps"])
        edit(tensors, metadata)
        if json.loads(metadata["taps"]) == listed:
            metadata["taps"] = json.dumps([tap for tap in listed if {tap, f"{tap}:picks"} & set(tensors)])
        path = self.scratch() / "edited.safetensors"
        save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, path, metadata)
        return path


def read_trace(path):
    with safe_open(path, "pt") as file:
        return {name: file.get_tensor(name).clone() for name in list(file.keys())}, file.metadata()


def keep_only(tensors, is_kept):
    for name in [name for name in tensors if name != "ids" and not is_kept(name)]:
        del tensors[name]


def place_of(report):
    first = report["first_divergence"]
    assert first is not None, "the fault went unnoticed"
    return first["layer"], first["tap"], first["op"], first["position"]


def assert_matches(report):
    assert report["match"], report["first_divergence"] or report["tokenization"]
