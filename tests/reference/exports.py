"""Hands each export of a mixture of experts to transformers, and checks the writer against it."""

import copy
import json
import re
from dataclasses import replace
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

from bench.safetensors_writer import write_json
from bench.schemes import BLOCK
from bench.storage import Fp8, Nvfp4
from telquel.reference._loading import load_transformers

from . import makers
from .cases import Tiny, without
from .makers import Entries
from .models import for_transformers, stored_entries

DEEPSEEK_EXPERTS = {"gate": "w1", "down": "w2", "up": "w3"}


def dequantised_by_dtype(entries: Entries) -> Entries:
    """Tells each matrix's format from its tensors, so the writer's own idea of it takes no part."""
    plain = dict(entries)
    for name, codes in entries.items():
        module = name.removesuffix(".weight")
        if codes.dtype == torch.uint8:
            parts = ("weight", "weight_scale", "weight_scale_2", "input_scale")
            stored = {part: plain.pop(f"{module}.{part}") for part in parts}
            plain[name], packed = makers.modelopt(stored, Nvfp4("modelopt"))
        elif codes.dtype in (torch.int8, torch.float8_e4m3fn) and name.endswith(".weight"):
            stored = {"weight": codes, "weight_scale_inv": plain.pop(f"{module}.scale")}
            if codes.dtype == torch.int8:
                plain[name], packed = makers.mxfp4_among_fp8(stored)
            else:
                plain[name], packed = makers.torch_casts(stored, Fp8("weight_scale_inv", block=BLOCK))
        else:
            continue
        makers.require_equal(module, stored, packed)
    return plain


def loadable_name(name: str) -> str:
    """transformers knows single experts only under DeepSeek's names."""
    name = re.sub(
        r"(\.experts\.\d+)\.(\w+)_proj", lambda match: f"{match[1]}.{DEEPSEEK_EXPERTS[match[2]]}", name
    )
    return name.replace("compressor.indexer.weights_proj", "compressor.indexer.scorer.weights_proj")


def plain_folder(case: Tiny, folder: Path) -> Path:
    if not case.layout or case.layout.startswith("saved"):
        return for_transformers(case, folder)
    weights = dequantised_by_dtype(stored_entries(case, folder / "quantised"))
    if case.layout.startswith("modules"):
        weights = {loadable_name(name): weight for name, weight in weights.items()}
    save_file(
        {name: w.contiguous() for name, w in weights.items()}, folder / "model.safetensors", {"format": "pt"}
    )
    config = json.loads((folder / "quantised/config.json").read_text())
    write_json(folder / "config.json", without(config, "quantization_config", "expert_dtype"))
    return folder


def require_loads_directly(case: Tiny, model: torch.nn.Module, scratch: Path) -> None:
    """transformers' own dequantiser must find the weights that `model` has."""
    direct = load_transformers(case.write(scratch / "direct"), torch.float32)
    makers.require_equal(case.name, direct.state_dict(), model.state_dict())


def require_saved_alike(case: Tiny, model: torch.nn.Module, scratch: Path) -> None:
    """save_pretrained must write the same tensors byte for byte, and agree on every key of the config."""
    ours = replace(case, shards=1).write(scratch / "ours")
    # transformers changes the dictionaries that it is given.
    published = transformers.AutoConfig.for_model(**copy.deepcopy(case.config))
    dtype = torch.float32 if case.dtype == "F32" else torch.bfloat16
    fresh = transformers.AutoModelForCausalLM.from_config(published, dtype=dtype)
    fresh.load_state_dict(model.state_dict())
    fresh.save_pretrained(scratch / "theirs", save_original_format=case.layout == "saved")
    theirs = load_file(scratch / "theirs/model.safetensors")
    makers.require_equal(case.name, load_file(ours / "model.safetensors"), theirs)

    written, saved = (
        json.loads((folder / "config.json").read_text()) for folder in (ours, scratch / "theirs")
    )
    if unlike := {key: (value, saved.get(key)) for key, value in written.items() if saved.get(key) != value}:
        raise SystemExit(f"{case.name}'s config differs from what save_pretrained writes: {unlike}")
    print(f"  save_pretrained also writes {without(saved, *written)}")
