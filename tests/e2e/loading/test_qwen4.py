"""How Qwen4's configs and n-gram tables are read. Its arithmetic is held to transformers in parity/."""

import json

import pytest

import tiny_transformers
from bench.blocks import DELTA, FULL
from ngram_table import assert_reads_little_of_the_table
from reference.cases import Tiny, without
from reference.edits import edit_entries
from reference.hybrids import DENSE, EXPERTS, NGRAMS, QWEN4_EXP
from tiny_transformers import IDS, assert_close, last_logits

TABLE = "model.layers.1.ple.ple_embedding"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Tiny("", QWEN4_EXP).write(tmp_path_factory.mktemp("model"))


@pytest.mark.parametrize("in_shards", [True, False])
def test_what_transformers_saves_is_read_with_its_defaults(logits_after, tmp_path, in_shards):
    keys = {key: DENSE[key] for key in DENSE if key.startswith("linear_")} | without(EXPERTS, "model_type")
    keys |= without(NGRAMS, "heads_per_ngram", "ple_embed_dim") | {"head_dim": 24, "eos_token_id": IDS[-2]}
    keys |= {"moe_intermediate_size": 32}
    built = tiny_transformers.build("qwen4_moe_text", layer_types=[FULL, DELTA], **keys)
    built.save_pretrained(tmp_path, save_original_format=in_shards)
    assert_close(logits_after(tmp_path, IDS), last_logits(built))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("output_gate_type", "tanh"),
        ("hc_count", 1),
        ("hc_count", 17),
        ("indexer_kv_heads", 2),
        ("indexer_budget", 1),
        ("indexer_budget", 18),
        ("indexer_budget", None),
        ("indexer_head_dim", 4),
        ("ple_layer_ids", [0]),
        ("ple_layer_ids", [3]),
        ("ple_layer_ids", [5]),
        ("ple_embed_dim", 43),
        ("ngram_size", 9),
        ("ngram_vocab_size_base", 2**30),
        ("eos_token_id", None),
    ],
)
def test_a_value_that_cannot_be_followed_is_refused_by_name(load_error, tmp_path, key, value):
    Tiny("", QWEN4_EXP).write(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(QWEN4_EXP | {key: value}))
    assert key in load_error(tmp_path)


@pytest.mark.parametrize("options", [(), ("--expert-memory", 0)])
def test_the_table_is_neither_preloaded_nor_locked(telquel, tmp_path, options):
    assert_reads_little_of_the_table(telquel, tmp_path, *options)


def test_a_missing_shard_is_noticed(load_error, tmp_path):
    with edit_entries(Tiny("", QWEN4_EXP).write(tmp_path)) as entries:
        del entries[f"{TABLE}.ngram_embedding.shard_10.weight"]
    assert "in 10 shards" in load_error(tmp_path)


@pytest.mark.parametrize(
    ("tensor", "value"),
    [("ngram_heads_vocab_sizes", 0), ("ngram_heads_offsets", 700), ("ngram_heads_offsets", 2**63)],
)
def test_a_hash_that_leaves_the_table_is_refused(load_error, tmp_path, tensor, value):
    with edit_entries(Tiny("", QWEN4_EXP).write(tmp_path)) as entries:
        entries[f"{TABLE}.{tensor}"][1][-1] = value
    assert "do not fit the table" in load_error(tmp_path)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("num_mtp_layers", "2"),
        ("mtp.layer_types", f'["{DELTA}"]'),
        ("mtp.mtp_use_hidden_state_from_layer", "1"),
    ],
)
def test_an_unknown_kind_of_draft_head_is_left_out_with_a_warning(telquel, model, key, value):
    result = telquel("inspect", model, "--json", "--set", f"{key}={value}")
    assert not json.loads(result.stdout)["draft_head"]
    assert key in result.stderr
