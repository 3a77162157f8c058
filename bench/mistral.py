"""The layouts of a mistral3 checkpoint: transformers' three sets of names, and Mistral's own."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bench.blocks import Config
from bench.safetensors_writer import Stored
from bench.tensors import with_defaults

# What stands before the decoder's tensors, and before the head's.
PREFIXES = {
    "language_model.model.": "language_model.",
    "model.language_model.": "",
    "model.": "",
}
NATIVE_NAMES = {
    r"^model\.embed_tokens": "tok_embeddings",
    r"^lm_head": "output",
    r"^model\.": "",
    r"^vision_tower": "vision_encoder",
    r"^multi_modal_projector\.norm": "pre_mm_projector_norm",
    r"^multi_modal_projector\.patch_merger": "patch_merger",
    r"^multi_modal_projector\.linear_1": "vision_language_adapter.w_in",
    r"^multi_modal_projector\.linear_2": "vision_language_adapter.w_out",
    r"input_layernorm": "attention_norm",
    r"post_attention_layernorm": "ffn_norm",
    r"(?:self_attn|attention)\.([qkvo])_proj": r"attention.w\1",
    r"(?:mlp|feed_forward)\.gate_proj": "feed_forward.w1",
    r"(?:mlp|feed_forward)\.down_proj": "feed_forward.w2",
    r"(?:mlp|feed_forward)\.up_proj": "feed_forward.w3",
    r"weight_scale_inv$": "qscale_weight",
    r"activation_scale$": "qscale_act",
}
BF16_NAN = 0x7FC0


def vision_shapes(config: Config) -> Iterator[tuple[str, tuple[int, ...]]]:
    vision, text_width = config["vision_config"], config["text_config"]["hidden_size"]
    width, inner, patch = vision["hidden_size"], vision["intermediate_size"], vision["patch_size"]
    yield "vision_tower.patch_conv", (width, 3, patch, patch)
    yield "vision_tower.ln_pre", (width,)
    for index in range(vision["num_hidden_layers"]):
        layer = f"vision_tower.transformer.layers.{index}"
        yield from ((f"{layer}.{norm}_norm", (width,)) for norm in ("attention", "ffn"))
        yield from ((f"{layer}.attention.{role}_proj", (width, width)) for role in "qkvo")
        yield from ((f"{layer}.feed_forward.{role}_proj", (inner, width)) for role in ("gate", "up"))
        yield f"{layer}.feed_forward.down_proj", (width, inner)
    yield "multi_modal_projector.norm", (width,)
    yield "multi_modal_projector.patch_merger.merging_layer", (width, 4 * width)
    yield "multi_modal_projector.linear_1", (text_width, width)
    yield "multi_modal_projector.linear_2", (text_width, text_width)


def vision_entries(config: Config) -> list[Stored]:
    """All NaN, so that using one for text cannot go unnoticed."""
    return [
        Stored(
            f"{name}.weight", "BF16", shape, [np.broadcast_to(np.array(BF16_NAN, "<u2"), math.prod(shape))]
        )
        for name, shape in (vision_shapes(config) if "vision_config" in config else ())
    ]


def wrapped(decoder: list[Stored], config: Config, prefix: str) -> list[Stored]:
    """The entries of a mistral3 checkpoint in transformers' layout."""

    def rename(name: str) -> str:
        return prefix + name.removeprefix("model.") if name.startswith("model.") else PREFIXES[prefix] + name

    outer = "model." if prefix == "model.language_model." else ""
    vision = [replace(entry, name=outer + entry.name) for entry in vision_entries(config)]
    return [replace(entry, name=rename(entry.name)) for entry in decoder] + vision


def interleaved(entry: Stored, head_dim: int) -> Stored:
    """Orders a head's rows for a RoPE that pairs neighbours, where transformers pairs its halves."""
    values = np.concatenate([chunk.ravel() for chunk in entry.chunks])
    return replace(entry, chunks=[values.reshape(-1, 2, head_dim // 2, entry.shape[1]).swapaxes(1, 2)])


def native(decoder: list[Stored], config: Config) -> list[Stored]:
    """The entries of Mistral's consolidated files."""

    def rename(name: str) -> str:
        for pattern, replacement in NATIVE_NAMES.items():
            name = re.sub(pattern, replacement, name)
        return name

    head_dim = with_defaults(config)["head_dim"]
    rotated = ("q_proj.weight", "k_proj.weight")
    ordered = [interleaved(entry, head_dim) if entry.name.endswith(rotated) else entry for entry in decoder]
    return [replace(entry, name=rename(entry.name)) for entry in ordered + vision_entries(config)]


def params(config: Config, *, fp8: bool) -> Config:
    """params.json. YaRN's attention factor is either its default or, with equal mscales, 1."""
    text = with_defaults(config)
    rope = text["rope_parameters"]
    original = {"original_max_position_embeddings": rope["original_max_position_embeddings"]}
    result = {
        "dim": text["hidden_size"],
        "n_layers": text["num_hidden_layers"],
        "head_dim": text["head_dim"],
        "hidden_dim": text["intermediate_size"],
        "n_heads": text["num_attention_heads"],
        "n_kv_heads": text["num_key_value_heads"],
        "rope_theta": rope["rope_theta"],
        "norm_eps": text["rms_norm_eps"],
        "vocab_size": text["vocab_size"],
        "tied_embeddings": text["tie_word_embeddings"],
        "max_position_embeddings": text["max_position_embeddings"],
        "llama_4_scaling": original | {"beta": rope["llama_4_scaling_beta"]},
        "yarn": original
        | {
            "factor": rope["factor"],
            "beta": rope["beta_fast"],
            "alpha": rope["beta_slow"],
            "apply_scale": "mscale_all_dim" not in rope,
        },
    }
    if fp8:
        result["quantization"] = {"qformat_weight": "fp8_e4m3", "qscheme_act": "TENSOR"}
    if "vision_config" in config:
        result["vision_encoder"] = config["vision_config"]
    return result
