"""The tensors of DeepSeek V4, with its draft layer."""

import math
from collections.abc import Iterator

from bench.blocks import (
    CSA,
    QUERY_KEY_GAIN,
    SLIDING,
    VECTOR_DEVIATION,
    Config,
    ExpertTable,
    Tensor,
    gated_mlp,
    linear,
    norm,
    routed_experts,
    table_deviation,
)


def stream_mixer(prefix: str, config: Config, *, is_head: bool = False) -> Iterator[Tensor]:
    streams = config["hc_mult"]
    outputs, inputs = streams if is_head else (2 + streams) * streams, streams * config["hidden_size"]
    yield Tensor(f"{prefix}fn", (outputs, inputs), 1 / math.sqrt(inputs), dtype="F32")
    yield Tensor(f"{prefix}base", (outputs,), 1.0, dtype="F32")
    yield Tensor(f"{prefix}scale", (1 if is_head else 3,), VECTOR_DEVIATION, mean=1.0, dtype="F32")


def compressor(module: str, config: Config, head_dim: int, kind: str) -> Iterator[Tensor]:
    width, ratio = config["hidden_size"], config["compress_rates"][kind]
    outputs = 2 * head_dim if kind == CSA else head_dim
    yield from linear(f"{module}.kv_proj", outputs, width, bias=False)
    yield from linear(f"{module}.gate_proj", outputs, width, bias=False)
    yield Tensor(f"{module}.position_bias", (ratio, outputs), 1.0, dtype="F32")
    yield from norm(f"{module}.kv_norm", head_dim)


def deepseek_attention(module: str, config: Config, kind: str) -> Iterator[Tensor]:
    width, heads, head_dim = config["hidden_size"], config["num_attention_heads"], config["head_dim"]
    rank, groups = config["q_lora_rank"], config["o_groups"]
    grouped = groups * config["o_lora_rank"]
    yield from linear(f"{module}.q_a_proj", rank, width, bias=False, gain=QUERY_KEY_GAIN)
    yield from norm(f"{module}.q_a_norm", rank)
    yield from linear(f"{module}.q_b_proj", heads * head_dim, rank, bias=False, gain=QUERY_KEY_GAIN)
    yield from linear(f"{module}.kv_proj", head_dim, width, bias=False)
    yield from norm(f"{module}.kv_norm", head_dim, gain=QUERY_KEY_GAIN)
    yield Tensor(f"{module}.sinks", (heads,), 1.0, dtype="F32")
    yield from linear(f"{module}.o_a_proj", grouped, heads * head_dim // groups, bias=False)
    yield from linear(f"{module}.o_b_proj", width, grouped, bias=False)
    if kind != SLIDING:
        yield from compressor(f"{module}.compressor", config, head_dim, kind)
    if kind == CSA:
        indexer, heads, head_dim = (
            f"{module}.compressor.indexer",
            config["index_n_heads"],
            config["index_head_dim"],
        )
        yield from compressor(indexer, config, head_dim, kind)
        yield from linear(f"{indexer}.q_b_proj", heads * head_dim, rank, bias=False)
        yield from linear(f"{indexer}.scorer.weights_proj", heads, width, bias=False)


def deepseek_layer(layer: str, config: Config, attention: str, routing: str) -> Iterator[Tensor]:
    width, experts = config["hidden_size"], config["n_routed_experts"]
    yield from stream_mixer(f"{layer}.attn_hc.", config)
    yield from norm(f"{layer}.input_layernorm", width)
    yield from deepseek_attention(f"{layer}.self_attn", config, attention)
    yield from stream_mixer(f"{layer}.ffn_hc.", config)
    yield from norm(f"{layer}.post_attention_layernorm", width)
    yield from gated_mlp(f"{layer}.mlp.shared_experts", width, config["moe_intermediate_size"])
    if routing == "hash_moe":
        shape = (config["vocab_size"], config["num_experts_per_tok"])
        yield ExpertTable(f"{layer}.mlp.gate.tid2eid", shape, 0.0, dtype="I64", experts=experts)
    else:
        # Enough to change the choice, and too little to make the same few experts win every time.
        yield Tensor(f"{layer}.mlp.gate.e_score_correction_bias", (experts,), 0.1, dtype="F32")
    yield from routed_experts(f"{layer}.mlp", config, experts)


def deepseek_v4(config: Config) -> Iterator[Tensor]:
    width, vocab = config["hidden_size"], config["vocab_size"]
    yield Tensor("model.embed_tokens.weight", (vocab, width), table_deviation(width, is_head=False))
    for index, kinds in enumerate(zip(config["layer_types"], config["mlp_layer_types"], strict=True)):
        yield from deepseek_layer(f"model.layers.{index}", config, *kinds)
    yield from stream_mixer("model.hc_head.hc_", config, is_head=True)
    yield from norm("model.norm", width)
    yield Tensor("lm_head.weight", (vocab, width), table_deviation(width, is_head=True))


def deepseek_draft(config: Config) -> Iterator[Tensor]:
    """The layers for multi-token prediction, which transformers does not have."""
    width = config["hidden_size"]
    for index in range(config["num_nextn_predict_layers"]):
        layer = f"mtp.{index}"
        yield from deepseek_layer(layer, config, SLIDING, "moe")
        for name in ("e_proj", "h_proj"):
            yield from linear(f"{layer}.{name}", width, width, bias=False)
        for name in ("enorm", "hnorm", "norm"):
            yield from norm(f"{layer}.{name}", width)
        yield from stream_mixer(f"{layer}.hc_head.hc_", config, is_head=True)
