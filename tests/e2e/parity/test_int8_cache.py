"""The int8 KV cache, against transformers with its keys and values rounded as the manual describes."""

import json

import numpy as np
import pytest
import torch
import transformers

import tekken_files
import telquel as package
import tiny_transformers

HEAD = 48  # three Hadamard transforms of 16


def rounded(x, module):
    """Also marks, in `module.near_tie`, each position that has a value almost midway between two codes."""
    scale = x.abs().amax(-1, keepdim=True) / 127
    module.near_tie |= ((x / scale % 1 - 0.5).abs() < 1e-3).any(dim=(0, 1, 3))
    return (x / scale).round() * scale


def int8_attention(module, queries, keys, values, mask, scaling, **_):
    module.near_tie = torch.zeros(keys.shape[2], dtype=torch.bool)
    pair = torch.tensor([[1.0, 1.0], [1.0, -1.0]])
    rotation = torch.block_diag(*[pair.kron(pair).kron(pair).kron(pair) / 4] * (HEAD // 16))
    mixed = torch.nn.functional.scaled_dot_product_attention(
        queries @ rotation,
        rounded(keys @ rotation, module),
        rounded(values, module),
        is_causal=True,
        scale=scaling,
        enable_gqa=True,
    )
    return mixed.transpose(1, 2), None


@pytest.fixture(scope="module")
@torch.no_grad()
def rounding_case(tmp_path_factory):
    """The model, a prompt, its exact logits and those with rounding. The model has one layer, because tiny
    differences in a first layer's output would change some of a second layer's codes."""
    model = tiny_transformers.build(num_hidden_layers=1, head_dim=HEAD)
    folder = tmp_path_factory.mktemp("int8")
    model.save_pretrained(folder)
    transformers.AttentionInterface.register("int8", int8_attention)
    model.set_attn_implementation("int8")
    ids = (7 * torch.arange(100) ** 2 + 3) % 250
    while True:
        expected = model(ids[None]).logits[0].numpy()
        # A tie would round either way, by the processor's last bit, so such tokens are replaced.
        near_tie = model.model.layers[0].self_attn.near_tie
        if not near_tie.any():
            break
        ids = (ids + near_tie) % 250
    model.set_attn_implementation("sdpa")
    return folder, ids.tolist(), model(ids[None]).logits[0].numpy(), expected


def assert_rounds_alike(actual, exact, expected):
    assert np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(exact - expected)


def test_each_instruction_set_and_the_reference_round_as_described(rounding_case, isas):
    folder, ids, exact, expected = rounding_case
    for options in [{"devices": "reference"}, *({"devices": "cpu", "isa": isa} for isa in isas)]:
        assert_rounds_alike(package.Model(folder, kv_cache="int8", **options).logits(ids), exact, expected)


def test_inspect_counts_a_byte_for_each_value_and_a_scale_for_each_head(telquel, tmp_path):
    tiny_transformers.build().save_pretrained(tmp_path)
    report = json.loads(telquel("inspect", tmp_path, "--json", "--ranks", 2, "--kv-cache", "int8").stdout)
    layer = 128 * 2 * 2 * (32 + 4)  # tokens, keys and values, heads, bytes
    assert report["memory"]["cache"] == 2 * layer
    assert [rank["cache"] for rank in report["ranks"]] == [layer, layer]
    assert report["kernels"].endswith("int8 cache")


def test_perplexitys_baseline_keeps_its_own_cache(telquel, tmp_path):
    model = tekken_files.write_model(tmp_path)
    options = ("--baseline", model, "--kv-cache", "int8", "--file", "-", "--json")
    report = json.loads(telquel("perplexity", model, *options, stdin="a short text to score").stdout)
    assert report["baseline"]["mean_kl"] > 0
