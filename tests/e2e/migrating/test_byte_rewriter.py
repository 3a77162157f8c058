"""The trained example: examples/byte-rewriter."""

import importlib
import random
import re
import shlex
import sys

import pytest
import torch

from common import ROOT

EXAMPLE = ROOT / "examples/byte-rewriter"
GREEDY = ("--temperature", 0, "--repetition-penalty", 1, "--no-metrics")

torch.set_num_threads(1)  # more only slow down a model this small
sys.path.append(str(EXAMPLE))
loom, task, train = map(importlib.import_module, ("loom", "task", "train"))


@torch.inference_mode()
def continuation(model, prompt, most):
    ids = list(prompt.encode())
    for _ in range(most):
        logits = model(torch.tensor([ids])).logits[0, -1]
        logits[[loom.PAD, loom.BOS]] = -torch.inf
        if logits.argmax() == loom.EOS:
            break
        ids.append(int(logits.argmax()))
    return bytes(ids).decode(errors="replace").removeprefix(prompt)


def test_it_rewrites_unseen_text_as_its_module_does(telquel):
    model = loom.load_model_bundle(EXAMPLE / "step-00005000")
    rng = random.Random("not the seed of training")
    right = 0
    for hasty, clear in (task.make_pair(rng) for _ in range(20)):
        text = telquel("rewrite", "--model", EXAMPLE, "--text", hasty, *GREEDY).stdout
        assert text == continuation(model, task.prompt_for(hasty), 128).removesuffix('"') + "\n"
        right += text == f"{clear}\n"
    assert right >= 18


def test_the_readme_shows_real_output(telquel):
    shown = re.search(r"\$ telquel (.*\\\n.*)\n(.*\n)", (EXAMPLE / "README.md").read_text())
    assert telquel(*shlex.split(shown[1].replace("\\\n", "")), cwd=ROOT).stdout == shown[2]


def test_what_training_saves_runs(telquel, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train.py", "--out", str(tmp_path), "--steps", "30"])
    train.main()
    model = loom.load_model_bundle(tmp_path / "step-00000030")
    result = telquel("rewrite", "--model", tmp_path, "--prompt", '"gr8"', "--max-new-tokens", 8, *GREEDY)
    assert result.stdout == continuation(model, '"gr8"', 8) + "\n"
    with pytest.raises(SystemExit):
        train.main()  # which would overwrite it
