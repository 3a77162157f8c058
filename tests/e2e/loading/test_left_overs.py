"""What is known to give a wrong result does not run, and what is harmless does."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from reference.edits import edit_config
from tiny_transformers import IDS, assert_close, build, last_logits, load

WEIGHTS = "model.safetensors"


@pytest.fixture
def llama(tmp_path):
    """The logits of a model that is saved in tmp_path."""
    (model := build()).save_pretrained(tmp_path)
    return last_logits(model)


def add_tensors(folder, *names):
    extra = {name: torch.ones(4, 4) for name in names}
    save_file(load_file(folder / WEIGHTS) | extra, folder / WEIGHTS, {"format": "pt"})


def test_layers_that_the_config_leaves_out(telquel, logits_after, load_error, llama, tmp_path):
    with edit_config(tmp_path) as config:
        config["num_hidden_layers"] = 1
    line = load_error(tmp_path)
    assert all(part in line for part in ("model.layers.1.", "num_hidden_layers", "--force"))
    shortened = last_logits(load(tmp_path))
    assert abs(shortened - llama).max() > 0.1
    assert_close(logits_after(tmp_path, IDS, "--force"), shortened)
    assert "warning" in telquel("run", tmp_path, "--ids", 1, "-n", 1, "--force").stderr
    assert_close(logits_after(tmp_path, IDS, "--layers", 1), shortened)

    report = json.loads(telquel("inspect", tmp_path, "--json").stdout)
    left = [tensor["name"] for tensor in report["tensors"] if tensor["use"] == "unexpected"]
    assert (report["runs"], len(left)) == (False, 9)


@pytest.mark.parametrize("flags", [("--layers", 1), ("--stop-layer", 0), ("--set", "num_hidden_layers=1")])
def test_a_flag_that_shortens_the_model_excuses_only_its_layers(telquel, load_error, llama, tmp_path, flags):
    assert "warning" not in telquel("run", tmp_path, "--ids", 1, "-n", 1, *flags).stderr
    add_tensors(tmp_path, "model.layers.0.mlp.extra.weight")
    assert "mlp.extra" in load_error(tmp_path, *flags)


@pytest.mark.parametrize(("model_type", "named"), [("qwen2", "k_proj.bias"), ("qwen3", "k_norm")])
def test_another_family_under_the_label_llama(load_error, tmp_path, model_type, named):
    build(model_type).save_pretrained(tmp_path)
    with edit_config(tmp_path) as config:
        config["model_type"] = "llama"
    assert named in load_error(tmp_path)
    assert "model_type" in load_error(tmp_path)


@pytest.mark.parametrize(
    ("name", "word"),
    [
        ("model.layers.0.self_attn.q_proj.lora_A.weight", "merge_and_unload"),
        ("model.layers.0.self_attn.q_proj.base_layer.weight", "merge_and_unload"),
        ("model.layers.0.self_attn.q_proj.weight_scale", "quantization_config"),
        ("model.layers.0.self_attn.q_proj.SCB", "bitsandbytes"),
        ("model.layers.0.self_attn.q_proj.weight.quant_state.bitsandbytes__nf4", "bitsandbytes"),
        ("score.weight", "score.weight"),
    ],
)
def test_a_tensor_that_changes_the_model(load_error, llama, tmp_path, name, word):
    add_tensors(tmp_path, name)
    assert word in load_error(tmp_path)


def test_harmless_kinds_are_skipped_without_a_word(telquel, logits_after, llama, tmp_path):
    attention = "model.layers.0.self_attn"
    add_tensors(
        tmp_path,
        *("model.vision_tower.layers.0.weight", "visual.blocks.3.weight", "mtp.0.norm.weight"),
        *("v_head.summary.weight", "model.layers.2.eh_proj.weight", f"{attention}.rotary_emb.inv_freq"),
        *(f"{attention}.k_scale", f"{attention}.q_proj.input_scale"),
    )
    with edit_config(tmp_path) as config:
        config["num_nextn_predict_layers"] = 1
    assert_close(logits_after(tmp_path, IDS), last_logits(load(tmp_path)))
    assert "warning" not in telquel("run", tmp_path, "--ids", 1, "-n", 1).stderr


def test_a_setting_that_nothing_reads(telquel, load_error, llama, tmp_path):
    assert "rope_thetta" in load_error(tmp_path, "--set", "rope_thetta=5")
    for command in (("bench", "-p", 1, "-n", 0), ("verify",)):
        result = telquel(command[0], tmp_path, *command[1:], "--set", "rope_thetta=5", check=False)
        assert (result.returncode != 0, "rope_thetta" in result.stderr) == (True, True)
        telquel(command[0], tmp_path, *command[1:], "--set", "eos_token_id=[2,7]", "--set", "num_beams=null")
    forced = telquel("run", tmp_path, "--ids", 1, "-n", 1, "--set", "rope_thetta=5", "--force")
    assert "rope_thetta" in forced.stderr


def test_a_draft_model_is_held_to_the_same(load_error, llama, tmp_path):
    build().save_pretrained(tmp_path / "draft")
    add_tensors(tmp_path / "draft", "score.weight")
    assert "score.weight" in load_error(tmp_path, "--draft", tmp_path / "draft")


@pytest.mark.parametrize(
    ("keys", "word"),
    [
        ({"quantization": {"group_size": 64, "bits": 4}}, "MLX"),
        ({key: {"group_size": 64, "bits": 4} for key in ("quantization", "quantization_config")}, "MLX"),
        ({"quantization_config": {"load_in_8bit": True, "llm_int8_threshold": 6.0}}, "bitsandbytes"),
        ({"quantization_config": {"load_in_8bit": False, "load_in_4bit": True}}, "bitsandbytes"),
        ({"transformers_weights": "other.safetensors"}, "other.safetensors"),
    ],
)
def test_a_format_that_is_not_read_is_named(load_error, llama, tmp_path, keys, word):
    with edit_config(tmp_path) as config:
        config |= keys
    assert word in load_error(tmp_path)


def test_mlx_is_told_by_its_tensors_too(load_error, llama, tmp_path):
    packed = {"model.embed_tokens.weight": torch.zeros(256, 16, dtype=torch.uint32)}
    save_file(load_file(tmp_path / WEIGHTS) | packed, tmp_path / WEIGHTS)
    assert "MLX" in load_error(tmp_path)


class TestShards:
    INDEX = "model.safetensors.index.json"

    def save(self, folder, **keys):
        (model := build(**keys)).save_pretrained(folder, max_shard_size="500kB")
        assert len(list(folder.glob("model-*.safetensors"))) > 2
        return last_logits(model)

    def list_too(self, folder, name):
        index = json.loads((folder / self.INDEX).read_text())
        index["weight_map"][name] = index["weight_map"]["model.norm.weight"]
        (folder / self.INDEX).write_text(json.dumps(index))

    def test_an_index_may_list_a_tied_head_that_no_shard_holds(self, logits_after, load_error, tmp_path):
        self.save(tmp_path, tie_word_embeddings=True)
        self.list_too(tmp_path, "lm_head.weight")
        assert_close(logits_after(tmp_path, IDS), last_logits(load(tmp_path)))
        assert "lm_head.weight" in load_error(tmp_path, "--set", "tie_word_embeddings=false")
        self.list_too(tmp_path, "model.layers.0.mlp.up_proj.bias")
        assert "up_proj.bias" in load_error(tmp_path)

    def test_they_need_no_index(self, logits_after, load_error, tmp_path):
        expected = self.save(tmp_path)
        (tmp_path / self.INDEX).unlink()
        first, second, *_ = sorted(tmp_path.glob("model-*"))
        assert_close(logits_after(tmp_path, IDS), expected)
        assert_close(logits_after(second, IDS), expected)

        (stale := tmp_path / "model-00001-of-00009.safetensors").write_bytes(first.read_bytes())
        assert all(name in load_error(tmp_path) for name in (first.name, stale.name))
        stale.unlink()
        first.unlink()
        assert first.name in load_error(tmp_path)


def test_the_names_that_activation_checkpointing_gives(logits_after, tmp_path):
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    expected = last_logits(model := build())
    for index, layer in enumerate(model.model.layers):
        model.model.layers[index] = checkpoint_wrapper(layer)
    state = {name: parameter.detach() for name, parameter in model.named_parameters()}
    assert any("_checkpoint_wrapped_module" in name for name in state)
    model.config.save_pretrained(tmp_path)
    save_file(state, tmp_path / WEIGHTS)
    assert_close(logits_after(tmp_path, IDS), expected)
