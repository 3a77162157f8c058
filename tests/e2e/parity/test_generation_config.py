"""Each key of generation_config.json is honoured, harmless or refused, against transformers' generate()."""

import json
import re
import shutil
import string
from collections import Counter

import pytest
import torch
from tokenizers import Tokenizer, decoders, models
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from bench.checkpoints import write_checkpoint
from common import as_argument
from reference.edits import edit_json
from serving import CHAT, COMPLETIONS, asking, serve

LETTERS = string.ascii_letters + string.digits + ' "'
SIZE = len(LETTERS)
CONFIG = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "vocab_size": SIZE,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "max_position_embeddings": 512,
    "bos_token_id": None,
    "eos_token_id": None,
}
PROMPT = [3, 9, 27, 3, 9, 14, 40]
LENGTH = 40
TIMID_END = {"eos_token_id": 0}  # a token that the plain reply does not hold

# Each gives settings from the plain reply, so that they have something to act on. The settings' first key is
# the one under test.
RULES = {
    "suppress_tokens": lambda reply: {"suppress_tokens": [reply[0], reply[3], 9999]},
    "begin_suppress_tokens": lambda reply: {"begin_suppress_tokens": reply[:3]},
    "bad_words_ids": lambda reply: {"bad_words_ids": [[reply[9]], reply[1:4]]},
    "bad words from the prompt": lambda reply: {"bad_words_ids": [[*PROMPT[-2:], reply[0]]]},
    "bad words spare the end": lambda reply: {
        "bad_words_ids": [[reply[2]], [reply[0]]],
        "eos_token_id": reply[2],
        "sequence_bias": [[[reply[2]], 2.0]],
    },
    "sequence_bias": lambda reply: {
        "sequence_bias": [[[reply[1], 5], -9.0], [[reply[1], 5], 30.0], [[5, 6], 30.0], [[7], float("-inf")]]
    },
    "a bias comes before the penalty": lambda _: {"sequence_bias": [[[3], 18.0]], "repetition_penalty": 8.0},
    "repetition_penalty": lambda _: {"repetition_penalty": 1.5},
    "encoder_repetition_penalty": lambda _: {"encoder_repetition_penalty": 3.0, "repetition_penalty": 1.2},
    "no_repeat_ngram_size": lambda _: {"no_repeat_ngram_size": 2, "repetition_penalty": 0.3},
    "no token twice": lambda _: {"no_repeat_ngram_size": 1},
    "no trigram twice": lambda _: {"no_repeat_ngram_size": 3, "repetition_penalty": 0.1},
    "encoder_no_repeat_ngram_size": lambda _: {
        "encoder_no_repeat_ngram_size": 2,
        "sequence_bias": [[[3], 20.0], [[3, 9], 40.0]],
    },
    "min_length": lambda reply: {"min_length": len(PROMPT) + 3, "eos_token_id": [reply[2], reply[0]]},
    "min_new_tokens": lambda reply: {"min_new_tokens": 3, "eos_token_id": reply[2]},
    "the end after the least tokens": lambda _: {
        "min_new_tokens": 5,
        "min_length": 30,
        "sequence_bias": [[[0], 50.0]],
        **TIMID_END,
    },
    "forced_eos_token_id": lambda _: {"forced_eos_token_id": [1, 0], "suppress_tokens": [0], **TIMID_END},
    "exponential_decay_length_penalty": lambda _: {"exponential_decay_length_penalty": [4, 1.3], **TIMID_END},
    "eos_token_id": lambda reply: {"eos_token_id": [0, reply[5]]},
    "max_time": lambda _: {"max_time": 0.0},
}
FILTERS = {
    "do_sample": {"do_sample": True, "temperature": 50.0},  # among the best 50, with no top_k
    "temperature": {"temperature": 0.5, "top_k": 3},
    "top_k": {"top_k": 7},
    "top_p": {"top_p": 0.6},
    "min_p": {"min_p": 0.3},
    "top_h": {"top_h": 0.4},
    "typical_p": {"typical_p": 0.3},
    "epsilon_cutoff": {"epsilon_cutoff": 0.03},
    "eta_cutoff": {"eta_cutoff": 0.5},
    "together": {"top_h": 0.9, "top_k": 30, "top_p": 0.9, "typical_p": 0.7, "epsilon_cutoff": 0.05},
}
# These have tests of their own.
OTHERS = {"forced_bos_token_id", "max_length", "max_new_tokens", "stop_strings"}
REFUSED = {
    "num_beams": 2,
    "constraints": [[1]],
    "force_words_ids": [[1]],
    "penalty_alpha": 0.6,
    "dola_layers": "high",
    "guidance_scale": 1.5,
    "token_healing": True,
    "watermarking_config": {"bias": 2.0},
    "cache_implementation": "quantized",
    "assistant_ensemble_weight": 0.5,
    "is_assistant": True,
}
# With these values generate() must give its plain reply, which holds this list to the truth.
HARMLESS = {
    # Only for beams.
    "early_stopping": True,
    "length_penalty": 2.0,
    "diversity_penalty": 1.0,
    "num_beam_groups": 2,
    "low_memory": True,
    # Speed and memory, and speculation that keeps the distribution.
    "use_cache": True,
    "cache_config": {"nbits": 4},
    "max_cache_len": 100,
    "prefill_chunk_size": 4,
    "compile_config": None,
    "disable_compile": True,
    "continuous_batching_config": None,
    "use_mtp": False,
    "speculation_type": None,
    "num_assistant_tokens": 3,
    "num_assistant_tokens_schedule": "heuristic",
    "assistant_confidence_threshold": 0.9,
    "prompt_lookup_num_tokens": None,
    "max_matching_ngram_size": 3,
    "assistant_early_exit": None,
    "assistant_lookbehind": 3,
    "target_lookbehind": 3,
    # What is returned beside the tokens, and how many replies.
    "output_attentions": False,
    "output_hidden_states": True,
    "output_scores": True,
    "output_logits": True,
    "return_dict_in_generate": True,
    "num_return_sequences": 1,
    "renormalize_logits": True,
    # Logits that are not finite are an error here.
    "remove_invalid_values": True,
    # For batches, empty prompts and encoders.
    "pad_token_id": 3,
    "bos_token_id": 4,
    "decoder_start_token_id": 5,
    "transformers_version": "5.0.0",
    "_from_model_config": True,
}


def generate(folder, prompt=PROMPT, **options):
    """transformers' whole output, from the folder's files."""
    ids = torch.tensor([prompt])
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return model.generate(ids, attention_mask=torch.ones_like(ids), return_dict_in_generate=True, **options)


def reference(folder, prompt=PROMPT, **options):
    return generate(folder, prompt, **options).sequences[0, len(prompt) :].tolist()


def spell(ids):
    return "".join(LETTERS[i] for i in ids)


def configure(folder, settings):
    (folder / "generation_config.json").write_text(json.dumps(settings))


def add_tokenizer(folder, special=()):
    """A token for each letter."""
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(LETTERS)}, []))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.add_special_tokens(list(special))
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_checkpoint(CONFIG, tmp_path_factory.mktemp("generation"))


@pytest.fixture(scope="module")
def plain(original):
    reply = reference(original, max_new_tokens=LENGTH)
    assert 0 not in reply
    return reply


@pytest.fixture
def model(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


@pytest.fixture
def run(telquel, model):
    def ids(*options, prompt=PROMPT):
        result = telquel("run", model, "--ids", as_argument(prompt), "--threads", 1, *options)
        return [int(token) for token in result.stdout.split()]

    return ids


def test_every_key_of_transformers_is_accounted_for():
    honoured = {*RULES, *FILTERS, *OTHERS} & set(vars(GenerationConfig()))
    assert sorted([*honoured, *REFUSED, *HARMLESS]) == sorted(vars(GenerationConfig()))


@pytest.mark.parametrize("name", RULES)
def test_a_rule_gives_the_tokens_of_generate(run, model, original, plain, name):
    settings = RULES[name](plain)
    configure(model, dict(list(settings.items())[1:]))
    without = reference(model, max_new_tokens=LENGTH)
    configure(model, settings)
    expected = reference(model, max_new_tokens=LENGTH)
    assert expected != without
    for speculation in (["--speculate", "off"], ["--speculate", 4], ["--speculate", 4, "--draft", original]):
        assert run("-n", LENGTH, *speculation) == expected
    (model / "generation_config.json").unlink()
    overrides = [word for key, value in settings.items() for word in ("--set", f"{key}={json.dumps(value)}")]
    if "Infinity" not in json.dumps(settings):  # which a file may hold, though it is not JSON
        assert run("-n", LENGTH, *overrides) == expected


def test_a_draft_model_follows_the_same_rules(telquel, model, original):
    configure(model, {"no_repeat_ngram_size": 2, "repetition_penalty": 0.3, "suppress_tokens": [3]})
    drafting = ("--draft", original, "--speculate", 4)
    report = telquel("run", model, "--ids", as_argument(PROMPT), "-n", 41, *drafting).stderr
    assert re.search(r"\((\d+) from drafts", report)[1] == "32"


@pytest.mark.parametrize("prompt", [[3], [3, 9]])
def test_a_forced_bos_follows_only_one_token(run, model, prompt):
    (second,) = reference(model, [3, 9], max_new_tokens=1)
    configure(model, {"forced_bos_token_id": 9, "begin_suppress_tokens": [second]})
    assert run("-n", 5, prompt=prompt) == reference(model, prompt, max_new_tokens=5)


@pytest.mark.parametrize(
    "settings",
    [
        {"max_new_tokens": 300, "max_length": 10},
        {"max_length": 12},
        {"max_new_tokens": 4, "forced_eos_token_id": 0},
    ],
    ids=json.dumps,
)
def test_the_models_length_is_the_default(run, model, settings):
    configure(model, settings)
    assert run() == reference(model)
    assert run("-n", 9) == reference(model, max_new_tokens=9)


@pytest.mark.parametrize("max_length", [len(PROMPT), 500])
def test_a_max_length_that_is_passed_or_far_off_leaves_the_usual_default(run, model, max_length):
    configure(model, {"max_length": max_length})
    assert run() == reference(model, max_new_tokens=256)


@pytest.mark.parametrize("where", ["in the reply", "across the prompt", "a control token", "in the prompt"])
def test_stop_strings(binary, model, plain, tmp_path, where):
    stop, special = {
        "in the reply": (spell(plain[4:7]), ""),
        "across the prompt": (spell(PROMPT[-2:] + plain[:2]), ""),
        "a control token": (spell(plain[3:5]), spell(plain[4:5])),
        "in the prompt": (spell(PROMPT[-3:]), ""),
    }[where]
    add_tokenizer(model, special)
    configure(model, {"stop_strings": ["never", stop]})
    tokenizer = AutoTokenizer.from_pretrained(model)
    expected = reference(model, max_new_tokens=LENGTH, tokenizer=tokenizer)
    assert (expected == plain) == (where == "in the prompt")
    with serve(binary, model, tmp_path) as server:
        reply = server.json(COMPLETIONS, {"prompt": PROMPT, "max_tokens": LENGTH})
    assert reply["usage"]["completion_tokens"] == len(expected)
    before = tokenizer.decode(expected[:-2] if special else expected, skip_special_tokens=True)
    assert reply["choices"][0]["text"] == before.removesuffix(stop)


@pytest.mark.parametrize("name", FILTERS)
def test_a_filter_leaves_the_distribution_of_generate(binary, model, tmp_path, name):
    add_tokenizer(model)
    configure(model, {"do_sample": True, "temperature": 1.5} | FILTERS[name])
    chances = generate(model, max_new_tokens=1, output_scores=True).scores[0][0].softmax(-1).tolist()
    assert 1 < sum(chance > 0 for chance in chances) < SIZE
    counts = Counter()
    with serve(binary, model, tmp_path) as server:
        for seed in range(0, 768, 128):
            reply = server.json(COMPLETIONS, {"prompt": PROMPT, "max_tokens": 1, "n": 128, "seed": seed})
            counts.update(LETTERS.index(choice["text"]) for choice in reply["choices"])
    assert set(counts) == {token for token, chance in enumerate(chances) if chance > 0}
    for token, count in counts.items():
        assert abs(count - 768 * chances[token]) < 4.5 * (768 * chances[token]) ** 0.5


def test_filters_and_a_temperature_do_not_make_it_sample(run, model, plain):
    configure(model, {"temperature": 9.0, "top_p": 0.9, "typical_p": 0.1, "top_h": 0.5, "eta_cutoff": 0.1})
    assert run("-n", LENGTH) == reference(model, max_new_tokens=LENGTH) == plain
    assert run("-n", LENGTH, "--set", "temperature=9", "--seed", 1) != plain


def test_the_server_and_chat_follow_the_file(telquel, binary, model, plain, tmp_path):
    add_tokenizer(model)
    settings = {"suppress_tokens": plain[:1], "no_repeat_ngram_size": 1, "forced_eos_token_id": 0}
    configure(model, settings | TIMID_END | {"min_new_tokens": 19, "max_new_tokens": 20})
    expected = spell(reference(model)[:-1])
    assert telquel("chat", model, stdin=spell(PROMPT) + "\n").stdout == expected + "\n"
    with serve(binary, model, tmp_path) as server:
        (chat,) = server.json(CHAT, asking(CHAT, spell(PROMPT)))["choices"]
        (completion,) = server.json(COMPLETIONS, {"prompt": PROMPT})["choices"]
    assert (chat["message"]["content"], chat["finish_reason"]) == (expected, "length")
    assert completion["text"] == expected


def test_a_schema_and_the_rules_both_hold(telquel, model):
    add_tokenizer(model)
    schema = json.dumps({"enum": ["aa", "bb", "cd"]})
    command = ("run", model, "--ids", as_argument(PROMPT), "--json-schema", schema)
    suppressed = [LETTERS.index(letter) for letter in "c "]
    configure(model, {"bad_words_ids": [[63, 0]], "suppress_tokens": suppressed, "forced_eos_token_id": 7})
    assert telquel(*command, "-n", 4).stdout == '"bb"\n'


@pytest.mark.parametrize("has_file", [False, True])
def test_config_json_stands_in_for_an_absent_file(run, model, plain, has_file):
    edit_json(model / "config.json", repetition_penalty=1.5, suppress_tokens=plain[:1], max_length=30)
    if has_file:
        configure(model, {"max_length": 30})
    expected = reference(model)
    assert (expected == plain[: 30 - len(PROMPT)]) == has_file
    assert run() == expected


def test_harmless_and_neutral_values_change_nothing(run, model, plain):
    neutral = GenerationConfig._get_default_generation_params() | dict.fromkeys(REFUSED)
    configure(model, neutral | {"num_beams": 1, "guidance_scale": 1.0, "of_another_engine": 1} | HARMLESS)
    assert run("-n", LENGTH) == reference(model, max_new_tokens=LENGTH) == plain


@pytest.mark.parametrize("key", REFUSED)
def test_another_way_of_decoding_is_refused_by_name(run, load_error, model, plain, key):
    configure(model, {key: REFUSED[key]})
    assert f"--set {key}=null" in load_error(model)
    assert run("-n", LENGTH, "--set", f"{key}=null") == run("-n", LENGTH, "--force") == plain


def test_penalty_alpha_does_not_act_when_sampling(run, model, plain):
    configure(model, {"penalty_alpha": 0.6, "do_sample": True, "top_k": 2, "temperature": 1e-4})
    assert run("-n", 5) == reference(model, max_new_tokens=5) == plain[:5]


@pytest.mark.parametrize(
    "settings",
    [
        {"bad_words_ids": [3]},
        {"bad_words_ids": [[SIZE]]},
        {"sequence_bias": {"(1, 2)": 1.0}},
        {"sequence_bias": [[[], 1.0]]},
        {"sequence_bias": [[[1], float("nan")]]},
        {"forced_eos_token_id": SIZE},
        {"forced_eos_token_id": 1, "suppress_tokens": [1]},
        {"exponential_decay_length_penalty": [1]},
        {"max_new_tokens": 0},
        {"typical_p": 0},
        {"stop_strings": "and no tokenizer"},
    ],
    ids=json.dumps,
)
def test_a_bad_value_is_named(load_error, model, settings):
    configure(model, settings)
    assert f"generation_config.json: {next(iter(settings))} " in load_error(model)
