"""`telquel rewrite`, against docs/guides/rewrite.md."""

import collections
import json
import math
import shutil
import signal
import subprocess
from unittest.mock import ANY

import numpy as np
import pytest
import torch

import scripted
from byte_tokenizers import CONTROLS, byte_tokenizer
from common import RUN_SECONDS
from nanogpt import NanoGpt

SIZE = 266
PAD, BOS, EOS, UNK, RECORD = 0, 1, 2, 3, 7
A, B, C, D = (10 + byte for byte in b"abcd")
PLAIN = ("--temperature", 0, "--repetition-penalty", 1)
RETRY = "Non-finite BF16 logits; retrying this token in FP32."


def ids_of(text):
    return [10 + byte for byte in text.encode()]


def with_tokenizer(folder, **options):
    folder.mkdir(parents=True, exist_ok=True)
    byte_tokenizer(**options).save(str(folder / "tokenizer.json"))
    return folder


def metrics_of(result):
    return json.loads(result.stderr.rpartition("\n\n")[2])


def setup_of(result):
    return json.JSONDecoder().raw_decode(result.stderr[result.stderr.index("{") :])[0]


@pytest.fixture
def rewrite(telquel, tmp_path):
    def run(*options, cwd=tmp_path, check=True):
        return telquel("rewrite", *options, cwd=cwd, check=check, env={"HF_HUB_OFFLINE": 1, "HOME": tmp_path})

    return run


@pytest.fixture
def constant(tmp_path):
    """Writes the model that `rewrite` uses by default."""

    def write(logits, folder="runs/bytefast-60m", size=SIZE, **options):
        return with_tokenizer(scripted.save_constant(tmp_path / folder, size, logits, **options))

    return write


@pytest.fixture
def say(rewrite, tmp_path):
    """The output of a model that says `reply`, which must be the same with and without streaming."""

    def run(reply, *options, mode="--text"):
        length = len('"x"\n\n"') if mode == "--text" else 1
        model = with_tokenizer(scripted.save_speaker(tmp_path / "speaker", SIZE, length, reply))
        options = (model, mode, "x", "--instruction", "", *options)
        streamed, whole = (rewrite(*options, flag) for flag in ("--stream", "--no-stream"))
        assert streamed.stdout == whole.stdout
        assert metrics_of(streamed)["generated_tokens"] == len(reply)
        return streamed.stdout

    return run


def test_greedy_text_and_reports_match_the_module(rewrite, tmp_path):
    model = NanoGpt(vocab_size=SIZE)
    model.transformer.wte.weight.data[128:] *= 0.01  # so that it speaks ASCII
    folder = with_tokenizer(
        scripted.save(tmp_path / "runs/bytefast-60m/step-5", model.arguments, model.state_dict())
    )
    prompt = 'Rewrite this clearly and naturally.\n\n" é"\n"\n\n"'
    ids, tops = ids_of(prompt), []
    for _ in range(20):
        logits = model.last_logits(ids)
        tops.append([(i, logits[i]) for i in np.argsort(-logits)[:3]])
        logits[[i for i in range(10) if i != EOS]] = -np.inf
        logits[ids] = np.where(logits[ids] < 0, logits[ids] * 3, logits[ids] / 3)
        ids.append(int(logits.argmax()))
    assert len(set(ids[-20:])) > 5

    options = ("--temperature", 0, "--repetition-penalty", 3, "--max-new-tokens", 20, "--show-top-tokens", 3)
    result = rewrite(
        "--text", ' é"\n', *options, "--show-prompt", "--compile", "--compile-mode", "max-autotune"
    )
    assert result.stdout == bytes(i - 10 for i in ids[-20:]).decode().rstrip().removesuffix('"') + "\n"
    setup = {
        "checkpoint": str(folder),
        "architecture_script": None,
        "tokenizer": str(folder),
        "rewrite_mode": True,
    }
    start = (
        f"Resolved model path from {folder.parent}\n{json.dumps(setup, indent=2)}\n"
        f"----- PROMPT -----\n{prompt}\n----- END PROMPT -----\n"
    )
    assert result.stderr.startswith(start)
    steps, _, end = result.stderr.removeprefix(start).partition("\n\n")
    for line, top in zip(steps.split("\n"), tops, strict=True):
        report = json.loads(line.removeprefix("raw top tokens: "))
        decode = byte_tokenizer().decode
        assert report == [
            {
                "id": i,
                "token": decode([i], skip_special_tokens=False),
                "logit": pytest.approx(logit, abs=1e-3),
            }
            for i, logit in top
        ]
    metrics = json.loads(end)
    assert end.startswith('{\n  "architecture": "scripted",\n  "model_type"')
    assert "cache" in metrics["note"]
    assert 0 < metrics["elapsed_seconds"] < RUN_SECONDS
    assert list(metrics.items()) == [
        ("architecture", "scripted"),
        ("model_type", "nanogpt"),
        ("checkpoint", str(folder)),
        ("tokenizer", str(folder)),
        ("parameters", sum(parameter.numel() for parameter in model.parameters())),
        ("prompt_tokens", len(prompt.encode())),
        ("generated_tokens", 20),
        ("elapsed_seconds", ANY),
        ("tokens_per_second", 20 / metrics["elapsed_seconds"]),
        ("peak_vram_gib", 0),
        ("compiled", False),
        ("blocked_control_token_ids", [0, 1, 3, 4, 5, 6, 7, 8, 9]),
        ("note", ANY),
    ]


class TestPrompt:
    @pytest.mark.parametrize(
        ("options", "prompt"),
        [
            (("--text", ""), 'Rewrite this clearly and naturally.\n\n""\n\n"'),
            (("--text", "[a, b]", "--instruction", "\u00a0 Fix.\n"), 'Fix.\n\n"[a, b]"\n\n"'),
            (("--text", "<eos> {}", "--instruction", " \n"), '"<eos> {}"\n\n"'),
            (("--instruction=", "--text="), '""\n\n"'),
            (("--instruction=", "--text", "--prompt="), '"--prompt="\n\n"'),
            (("--prompt", "- raw", "--instruction", "unused"), "- raw"),
        ],
    )
    def test_is_built_with_no_special_token(self, rewrite, constant, options, prompt):
        constant({EOS: 0})
        result = rewrite(*options, "--show-prompt")
        assert f"----- PROMPT -----\n{prompt}\n----- END PROMPT -----\n" in result.stderr
        assert metrics_of(result)["prompt_tokens"] == len(prompt.encode())
        assert setup_of(result)["rewrite_mode"] == (options[0] != "--prompt")

    def test_a_raw_one_may_spell_control_tokens(self, rewrite, constant):
        constant({EOS: 0})
        assert metrics_of(rewrite("--prompt", "<bos>a"))["prompt_tokens"] == 2

    def test_the_context_and_the_default_length_bound_the_reply(self, rewrite, constant):
        constant({A: 0}, context=200)
        assert rewrite("--prompt", "x").stdout == "a" * 128 + "\n"
        assert rewrite("--prompt", "x" * 199, "--max-new-tokens", 10**12).stdout == "a\n"
        result = rewrite("--prompt", "x" * 200, check=False)
        assert (result.returncode, result.stdout) == (1, "")
        assert "has 200 tokens" in result.stderr


class TestOutput:
    @pytest.mark.parametrize(
        ("text", "cleaned"),
        [
            ('é 🦀 "hi" \n"', 'é 🦀 "hi" \n'),
            ('a"" \u2003\n', 'a"'),
            ("no quote  ", "no quote"),
            ('<pad> and <eos>"', "<pad> and <eos>"),
        ],
    )
    def test_is_cleaned_as_it_streams(self, say, text, cleaned):
        assert say([*ids_of(text), EOS]) == cleaned + "\n"

    def test_a_raw_completion_keeps_its_end(self, say):
        assert say([*ids_of('a" '), 10 + 0xC3, EOS], mode="--prompt") == 'a" \ufffd\n'

    @pytest.mark.parametrize("cut", [PAD, RECORD])
    def test_allowed_control_tokens_are_shown_or_cut(self, say, cut):
        assert say([A, BOS, *ids_of('" '), cut, B, EOS], "--allow-control-tokens") == "a<bos>\n"

    def test_no_metrics(self, rewrite, constant):
        constant({EOS: 0})
        assert rewrite("--prompt", "x", "--no-metrics").stderr.endswith('"rewrite_mode": false\n}\n')
        assert metrics_of(rewrite("--prompt", "x", "--no-metrics", "--metrics"))["generated_tokens"] == 1


class TestSampling:
    def test_control_tokens_and_padding_are_masked_after_the_report(self, rewrite, constant):
        constant({SIZE: 9, PAD: 8, UNK: 7, A: 1}, size=SIZE + 6)
        result = rewrite("--prompt", "x", "--max-new-tokens", 1, "--show-top-tokens", 999)
        assert result.stdout == "a\n"
        report = json.loads(result.stderr.partition("raw top tokens: ")[2].partition("\n")[0])
        assert [entry["id"] for entry in report[:5]] == [SIZE, PAD, UNK, A, BOS]
        assert len(report) == SIZE + 6
        allowed = rewrite("--prompt", "x", "--allow-control-tokens")
        assert (allowed.stdout, metrics_of(allowed)["blocked_control_token_ids"]) == ("\n", [])

    def test_a_missing_control_name_masks_nothing(self, rewrite, constant):
        folder = constant({1: 0})
        with_tokenizer(folder, kind="word-level-regex", controls=["<eos>", "[UNK]", "<pad>"])
        spec = json.loads((folder / "tokenizer.json").read_text())
        spec["model"]["unk_token"] = "[UNK]"
        (folder / "tokenizer.json").write_text(json.dumps(spec))
        result = rewrite("--prompt", "x", "--max-new-tokens", 1)
        assert (result.stdout, metrics_of(result)["blocked_control_token_ids"]) == ("[UNK]\n", [2])

    def test_the_penalty_counts_once_and_covers_the_prompt(self, rewrite, constant):
        constant({A: 2.0, B: 1.9, C: 1.85, D: 1.8})  # after the default penalty, a has 1.82
        assert rewrite("--prompt", "aaa", "--temperature", 0, "--max-new-tokens", 4).stdout == "bcaa\n"
        constant({A: -2.0, B: -2.1, C: -2.1, D: -2.25})
        assert rewrite("--prompt", "aaa", "--temperature", 0, "--max-new-tokens", 4).stdout == "bcaa\n"

    @pytest.mark.parametrize(
        ("logits", "options", "weights"),
        [
            ([1.4, 0.7, 0, -3], (), [math.e**2, math.e, 1]),
            ([1, 0, 0, -0.1], ("--temperature", 1, "--top-k", 2, "--top-p", 1), [math.e, 1, 1]),
            ([0, 0, 0, 0], ("--top-k", 4, "--top-p", 0.5), [1, 1, 1]),
            ([1, 0, -0.1, -0.1], ("--temperature", 1, "--top-k", 2, "--top-p", 0.7), [1]),
            ([0, -1e-5], ("--temperature", 1e-9, "--top-k", 9999), [math.e, 1]),
        ],
    )
    def test_the_distribution(self, rewrite, constant, logits, options, weights):
        constant(dict(enumerate(logits, A)))
        draws = 3000
        result = rewrite(
            "--prompt", "x", "--max-new-tokens", draws, "--repetition-penalty", 1, *options, "-t", 1
        )
        counts = collections.Counter(result.stdout.strip())
        assert set(counts) == set("abcd"[: len(weights)])
        for letter, weight in zip("abcd", weights, strict=False):
            share = weight / sum(weights)
            assert abs(counts[letter] - draws * share) <= 4 * math.sqrt(draws * share * (1 - share))

    def test_the_default_top_k_and_seed(self, rewrite, constant):
        constant({10 + 48 + i: -1e-4 * i for i in range(70)})
        options = ("--prompt", "x", "--max-new-tokens", 1500, "-t", 1)
        options += ("--repetition-penalty", 1, "--top-p", 1)
        text = rewrite(*options).stdout
        assert set(text[:-1]) == {chr(48 + i) for i in range(50)}
        assert rewrite(*options, "--seed", 42, "--speculate", 5).stdout == text
        assert rewrite(*options, "--seed", -1).stdout != text

    def test_logits_that_are_infinite(self, rewrite, constant):
        constant({B: math.inf, C: -math.inf, D: 9999}, rest=-2e4)
        result = rewrite("--prompt", "x", *PLAIN, "--max-new-tokens", 2, "--show-top-tokens", 3)
        assert result.stdout == "bb\n"
        tops = [(B, "b", 1e4), (D, "d", 9999.0), (C, "c", -1e4)]
        report = json.dumps([{"id": i, "token": token, "logit": logit} for i, token, logit in tops])
        assert f"{RETRY}\nraw top tokens: {report}\n" * 2 in result.stderr

    def test_a_logit_that_stays_nan_is_an_error(self, rewrite, constant):
        constant({A: math.nan, B: 1})
        result = rewrite("--prompt", "x", check=False)
        assert (result.returncode, result.stdout.strip(), "not finite" in result.stderr) == (1, "", True)

    def test_an_overflow_of_bf16_is_computed_again_in_f32(self, rewrite, tmp_path):
        arguments, state = scripted.blank(SIZE, 4, 8)
        state["transformer.h.0.attn.c_attn.bias"][8] = 3.4e38  # a value that the cache rounds to infinity
        state["transformer.ln_f.bias"][0] = state["lm_head.weight"][C, 0] = 1
        state = {
            name: tensor.to(torch.bfloat16) if tensor.ndim == 2 else tensor for name, tensor in state.items()
        }
        options = (with_tokenizer(scripted.save(tmp_path, arguments, state)), "--prompt", "x", *PLAIN)
        for precision in ("auto", "f32"):
            result = rewrite(*options, "--max-new-tokens", 1, "--precision", precision)
            assert (result.stdout, RETRY in result.stderr) == ("c\n", precision == "auto")


class TestDiscovery:
    def test_initial_is_last_and_final_is_first(self, rewrite, constant):
        def chosen():
            result = rewrite("--model", "~/r", "--prompt", "x")
            return setup_of(result)["checkpoint"], result.stderr.startswith("WARNING: using initial/")

        for name in ("initial", "checkpoints/step-00000100", "checkpoints/final"):
            folder = constant({EOS: 0}, f"r/{name}")
            assert chosen() == (str(folder), name == "initial")

    def test_the_tokenizers_places_in_order(self, rewrite, constant, tmp_path):
        folder = constant({EOS: 0}, "a/b/c/d/e/f")
        (work := tmp_path / "work").mkdir()
        places = [folder, folder / "tokenizer", work / "artifacts/byte-tokenizer"]
        places += [folder.parent / "artifacts/byte-tokenizer", folder.parent / "byte-tokenizer"]
        places += [tmp_path / "a/byte-tokenizer"]
        for place in [*places, tmp_path / "byte-tokenizer"]:
            with_tokenizer(place)
        for place in places:
            assert setup_of(rewrite(folder, "--prompt", "x", cwd=work))["tokenizer"] == str(place)
            (place / "tokenizer.json").unlink()
        result = rewrite(folder, "--prompt", "x", cwd=work, check=False)
        assert result.returncode == 1
        assert all(str(place) in result.stderr for place in places)
        given = rewrite(folder, "--prompt", "x", "--tokenizer", "~/byte-tokenizer")
        assert setup_of(given)["tokenizer"] == str(tmp_path / "byte-tokenizer")

    @pytest.mark.parametrize("wrong", ["./absent", "runs"])
    def test_a_wrong_tokenizer_is_an_error(self, rewrite, constant, wrong):
        constant({EOS: 0}, "runs/bytefast-60m/final")
        result = rewrite("--prompt", "x", "--tokenizer", wrong, check=False)
        assert (result.returncode, result.stdout) == (1, "")
        assert wrong in result.stderr.splitlines()[-1]

    def test_the_script_gives_a_root_and_control_tokens_and_is_not_run(self, rewrite, constant, tmp_path):
        folder = constant({EOS: 0}, "project/runs/bytefast-60m")
        (script := tmp_path / "project/bytefalcon.py").write_text(
            f"open({str(tmp_path / 'ran')!r}, 'w')\n"
            "CONTROL_TOKENS: list[str] = [\n  '<eos>', '<bos>',  # a comment\n  'a',\n]\n"
            "class Fast60MConfig: ...\ndef create_model_classes(): ...\ndef load_model_bundle(): ...\n"
        )
        given = rewrite("--prompt", "x", "--architecture-script", script)
        for result in (given, rewrite("--prompt", "x", cwd=script.parent)):
            assert result.stderr.startswith(f"Resolved model path from {folder}\n")
            assert setup_of(result)["architecture_script"] == str(script)
            assert metrics_of(result)["blocked_control_token_ids"] == [BOS, A]
        assert not (tmp_path / "ran").exists()

        script.write_bytes("# coding: latin-1\n# café\n".encode("latin-1"))
        result = rewrite("--prompt", "x", "--architecture-script", script)
        assert len(metrics_of(result)["blocked_control_token_ids"]) == len(CONTROLS) - 1

        script.write_text("CONTROL_TOKENS = make()\n")
        result = rewrite("--prompt", "x", "--architecture-script", script)
        assert "not a list of plain strings" in result.stderr
        assert len(metrics_of(result)["blocked_control_token_ids"]) == len(CONTROLS) - 1

        byte_tokenizer(controls=[*CONTROLS[:-1], "<own>"]).save(str(folder / "tokenizer.json"))
        result = rewrite("--prompt", "x", "--architecture-script", script, check=False)
        assert (result.returncode, "whether to mask '<own>'" in result.stderr) == (1, True)
        rewrite("--prompt", "x", "--architecture-script", script, "--force")

    def test_a_failure_lists_what_was_inspected(self, rewrite, constant, tmp_path):
        folder = constant({EOS: 0}, "r/checkpoints/step-1")
        (folder / "model.pt").unlink()
        result = rewrite("--model", "r", "--prompt", "x", check=False)
        inspected = json.JSONDecoder().raw_decode(result.stderr)[0]
        assert result.returncode == 1
        assert inspected[0] == {"candidate_root": str(tmp_path / "r"), "exists": True, "is_directory": True}
        files = ["config.json", "tokenizer.json"]
        assert {"path": str(folder), "has_config": True, "has_model_pt": False, "files": files} in inspected
        shutil.rmtree(tmp_path / "r")
        assert "hub" not in rewrite("--prompt", "x", check=False).stderr


@pytest.mark.parametrize(
    ("status", "options"),
    [
        (2, ()),
        (2, ("--text", "a", "--prompt", "b")),
        (2, ("--text", "a", "--top-k", "1.5")),
        (2, ("--text", "a", "--temperature", "warm")),
        (2, ("--text", "a", "--compile-mode", "fast")),
        (2, ("--text", "a", "--unknown")),
        (1, ("--prompt", "")),
        (1, ("--text", "a", "--max-new-tokens", "0")),
        (1, ("--text", "a", "--temperature", "-1")),
        (1, ("--text", "a", "--temperature", "nan")),
        (1, ("--text", "a", "--top-p", "0")),
        (1, ("--text", "a", "--top-p", "1.1")),
        (1, ("--text", "a", "--top-k", "-1")),
        (1, ("--text", "a", "--repetition-penalty", "0")),
        (1, ("--text", "a", "--repetition-penalty", "nan")),
        (1, ("--text", "a", "--show-top-tokens", "-1")),
        (1, ("--text", "a", "--architecture-script", "absent.py")),
    ],
)
def test_exit_statuses(rewrite, constant, status, options):
    constant({EOS: 0}, context=64)
    result = rewrite(*options, check=False)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (status, "", 1)


def test_ctrl_c(binary, constant):
    # It soon waits for the reader of its reports, so it is still running when it is interrupted.
    command = [binary, "rewrite", constant({A: 0}), "--prompt", "x", "--show-top-tokens", "200"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(1) == b"a"
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1].endswith(b"\nInterrupted.\n")
    assert process.returncode == 130


def test_a_hub_model(telquel, hub_model):
    hub_model("openai-community/gpt2")
    options = ("openai-community/gpt2", "--prompt", "The capital of France is", *PLAIN)
    expected = " the capital of the French Republic\n"  # as in transformers
    assert telquel("rewrite", *options, "--max-new-tokens", 6).stdout == expected
