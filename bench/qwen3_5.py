"""What a published Qwen3.5 checkpoint has beside its decoder, and which modules each export quantises."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from bench.blocks import Config
from bench.mistral import BF16_NAN
from bench.safetensors_writer import Stored
from bench.schemes import BLOCK, MODELOPT_STORAGE, PROJECTIONS, SCHEMES, Scheme
from bench.storage import Awq, Fp8, Gptq
from bench.tensors import tensors_of

# The decoder's routed experts, or its dense MLPs.
MAIN_MLPS = r"model.*\.mlp\.(experts\.\d+\.)?\w+_proj"


def vision_shapes(vision: Config) -> Iterator[tuple[str, tuple[int, ...]]]:
    width, inner, patch = vision["hidden_size"], vision["intermediate_size"], vision["patch_size"]
    merged = width * vision["spatial_merge_size"] ** 2
    block = {"norm1": (width,), "attn.qkv": (3 * width, width), "attn.proj": (width, width)}
    block |= {"norm2": (width,), "mlp.linear_fc1": (inner, width), "mlp.linear_fc2": (width, inner)}
    with_bias = {
        "patch_embed.proj": (width, 3, vision["temporal_patch_size"], patch, patch),
        **{f"blocks.{i}.{name}": shape for i in range(vision["depth"]) for name, shape in block.items()},
        "merger.norm": (width,),
        "merger.linear_fc1": (merged, merged),
        "merger.linear_fc2": (vision["out_hidden_size"], merged),
    }
    yield "pos_embed.weight", (vision["num_position_embeddings"], width)
    for module, shape in with_bias.items():
        yield f"{module}.weight", shape
        yield f"{module}.bias", shape[:1]


def multimodal_name(name: str) -> str:
    return re.sub(r"^model\.", "model.language_model.", name)


def multimodal(decoder: list[Stored], config: Config) -> list[Stored]:
    """Adds the vision tower. It is all NaN, so that using it for text cannot go unnoticed."""
    nan = np.array(BF16_NAN, "<u2")
    vision = [
        Stored(f"model.visual.{name}", "BF16", shape, [np.broadcast_to(nan, math.prod(shape))])
        for name, shape in vision_shapes(config["vision_config"])
    ]
    return [replace(entry, name=multimodal_name(entry.name)) for entry in decoder] + vision


def modules_of(config: Config, pattern: str) -> list[str]:
    """The decoder's matrices that match `pattern`, under their names in the checkpoint."""
    names = [tensor.name.removesuffix(".weight") for tensor in tensors_of(config) if len(tensor.shape) > 1]
    rename = multimodal_name if "text_config" in config else str
    return [rename(name) for name in names if re.fullmatch(pattern, name)]


def block_fp8(config: Config) -> Scheme:
    """Qwen's own export, which quantises the draft head's layer too."""
    keys = SCHEMES["fp8-block"].config | {"weight_per_tensor": False, "act_per_tensor": False}
    keys["modules_to_not_convert"] = [*modules_of(config, f"(?!{PROJECTIONS}$).*"), "mtp.fc"]
    return Scheme(keys, {PROJECTIONS: Fp8("weight_scale_inv", "BF16", block=BLOCK)})


def gptq(_: Config) -> Scheme:
    """Qwen's own export, which quantises only the routed experts or the dense MLP."""
    excluded = [f"-:.*{part}.*" for part in ("attn", "shared_expert", "mtp", "visual")]
    keys = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True, "desc_act": False}
    keys |= {"damp_percent": 0.01, "static_groups": False, "true_sequential": True}
    keys |= {"dynamic": {name: {} for name in ("lm_head", "model.language_model.embed_tokens", *excluded)}}
    return Scheme(keys | {"modules_to_not_convert": []}, {MAIN_MLPS: Gptq()})


def awq(config: Config) -> Scheme:
    """The usual exports quantise the same modules as Qwen's GPTQ, but none in the first layer."""
    beside_experts = ["shared_expert", "mlp.gate"] if "moe" in config["model_type"] else []
    kept = ["visual", "linear_attn", "self_attn", *beside_experts, "model.layers.0.", "mtp"]
    keys = SCHEMES["awq"].config | {"modules_to_not_convert": kept}
    return Scheme(keys, {rf"(?!.*layers\.0\.){MAIN_MLPS}": Awq()})


def mixed_nvfp4(config: Config) -> Scheme:
    """NVIDIA's export: FP8 for both kinds of attention, NVFP4 for the MLPs and the head, and a BF16 draft."""
    in_fp8, in_fp4 = rf"model.*_attn\.{PROJECTIONS}", r"model.*\.mlp\..*_proj|lm_head"
    fp8_modules = modules_of(config, in_fp8)
    # A layer's routed experts are listed as one module.
    fp4_modules = sorted({re.sub(r"(?<=\.experts)\..*", "", name) for name in modules_of(config, in_fp4)})
    eight = {"dynamic": False, "num_bits": 8, "type": "float"}
    keys = {
        "quant_method": "modelopt",
        "quant_algo": "MIXED_PRECISION",
        "producer": {"name": "modelopt", "version": "0.45.0"},
        "ignore": ["mtp*", "mtp.layers.0*"],
        "kv_cache_scheme": eight,
        "config_groups": {
            "group_0": {"input_activations": eight, "weights": eight, "targets": fp8_modules},
            "group_1": {"weights": eight | {"num_bits": 4, "group_size": 16}, "targets": fp4_modules},
        },
        "quantized_layers": {name: {"quant_algo": "FP8"} for name in fp8_modules}
        | {name: {"quant_algo": "W4A16_NVFP4", "group_size": 16} for name in fp4_modules},
    }
    return Scheme(keys, {in_fp8: MODELOPT_STORAGE["FP8"], in_fp4: MODELOPT_STORAGE["NVFP4"]})


EXPORTS: dict[str, Callable[[Config], Scheme]] = {
    "fp8-block": block_fp8,
    "awq": awq,
    "gptq": gptq,
    "nvfp4": mixed_nvfp4,
}
