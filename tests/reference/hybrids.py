"""Tiny checkpoints of Qwen3.5, Qwen3-Next and Qwen4, in which most layers have the gated delta rule.

Dense or not, they are traced like the mixtures in experts.py: at every position, and with ablations.
"""

from collections.abc import Callable

from bench import qwen4
from bench.blocks import DELTA, FULL, Config
from bench.qwen3_5 import EXPORTS
from bench.rows import QWEN3_5_27B
from bench.schemes import SCHEMES, Scheme

from .cases import LLAMA, THETA, TIED, YARN, Tiny, without

PUBLISHED: Config = QWEN3_5_27B["text_config"]
# The delta rule's keys and values differ in width, and RoPE turns 6 of a head's 26 values.
DENSE = PUBLISHED | without(LLAMA, "model_type")
DENSE |= {
    "num_hidden_layers": 4,
    "layer_types": [DELTA, DELTA, FULL, DELTA],
    "head_dim": 26,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 21,
    "linear_value_head_dim": 13,
    "rope_parameters": PUBLISHED["rope_parameters"] | {"rope_theta": THETA, "mrope_section": [1, 1, 1]},
    "eos_token_id": None,
}
EXPERTS: Config = {
    "model_type": "qwen3_5_moe_text",
    "num_experts": 11,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 37,
    "shared_expert_intermediate_size": 45,
}
SPARSE = without(DENSE, "intermediate_size") | EXPERTS
# As published, it has neither layer_types nor rope_parameters.
NEXT = without(DENSE, "layer_types", "rope_parameters") | EXPERTS
NEXT |= {"model_type": "qwen3_next", "rope_theta": THETA, "partial_rotary_factor": 0.25, "rope_scaling": None}

UNUSUAL = without(DENSE, "layer_types") | {
    "full_attention_interval": 2,
    "attention_bias": True,
    "hidden_act": "gelu",
    "rms_norm_eps": 0.01,
    "linear_num_key_heads": 3,
    "linear_conv_kernel_dim": 2,
    "rope_parameters": DENSE["rope_parameters"] | YARN | {"partial_rotary_factor": 0.7},
}
# Its heads have the published sizes.
DEFAULTS = without(LLAMA, "num_attention_heads", "num_key_value_heads", "rms_norm_eps")
DEFAULTS |= {"model_type": "qwen3_5_text", "num_hidden_layers": 4}
# Every quantised matrix has whole groups of 128 inputs.
WIDE: Config = {
    "num_hidden_layers": 3,
    "layer_types": [DELTA, DELTA, FULL],
    "hidden_size": 256,
    "intermediate_size": 384,
    "num_attention_heads": 4,
    "head_dim": 32,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 48,
    "linear_value_head_dim": 32,
}
WIDE_EXPERTS = WIDE | {"num_experts": 6, "moe_intermediate_size": 128, "shared_expert_intermediate_size": 128}

# With four blocks of four, the indexer's choice first affects position 19.
STREAMS_AND_INDEXER: Config = {
    "output_gate_type": "sigmoid",
    "hc_lowrank": 11,
    "indexer_n_heads": 6,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 22,
    "indexer_budget": 16,
    "indexer_compress_ratio": 4,
}
NGRAMS: Config = {
    "ple_layer_ids": [2],
    "heads_per_ngram": 3,
    "ple_embed_dim": 42,
    "ngram_vocab_size_base": 100,
    "split_ngram_parts": 11,
    "eos_token_id": 5,
}
QWEN4 = DENSE | STREAMS_AND_INDEXER | {"model_type": "qwen4_text"}
QWEN4_EXP = SPARSE | STREAMS_AND_INDEXER | NGRAMS | {"model_type": "qwen4_exp_text"}
QWEN4_MOE = QWEN4_EXP | {"model_type": "qwen4_moe_text"}
QWEN4_UNUSUAL = without(QWEN4_MOE, "output_gate_type") | {
    "layer_types": [DELTA, "indexed_attention", DELTA, FULL],
    "attention_bias": True,
    "norm_topk_prob": False,
    "rope_parameters": UNUSUAL["rope_parameters"],
    "hc_count": 3,
    "indexer_budget": 21,
    "indexer_compress_ratio": 3,
    "ple_layer_ids": [3, 1],
    "ngram_size": 4,
    "heads_per_ngram": 2,
    "ple_conv_kernel_size": 3,
    "make_ngram_vocab_size_divisible_by": 10,
    "eos_token_id": [9, 5],
}


def multimodal(text: Config) -> Config:
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 24, "num_heads": 2, "patch_size": 2}
    vision |= {"num_position_embeddings": 4, "out_hidden_size": text["hidden_size"]}
    return {
        "model_type": text["model_type"].removesuffix("_text"),
        "tie_word_embeddings": text.get("tie_word_embeddings", False),
        "text_config": text,
        "vision_config": QWEN3_5_27B["vision_config"] | vision,
    }


def exported(family: str, export: str, config: Config) -> Tiny:
    # NVIDIA leaves the draft head's experts as Qwen3.6 has them.
    fused = ("mtp.",) if export == "nvfp4" else ()
    return Tiny(f"{family}-{export}", config, dtype="BF16", scheme=EXPORTS[export](config), fused=fused)


def exported_qwen4(name: str, export: Callable[[Config], Scheme], config: Config) -> Tiny:
    return Tiny(name, config, dtype="BF16", scheme=export(config))


HYBRIDS = {
    case.name: case
    for case in (
        Tiny("qwen3_5", multimodal(DENSE), dtype="BF16", shards=3),
        Tiny("qwen3_5-text-unusual", UNUSUAL | TIED),
        Tiny("qwen3_5-text-defaults", DEFAULTS),
        Tiny("qwen3_5-moe", multimodal(SPARSE | TIED), dtype="BF16", fused=("model.",)),
        Tiny("qwen3_5-moe-text", SPARSE),
        Tiny("qwen3-next", NEXT | {"mlp_only_layers": [1]}, dtype="BF16"),
        Tiny("qwen3-next-unusual", NEXT | TIED | {"decoder_sparse_step": 2, "norm_topk_prob": False}),
        *(exported("qwen3_5", export, multimodal(DENSE | WIDE)) for export in EXPORTS),
        *(exported("qwen3_5-moe", export, multimodal(SPARSE | WIDE_EXPERTS)) for export in EXPORTS),
        exported("qwen3-next", "fp8-block", NEXT | WIDE_EXPERTS),
        # Unlike the exports above, this one has integers in the delta rule's projections too.
        Tiny("qwen3-next-awq", NEXT | WIDE_EXPERTS, dtype="BF16", scheme=SCHEMES["awq"]),
        Tiny("qwen4-exp", multimodal(QWEN4_EXP), dtype="BF16", shards=3, fused=("model.", "mtp.")),
        Tiny("qwen4-moe-text-unusual", QWEN4_UNUSUAL | TIED),
        Tiny("qwen4", multimodal(QWEN4), dtype="BF16"),
        exported_qwen4("qwen4-exp-text-fp8-block", qwen4.block_fp8, QWEN4_EXP | WIDE_EXPERTS),
        exported_qwen4("qwen4-moe-nvfp4", qwen4.nvfp4, multimodal(QWEN4_MOE | WIDE_EXPERTS)),
        exported("qwen4-text", "fp8-block", QWEN4 | WIDE),
    )
}
HYBRID_KINDS = ["qwen3_5", "qwen3_5-moe", "qwen3-next", "qwen4-exp"]
# These differ only in their config or their weights' format, so the tests run each of them once.
VARIANTS = [name for name in HYBRIDS if name not in HYBRID_KINDS]
