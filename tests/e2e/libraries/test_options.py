"""Each row of the table of options reaches C, Python, the command line, the server and the manual."""

import json
import math
import re
from ctypes import byref, c_void_p

import pytest

import tekken_files
import telquel as package
from c_library import INVALID_ARGUMENT, Library
from common import ROOT
from serving import CHAT, COMPLETIONS, MESSAGES, RESPONSES, asking, serve, text_of

# These change the form of the output, so the command line and each protocol have their own way to ask.
OWN_SPELLING = {"logprobs", "json_schema"}

INST, THINK = 3, 34
A, B, C = (1000 + byte for byte in b"abc")  # Tekken's ids of these letters
# The model's own logits differ by a few units, so these biases decide a reply: "aaaa", if nothing else acts.
BASE = {"logit_bias": {A: 1000, B: 970, C: 940}, "max_tokens": 4, "temperature": 0, "seed": 1}
HOT = {"temperature": 1e4, "logit_bias": {A: 1e6, B: 999_000}, "max_tokens": 40}  # a and b, almost equally
# The repetition penalty acts before the biases, so its case has none. Below 1 it favours repeats.
UNBIASED = {"logit_bias": {}, "skip_special_tokens": False}
# For each option: its value, the other options, and a pattern that the reply matches only with that value.
EFFECTS = {
    "max_tokens": (2, {}, "aa"),
    "temperature": (1e4, HOT | {"temperature": 0, "top_k": 2}, "a*b[ab]*"),
    "top_k": (1, HOT, "a{40}"),
    "top_p": (0.1, HOT, "a{40}"),
    "min_p": (0.999, HOT, "a{40}"),
    "repetition_penalty": (0.001, UNBIASED, r"(.+)\1{3}"),
    "repetition_window": (0, UNBIASED | {"repetition_penalty": 0.001}, r"(?s)(?!(.+)\1{3}$).*"),
    "presence_penalty": (45, {}, "abaa"),
    "frequency_penalty": (100, {}, "abca"),
    "logit_bias": ({A: -math.inf, B: 1000}, {}, "bbbb"),
    "seed": (2**64 - 1, HOT, ".*"),
    "stop": (["x", "bc"], {"frequency_penalty": 100}, "a"),
    "stop_token_ids": ([INST, C], {"frequency_penalty": 100}, "ab"),
    "ignore_eos": (True, {"logit_bias": {2: 1000, A: 950}, "frequency_penalty": 100}, "aa"),
    "skip_special_tokens": (False, {"logit_bias": {INST: 1000}}, r"(\[INST\]){4}"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tekken_files.write_model(tmp_path_factory.mktemp("options"), context=256)


@pytest.fixture(scope="module")
def library(binary):
    return Library(binary.parent / "libtelquel.so")


@pytest.fixture(scope="module")
def c_model(library, folder):
    model = library.make("model_open", bytes(folder), library.options(threads=1))
    yield model
    library.c.telquel_model_free(model)


@pytest.fixture(scope="module")
def server(binary, folder, tmp_path_factory):
    with serve(binary, folder, tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture(scope="module")
def table(library, c_model, folder):
    """The names of the table, as the C library lists them when it refuses an unknown one."""

    def names(*call):
        library.call(*call, library.options(unknown=1), byref(c_void_p()), expect=INVALID_ARGUMENT)
        return set(library.c.telquel_last_error().decode().partition("those are ")[2].split(", "))

    return {"model": names("model_open", bytes(folder)), "generation": names("generate", c_model, [1])}


@pytest.fixture(scope="module")
def manual():
    """For each of the manual's two tables, a map from an option's name to its flag, or to None."""
    text = (ROOT / "docs/reference/options.md").read_text("utf-8")
    row = re.compile(r"^\| `(\w+)` \|(?: `(--[-\w]+))?", re.MULTILINE)
    return {
        owner: {match[1]: match[2] for match in row.finditer(section)}
        for owner, section in re.findall(r"^## Of a (\w+)$(.*?)(?=^## |\Z)", text, re.MULTILINE | re.DOTALL)
    }


def test_the_manual_lists_the_table(table, manual):
    assert {owner: set(flags) for owner, flags in manual.items()} == table


def test_pythons_annotations_list_the_table(table):
    assert set(package.ModelOptions.__annotations__) == table["model"]
    assert set(package.GenerateOptions.__annotations__) == table["generation"]


@pytest.mark.parametrize(
    ("subcommand", "owner", "left_out"),
    [
        ("serve", "model", set()),
        ("run", "model", {"parallel", "cache_bytes"}),
        ("chat", "model", {"parallel", "cache_bytes"}),
        ("run", "generation", {"logprobs"}),
        ("chat", "generation", OWN_SPELLING),
    ],
)
def test_the_command_line_has_the_flags_of_the_table(telquel, table, manual, subcommand, owner, left_out):
    flags = re.findall(r"^  (?:-\w,)?(--[-\w]+)", telquel(subcommand, "--help").stdout, re.MULTILINE)
    assert {name for name in table[owner] if manual[owner].get(name) not in flags} == left_out


@pytest.mark.parametrize("route", [CHAT, COMPLETIONS, RESPONSES, MESSAGES])
def test_every_route_reads_the_table(server, table, route):
    """The server ignores a field that it does not know, so a refusal shows that it reads this one."""
    for name in table["generation"] - OWN_SPELLING:
        request = asking(route, "x", max_tokens=1) | {name: [[["?"]]]}
        assert server.json(route, request, status=400)["error"]["message"].startswith(name)


def test_every_option_of_a_generation_has_a_case(table):
    assert {*EFFECTS, "reasoning_budget"} == table["generation"] - OWN_SPELLING


def as_json(options):
    biases = {token: bias != -math.inf and bias for token, bias in options["logit_bias"].items()}
    return options | {"logit_bias": biases}


def as_flags(options, flag_of):
    for name, value in options.items():
        if isinstance(value, dict):
            value = [f"{key}={item}" for key, item in value.items()]
        for item in value if isinstance(value, list) else [value]:
            yield from [flag_of[name]] if isinstance(item, bool) else [flag_of[name], item]


@pytest.mark.parametrize("name", EFFECTS)
def test_an_option_has_the_same_effect_everywhere(telquel, folder, library, c_model, server, manual, name):
    value, others, pattern = EFFECTS[name]
    options = BASE | others | {name: value}
    model = package.Model(folder, threads=1)
    text = model.generate([1], **options).text
    assert re.fullmatch(pattern, text)
    assert model.generate([1], **BASE | others).text != text

    generation = library.make("generate", c_model, [1], library.options(**as_json(options)))
    assert b"".join(token.text[: token.text_size] for token in library.tokens(generation)).decode() == text
    library.c.telquel_generation_free(generation)
    flags = as_flags(options, manual["generation"])
    assert telquel("run", folder, "--ids", 1, "--threads", 1, *flags).stdout == text + "\n"
    assert text_of(server.json(COMPLETIONS, {"prompt": [1]} | as_json(options))) == text


@pytest.mark.parametrize("budget", [0, 3])
def test_a_reasoning_budget_acts_in_every_kind_of_chat(
    telquel, folder, library, c_model, server, manual, budget
):
    # The last message has opened the reasoning, and the biases never close it.
    messages = [tekken_files.user("x"), tekken_files.assistant("", reasoning_content="b")]
    options = BASE | {"max_tokens": 6, "reasoning_budget": budget}
    expected = ("a" * budget, "a" * (5 - budget))  # the sixth token is [/THINK]

    def parts(message):
        return message.get("reasoning_content") or "", message["content"] or ""

    model = package.Model(folder, threads=1)
    assert parts(model.chat(messages, **BASE | {"max_tokens": 6}).message) == ("a" * 6, "")
    assert parts(model.chat(messages, **options).message) == expected
    assert parts(server.json(CHAT, {"messages": messages} | options)["choices"][0]["message"]) == expected
    generation = library.make("chat", c_model, json.dumps(messages).encode(), library.options(**options))
    assert (
        b"".join(token.text[: token.text_size] for token in library.tokens(generation)).decode()
        == expected[1]
    )
    library.c.telquel_generation_free(generation)

    # `run` has no earlier message, so here the reply opens the reasoning itself, and never stops doing so.
    options |= {"logit_bias": {THINK: 1000}, "max_tokens": 7, "skip_special_tokens": False}
    flags = as_flags(options, manual["generation"])
    shown = telquel("run", folder, "--chat", "--prompt", "x", "--threads", 1, *flags).stdout
    assert shown == "[THINK]" * (1 + budget) + "[/THINK]" + "[THINK]" * (5 - budget) + "\n"


def test_a_raw_prompt_takes_no_reasoning_budget(folder, server):
    with pytest.raises(ValueError, match="reasoning_budget applies only to a chat"):
        package.Model(folder, threads=1).generate([1], reasoning_budget=1)
    request = {"prompt": [1], "max_tokens": 1}
    for budget in (1, -1):  # the server ignores it, as clients send the same extra fields to every route
        server.json(COMPLETIONS, request | {"reasoning_budget": budget})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("temperature", -0.5),
        ("top_k", -2),
        ("top_p", 1.5),
        ("min_p", 1.5),
        ("repetition_penalty", 0),
        ("presence_penalty", 101),
        ("frequency_penalty", -101),
        ("logit_bias", {A: 2e6}),
        ("logit_bias", {"a": 1}),
        ("stop_token_ids", [-1]),
    ],
)
def test_a_range_is_the_same_everywhere(telquel, folder, library, c_model, server, manual, name, value):
    options = library.options(**{name: value})
    library.call("generate", c_model, [1], options, byref(c_void_p()), expect=INVALID_ARGUMENT)
    message = library.c.telquel_last_error().decode()
    assert message.startswith(name)
    refusal = server.json(COMPLETIONS, {"prompt": [1], name: value}, status=400)["error"]["message"]
    assert refusal == message or (name, refusal) == ("top_k", message.replace("from 0", "from -1"))
    result = telquel("run", folder, "--ids", 1, *as_flags({name: value}, manual["generation"]), check=False)
    assert result.returncode == 2
    assert message.replace(name, manual["generation"][name]) in result.stderr


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"n_predict": 2}, {"max_tokens": 2}),
        ({"logit_bias": {}, "repeat_penalty": 0.001}, {"logit_bias": {}, "repetition_penalty": 0.001}),
        ({"logit_bias": {}, "repeat_penalty": 0.001, "repeat_last_n": 0}, {"logit_bias": {}}),
        ({"stop_sequences": ["", None, "aa"]}, {"stop": "aa"}),
        ({"logit_bias": [[A, False], [B, 600], [C, 1000], [B, 600]]}, {"logit_bias": {B: 1000}}),
        (HOT | {"random_seed": -2, "top_k": -1}, HOT | {"seed": 2**64 - 2}),
    ],
    ids=json.dumps,
)
def test_other_servers_spellings_mean_the_tables_options(server, theirs, ours):
    common = {"prompt": [1], "logit_bias": BASE["logit_bias"], "temperature": 0}
    assert text_of(server.json(COMPLETIONS, common | theirs)) == text_of(
        server.json(COMPLETIONS, common | ours)
    )
