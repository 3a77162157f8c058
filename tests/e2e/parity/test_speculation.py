"""Speculation changes nothing that `run` and `chat` print or write, except how fast."""

import re

import pytest

import tekken_files
from bench.checkpoints import write_checkpoint
from reference.cases import LLAMA

VOCABULARY = 3000
FILES = ["config.json", "generation_config.json", "model.safetensors", "tokenizer.json"]
PROMPT = "The farm had a cow, a pig, a hen and a goat. " * 3 + "The farm"
SAMPLED = ("--temperature", 0.4, "--top-k", 40, "--repetition-penalty", 1.01, "--seed", 3)


def from_drafts(result):
    return sum(map(int, re.findall(r"\((\d+) from drafts\)", result.stderr)))


@pytest.fixture(scope="module")
def gpt2(hub_model):
    return hub_model("openai-community/gpt2", FILES)


@pytest.fixture
def tiny(tmp_path):
    """Writes a random model, with the real vocabulary's first `tokens` or with no tokenizer."""

    def write(name, rows=VOCABULARY, tokens=None, edit=lambda spec: None):
        config = LLAMA | {"vocab_size": rows, "max_position_embeddings": 512}
        folder = write_checkpoint(config, tmp_path / name)
        if tokens:
            spec = tekken_files.spec(13, tokens)
            edit(spec)
            tekken_files.write(folder, spec)
        return folder

    return write


@pytest.mark.parametrize("sampling", [(), SAMPLED])
def test_a_real_model_gives_the_same_text_and_logits(telquel, gpt2, tmp_path, sampling):
    def run(*options):
        files = ("--oracle", tmp_path / "oracle.jsonl")
        files += ("--dump-layer", 3, "--dump-layer-path", tmp_path / "l")
        result = telquel("run", gpt2, "-p", PROMPT, "-n", 32, *sampling, *files, *options)
        written = [(tmp_path / name).read_bytes() for name in ("oracle.jsonl", "l.npy")]
        return [result.stdout, *written], from_drafts(result)

    plain, drafted = run("--speculate", "off")
    assert drafted == 0
    assert run()[0] == plain
    fixed, drafted = run("--speculate", 6)
    assert fixed == plain
    assert drafted > 5


def test_a_stop_string_within_a_draft(telquel, gpt2):
    def run(speculate):
        return telquel("run", gpt2, "-p", PROMPT, "--stop", "g, a h", "--speculate", speculate)

    plain, fixed = run("off"), run(20)
    assert fixed.stdout == plain.stdout == " had a cow, a pi\n"
    assert "generated 9 " in fixed.stderr
    assert from_drafts(fixed) == 7


def test_step_timings_are_of_one_token_unless_asked(telquel, tiny):
    def lengths(*options):
        result = telquel("run", model, "--ids", 1, "-n", 9, "--ignore-eos", "--trace", *options)
        return [int(n) for n in re.findall(r"layer=00 enter start_pos=\d+ L=(\d+)", result.stderr)]

    model = tiny("model")
    assert lengths() == [1] * 9
    assert lengths("--draft", model, "--speculate", 3) == [1, 4, 4]


def test_a_chat_with_a_draft_model_that_has_other_padding(telquel, tiny):
    model = tiny("model", VOCABULARY + 64, VOCABULARY)
    options = ("-n", 12, "--ignore-eos", *SAMPLED)
    plain = telquel("chat", model, *options, "--speculate", "off", stdin="one\ntwo\n")
    other, same = (
        telquel("chat", model, *options, "--speculate", 4, "--draft", draft, stdin="one\ntwo\n")
        for draft in (tiny("draft", VOCABULARY, VOCABULARY), model)
    )
    assert other.stdout == same.stdout == plain.stdout
    assert from_drafts(same) == 2 * 8


def swap_two_tokens(spec):
    a, b = spec["vocab"][300:302]
    spec["vocab"][300:302] = [b | {"rank": a["rank"]}, a | {"rank": b["rank"]}]


@pytest.mark.parametrize(
    ("draft", "words"),
    [
        ({"tokens": VOCABULARY, "edit": swap_two_tokens}, "token 1300 is"),
        ({"rows": 2000, "tokens": 2000}, "but missing in"),
        ({"rows": 2999}, "has 2999 tokens and the model has 3000"),
    ],
)
def test_another_vocabulary_is_refused(telquel, tiny, draft, words):
    model = tiny("model", tokens=VOCABULARY)
    result = telquel("run", model, "-p", "Hi", "--draft", tiny("draft", **draft), check=False)
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert words in line
    assert "a draft model must have the model's vocabulary" in line


@pytest.mark.parametrize("value", ["0", "33", "on", ""])
def test_a_bad_setting_is_refused(telquel, value):
    result = telquel("run", "model", "--speculate", value, check=False)
    assert result.returncode == 2
    assert "--speculate" in result.stderr
