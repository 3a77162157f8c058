"""The random checkpoints, read back with the formats' own libraries."""

import json

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file

from bench import tensors
from bench.checkpoints import write_checkpoint, write_nano
from bench.gguf_writer import write_gguf
from bench.rows import DEVSTRAL_SLICE, NANO_51M, SMOLLM2_135M
from bench.safetensors_writer import encode
from bench.tensors import Tensor, tensors_of
from reference.cases import GPT2, LLAMA, QWEN3
from reference.nano import Nano


@pytest.mark.parametrize(("config", "parameters"), [(NANO_51M, 51_082_752), (SMOLLM2_135M, 134_515_008)])
def test_shapes_have_the_published_parameter_counts(config, parameters):
    assert sum(tensor.size for tensor in tensors_of(config)) == parameters


def test_head_dim_is_not_derived_from_the_width_when_given():
    shapes = {tensor.name: tensor.shape for tensor in tensors_of(DEVSTRAL_SLICE)}
    assert shapes["model.layers.1.self_attn.o_proj.weight"] == (5120, 4096)


def test_values_depend_on_seed_and_name_but_not_on_chunking(monkeypatch):
    tensor = Tensor("a", (301, 37), deviation=0.5, mean=2.0)
    whole = tensor.values(0)
    assert (whole.mean(), whole.std()) == pytest.approx((2.0, 0.5), abs=0.02)
    assert not np.array_equal(tensor.values(1), whole)
    assert not np.array_equal(Tensor("b", (301, 37), deviation=0.5, mean=2.0).values(0), whole)
    monkeypatch.setattr(tensors, "CHUNK_VALUES", 100)
    np.testing.assert_array_equal(tensor.values(0), whole)


def test_bf16_rounds_to_nearest_even():
    bits = np.array([0x3F808000, 0x3F818000, 0x3F808001, 0xBF807FFF], dtype=np.uint32)
    assert encode(bits.view(np.float32), "BF16").tolist() == [0x3F80, 0x3F82, 0x3F81, 0xBF80]


def test_shards_hold_what_their_index_says(tmp_path):
    whole = load_file(write_checkpoint(LLAMA, tmp_path / "whole") / "model.safetensors")
    folder = write_checkpoint(LLAMA, tmp_path / "sharded", shards=4)
    weight_map = json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]
    assert (weight_map.keys(), len(set(weight_map.values()))) == (whole.keys(), 4)
    for name, shard in weight_map.items():
        np.testing.assert_array_equal(load_file(folder / shard)[name], whole[name])


def test_nano_holds_the_same_weights(tmp_path):
    weights = load_file(write_checkpoint(GPT2, tmp_path) / "model.safetensors")
    nano = Nano(write_nano(GPT2, tmp_path / "v1.bin", version=1))
    np.testing.assert_array_equal(
        nano.weights["h.2.c_proj_w"], weights["transformer.h.2.attn.c_proj.weight"].T
    )
    np.testing.assert_array_equal(nano.weights["lm_head_w"], weights["transformer.wte.weight"])


@pytest.mark.parametrize(("config", "first_rows"), [(LLAMA, [0, 5, 1, 6]), (QWEN3, [0, 1, 2, 3])])
def test_gguf_holds_the_same_weights(tmp_path, config, first_rows):
    weights = load_file(write_checkpoint(config, tmp_path, dtype="F16") / "model.safetensors")
    reader = gguf.GGUFReader(write_gguf(config, tmp_path / "m.gguf", dtype="F16"))
    stored = {tensor.name: tensor.data for tensor in reader.tensors}
    assert len(stored) == len(weights)
    assert stored["output_norm.weight"].dtype == np.float32
    np.testing.assert_array_equal(stored["output_norm.weight"], weights["model.norm.weight"])
    np.testing.assert_array_equal(
        stored["blk.1.ffn_down.weight"], weights["model.layers.1.mlp.down_proj.weight"]
    )
    queries = weights["model.layers.1.self_attn.q_proj.weight"]
    np.testing.assert_array_equal(stored["blk.1.attn_q.weight"][:4], queries[first_rows])
