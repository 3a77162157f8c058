"""A tiny checkpoint in every quantised scheme.

The seeded writer in bench/ makes them all. Before one is traced, makers.py has the scheme's own maker
dequantise each matrix and pack it again, and requires the same entries byte for byte. The cases named
fp8-* have no maker that runs on a CPU, so torch's casts stand in.

No maker quantises GPT-2's transposed matrices in a layout of its own, so there is no gpt2 case.
"""

from dataclasses import replace

from bench import schemes
from bench.blocks import Config
from bench.schemes import BLOCK, CHANNEL, SCHEMES, Scheme, awq, compressed_tensors, gptq
from bench.storage import Awq, Fp8, Gptq, Int8, Mxfp4, Nvfp4, PackedIntegers

from .cases import MINISTRAL3, MISTRAL3, Tiny, without


def shaped(width: int, inner: int, heads: int, kv_heads: int, head_dim: int) -> Config:
    return MINISTRAL3 | {
        "num_hidden_layers": 2,
        "hidden_size": width,
        "intermediate_size": inner,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head_dim,
    }


def as_type(model_type: str, config: Config, **keys: object) -> Config:
    return without(config, "rope_parameters", "sliding_window") | {"model_type": model_type} | keys


# Each is named for the largest power of two that divides every matrix's inputs.
BY_1 = shaped(210, 333, 6, 2, 22)
BY_16 = shaped(208, 592, 6, 2, 24)
BY_32 = shaped(224, 608, 8, 2, 20)
BY_64 = shaped(192, 576, 6, 2, 32)
BY_128 = shaped(384, 640, 4, 1, 32)
WHOLE_BLOCKS = shaped(256, 384, 4, 2, 64)
# Rows longer than any block of inputs that a kernel takes at once.
LONG_ROWS = shaped(128, 4480, 4, 2, 32)
BIASED = as_type("llama", BY_64, attention_bias=True, mlp_bias=True)


def case(name: str, config: Config, scheme: Scheme | None = None, shards: int = 1) -> Tiny:
    return Tiny(name, config, dtype="BF16", scheme=scheme or SCHEMES[name], shards=shards)


def announced(scheme: Scheme, **keys: object) -> Scheme:
    return replace(scheme, config=scheme.config | keys)


def naive(scheme: Scheme) -> Scheme:
    groups = {name: without(group, "format") for name, group in scheme.config["config_groups"].items()}
    return announced(scheme, format="naive-quantized", config_groups=groups)


def older_gptq(storage: Gptq) -> Scheme:
    """A file of its own, which names no method and spells the format's key the other way."""
    scheme = gptq(storage)
    config = without(scheme.config, "quant_method", "checkpoint_format")
    return replace(
        scheme, config=config | {"format": scheme.config["checkpoint_format"]}, file="quantize_config.json"
    )


FP8_CASES = [
    # Nearly every entry has a shard to itself.
    case("fp8", BY_1, shards=40),
    case("fp8-long-rows", LONG_ROWS, SCHEMES["fp8"]),
    case("fp8-input-scale", as_type("qwen2", BY_1)),
    case("fp8-e5m2", BY_1),
    case("fp8-block", as_type("qwen3", BY_1)),
    case("fp8-block-long-rows", LONG_ROWS, SCHEMES["fp8-block"]),
    case("fp8-block-e8m0", BY_1),
    case("fp8-mxfp4", BY_32),
]

# AutoAWQ packs only multiples of 32 outputs.
AWQ_CASES = [
    case("awq", BY_128),
    case("awq-g32", shaped(224, 608, 6, 2, 48), awq(Awq(32))),
    case("awq-g64-biases", BIASED, awq(Awq(64))),
    case("awq-whole-row", shaped(160, 352, 6, 2, 16), awq(Awq(None))),
    case("awq-long-rows", LONG_ROWS, SCHEMES["awq"]),
    case(
        "awq-attention-only",
        BY_64,
        Scheme(awq(Awq(64)).config | {"modules_to_not_convert": ["mlp"]}, {".*self_attn.*": Awq(64)}),
    ),
]

GPTQ_CASES = [
    case("gptq", BY_128),
    case("gptq-act-order", BY_128, shards=5),
    case("gptq-v2", BY_128),
    case("gptq-v2-symmetric", BIASED, gptq(Gptq(group=64, version=2))),
    case("gptq-partial-group", BY_32, gptq(Gptq(group=64, symmetric=False))),
    case("gptq-partial-act-order", BY_32, gptq(Gptq(group=64, act_order=True))),
    case("gptq-whole-row", BY_16, gptq(Gptq(group=None, symmetric=False))),
    case("gptq-2bit", BY_64),
    case("gptq-2bit-v1", BY_64, gptq(Gptq(bits=2, group=64, symmetric=False))),
    case("gptq-8bit", LONG_ROWS),
    case("gptq-8bit-act-order", BY_32, gptq(Gptq(bits=8, group=32, symmetric=False, act_order=True))),
    case("gptq-own-file", BY_32, older_gptq(Gptq(group=32, symmetric=False, version=2))),
]

# Matrices that share their input differ in encoding, and layer 1's up_proj stays unquantised.
MIXED = compressed_tensors(
    {
        r".*\.q_proj": Fp8("weight_scale", "F16", block=CHANNEL),
        r".*\.k_proj": PackedIntegers(group=32, act_order=True),
        r".*\.v_proj": Nvfp4("compressed-tensors"),
        r".*\.o_proj": Int8("F32"),
        r".*\.gate_proj": Mxfp4(),
        r".*\.0\.mlp\.up_proj": PackedIntegers(bits=8, group=64, symmetric=False),
        r".*\.down_proj": Fp8("weight_scale", block=BLOCK),
        "lm_head": PackedIntegers(group=64),
    }
)

COMPRESSED_TENSORS_CASES = [
    case("ct-fp8", BY_1),
    case("ct-fp8-channel", BY_1),
    case("ct-fp8-naive", BIASED, naive(compressed_tensors(Fp8("weight_scale", "F16", block=CHANNEL)))),
    case("ct-fp8-block", BY_1),
    case("ct-mxfp8", BY_32),
    case("ct-int4", LONG_ROWS),
    case("ct-int4-g32", MISTRAL3 | {"text_config": BY_32}),
    case("ct-int4-asymmetric", BY_128),
    case("ct-int4-act-order", BY_128),
    # Neither side fills its last word.
    case("ct-int4-channel", BY_1, compressed_tensors(PackedIntegers(4, None, False, scale_dtype="F32"))),
    case("ct-int8", BY_128),
    case("ct-int8-channel", BY_1, compressed_tensors(PackedIntegers(8, None, False, scale_dtype="F16"))),
    case("ct-w8a8", BY_1),
    case("ct-nvfp4", BY_16),
    case("ct-nvfp4-w4a4", BIASED, compressed_tensors(Nvfp4("compressed-tensors", activations=True))),
    case("ct-mxfp4", BY_32),
    case("ct-mxfp4-long-rows", LONG_ROWS, SCHEMES["ct-mxfp4"]),
    case("ct-mixed", BY_64, MIXED),
]

MODELOPT_MIXED = {
    "model.layers.0.self_attn.q_proj": "FP8",
    "model.layers.0.self_attn.k_proj": "NVFP4",
    "model.layers.0.mlp.up_proj": "NVFP4",
    "model.layers.1.mlp.down_proj": "FP8",
}

MODELOPT_CASES = [
    case("modelopt-fp8", BY_1),
    case("modelopt-fp8-channel", BY_1),
    case("modelopt-fp8-block", WHOLE_BLOCKS),
    case("modelopt-nvfp4", BY_16),
    case("modelopt-nvfp4-long-rows", LONG_ROWS, schemes.modelopt("W4A16_NVFP4")),
    case("modelopt-own-file", BY_32, schemes.older_modelopt("NVFP4")),
    case("modelopt-mixed", BY_16, schemes.modelopt_mixed(MODELOPT_MIXED)),
]

QUANTISED = {
    case.name: case
    for case in (*FP8_CASES, *AWQ_CASES, *GPTQ_CASES, *COMPRESSED_TENSORS_CASES, *MODELOPT_CASES)
}

# For slow tests. Between them, these have every width of code and every kind of scale.
ONE_OF_EACH_KIND = [
    "fp8",
    "fp8-e5m2",
    "fp8-block",
    "ct-mxfp8",
    "awq-g32",
    "gptq-2bit",
    "gptq-8bit-act-order",
    "ct-int4-channel",
    "ct-w8a8",
    "ct-mxfp4",
    "modelopt-nvfp4",
]
