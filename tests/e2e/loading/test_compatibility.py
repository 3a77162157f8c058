"""The promises of docs/compatibility.md. The samples in tests/frozen are never edited."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from common import ROOT
from reference.cases import TINY

FROZEN = ROOT / "tests/frozen/v1"
MODEL = "frozen/model"


@pytest.fixture
def offline(telquel, tmp_path):
    """Runs the program with a copy of the frozen cache, and no hub."""
    cache = shutil.copytree(FROZEN / "cache", tmp_path / "cache", symlinks=True)
    env = {"HF_HUB_CACHE": cache, "HF_HUB_OFFLINE": 1}
    return lambda *args, **options: telquel(*args, env=env, cwd=tmp_path, **options)


@pytest.mark.parametrize("reference", ["pytorch.safetensors", "oracle.jsonl"])
def test_a_cached_description_still_computes_what_pytorch_recorded(offline, reference):
    command = ("verify", MODEL, "--against", FROZEN / reference, "--json")
    result = offline(*command)
    assert json.loads(result.stdout)["match"]
    assert "warning" not in result.stderr
    assert offline(*command, "--set", "eps=0.5", check=False).returncode == 1


def test_a_newer_listing_leaves_the_cached_model_in_use(offline, tmp_path):
    (listing,) = tmp_path.glob("cache/*/trees/*.json")
    listing.write_text('{"format_version": 2, "files": {"model.safetensors": "something else"}}')
    offline("verify", MODEL, "--against", FROZEN / "pytorch.safetensors")


@pytest.mark.parametrize(
    ("name", "case"), [("gpt2", "gpt2-no-prefix"), ("llama", "rope-yarn-new"), ("lfm2", "lfm2")]
)
def test_descriptions_still_give_the_built_in_models(logits_after, tmp_path, name, case):
    model, ids = TINY[case].write(tmp_path), [5, 3, 8, 1]
    described = ("--architecture", FROZEN / f"{name}.json", "--set", "model_type=unknown")
    np.testing.assert_array_equal(logits_after(model, ids, *described), logits_after(model, ids))


def test_every_tap_of_a_trace_is_still_read(telquel, tmp_path):
    sample, changed = FROZEN / "experts.safetensors", tmp_path / "changed.safetensors"
    with safe_open(sample, "numpy") as file:
        metadata = file.metadata()
    tensors = load_file(sample)
    assert any(name.endswith(":picks") for name in tensors)
    telquel("diff", sample, sample, "--tolerance", 0)
    for tap in [*json.loads(metadata["taps"]), "logits"]:
        save_file(tensors | {tap: -tensors[tap]}, changed, metadata)
        report = json.loads(telquel("diff", changed, sample, "--json", check=False).stdout)
        assert report["first_divergence"]["tap"] == tap


def test_a_saved_chat_opens_whole(offline, tmp_path):
    offline("chat", MODEL, stdin=f"/load {FROZEN / 'chat.json'}\n/save again.json\n")
    saved, again = (json.loads(path.read_text()) for path in (FROZEN / "chat.json", tmp_path / "again.json"))
    assert again | {"version": 1} == saved


def test_a_project_that_asks_for_an_earlier_release_finds_this_one(binary, tmp_path):
    script = tmp_path / "ask.cmake"
    script.write_text(f"""
        set(PACKAGE_FIND_VERSION 0.0.1)
        set(PACKAGE_FIND_VERSION_MAJOR 0)
        set(PACKAGE_FIND_VERSION_MINOR 0)
        include("{binary.parent}/telquelConfigVersion.cmake")
        message(STATUS "${{PACKAGE_VERSION_COMPATIBLE}}")""")
    assert subprocess.check_output(["cmake", "-P", script], text=True) == "-- TRUE\n"
