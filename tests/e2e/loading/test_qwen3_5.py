"""How Qwen3.5's configs and names are read. Its arithmetic is held to transformers in parity/."""

import json

import numpy as np
import peft
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models

import tiny_transformers
from bench.blocks import DELTA, FULL
from bench.safetensors_writer import write_json
from reference.cases import TIED, Tiny
from reference.edits import edit_config, edit_entries
from reference.hybrids import DENSE, NEXT, multimodal
from tiny_transformers import IDS, assert_close, last_logits

SMALL_HEADS = {key: DENSE[key] for key in DENSE if key.startswith("linear_")} | {"head_dim": 24}


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    return Tiny("", multimodal(DENSE)).write(tmp_path_factory.mktemp("dense"))


@pytest.mark.parametrize("layer_types", [[DELTA, FULL], [DELTA, DELTA], [FULL, FULL]])
def test_what_transformers_saves_is_read(logits_after, tmp_path, layer_types):
    model = tiny_transformers.build("qwen3_5_text", layer_types=layer_types, use_cache=False, **SMALL_HEADS)
    model.save_pretrained(tmp_path)
    assert_close(logits_after(tmp_path, IDS), last_logits(model))


@pytest.mark.parametrize(
    ("outer", "kind"),
    [(True, transformers.AutoModelForImageTextToText), (False, transformers.AutoModelForCausalLM)],
)
def test_either_place_of_the_config_can_tie_the_head(logits_after, tmp_path, outer, kind):
    """Each of transformers' two classes reads one place."""
    Tiny("", multimodal(DENSE | TIED | {"vocab_size": 256})).write(tmp_path)
    with edit_config(tmp_path) as config:
        config["tie_word_embeddings"], config["text_config"]["tie_word_embeddings"] = outer, not outer
    model = kind.from_pretrained(tmp_path, dtype=torch.float32)
    assert_close(logits_after(tmp_path, IDS), last_logits(model))


def test_an_untied_head_must_be_there(load_error, tmp_path):
    with edit_entries(Tiny("", multimodal(DENSE)).write(tmp_path)) as entries:
        del entries["lm_head.weight"]
    assert "lm_head.weight" in load_error(tmp_path)


def test_keys_that_transformers_ignores_change_nothing(logits_after, dense, tmp_path):
    """The state is f32 whatever mamba_ssm_dtype says, and a text has one position on every axis."""
    rope = DENSE["rope_parameters"] | {"mrope_section": [0, 2, 1], "mrope_interleaved": False}
    keys = {"output_gate_type": "swish", "mamba_ssm_dtype": "bfloat16", "rope_parameters": rope}
    Tiny("", multimodal(DENSE | keys) | {"language_model_only": True}).write(tmp_path)
    np.testing.assert_array_equal(logits_after(tmp_path, [1, 2, 3]), logits_after(dense, [1, 2, 3]))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("attn_output_gate", False),
        ("output_gate_type", "sigmoid"),
        ("layer_types", [DELTA, DELTA, "sliding_attention", DELTA]),
        ("layer_types", [DELTA]),
        ("num_hidden_layers", 1 << 30),
        ("num_key_value_heads", 4),
        ("head_dim", 1 << 30),
        ("linear_num_key_heads", 4),
        ("linear_key_head_dim", 257),
        ("linear_value_head_dim", 1 << 30),
        ("linear_conv_kernel_dim", 1),
        ("linear_conv_kernel_dim", 9),
        ("rope_parameters.partial_rotary_factor", 0.2),
        ("rope_parameters.partial_rotary_factor", 1e300),
    ],
)
def test_a_value_that_cannot_be_followed_is_refused_by_name(load_error, dense, key, value):
    assert key in load_error(dense, "--set", f"{key}={json.dumps(value)}")


def test_the_largest_sizes_are_refused_by_the_tensors_shapes(load_error, tmp_path):
    heads = ("linear_num_key_heads", "linear_num_value_heads", "num_attention_heads", "num_key_value_heads")
    model = Tiny("", NEXT).write(tmp_path)
    for keys in (
        heads[:2],
        heads[1:2],
        heads[2:],
        ["moe_intermediate_size"],
        ["shared_expert_intermediate_size"],
    ):
        flags = [word for key in keys for word in ("--set", f"{key}={1 << 30}")]
        assert "has shape" in load_error(model, *flags), keys


@pytest.mark.parametrize(
    ("key", "value"), [("mtp_num_hidden_layers", 2), ("mtp_use_dedicated_embeddings", True)]
)
def test_an_unknown_kind_of_draft_head_is_left_out_with_a_warning(telquel, dense, tmp_path, key, value):
    command = ("--ids", "1,2,3", "-n", 8, "--temperature", 0)
    result = telquel("run", Tiny("", multimodal(DENSE | {key: value})).write(tmp_path), *command)
    assert "the draft head is not used" in result.stderr
    assert key in result.stderr
    usual = telquel("run", dense, *command)
    assert (result.stdout, "is not used" in usual.stderr) == (usual.stdout, False)


def test_an_adapter_need_not_cover_the_draft_head(logits_after, telquel, tmp_path):
    Tiny("", DENSE | {"vocab_size": 256}).write(tmp_path)
    torch.manual_seed(0)
    settings = peft.LoraConfig(r=2, target_modules=["q_proj", "in_proj_qkv"], init_lora_weights=False)
    model = peft.get_peft_model(tiny_transformers.load(tmp_path), settings)
    model.save_pretrained(tmp_path)
    assert_close(logits_after(tmp_path, IDS), last_logits(model))
    telquel("run", tmp_path, "--ids", "1,2", "-n", 4)


def test_a_reply_ends_at_the_configs_token_and_at_the_tokenizers(telquel, tmp_path):
    """Some repositories have no generation_config.json, and their text_config names only <|endoftext|>."""
    words = [*(f"w{index}" for index in range(208)), "<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    Tiny("", multimodal(DENSE | {"eos_token_id": words.index("<|endoftext|>")})).write(tmp_path)
    vocabulary = {word: index for index, word in enumerate(words)}
    Tokenizer(models.WordLevel(vocabulary, "w0")).save(str(tmp_path / "tokenizer.json"))
    write_json(tmp_path / "tokenizer_config.json", {"eos_token": "<|im_end|>"})

    def reply_that_favours(word):
        bias = f"sequence_bias=[[[{vocabulary[word]}], 100.0]]"
        return telquel("run", tmp_path, "--ids", 0, "-n", 3, "--set", bias).stdout

    assert [reply_that_favours(word).count(word) for word in words[-3:]] == [0, 3, 0]
