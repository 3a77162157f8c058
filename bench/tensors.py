"""Which tensors a config has, and their random values. How they are stored is not decided here."""

import hashlib
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Config = dict[str, Any]
Floats = NDArray[np.float32]

CHUNK_VALUES = 1 << 20
# Queries and keys of this size give attention scores a deviation of 2, far from a uniform softmax.
QUERY_KEY_GAIN = 1.4
RESIDUAL_GAIN = 0.7
VECTOR_DEVIATION = 0.2

SLIDING, CSA, HCA = "sliding_attention", "compressed_sparse_attention", "heavily_compressed_attention"
ATTENTION_OF_RATIO = {0: SLIDING, 4: CSA, 128: HCA}
DELTA, FULL = "linear_attention", "full_attention"
MULTIMODAL_QWENS = ("qwen3_5", "qwen3_5_moe", "qwen4", "qwen4_exp", "qwen4_moe")


def bit_generator(seed: int, name: str) -> np.random.PCG64:
    digest = hashlib.sha256(f"{seed}:{name}".encode()).digest()
    return np.random.PCG64(int.from_bytes(digest, "little"))


@dataclass(frozen=True)
class Tensor:
    """A tensor under its transformers name, with the moments of its uniform distribution."""

    name: str
    shape: tuple[int, ...]
    deviation: float
    mean: float = 0.0
    is_projection: bool = False  # a matrix inside a layer
    dtype: str | None = None  # if it is the same in every checkpoint

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def chunks(self, seed: int) -> Iterator[Floats]:
        """Yields the values in whole rows.

        They depend on the seed, the name and the index alone. Raw generator bits and single IEEE
        operations make them the same on every processor and numpy version.
        """
        generator = bit_generator(seed, self.name)
        step = np.float32(self.deviation * math.sqrt(3) / 32768)
        columns = self.shape[-1]
        # A multiple of four rows uses up whole 64-bit draws, so chunking leaves no trace.
        chunk = 4 * columns * max(1, CHUNK_VALUES // (4 * columns))
        for start in range(0, self.size, chunk):
            count = min(chunk, self.size - start)
            bits = generator.random_raw((count + 3) // 4).astype("<u8", copy=False)
            values = bits.view("<i2")[:count].astype(np.float32)
            values *= step
            values += np.float32(self.mean)
            yield values.reshape(-1, columns)

    def values(self, seed: int) -> Floats:
        return np.concatenate(list(self.chunks(seed))).reshape(self.shape)


@dataclass(frozen=True)
class ExpertTable(Tensor):
    """Each row holds distinct experts."""

    experts: int = 0

    def chunks(self, seed: int) -> Iterator[Floats]:
        generator, (rows, picks) = bit_generator(seed, self.name), self.shape
        for start in range(0, rows, 1024):
            keys = generator.random_raw((min(1024, rows - start), self.experts))
            yield np.argsort(keys, kind="stable")[:, :picks].astype(np.float32)


@dataclass(frozen=True)
class Integers(Tensor):
    numbers: tuple[int, ...] = ()

    def chunks(self, _seed: int) -> Iterator[NDArray[Any]]:
        yield np.array(self.numbers, np.int64)


def tensors_of(config: Config) -> list[Tensor]:
    """Lists the tensors of a config's decoder. Absent keys take transformers' defaults."""
    model_type = decoder_of(config).get("model_type")
    if model_type not in ARCHITECTURES:
        raise ValueError(f"model_type {model_type!r} is not one of {', '.join(ARCHITECTURES)}")
    return list(ARCHITECTURES[model_type](with_defaults(config)))


def decoder_of(config: Config) -> Config:
    if config.get("model_type") not in ("mistral3", *MULTIMODAL_QWENS):
        return config
    tied = {key: value for key, value in config.items() if key == "tie_word_embeddings"}
    return dict(config["text_config"]) | tied


def with_layers(config: Config, count: int) -> Config:
    if "text_config" in config:
        return config | {"text_config": with_layers(config["text_config"], count)}
    config = config | {
        key: config[key][:count] for key in ("layer_types", "mlp_layer_types") if config.get(key)
    }
    return config | {"n_layer" if config["model_type"] == "gpt2" else "num_hidden_layers": count}


def with_defaults(config: Config) -> Config:
    """The decoder's config, with the absent and null keys that decide the tensors' shapes filled in."""
    config = decoder_of(config)
    full = DEFAULTS[config["model_type"]] | config
    if full["model_type"] == "gpt2":
        full["n_inner"] = full.get("n_inner") or 4 * full["n_embd"]
    else:
        heads = full["num_attention_heads"]
        full["num_key_value_heads"] = full.get("num_key_value_heads") or heads
        full["head_dim"] = full.get("head_dim") or full["hidden_size"] // heads
    if full["model_type"] == "deepseek_v4":
        full |= deepseek_layer_types(full)
    return full


def deepseek_layer_types(config: Config) -> Config:
    """What each layer attends to and how it routes, in transformers' spelling."""
    layers = config["num_hidden_layers"]
    attention = config.get("layer_types") or [
        ATTENTION_OF_RATIO[ratio] for ratio in config["compress_ratios"]
    ]
    if len(attention) < layers:
        raise ValueError(f"the config gives the attention of {len(attention)} layers, not of {layers}")
    routing = config.get("mlp_layer_types") or ["hash_moe"] * config["num_hash_layers"] + ["moe"] * layers
    return {"layer_types": attention[:layers], "mlp_layer_types": routing[:layers]}


def norm(module: str, width: int, *, bias: bool = False, gain: float = 1.0) -> Iterator[Tensor]:
    yield Tensor(f"{module}.weight", (width,), VECTOR_DEVIATION, mean=gain)
    if bias:
        yield Tensor(f"{module}.bias", (width,), VECTOR_DEVIATION)


def linear(
    module: str, outputs: int, inputs: int, *, bias: bool, gain: float = 1.0, transposed: bool = False
) -> Iterator[Tensor]:
    shape = (inputs, outputs) if transposed else (outputs, inputs)
    yield Tensor(f"{module}.weight", shape, gain / math.sqrt(inputs), is_projection=True)
    if bias:
        yield Tensor(f"{module}.bias", (outputs,), VECTOR_DEVIATION)


def table_deviation(width: int, *, is_head: bool) -> float:
    return 1 / math.sqrt(width) if is_head else 1.0


def gpt2(config: Config) -> Iterator[Tensor]:
    width, inner, vocab = config["n_embd"], config["n_inner"], config["vocab_size"]
    tied = config["tie_word_embeddings"]

    def conv1d(module: str, outputs: int, inputs: int, gain: float) -> Iterator[Tensor]:
        return linear(module, outputs, inputs, bias=True, gain=gain, transposed=True)

    deviation = table_deviation(width, is_head=tied)
    yield Tensor("transformer.wte.weight", (vocab, width), deviation)
    yield Tensor("transformer.wpe.weight", (config["n_positions"], width), deviation)
    for index in range(config["n_layer"]):
        layer = f"transformer.h.{index}"
        yield from norm(f"{layer}.ln_1", width, bias=True)
        yield from conv1d(f"{layer}.attn.c_attn", 3 * width, width, QUERY_KEY_GAIN)
        yield from conv1d(f"{layer}.attn.c_proj", width, width, RESIDUAL_GAIN)
        yield from norm(f"{layer}.ln_2", width, bias=True)
        yield from conv1d(f"{layer}.mlp.c_fc", inner, width, 1.0)
        yield from conv1d(f"{layer}.mlp.c_proj", width, inner, RESIDUAL_GAIN)
    yield from norm("transformer.ln_f", width, bias=True)
    if not tied:
        yield Tensor("lm_head.weight", (vocab, width), table_deviation(width, is_head=True))


def llama_attention(module: str, config: Config) -> Iterator[Tensor]:
    model_type, width, head_dim = config["model_type"], config["hidden_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * head_dim, config["num_key_value_heads"] * head_dim
    output_bias = model_type in ("llama", "qwen3", "qwen3_moe") and config.get("attention_bias", False)
    bias = output_bias or model_type == "qwen2"
    yield from linear(f"{module}.q_proj", queries, width, bias=bias, gain=QUERY_KEY_GAIN)
    yield from linear(f"{module}.k_proj", keys, width, bias=bias, gain=QUERY_KEY_GAIN)
    yield from linear(f"{module}.v_proj", keys, width, bias=bias)
    yield from linear(f"{module}.o_proj", width, queries, bias=output_bias, gain=RESIDUAL_GAIN)
    if model_type in ("qwen3", "qwen3_moe"):
        yield from norm(f"{module}.q_norm", head_dim, gain=QUERY_KEY_GAIN)
        yield from norm(f"{module}.k_norm", head_dim, gain=QUERY_KEY_GAIN)


def gated_mlp(module: str, width: int, inner: int, *, bias: bool = False) -> Iterator[Tensor]:
    yield from linear(f"{module}.gate_proj", inner, width, bias=bias)
    yield from linear(f"{module}.up_proj", inner, width, bias=bias)
    yield from linear(f"{module}.down_proj", width, inner, bias=bias, gain=RESIDUAL_GAIN)


def routed_experts(module: str, config: Config, count: int) -> Iterator[Tensor]:
    yield from linear(f"{module}.gate", count, config["hidden_size"], bias=False)
    for index in range(count):
        yield from gated_mlp(
            f"{module}.experts.{index}", config["hidden_size"], config["moe_intermediate_size"]
        )


def llama_mlp(module: str, config: Config, layer: int) -> Iterator[Tensor]:
    if config["model_type"] == "qwen3_moe" and layer not in (config.get("mlp_only_layers") or ()):
        experts = config.get("num_local_experts", config["num_experts"])
        if experts and (layer + 1) % config["decoder_sparse_step"] == 0:
            return routed_experts(module, config, experts)
    bias = config["model_type"] == "llama" and config.get("mlp_bias", False)
    return gated_mlp(module, config["hidden_size"], config["intermediate_size"], bias=bias)


def llama(config: Config) -> Iterator[Tensor]:
    width, vocab, tied = config["hidden_size"], config["vocab_size"], config["tie_word_embeddings"]
    yield Tensor("model.embed_tokens.weight", (vocab, width), table_deviation(width, is_head=tied))
    for index in range(config["num_hidden_layers"]):
        layer = f"model.layers.{index}"
        yield from norm(f"{layer}.input_layernorm", width)
        yield from llama_attention(f"{layer}.self_attn", config)
        yield from norm(f"{layer}.post_attention_layernorm", width)
        yield from llama_mlp(f"{layer}.mlp", config, index)
    yield from norm("model.norm", width)
    if not tied:
        yield Tensor("lm_head.weight", (vocab, width), table_deviation(width, is_head=True))


def lfm2_inner_width(config: Config) -> int:
    inner: int = config["block_ff_dim" if "block_ff_dim" in config else "intermediate_size"]
    if not config["block_auto_adjust_ff_dim"]:
        return inner
    inner, multiplier = 2 * inner // 3, config["block_ffn_dim_multiplier"]
    step: int = config["block_multiple_of"]
    return inner if multiplier is None else math.ceil(int(multiplier * inner) / step) * step


def lfm2_mixer(layer: str, config: Config, *, attends: bool) -> Iterator[Tensor]:
    width, head_dim, bias = config["hidden_size"], config["head_dim"], config["conv_bias"]
    if not attends:
        taps = config["conv_L_cache"]
        yield from linear(f"{layer}.conv.in_proj", 3 * width, width, bias=bias)
        yield Tensor(f"{layer}.conv.conv.weight", (width, 1, taps), 1 / math.sqrt(taps))
        if bias:
            yield Tensor(f"{layer}.conv.conv.bias", (width,), VECTOR_DEVIATION)
        yield from linear(f"{layer}.conv.out_proj", width, width, bias=bias, gain=RESIDUAL_GAIN)
        return
    queries, keys = config["num_attention_heads"] * head_dim, config["num_key_value_heads"] * head_dim
    for name, outputs in (("q_proj", queries), ("k_proj", keys), ("v_proj", keys)):
        yield from linear(f"{layer}.self_attn.{name}", outputs, width, bias=False)
    yield from linear(f"{layer}.self_attn.out_proj", width, queries, bias=False, gain=RESIDUAL_GAIN)
    for name in ("q_layernorm", "k_layernorm"):
        yield from norm(f"{layer}.self_attn.{name}", head_dim, gain=QUERY_KEY_GAIN)


def lfm2(config: Config) -> Iterator[Tensor]:
    width, vocab, inner = config["hidden_size"], config["vocab_size"], lfm2_inner_width(config)
    tied = bool(config.get("tie_embedding", config["tie_word_embeddings"]))
    layers, types = range(config["num_hidden_layers"]), config.get("layer_types")
    yield Tensor("model.embed_tokens.weight", (vocab, width), table_deviation(width, is_head=tied))
    for index in layers:
        layer = f"model.layers.{index}"
        attends = types[index] != "conv" if types else index in config.get("full_attn_idxs", layers)
        yield from norm(f"{layer}.operator_norm", width)
        yield from lfm2_mixer(layer, config, attends=attends)
        yield from norm(f"{layer}.ffn_norm", width)
        yield from linear(f"{layer}.feed_forward.w1", inner, width, bias=False)
        yield from linear(f"{layer}.feed_forward.w3", inner, width, bias=False)
        yield from linear(f"{layer}.feed_forward.w2", width, inner, bias=False, gain=RESIDUAL_GAIN)
    yield from norm("model.embedding_norm", width)
    if not tied:
        yield Tensor("lm_head.weight", (vocab, width), table_deviation(width, is_head=True))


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


ARCHITECTURES: dict[str, Callable[[Config], Iterator[Tensor]]] = {
    "deepseek_v4": deepseek_v4,
    "gpt2": gpt2,
    "lfm2": lfm2,
    "llama": llama,
    "ministral3": llama,
    "mistral": llama,
    "qwen2": llama,
    "qwen3": llama,
    "qwen3_5_moe_text": qwen3_5,
    "qwen3_5_text": qwen3_5,
    "qwen3_moe": llama,
    "qwen3_next": qwen3_5,
    "qwen4_exp_text": qwen4,
    "qwen4_moe_text": qwen4,
    "qwen4_text": qwen4,
}

QWEN3_5_DEFAULTS: Config = {
    "tie_word_embeddings": False,
    "vocab_size": 248320,
    "num_attention_heads": 16,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "attention_bias": False,
    "full_attention_interval": 4,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_conv_kernel_dim": 4,
}

QWEN4_DEFAULTS = QWEN3_5_DEFAULTS | {
    "hc_count": 4,
    "hc_lowrank": 320,
    "indexer_head_dim": 256,
    "ngram_size": 3,
    "heads_per_ngram": 8,
    "ngram_vocab_size_base": 20_000_000,
    "make_ngram_vocab_size_divisible_by": 128,
    "split_ngram_parts": 512,
    "ple_conv_kernel_size": 4,
}

DEFAULTS: dict[str, Config] = {
    "deepseek_v4": {
        "num_key_value_heads": 1,
        "head_dim": 512,
        "hc_mult": 4,
        "compress_rates": {CSA: 4, HCA: 128},
        "num_hash_layers": 3,
        "num_nextn_predict_layers": 1,
    },
    "gpt2": {
        "tie_word_embeddings": True,
        "vocab_size": 50257,
        "n_positions": 1024,
        "n_embd": 768,
        "n_layer": 12,
        "n_head": 12,
    },
    "lfm2": {
        "tie_word_embeddings": True,
        "vocab_size": 65536,
        "intermediate_size": 12288,
        "num_key_value_heads": 8,
        "conv_bias": False,
        "conv_L_cache": 3,
        "block_auto_adjust_ff_dim": True,
        "block_ffn_dim_multiplier": 1.0,
        "block_multiple_of": 256,
    },
    "llama": {"tie_word_embeddings": False, "vocab_size": 32000},
    "ministral3": {
        "tie_word_embeddings": False,
        "vocab_size": 131072,
        "num_key_value_heads": 8,
        "head_dim": 128,
    },
    "mistral": {"tie_word_embeddings": False, "vocab_size": 32000, "num_key_value_heads": 8},
    "qwen2": {"tie_word_embeddings": False, "vocab_size": 151936, "num_key_value_heads": 32},
    "qwen3": {"tie_word_embeddings": False, "vocab_size": 151936, "num_key_value_heads": 32, "head_dim": 128},
    "qwen3_5_moe_text": QWEN3_5_DEFAULTS | {"num_experts": 256},
    "qwen3_5_text": QWEN3_5_DEFAULTS | {"num_key_value_heads": 4},
    "qwen3_next": QWEN3_5_DEFAULTS | {"num_experts": 512, "vocab_size": 151936},
    "qwen4_exp_text": QWEN4_DEFAULTS | {"num_experts": 512},
    "qwen4_moe_text": QWEN4_DEFAULTS | {"num_experts": 512, "indexer_n_heads": 4},
    "qwen4_text": QWEN4_DEFAULTS | {"indexer_n_heads": 16},
    "qwen3_moe": {
        "tie_word_embeddings": False,
        "vocab_size": 151936,
        "num_key_value_heads": 4,
        "num_experts": 128,
        "decoder_sparse_step": 1,
    },
}
