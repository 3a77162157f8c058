"""What a damaged or unsupported mixture of experts gets: one line that names the cause."""

import os
from dataclasses import replace

import numpy as np
import pytest

from bench.safetensors_writer import write_json
from reference.edits import edit_config, edit_entries
from reference.experts import MIXTURES


@pytest.fixture
def write(tmp_path):
    return lambda name, shards=1: replace(MIXTURES[name], shards=shards).write(tmp_path / "model")


def test_a_dump_of_q_k_and_v_is_refused_before_the_prompt_runs(write, load_error, tmp_path):
    dump = ("--dump-qkv", 1, "--dump-qkv-path", tmp_path / "qkv.npz")
    assert "--dump-qkv" in load_error(write("deepseek"), *dump, "--trace")  # which would show a step


def test_v41_is_refused_by_name(write, load_error):
    folder = write("deepseek")
    with edit_config(folder) as config:
        config |= {"model_type": "deepseek_v41", "architectures": ["DeepseekV41ForCausalLM"]}
    assert "deepseek_v41" in load_error(folder)


@pytest.mark.parametrize("damage", [lambda path: os.truncate(path, path.stat().st_size - 1), os.remove])
def test_a_short_or_absent_shard_is_named(write, load_error, damage):
    folder, shard = write("deepseek", shards=3), "model-00002-of-00003.safetensors"
    damage(folder / shard)
    assert shard in load_error(folder)


# Each tensor, and its name in the error if that differs: the error uses the name of transformers' module.
MISSING = [
    ("deepseek", "head.weight", "lm_head.weight"),
    ("deepseek", "hc_head_fn", "model.hc_head.hc_fn"),
    ("deepseek", "layers.3.ffn.experts.7.w2.weight", "layers.3.mlp.experts.7.down_proj.weight"),
    ("deepseek", "layers.3.ffn.experts.0.w1.scale", "layers.3.mlp.experts.0.gate_proj.weight_scale"),
    ("deepseek", "layers.4.ffn.shared_experts.w3.weight", "layers.4.mlp.shared_experts.up_proj.weight"),
    ("deepseek", "layers.1.ffn.gate.tid2eid", "layers.1.mlp.gate.tid2eid"),
    ("deepseek", "layers.2.ffn.gate.bias", "layers.2.mlp.gate.e_score_correction_bias"),
    ("deepseek", "layers.0.attn.attn_sink", "layers.0.self_attn.sinks"),
    ("deepseek", "layers.0.attn.wo_a.scale", "layers.0.self_attn.o_a_proj.weight_scale"),
    ("deepseek", "layers.3.attn.indexer.compressor.ape", "3.self_attn.compressor.indexer.position_bias"),
    (
        "deepseek-nvidia-nvfp4",
        "layers.2.ffn.experts.5.w3.weight_scale_2",
        "2.mlp.experts.5.up_proj.weight_scale_2",
    ),
    ("deepseek-saved", "model.layers.4.ffn.experts.3.w1.weight", "layers.4.mlp.experts.3.gate_proj.weight"),
    ("deepseek-modules-nvfp4", "lm_head.weight", None),
    ("deepseek-modules-nvfp4", "model.layers.2.mlp.experts.5.up_proj.weight", None),
    ("deepseek-saved-fused", "model.layers.4.mlp.experts.down_proj", None),
    ("qwen3-moe", "model.layers.2.mlp.experts.10.down_proj.weight", None),
    ("qwen3-moe", "model.layers.1.mlp.gate.weight", None),
]


@pytest.mark.parametrize(("name", "tensor", "named"), MISSING)
def test_a_missing_tensor_is_named(write, load_error, name, tensor, named):
    folder = write(name)
    with edit_entries(folder) as entries:
        del entries[tensor]
    assert (named or tensor) in load_error(folder)


def test_an_expert_that_only_the_index_has_is_named_as_it_is_there(write, load_error):
    folder, tensor = write("deepseek"), "layers.3.ffn.experts.7.w2.weight"
    with edit_entries(folder) as entries:
        weight_map = dict.fromkeys(entries, "only.safetensors")
        del entries[tensor]
    (folder / "model.safetensors").rename(folder / "only.safetensors")
    write_json(folder / "model.safetensors.index.json", {"weight_map": weight_map})
    assert tensor in load_error(folder)


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("deepseek", "layers.3.ffn.experts.7.w2.weight"),
        ("deepseek", "layers.1.ffn.gate.tid2eid"),
        ("deepseek", "layers.2.attn.compressor.ape"),
        ("deepseek-saved-fused", "model.layers.4.mlp.experts.gate_up_proj"),
        ("qwen3-moe-saved-fused", "model.layers.1.mlp.experts.down_proj"),
    ],
)
def test_a_tensor_that_lacks_a_row_is_named(write, load_error, name, tensor):
    folder = write(name)
    with edit_entries(folder) as entries:
        dtype, bits = entries[tensor]
        entries[tensor] = dtype, bits[:-1]
    assert tensor in load_error(folder)


@pytest.mark.parametrize("expert", [8, -1, 1 << 32])
def test_a_hashed_expert_that_does_not_exist_is_refused(write, load_error, expert):
    """The prompt does not hold the token, so the whole table must be checked."""
    folder, table = write("deepseek"), "layers.1.ffn.gate.tid2eid"
    with edit_entries(folder) as entries:
        entries[table][1].view(np.int64)[255, 2] = expert
    assert table in load_error(folder)


BAD_VALUES = [
    ("deepseek", "compress_ratios", [0, 4, 64, 4, 128, 0]),
    ("deepseek", "compress_ratios", [0, 4, 128]),
    ("deepseek", "compress_ratios", "4"),
    ("deepseek", "num_experts_per_tok", 0),
    ("deepseek", "num_experts_per_tok", 9),
    ("deepseek", "n_routed_experts", -8),
    ("deepseek", "n_shared_experts", 2),
    ("deepseek", "num_key_value_heads", 2),
    ("deepseek", "num_hash_layers", -1),
    ("deepseek", "o_groups", 0),
    ("deepseek", "o_groups", 3),
    ("deepseek", "qk_rope_head_dim", 63),
    ("deepseek", "qk_rope_head_dim", 130),
    ("deepseek", "sliding_window", 0),
    ("deepseek", "index_topk", 0),
    ("deepseek", "hc_mult", 0),
    ("deepseek", "hc_sinkhorn_iters", -1),
    ("deepseek", "swiglu_limit", -1.5),
    ("deepseek", "scoring_func", "tanh"),
    ("deepseek", "hidden_act", "mish"),
    ("deepseek", "attention_bias", True),
    ("deepseek", "compress_rope_theta", 0),
    ("deepseek-saved", "layer_types", ["full_attention"] * 5),
    ("deepseek-saved", "layer_types", ["sliding_attention"]),
    ("deepseek-saved", "mlp_layer_types", ["dense"] * 5),
    ("deepseek-saved", "mlp_layer_types", ["hash_moe"]),
    ("qwen3-moe", "num_experts_per_tok", 12),
    ("qwen3-moe", "num_experts_per_tok", 0),
    ("qwen3-moe", "decoder_sparse_step", 0),
    ("qwen3-moe", "mlp_only_layers", "all"),
]


@pytest.mark.parametrize(("name", "key", "value"), BAD_VALUES, ids=str)
def test_a_bad_value_is_refused_by_its_key(write, load_error, name, key, value):
    folder = write(name)
    with edit_config(folder) as config:
        config[key] = value
    assert key in load_error(folder)


def test_an_unknown_kind_of_rope_is_refused(write, load_error):
    folder = write("deepseek")
    with edit_config(folder) as config:
        config["rope_scaling"]["type"] = "spiral"
    assert "spiral" in load_error(folder)
