"""What a verdict owns up to: what it did not check, damaged or forced models, and known false alarms."""

import json
import shutil

import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from hub_user import NAME, WEIGHTS, files, hub, user  # noqa: F401
from telquel.reference import record
from telquel.reference.__main__ import main
from verifying import assert_matches, keep_only

LLAMA = "llama-f32"
READING = "that the model was read rightly"


def gaps(report):
    assert_matches(report)
    return "\n".join(report["not_checked"])


def test_every_report_says_that_the_reading_was_not_checked(lab, tmp_path):
    text = lab.telquel("verify", lab.checkpoint(LLAMA), "--html", tmp_path / "page.html").stdout
    assert f"Not checked: {READING}" in text.partition("\nMatch\n")[2]
    assert f"Not checked: {READING}" in (tmp_path / "page.html").read_text().partition("</header>")[0]
    assert READING in gaps(lab.report("verify", lab.checkpoint(LLAMA)))
    ours = lab.own_trace(LLAMA)
    assert READING in gaps(lab.verify(LLAMA, ours))
    assert READING in gaps(lab.report("diff", ours, lab.own_trace(LLAMA)))
    assert "the same file" in gaps(lab.report("diff", ours, ours))


def test_a_match_with_transformers_lists_only_its_own_gaps(lab):
    whole = gaps(lab.verify(LLAMA, lab.trace(LLAMA)))
    assert "the tokenizer" in whole
    assert "positions from 60 on\n" in whole
    assert not any(words in whole for words in (READING, "logits", "layer"))
    assert "any layer after the first 2" in gaps(lab.verify(LLAMA, lab.trace(LLAMA), "--layers", 2))
    assert "by less than" in gaps(lab.verify(LLAMA, lab.trace(LLAMA, torch.bfloat16)))
    assert "a window" in gaps(lab.report("verify", lab.checkpoint("mistral-window"), "--ids", "1,2"))


def test_a_trace_of_a_deeper_model_is_no_match(lab):
    layers = lab.edited(lab.trace(LLAMA), lambda t, _: keep_only(t, lambda name: name[-1].isdigit()))
    assert "everything after model.layers.2" in gaps(lab.verify(LLAMA, layers))
    command = ("verify", lab.checkpoint(LLAMA), "--against", layers, "--set", "num_hidden_layers=2")
    assert "has only 2 layers" in lab.trouble(*command)


def test_cached_files_are_held_to_the_hubs_hashes(user, files):  # noqa: F811
    report = json.loads(user.call("verify", NAME, "--json", "--force").stdout)
    assert {WEIGHTS, "config.json", "tokenizer.json"} <= set(report["hashed_files"])
    assert (report["match"], report["forced"]) == (True, False)

    with user.blob(files).open("r+b") as blob:
        blob.seek(len(files[WEIGHTS]) // 2)
        blob.write(bytes(32_000))
    for name in (NAME, next(user.repository.glob("snapshots/*"))):
        result = user.call("verify", name, check=False)
        assert (result.returncode, result.stdout) == (2, "")
        assert f"{WEIGHTS} does not have the hash" in result.stderr

    text = user.call("verify", NAME, "--force").stdout
    assert "\nMatch only under --force" in text
    assert "does not have the hash" in text
    assert json.loads(user.call("verify", NAME, "--json", "--force").stdout)["forced"]


def test_a_model_that_needs_force_gets_no_plain_match(lab, tmp_path):
    folder = shutil.copytree(lab.checkpoint(LLAMA), tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 2}))
    assert "--force" in lab.trouble("verify", folder)
    text = lab.telquel("verify", folder, "--force", "--html", tmp_path / "page.html").stdout
    assert "Match" not in text.splitlines()
    assert "<h1>Match only under --force" in (tmp_path / "page.html").read_text()
    assert "model.layers.2." in lab.report("verify", folder, "--force")["warnings"][0]


def test_the_digits_step_of_the_real_smollm2_is_named(lab, hub_model, tmp_path):
    folder, text = hub_model("HuggingFaceTB/SmolLM2-135M-Instruct"), "Top-1 agreement  85.7%"
    trace = tmp_path / "theirs.safetensors"
    assert main([str(folder), "--prompt", text, "--tap", "*.layers.#", "--out", str(trace)]) == 0
    result = lab.telquel("verify", folder, "--against", trace, "--layers", 1, check=False)
    assert result.returncode == 1
    assert "Known cause: transformers 5 drops the file's Digits step" in result.stdout


def test_a_cause_is_named_only_where_it_explains_the_ids(lab, tmp_path):
    """transformers' GPT2Tokenizer leaves out the normaliser, so it alone keeps the capital."""
    folder = shutil.copytree(lab.checkpoint(LLAMA), tmp_path / "model")
    pieces = ["<|endoftext|>", "A", "a", "aa", *(f"x{i}" for i in range(207))]
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, [("a", "a")]))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')

    def causes(ids):
        record(lab.load(LLAMA), ids, tmp_path / "t.safetensors", text="Aa")
        report = lab.report("verify", folder, "--against", tmp_path / "t.safetensors")
        assert not report["match"]
        return report["known_causes"]

    (cause,) = causes(transformers.AutoTokenizer.from_pretrained(folder).encode("Aa"))
    assert "drops the file's Lowercase step" in cause
    assert causes([5, 1, 9]) == []


def test_the_fp8_matrix_that_transformers_misreads_is_named(lab, tmp_path):
    folder, trace = lab.checkpoint("fp8-block"), tmp_path / "theirs.safetensors"
    assert main([str(folder), "--ids", "1,2,3", "--out", str(trace)]) == 0
    (cause,) = lab.verify("fp8-block", trace)["known_causes"]
    assert "not multiples of its block" in cause
