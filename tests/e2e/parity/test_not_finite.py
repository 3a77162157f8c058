"""A NaN in any weight that a token needs is an error, in every encoding and on every back end."""

import re
from dataclasses import replace

import pytest

from common import as_argument
from reference.cases import TINY
from reference.edits import edit_entries
from reference.experts import MIXTURES
from reference.quantised import QUANTISED

CASES = TINY | QUANTISED | MIXTURES
ARCHITECTURES = ["deepseek-other-blocks", "qwen3-moe-saved", "qwen3_5-moe-text", "lfm2", "gpt2-gelu"]
# By the formats' definitions. A U8 tensor of scales holds E8M0.
NAN = {"F32": 0x7FC00000, "BF16": 0x7FC0, "F16": 0x7E00, "F8_E4M3": 0x7F, "F8_E5M2": 0x7F, "F8_E8M0": 0xFF}
# Long enough for every block of DeepSeek V4's to be summarised, and for its indexer to choose.
PROMPT = ("--ids", as_argument(index * 37 % 211 for index in range(48)), "-n", 2)


def spoil(folder, name, place=-1, bits=None):
    with edit_entries(folder) as entries:
        dtype, stored = entries[name]
        stored.reshape(-1)[place] = bits or NAN.get(dtype, 0xFF)


def assert_refused(result, what):
    assert (result.returncode, result.stdout) == (1, ""), what
    assert re.search("not finite|NaN|nan", result.stderr.splitlines()[-1]), what


@pytest.fixture
def write(tmp_path):
    return lambda name: replace(CASES[name], shards=1).write(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "part", "place", "bits"),
    [
        ("fp8", "weight", 0, None),
        ("fp8", "weight", -1, 0xFF),
        ("fp8-e5m2", "weight", 777, None),
        ("fp8-block", "weight", -1, None),
        ("fp8-block", "weight_scale_inv", -1, None),
        ("fp8-block-e8m0", "weight_scale_inv", -1, None),
        ("ct-fp8-channel", "weight_scale", 5, None),
        ("ct-mxfp8", "weight_scale", -1, None),
        ("ct-mxfp4", "weight_scale", 0, None),
        ("ct-nvfp4", "weight_scale", -1, None),
        ("modelopt-nvfp4", "weight_scale", 777, 0xFF),
        ("modelopt-nvfp4", "weight_scale_2", 0, None),
        ("awq", "scales", -1, None),
        ("gptq-act-order", "scales", 0, None),
        ("ct-w8a8", "weight_scale", -1, None),
    ],
)
def test_in_codes_and_scales(telquel, gpu, isas, write, name, part, place, bits):
    spoil(folder := write(name), f"model.layers.1.mlp.gate_proj.{part}", place, bits)
    ways = [("--isa", isa) for isa in isas]
    ways += [("--precision", "f32"), ("--precision", "int8"), ("-b", 1, "-t", 3), ("--devices", "reference")]
    for way in ways:
        assert_refused(telquel("run", folder, "--ids", "1,2,3", *way, check=False), way)
    assert_refused(gpu("run", folder, "--ids", "1,2,3", check=False), "vulkan")


def test_in_an_expert_that_is_first_used_in_a_later_step(telquel, write):
    folder = write("qwen3-moe-fp8-block")
    telquel("run", folder, *PROMPT, "-b", 1)
    clean, spared_at_first = (folder / "model.safetensors").read_bytes(), 0
    for expert in range(6):
        (folder / "model.safetensors").write_bytes(clean)
        spoil(folder, f"model.layers.0.mlp.experts.{expert}.up_proj.weight")
        spared_at_first += telquel("run", folder, "--ids", 0, "-n", 1, check=False).returncode == 0
        assert_refused(telquel("run", folder, *PROMPT, "-b", 1, check=False), expert)
    assert spared_at_first == 3  # of six experts, a token chooses three


def spoil_each_kind(name, folder):
    """Writes the case into `folder` with a NaN in one tensor after another, and yields that tensor's name."""
    replace(CASES[name], shards=1).write(folder)
    with edit_entries(folder) as entries:
        # A token needs only its own rows of the embeddings, only some experts, and no draft head.
        optional = re.compile(r"embed|w[tp]e|\.experts|^mtp")
        needed = [key for key in entries if entries[key][0] in NAN and not optional.search(key)]
    # One tensor of each kind, from the last layer that has it but for the model's very last.
    kinds = {re.sub(r"\d+", "#", key, count=1): key for key in sorted(needed, key=lambda key: ".1." in key)}
    clean = (folder / "model.safetensors").read_bytes()
    for key in kinds.values():
        (folder / "model.safetensors").write_bytes(clean)
        spoil(folder, key)
        yield key


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_in_each_kind_of_tensor(telquel, write, tmp_path, name):
    telquel("run", write(name), *PROMPT)
    for key in spoil_each_kind(name, folder := tmp_path / "spoilt"):
        for device in ("cpu", "reference"):
            assert_refused(telquel("run", folder, *PROMPT, "--devices", device, check=False), (key, device))


@pytest.mark.parametrize(
    ("tensor", "named"),
    [
        ("layers.3.ffn.gate.weight", "layers.3.mlp.gate"),
        ("layers.3.ffn.gate.bias", "layers.3.mlp.routes"),
        ("layers.3.attn.indexer.wq_b.weight", "indexer.q_b_proj"),
        ("layers.3.attn.indexer.wq_b.scale", "indexer.q_b_proj"),
    ],
)
def test_weights_that_only_choose_are_named_at_load(load_error, write, tensor, named):
    spoil(folder := write("deepseek"), tensor)
    result = load_error(folder)
    assert named in result
