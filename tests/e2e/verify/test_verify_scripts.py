"""`python -m telquel.reference`, and custom models held to their own PyTorch modules."""

import os
import shutil
import subprocess
import sys

import pytest
import torch
from torch import nn

from common import ROOT
from telquel.reference import record
from telquel.reference.__main__ import main
from verifying import assert_matches, place_of, read_trace, tokens_for

EXAMPLE = ROOT / "examples/byte-rewriter"
(CHECKPOINT,) = EXAMPLE.glob("step-*")
SCRIPT = ("--architecture-script", EXAMPLE / "loom.py")
PROMPT = 'Write this in capitals.\n\n"the café by the harbour"\n\n"THE CAF'


def reference(*args):
    return main([str(arg) for arg in args])


def run_module(*args, flags=(), stdin=""):
    command = [sys.executable, *flags, "-m", "telquel.reference", *args]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    return subprocess.run(command, input=stdin, env=environment, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def loom(lab):
    path = lab.scratch() / "loom.safetensors"
    result = run_module(CHECKPOINT, *SCRIPT, "--out", path, stdin=PROMPT)
    assert result.returncode == 0, result.stderr
    return path


def test_the_example_matches_its_own_module(lab, loom, tmp_path):
    assert read_trace(loom)[0]["ids"].tolist() == list(PROMPT.encode())
    rounded = tmp_path / "bf16.safetensors"
    assert reference(CHECKPOINT, *SCRIPT, "-p", PROMPT, "-o", rounded, "--dtype", "bfloat16") == 0
    for trace, precision in ((loom, "f32"), (rounded, "bf16")):
        for mode in ((), ("--isolate",)):
            report = lab.report("verify", CHECKPOINT, "--against", trace, *mode)
            assert_matches(report)
            assert (report["reference"]["precision"], report["tokenization"]["match"]) == (precision, True)


@pytest.mark.parametrize(
    ("dtype", "prompt"), [("bfloat16", "flags the which a module must multiples error"), ("float16", "hello")]
)
def test_nearly_empty_rows_raise_no_alarm(lab, tmp_path, dtype, prompt):
    """These prompts leave a squared ReLU almost nothing to pass."""
    assert reference(CHECKPOINT, *SCRIPT, "-p", prompt, "-o", tmp_path / "t", "--dtype", dtype) == 0
    assert_matches(lab.report("verify", CHECKPOINT, "--against", tmp_path / "t"))


def test_a_training_run_is_told_from_its_steps(tmp_path, capsys):
    assert reference(EXAMPLE, *SCRIPT, "-p", "hello", "-o", tmp_path / "t") == 1
    assert f"name a step's folder, such as {CHECKPOINT}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("right", "wrong", "place"),
    [
        ('"width ** 0.5"', '"width"', (None, "scaled", "Scale", 0)),
        ('"silu"', '"gelu"', (0, "tiers.0.activated", "Activate", 0)),
        ('"interleaved": true', '"interleaved": false', (0, "tiers.0.far.q_rotated", "Rope", 1)),
        ('"theta": "rope_base"', '"theta": 10000', (0, "tiers.0.far.q_rotated", "Rope", 1)),
        ('"windows[layer % (windows | length)]"', "16", (1, "tiers.1.far.attended", "Attend", 16)),
        ('"relu2"', '"relu"', (0, "tiers.0.think.activated", "Activate", 0)),
        ('"type": "sum"', '"type": "product"', (0, "tiers.0.residual", "Add", 0)),
        ('"settle", "epsilon": 1e-5', '"settle", "epsilon": 1e-2', (None, "settle", "Norm", 0)),
    ],
)
def test_a_mistake_in_its_description_is_located(lab, loom, tmp_path, right, wrong, place):
    description = shutil.copytree(CHECKPOINT, tmp_path / "model") / "architecture.json"
    assert description.read_text().count(right) == 1
    description.write_text(description.read_text().replace(right, wrong))
    assert place_of(lab.report("verify", description.parent, "--against", loom)) == place


@pytest.mark.parametrize("length", [1, 3, 4, 16, 64])
def test_a_prompt_may_be_as_long_as_another_axis(lab, tmp_path, length):
    """The example has 4 heads of 16, and 64 channels."""
    ids = ",".join(str(65 + token % 26) for token in range(length))
    assert reference(CHECKPOINT, *SCRIPT, "--ids", ids, "-o", tmp_path / "t") == 0
    report = lab.report("verify", CHECKPOINT, "--against", tmp_path / "t")
    assert_matches(report)
    assert {"tiers.0.far.k_rotated", "tiers.0.near.blend"} <= {tap["tap"] for tap in report["taps"]}


def test_a_description_is_held_to_transformers(lab, tmp_path):
    """This checkpoint's names lack the `transformer.` of the modules' paths."""
    folder = shutil.copytree(lab.checkpoint("gpt2-no-prefix"), tmp_path / "model")
    assert reference(folder, "--ids", "1,2,3,4,5", "-o", tmp_path / "t") == 0
    shutil.copy(ROOT / "examples/architectures/gpt2.json", folder / "architecture.json")
    report = lab.report("verify", folder, "--against", tmp_path / "t")
    assert_matches(report)
    assert "h.2.attn.attended" in {tap["tap"] for tap in report["taps"]}


def test_deepseek_is_recorded_as_it_is_published(lab, tmp_path):
    """transformers decodes its FP8 and FP4 itself."""
    ids = ",".join(map(str, tokens_for("deepseek")))
    assert reference(lab.checkpoint("deepseek"), "--ids", ids, "-o", tmp_path / "t") == 0
    for options in (("--precision", "f32"), ("--precision", "int8", "--isolate"), ("--published-rounding",)):
        assert_matches(lab.verify("deepseek", tmp_path / "t", *options))


class Awkward(nn.Module):
    """Runs a module twice, changes an output in place, repeats its keys, and gives the last logits alone."""

    def __init__(self):
        super().__init__()
        self.table, self.twice, self.head = nn.Embedding(9, 8), nn.Tanh(), nn.Linear(8, 9)

    def forward(self, tokens):
        x = self.table(tokens).mul_(2)
        heads = self.twice(self.twice(x)).unflatten(2, (4, 2)).transpose(1, 2)
        keys = heads[:, :2].repeat_interleave(2, dim=1)
        x = nn.functional.scaled_dot_product_attention(heads, keys, keys).transpose(1, 2).flatten(2)
        return self.head(x[:, -1:]), None


def test_an_awkward_module(tmp_path):
    model, ids = Awkward(), [1, 2, 3, 4]
    with pytest.raises(ValueError, match=r"model\.eval\(\)"):
        record(model, ids, tmp_path / "t")
    assert record(model.eval(), ids, tmp_path / "t") == ["table", "q_rotated", "k_rotated", "attended"]
    tensors = read_trace(tmp_path / "t")[0]
    assert torch.equal(tensors["table"], model.table.weight[ids])
    assert torch.equal(tensors["k_rotated"], tensors["q_rotated"][:, :4])
    assert tensors["logits:positions"].tolist() == [3]
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--ids", "1", "--tap", "nothing"), "no activation is named 'nothing'"),
        (("--ids", "211"), "token id 211 is out of range"),
        (("--ids", ",".join("1" * 513)), "the model's context is 512"),
        (("--ids", "1", "--architecture-script", EXAMPLE / "absent.py"), "absent.py is not a Python file"),
        (
            ("--ids", "1", "--architecture-script", ROOT / "bench/__init__.py"),
            "does not define load_model_bundle",
        ),
        (("--ids", "1", "-o", "/absent/t"), "its folder does not exist"),
    ],
)
def test_a_refusal_leaves_an_old_trace_alone(lab, tmp_path, capsys, monkeypatch, options, message):
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "t").write_text("old")
    assert reference(lab.checkpoint("llama-f32"), "-o", tmp_path / "t", *options) == 1
    assert message in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_without_torch_it_names_the_extra(tmp_path):
    assert "--architecture-script" in run_module("--help", flags=["-S"]).stdout
    result = run_module("model", "--ids", "1", "--out", tmp_path / "t", flags=["-S"])
    assert result.returncode == 1
    assert result.stderr.endswith("needs torch; install it with: pip install 'telquel[reference]'\n")
