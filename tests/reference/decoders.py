"""Plain decoders for a few schemes, which need none of the makers' packages and take planted faults."""

from dataclasses import replace

import torch
from safetensors.torch import save_file

from bench.storage import Awq, Fp8, Gptq, Mxfp4, Nvfp4

from .makers import torch_casts
from .models import stored_entries

E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)


def nibbles(words, order=range(8)):
    """Unpacks the last axis."""
    return (words[..., None] >> 4 * torch.tensor(list(order)) & 15).flatten(-2)


def gptq(parts, *, zero_offset=1):
    """Version 1, which takes one from each zero point of a word."""
    zeros, groups = nibbles(parts["qzeros"].long() + zero_offset * 0x11111111), parts["g_idx"].long()
    return (nibbles(parts["qweight"].T) - zeros[groups].T) * parts["scales"].float()[groups].T


def awq(parts):
    codes, zeros = (nibbles(parts[name], (0, 4, 1, 5, 2, 6, 3, 7)) for name in ("qweight", "qzeros"))
    groups = torch.arange(len(codes)) // (len(codes) // len(zeros))
    return ((codes - zeros[groups]) * parts["scales"].float()[groups]).T


def fp4(packed, scales, table):
    codes = nibbles(packed.long(), range(2))
    values = torch.tensor([*table, *(-value for value in table)])[codes]
    return values * scales.repeat_interleave(codes.shape[1] // scales.shape[1], dim=1)


def nvfp4(parts, *, table=E2M1):
    return fp4(parts["weight"], parts["weight_scale"].float() * parts["weight_scale_2"], table)


def mxfp4(parts, *, table=E2M1):
    return fp4(parts["weight_packed"], 2.0 ** (parts["weight_scale"].float() - 127), table)


DECODERS = {Gptq: gptq, Awq: awq, Nvfp4: nvfp4, Mxfp4: mxfp4}


def write_decoded(case, folder, faulty_modules="", **fault):
    """The case with float32 weights. `fault` is for modules with `faulty_modules` in their name."""
    stored = stored_entries(case, folder / "quantised")
    weights = {}
    for module in {name.rpartition(".")[0] for name in stored}:
        parts = {
            name.rpartition(".")[2]: stored[name] for name in stored if name.rpartition(".")[0] == module
        }
        storage = case.scheme.storage_of(module)
        if set(parts) == {"weight"}:
            weight = parts["weight"]
        elif isinstance(storage, Fp8):
            weight = torch_casts(parts, storage)[0]
        else:
            weight = DECODERS[type(storage)](parts, **(fault if faulty_modules in module else {}))
        weights[f"{module}.weight"] = weight.float().contiguous()
    replace(case, scheme=None, shards=1).write(folder)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder
