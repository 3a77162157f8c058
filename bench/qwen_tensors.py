"""The tensors of Qwen3.5, Qwen3-Next and Qwen4, with their draft heads."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from bench.blocks import (
    DELTA,
    FULL,
    QUERY_KEY_GAIN,
    RESIDUAL_GAIN,
    VECTOR_DEVIATION,
    Config,
    Integers,
    Tensor,
    bit_generator,
    gated_mlp,
    linear,
    norm,
    routed_experts,
    table_deviation,
)


def gated_delta_net(module: str, config: Config) -> Iterator[Tensor]:
    width, heads = config["hidden_size"], config["linear_num_value_heads"]
    head_dim, taps = config["linear_value_head_dim"], config["linear_conv_kernel_dim"]
    values = heads * head_dim
    channels = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + values
    if config["model_type"] == "qwen3_next":
        outputs = {"qkvz": channels + values, "ba": 2 * heads}
    else:
        outputs = {"qkv": channels, "z": values, "b": heads, "a": heads}
    for name, rows in outputs.items():
        is_large = name not in ("a", "b", "ba")
        yield Tensor(f"{module}.in_proj_{name}.weight", (rows, width), 1 / math.sqrt(width), 0, is_large)
    yield Tensor(f"{module}.conv1d.weight", (channels, 1, taps), 1 / math.sqrt(taps))
    exact = None if "hc_count" in config else "F32"
    # Some heads then forget within a token or two, and others remember for hundreds.
    yield Tensor(f"{module}.A_log", (heads,), 1.5, mean=-2.0, dtype=exact)
    yield Tensor(f"{module}.dt_bias", (heads,), 1.0, mean=-1.0)
    yield Tensor(f"{module}.norm.weight", (head_dim,), VECTOR_DEVIATION, mean=1.0, dtype=exact)
    yield from linear(f"{module}.out_proj", width, values, bias=False, gain=RESIDUAL_GAIN)


def gated_attention(module: str, config: Config) -> Iterator[Tensor]:
    width, head_dim, bias = config["hidden_size"], config["head_dim"], config["attention_bias"]
    queries, keys = config["num_attention_heads"] * head_dim, config["num_key_value_heads"] * head_dim
    for name, outputs in (("q_proj", 2 * queries), ("k_proj", keys), ("v_proj", keys)):
        yield from linear(f"{module}.{name}", outputs, width, bias=bias)
    yield from linear(f"{module}.o_proj", width, queries, bias=bias)
    for name in ("q_norm", "k_norm"):
        yield from norm(f"{module}.{name}", head_dim, gain=QUERY_KEY_GAIN - 1)


def qwen3_5_layer(layer: str, config: Config, kind: str, *, is_sparse: bool) -> Iterator[Tensor]:
    """The model adds 1 to the weights of these norms, so they are centred on 0."""
    width = config["hidden_size"]
    yield from norm(f"{layer}.input_layernorm", width, gain=0)
    if kind == DELTA:
        yield from gated_delta_net(f"{layer}.linear_attn", config)
    else:
        yield from gated_attention(f"{layer}.self_attn", config)
    yield from norm(f"{layer}.post_attention_layernorm", width, gain=0)
    yield from qwen3_5_mlp(layer, config, is_sparse=is_sparse)


def qwen3_5_mlp(layer: str, config: Config, *, is_sparse: bool) -> Iterator[Tensor]:
    width = config["hidden_size"]
    if not is_sparse:
        yield from gated_mlp(f"{layer}.mlp", width, config["intermediate_size"])
        return
    yield from routed_experts(f"{layer}.mlp", config, config["num_experts"])
    yield from gated_mlp(f"{layer}.mlp.shared_expert", width, config["shared_expert_intermediate_size"])
    yield from linear(f"{layer}.mlp.shared_expert_gate", 1, width, bias=False)


def qwen3_5(config: Config) -> Iterator[Tensor]:
    width, vocab, tied = config["hidden_size"], config["vocab_size"], config["tie_word_embeddings"]
    types, step = config.get("layer_types"), config.get("decoder_sparse_step", 1)
    yield Tensor("model.embed_tokens.weight", (vocab, width), table_deviation(width, is_head=tied))
    for index in range(config["num_hidden_layers"]):
        kind = types[index] if types else DELTA if (index + 1) % config["full_attention_interval"] else FULL
        is_dense = "num_experts" not in config or index in config.get("mlp_only_layers", ())
        is_sparse = not is_dense and (index + 1) % step == 0
        yield from qwen3_5_layer(f"model.layers.{index}", config, kind, is_sparse=is_sparse)
    yield from norm("model.norm", width, gain=0)
    if not tied:
        yield Tensor("lm_head.weight", (vocab, width), table_deviation(width, is_head=True))


def qwen3_5_draft(config: Config) -> Iterator[Tensor]:
    """The head for multi-token prediction, which transformers does not have."""
    if not config.get("mtp_num_hidden_layers"):
        return
    width = config["hidden_size"]
    for name in ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"):
        yield from norm(f"mtp.{name}", width, gain=0)
    yield from linear("mtp.fc", width, 2 * width, bias=False)
    for index in range(config["mtp_num_hidden_layers"]):
        yield from qwen3_5_layer(f"mtp.layers.{index}", config, FULL, is_sparse="num_experts" in config)


def gated_streams(module: str, config: Config, *, writes: bool = True) -> Iterator[Tensor]:
    """The model divides two of these projections by the number of streams, and their gain makes up for it."""
    count, rank = config["hc_count"], config["hc_lowrank"]
    width = count * config["hidden_size"]
    # The mean of the gated streams is then about as large as the output of a norm.
    yield from norm(f"{module}.hc_norm", width, gain=1)
    yield from linear(f"{module}.input_mix_weight_down", rank, width, bias=False, gain=count / 2)
    yield from linear(f"{module}.input_mix_weight_up", width, rank, bias=False, gain=2)
    if writes:
        yield from linear(f"{module}.block_inject_weight", count, width, bias=False, gain=count / 2)


def primes_from(least: int) -> Iterator[int]:
    return (n for n in itertools.count(max(least, 2)) if all(n % d for d in range(2, math.isqrt(n) + 1)))


def ngram_table(module: str, config: Config, primes: Iterator[int]) -> Iterator[Tensor]:
    longest, multiple = config["ngram_size"], config["make_ngram_vocab_size_divisible_by"]
    sizes = list(itertools.islice(primes, (longest - 1) * config["heads_per_ngram"]))
    draws = np.asarray(bit_generator(0, module).random_raw(longest)).tolist()
    for name, numbers in {
        "layer_multipliers": [draw % (2**63 // config["vocab_size"]) | 1 for draw in draws],
        "ngram_heads_vocab_sizes": sizes,
        "ngram_heads_offsets": [0, *itertools.accumulate(sizes[:-1])],
    }.items():
        yield Integers(f"{module}.{name}", (len(numbers),), 0.0, dtype="I64", numbers=tuple(numbers))
    rows = math.ceil(sum(sizes) / multiple) * multiple
    each, dim = math.ceil(rows / config["split_ngram_parts"]), ngram_width(config) // len(sizes)
    for shard, first in enumerate(range(0, rows, each)):
        yield Tensor(f"{module}.ngram_embedding.shard_{shard}.weight", (min(each, rows - first), dim), 1.0)


def ngram_width(config: Config) -> int:
    width: int = config.get("ple_embed_dim") or config["hidden_size"]
    return width


def ngram_features(module: str, config: Config, primes: Iterator[int]) -> Iterator[Tensor]:
    width, taps = config["hidden_size"], config["ple_conv_kernel_size"]
    streams = config["hc_count"] * width
    yield from ngram_table(f"{module}.ple_embedding", config, primes)
    yield from linear(f"{module}.key_proj", streams, ngram_width(config), bias=False)
    yield from linear(f"{module}.value_proj", width, ngram_width(config), bias=False)
    for name in ("norm_key", "norm_query", "norm_conv"):
        yield from norm(f"{module}.{name}", streams, gain=0)
    yield Tensor(f"{module}.conv1d.weight", (streams, 1, taps), 1 / math.sqrt(taps))


def qwen4_layer(layer: str, config: Config, kind: str) -> Iterator[Tensor]:
    yield from gated_streams(f"{layer}.attn_hyper_connection", config)
    if kind == DELTA:
        yield from gated_delta_net(f"{layer}.linear_attn", config)
    else:
        indexer, dim = f"{layer}.self_attn.indexer", config["indexer_head_dim"]
        yield from gated_attention(f"{layer}.self_attn", config)
        outputs = (config["indexer_n_heads"] + 1) * dim
        yield from linear(f"{indexer}.index_qk_proj", outputs, config["hidden_size"], bias=False)
        for name in ("q_layernorm", "k_layernorm"):
            yield from norm(f"{indexer}.{name}", dim, gain=0)
    yield from gated_streams(f"{layer}.mlp_hyper_connection", config)
    yield from qwen3_5_mlp(layer, config, is_sparse="num_experts" in config)


def qwen4(config: Config) -> Iterator[Tensor]:
    width, vocab, tied = config["hidden_size"], config["vocab_size"], config["tie_word_embeddings"]
    types, primes = config.get("layer_types"), primes_from(config["ngram_vocab_size_base"])
    yield Tensor("model.embed_tokens.weight", (vocab, width), table_deviation(width, is_head=tied))
    for index in range(config["num_hidden_layers"]):
        kind = types[index] if types else DELTA if (index + 1) % config["full_attention_interval"] else FULL
        if index + 1 in config.get("ple_layer_ids", ()):
            yield from ngram_features(f"model.layers.{index}.ple", config, primes)
        yield from qwen4_layer(f"model.layers.{index}", config, kind)
    yield from gated_streams("model.hyper_connection_mixer", config, writes=False)
    if not tied:
        yield Tensor("lm_head.weight", (vocab, width), table_deviation(width, is_head=True))


def qwen4_draft(config: Config) -> Iterator[Tensor]:
    if not config.get("mtp_num_hidden_layers"):
        return
    width = config["hidden_size"]
    for name, copies in (("embedding", 1), ("hidden", config["hc_count"])):
        yield from norm(f"mtp.pre_fc_norm_{name}", copies * width, gain=0)
        yield from linear(f"mtp.fc_{name}", width, width, bias=False)
    yield from qwen4_layer("mtp.layers.0", config, FULL)
    yield from gated_streams("mtp.hyper_connection_mixer", config, writes=False)
