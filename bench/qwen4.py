"""The published config of Qwen3.8-Flash-Next, and its quantised exports."""

from dataclasses import dataclass

import numpy as np

from bench.blocks import FULL, Config
from bench.draws import Module, fp8_deviation
from bench.qwen3_5 import mixed_nvfp4
from bench.rows import qwen3_5
from bench.safetensors_writer import Stored, encode
from bench.schemes import BLOCK, SCHEMES, Scheme
from bench.storage import Fp8

TABLE = r".*\.ngram_embedding\.shard_\d+"

FLASH_NEXT = qwen3_5(
    "qwen4_exp",
    layers=48,
    width=2560,
    num_attention_heads=24,
    num_key_value_heads=2,
    linear_num_value_heads=48,
    num_experts=512,
    num_experts_per_tok=10,
    moe_intermediate_size=640,
    shared_expert_intermediate_size=640,
)
FLASH_NEXT["text_config"] |= {
    "output_gate_type": "sigmoid",
    "hc_count": 4,
    "hc_lowrank": 320,
    "indexer_n_heads": 4,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 128,
    "indexer_budget": 2048,
    "indexer_compress_ratio": 4,
    "ple_layer_ids": [2],
    "ple_embed_dim": 2560,
    "ple_conv_kernel_size": 4,
    "ngram_size": 3,
    "heads_per_ngram": 8,
    "ngram_vocab_size_base": 20_000_000,
    "make_ngram_vocab_size_divisible_by": 128,
    "split_ngram_parts": 128,
    "mtp": {"layer_types": [FULL], "mtp_use_hidden_state_from_layer": None, "num_hidden_layers": 1},
}


@dataclass(frozen=True)
class Fp8Shard:
    """A shard of an FP8 n-gram table. The table's one scale is written with the first."""

    def entries(self, module: Module) -> list[Stored]:
        table, _, shard = module.name.rpartition(".")
        scale = encode(np.array([module.deviation / fp8_deviation("F8_E4M3")], np.float32), "BF16")
        shared = [Stored(f"{table}.weight_scale", "BF16", (1,), [scale])] if shard == "shard_0" else []
        return [module.fp8("F8_E4M3"), *shared]


def block_fp8(_: Config) -> Scheme:
    """Qwen's own export, which quantises only the routed experts and the table."""
    keys = SCHEMES["fp8-block"].config | {"modules_to_convert": ["ple.ple_embedding.ngram_embedding"]}
    return Scheme(keys, {r".*\.experts\..*": Fp8("weight_scale_inv", "BF16", block=BLOCK), TABLE: Fp8Shard()})


def nvfp4(config: Config) -> Scheme:
    """ModelOpt's mix as for Qwen3.5, beside Qwen's FP8 table."""
    mixed = mixed_nvfp4(config)
    return Scheme(mixed.config, {TABLE: Fp8Shard(), **mixed.storage})
