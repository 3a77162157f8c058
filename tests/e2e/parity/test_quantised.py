"""Quantised and Mistral checkpoints beyond their traces: layouts, FP8 activations, and what is refused."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from common import as_argument
from reference.cases import TINY
from reference.edits import edit_config, edit_entries
from reference.quantised import QUANTISED
from reference.taps import STAGES, TAPPED, TOLERANCE, load_taps
from reference.traces import checkpoint_digest

CASES = TINY | QUANTISED
MODULE = "model.layers.1.mlp.down_proj"
IDS = [index * 37 % 211 for index in range(40)]


@pytest.fixture
def write(tmp_path_factory):
    return lambda name: replace(CASES[name], shards=1).write(tmp_path_factory.mktemp("model"))


@pytest.fixture
def run(telquel, tmp_path):
    """Returns the logits after a prompt, and stderr."""

    def prefill(folder, *options, ids=IDS):
        dump = ("--prefill-only", "--dump-logits", tmp_path / "logits.npy")
        result = telquel("run", folder, "--ids", as_argument(ids), "--precision", "f32", *dump, *options)
        return np.load(tmp_path / "logits.npy"), result.stderr

    return prefill


@pytest.mark.parametrize(
    ("name", "twin"), [("consolidated", "mistral3"), ("consolidated-fp8", "mistral3-fp8")]
)
def test_both_layouts_give_the_same_logits(write, run, name, twin):
    np.testing.assert_allclose(run(write(name))[0], run(write(twin))[0], atol=1e-4)


def test_of_two_layouts_in_a_folder_one_is_used_with_its_own_config_and_named(write, run, tmp_path):
    # The two differ in their weights and in their RoPE, so a mixture equals neither.
    layouts = {"config.json": write("mistral3-fp8"), "params.json": write("consolidated-apply-scale")}
    for folder in layouts.values():
        shutil.copytree(folder, tmp_path / "both", dirs_exist_ok=True)
    logits, stderr = run(tmp_path / "both")
    (used,) = (name for name, folder in layouts.items() if np.array_equal(run(folder)[0], logits))
    assert used in stderr


def test_vision_tensors_take_no_part(telquel, write, run):
    with_vision, without = write("mistral3"), write("ministral3")
    np.testing.assert_array_equal(run(with_vision)[0], run(without)[0])

    def weight_bytes(folder):
        (test,) = json.loads(telquel("bench", folder, "-p", 1, "-n", 0, "-r", 1, "-o", "json").stdout)
        return test["weight_bytes"]

    assert weight_bytes(with_vision) == weight_bytes(without)


@pytest.mark.parametrize("name", [name for name, case in TAPPED.items() if case.rounding])
def test_fp8_activations_follow_the_checkpoint(run, isas, tmp_path, name):
    """The bound can be tight because no input of the recorded prompt is close to rounding the other way."""
    folder, taps = TAPPED[name].model.write(tmp_path / "model"), load_taps(name)
    assert checkpoint_digest(folder) == taps["digest"]
    ids = taps["tokens"]
    for where in [("--devices", "reference"), *(("--isa", isa) for isa in isas)]:
        logits, _ = run(folder, "--fp8-activations", *where, ids=ids)
        np.testing.assert_allclose(logits, taps["0.logits"], atol=TOLERANCE, err_msg=str(where))
    assert np.abs(run(folder, ids=ids)[0] - taps["0.logits"]).max() > 100 * TOLERANCE


@pytest.mark.parametrize("stage", STAGES)
def test_dumps_show_the_rounded_arithmetic(run, tmp_path, stage):
    folder, taps = TAPPED["w8a8-fp8"].model.write(tmp_path / "model"), load_taps("w8a8-fp8")
    dump = ("--dump-layer", 0, "--dump-stage", stage, "--dump-layer-path", tmp_path / "stage.npy")
    run(folder, "--fp8-activations", *dump, ids=taps["tokens"])
    np.testing.assert_allclose(np.load(tmp_path / "stage.npy"), taps[f"0.{stage}"], atol=TOLERANCE)


@pytest.mark.parametrize("name", ["fp8", "ct-fp8-channel", "fp8-block"])
@pytest.mark.parametrize("precision", ["f32", "auto"])
def test_fp8_activations_do_not_depend_on_threads_or_batch_size(logits_after, write, name, precision):
    folder, options = write(name), ("--precision", precision, "--fp8-activations")

    def logits(threads, batch_size):
        return logits_after(folder, IDS, *options, "-t", threads, "-b", batch_size).tobytes()

    assert logits(1, 512) == logits(2, 1) == logits(3, 7)


SCALES = [
    ("fp8", "weight_scale_inv"),
    ("fp8-block", "weight_scale_inv"),
    ("fp8-mxfp4", "weight_scale_inv"),
    ("awq", "scales"),
    ("awq", "qzeros"),
    ("gptq", "scales"),
    ("gptq", "qzeros"),
    ("ct-fp8-channel", "weight_scale"),
    ("ct-mxfp8", "weight_scale"),
    ("ct-int8", "weight_scale"),
    ("ct-int4-asymmetric", "weight_zero_point"),
    ("ct-w8a8", "weight_scale"),
    ("ct-nvfp4", "weight_scale"),
    ("ct-nvfp4", "weight_global_scale"),
    ("ct-mxfp4", "weight_scale"),
    ("modelopt-fp8-block", "weight_scale"),
    ("modelopt-nvfp4", "weight_scale"),
    ("modelopt-nvfp4", "weight_scale_2"),
]


@pytest.mark.parametrize(
    ("name", "part"), [*SCALES, ("gptq-act-order", "g_idx"), ("ct-int4-act-order", "weight_g_idx")]
)
def test_a_missing_scale_is_named(write, load_error, name, part):
    with edit_entries(folder := write(name)) as entries:
        del entries[f"{MODULE}.{part}"]
    assert f"{MODULE}.{part}" in load_error(folder)


@pytest.mark.parametrize(("name", "part"), [*SCALES, ("gptq", "g_idx")])
def test_a_scale_of_the_wrong_shape_is_named(write, load_error, name, part):
    with edit_entries(folder := write(name)) as entries:
        dtype, bits = entries[f"{MODULE}.{part}"]
        bits = np.atleast_1d(bits)
        entries[f"{MODULE}.{part}"] = dtype, np.concatenate([bits, bits[:1]])
    assert f"{MODULE}.{part}" in load_error(folder)


@pytest.mark.parametrize("name", ["fp8-block", "ct-fp8-block"])
def test_transposed_block_scales_are_refused(write, load_error, name):
    with edit_entries(folder := write(name)) as entries:
        (scale,) = (entry for entry in entries if entry.startswith(f"{MODULE}.weight_scale"))
        entries[scale] = entries[scale][0], entries[scale][1].T
    assert scale in load_error(folder)


@pytest.mark.parametrize(
    ("name", "part"), [("gptq-act-order", "g_idx"), ("ct-int4-act-order", "weight_g_idx")]
)
@pytest.mark.parametrize("group", [5, -2, 2**31 - 1])
def test_a_group_index_out_of_range_is_named(write, load_error, name, part, group):
    with edit_entries(folder := write(name)) as entries:
        groups = entries[f"{MODULE}.{part}"][1].view(np.int32)
        assert groups.max() == 4
        groups[-1] = group
    assert f"{MODULE}.{part}" in load_error(folder)


def test_group_indices_of_minus_one_are_unset(write, run):
    expected, _ = run(folder := write("ct-int8"))
    with edit_entries(folder) as entries:
        entries[f"{MODULE}.weight_g_idx"] = "I32", np.full(640, -1, dtype=np.int32)
    np.testing.assert_array_equal(run(folder)[0], expected)


@pytest.mark.parametrize(
    ("name", "keys", "word"),
    [
        ("awq", {"version": "gemv"}, "gemv"),
        ("awq", {"version": "gemv_fast"}, "gemv_fast"),
        ("awq", {"version": "marlin"}, "marlin"),
        ("gptq", {"checkpoint_format": "marlin"}, "marlin"),
        ("gptq", {"is_marlin_format": True}, "marlin"),
        ("gptq", {"bits": 3}, "bits is 3"),
        ("ct-int8", {"format": "marlin-24"}, "marlin-24"),
        ("ct-int8", {"sparsity_config": {"format": "sparse-24-bitmask"}}, "spars"),
        ("ct-int8", {"transform_config": {"config_groups": {"u": {"type": "hadamard"}}}}, "transform_config"),
        ("modelopt-nvfp4", {"quant_algo": "NVFP4_AWQ"}, "nvfp4_awq"),
        ("modelopt-fp8", {"quant_algo": "W4A8_AWQ"}, "w4a8_awq"),
        ("fp8", {"quant_method": "bitsandbytes"}, "bitsandbytes"),
    ],
)
def test_a_scheme_that_is_not_covered_is_refused_by_name(write, load_error, name, keys, word):
    with edit_config(folder := write(name)) as config:
        config["quantization_config"] |= keys
    assert word in load_error(folder).lower()


def test_a_scale_for_the_inputs_is_not_passed_over(write, load_error):
    with edit_entries(folder := write("modelopt-nvfp4")) as entries:
        entries[f"{MODULE}.pre_quant_scale"] = "F32", np.full(592, 2, dtype=np.float32)
    assert "pre_quant_scale" in load_error(folder)


@pytest.mark.parametrize("dtype", ["F8_E4M3FNUZ", "F8_E5M2FNUZ"])
def test_fnuz_weights_are_refused_by_name(write, load_error, dtype):
    with edit_entries(folder := write("fp8")) as entries:
        entries[f"{MODULE}.weight"] = dtype, entries[f"{MODULE}.weight"][1]
    line = load_error(folder)
    assert f"{MODULE}.weight" in line
    assert dtype in line


@pytest.mark.parametrize(("name", "label"), [("gptq", "gptq_v2"), ("gptq-v2-symmetric", "gptq")])
def test_a_gptq_label_that_contradicts_the_zero_points_is_refused_with_its_mend(
    write, run, load_error, name, label
):
    expected, stderr = run(folder := write(name))
    assert "warning" not in stderr
    with edit_config(folder) as config:
        mend = f"quantization_config.checkpoint_format={config['quantization_config']['checkpoint_format']}"
        config["quantization_config"]["checkpoint_format"] = label
    assert f"--set {mend} " in load_error(folder)
    np.testing.assert_array_equal(run(folder, "--set", mend)[0], expected)
    by_hand = f"zero_point_offset={1 if label == 'gptq_v2' else -1}"
    np.testing.assert_array_equal(run(folder, "--set", by_hand)[0], expected)


@pytest.mark.parametrize("zeroed", [False, True])
def test_fp8_activations_need_each_static_scale(telquel, write, zeroed):
    name = f"{MODULE}.activation_scale"
    with edit_entries(folder := write("fp8")) as entries:
        entries[name][1][...] = 0
        if not zeroed:
            del entries[name]
    telquel("run", folder, "--ids", 1, "-n", 1)
    result = telquel("run", folder, "--ids", 1, "--fp8-activations", check=False)
    assert (result.returncode, name in result.stderr) == (1, True)


def test_a_global_scale_of_zero_is_named(write, load_error):
    with edit_entries(folder := write("ct-nvfp4")) as entries:
        entries[f"{MODULE}.weight_global_scale"][1][...] = 0
    assert f"{MODULE}.weight_global_scale" in load_error(folder)


def test_one_scale_does_not_pass_for_a_grid_of_blocks(write, load_error):
    name = f"{MODULE}.weight_scale_inv"
    with edit_entries(folder := write("fp8-block")) as entries:
        entries[name] = entries[name][0], entries[name][1][:1, :1]
    assert name in load_error(folder)


def test_a_layout_whose_shards_were_not_downloaded_is_passed_over(write, run):
    expected, _ = run(folder := write("consolidated"))
    shutil.copy(write("mistral3") / "config.json", folder)
    index = {"weight_map": {"lm_head.weight": "model-00001-of-00001.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    logits, stderr = run(folder)
    np.testing.assert_array_equal(logits, expected)
    assert "params.json" in stderr
