"""Checkpoints that the current compressed-tensors and auto-round write, against their own results."""

import functools
import shutil
import sys
from unittest import mock

import pytest
import transformers
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
from compressed_tensors.quantization.utils import calculate_qparams
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models

from reference.edits import edit_config
from tiny_transformers import IDS, assert_close, build, last_logits, load

INT8 = {"num_bits": 8, "type": "int", "strategy": "channel"}
INT4 = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 32}
ASYMMETRIC = {"symmetric": False}
# The weights of attention, those of the MLP, and the format.
COMPRESSED = {
    "int8-mixed-symmetry": (INT8, INT8 | ASYMMETRIC, "int-quantized"),
    "int8-per-tensor": (INT8 | ASYMMETRIC | {"strategy": "tensor"}, INT4 | ASYMMETRIC, "naive-quantized"),
    "int4-mixed-symmetry": (INT4 | ASYMMETRIC, INT4, "pack-quantized"),
    "fp8": (INT8 | {"type": "float"}, INT8 | {"type": "float", "strategy": "tensor"}, "float-quantized"),
}


@pytest.fixture
def logits(logits_after):
    return lambda folder, *options: logits_after(folder, IDS, "--precision", "f32", *options)


def calibrated(attention, mlp):
    """A model that rounds its weights at each use, between each group's least and greatest."""
    groups = {
        name: {"targets": [f"re:.*{name}.*_proj"], "weights": weights}
        for name, weights in (("self_attn", attention), ("mlp", mlp))
    }
    model = build()
    apply_quantization_config(model, QuantizationConfig(config_groups=groups, quantization_status="frozen"))
    for module in model.modules():
        if scheme := getattr(module, "quantization_scheme", None):
            # Weights that are off centre give zero points far from zero.
            module.weight.data += 0 if scheme.weights.symmetric else 0.02
            runs = module.weight.data.reshape(*module.weight_scale.shape, -1)
            scale, zero = calculate_qparams(runs.amin(-1), runs.amax(-1), scheme.weights)
            module.weight_scale.data = scale
            if hasattr(module, "weight_zero_point"):
                module.weight_zero_point.data = zero
    return model


def save_compressed(model, folder, form, compress=True, decompress=False):
    compressor = ModelCompressor.from_pretrained_model(model, form)
    if compress:
        compressor.compress_model(model)
    if decompress:
        compressor.decompress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)


class TestCompressedTensors:
    @pytest.mark.parametrize("name", COMPRESSED)
    def test_a_checkpoint_runs_as_written(self, telquel, logits, logits_after, isas, gpu, tmp_path, name):
        *weights, form = COMPRESSED[name]
        expected = last_logits(model := calibrated(*weights))
        save_compressed(model, tmp_path, form)
        for where in [("--devices", "reference"), *(("--isa", isa) for isa in isas)]:
            assert_close(logits(tmp_path, *where), expected)
        assert_close(logits_after(tmp_path, IDS, "--precision", "f32", program=gpu), expected)
        report = telquel("inspect", tmp_path)
        assert (report.stderr, "slowly" in report.stdout) == ("", False)

    def test_weights_that_are_still_to_be_rounded(self, logits, load_error, tmp_path):
        expected = last_logits(model := calibrated(INT4, INT4))
        save_compressed(model, tmp_path / "frozen", "dense", compress=False)
        assert "quantization_status is 'frozen'" in load_error(tmp_path / "frozen")

        # Older releases gave compressed checkpoints that status too.
        save_compressed(model, tmp_path / "older", "pack-quantized")
        with edit_config(tmp_path / "older") as config:
            config["quantization_config"]["quantization_status"] = "frozen"
        assert_close(logits(tmp_path / "older"), expected)

    def test_weights_that_were_decompressed(self, logits, tmp_path):
        expected = last_logits(model := calibrated(INT4, INT4))
        save_compressed(model, tmp_path, "pack-quantized", decompress=True)
        assert_close(logits(tmp_path), expected)

    def test_zero_points_that_were_not_saved(self, load_error, tmp_path):
        save_compressed(calibrated(INT4, INT4 | ASYMMETRIC), tmp_path, "pack-quantized")
        entries = load_file(path := tmp_path / "model.safetensors")
        save_file({name: entry for name, entry in entries.items() if "zero_point" not in name}, path)
        assert "weight_zero_point" in load_error(tmp_path)


MIXED = {
    "model.layers.0.mlp.up_proj": {"bits": 8, "group_size": 32},
    "model.layers.1.mlp.up_proj": {"bits": 16},
}
# The export format, and the arguments of AutoRound.
AUTO_ROUND = {
    "default": ("auto_round", {"layer_config": MIXED}),
    "asymmetric": ("auto_round", {"sym": False}),
    "gptqmodel": ("auto_round:gptqmodel", {"sym": False}),
    "auto_gptq": ("auto_gptq", {"sym": False}),
    "auto_awq": ("auto_awq", {}),
    "llm_compressor": ("llm_compressor", {}),
    "fp8": ("auto_round", {"scheme": "FPW8A16"}),
}


def auto_round(folder, name):
    """Returns the export's folder, and the logits of the rounded weights that auto-round packed into it."""
    # auto-round imports this large package for its calibration texts, which rounding to nearest does not use.
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "datasets", mock.MagicMock())
        from auto_round import AutoRound

    build().save_pretrained(folder / "plain")
    vocabulary = Tokenizer(models.BPE({chr(256 + index): index for index in range(256)}, []))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=vocabulary)
    form, arguments = AUTO_ROUND[name]

    def export(form, into):
        arguments_ = {"scheme": "W4A16", "iters": 0, "disable_opt_rtn": True, "amp": False} | arguments
        rounder = AutoRound(load(folder / "plain"), tokenizer, enable_torch_compile=False, **arguments_)
        with mock.patch("gc.collect"):  # it collects after each module, which takes most of its time
            rounder.quantize_and_save(str(folder / into), format=form)
        (config,) = (folder / into).rglob("config.json")
        return config.parent

    rounded = build()
    rounded.load_state_dict(load_file(export("fake", "rounded") / "model.safetensors"))
    return export(form, "packed"), last_logits(rounded)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return functools.cache(lambda name: auto_round(tmp_path_factory.mktemp(name), name))


class TestAutoRound:
    @pytest.mark.parametrize("name", AUTO_ROUND)
    def test_an_export_runs_as_written(self, logits, exported, name):
        folder, expected = exported(name)
        assert abs(expected - last_logits(build())).max() > 0.02
        assert_close(logits(folder), expected)

    @pytest.mark.parametrize(
        ("name", "key", "wrong", "right"),
        [
            ("default", "packing_format", "auto_round", "auto_round:auto_gptq"),
            ("gptqmodel", "packing_format", "auto_round:auto_gptq", "auto_round"),
            ("auto_gptq", "checkpoint_format", "gptq_v2", "gptq"),
        ],
    )
    def test_a_wrong_label_is_refused_with_its_mend(
        self, logits, load_error, exported, tmp_path, name, key, wrong, right
    ):
        original, expected = exported(name)
        folder = shutil.copytree(original, tmp_path / "export")
        (folder / "quantization_config.json").unlink()
        with edit_config(folder) as config:
            config["quantization_config"][key] = wrong
        mend = f"quantization_config.{key}={right}"
        assert f"--set {mend} " in load_error(folder)
        assert_close(logits(folder, "--set", mend), expected)
