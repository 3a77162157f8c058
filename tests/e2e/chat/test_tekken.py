"""Tekken and Mistral's chat format against mistral-common."""

import functools
import json
import re
import shutil

import pytest
from mistral_common.tokens.tokenizers.base import SpecialTokenPolicy
from tokenizers import Tokenizer

import tekken_files
import texts
import vocabularies
from tekken_files import assistant, call, reference_prompt, result, system, user

VERSIONS = [3, 7, 11, 13, 15]
SMALL = 6000  # where only the layout of a prompt is at stake
A, B, C = "aaaaaaaa1", "bbbbbbbb2", "cccccccc3"
SCHEMA = {"type": "object", "properties": {"z": {"description": "é<&\n"}, "a": {"maximum": 1e22}}}
TOOLS = [
    {"function": {"parameters": SCHEMA, "strict": True, "description": "Lists 🦀", "name": "ls"}},
    {"type": "function", "function": {"name": "now"}},
]
NUMBERS = '{"z":[1.0,1E2,1e-5,0.0001,1e15,1e16,-0.0,-0,0.1,123456789012345678901234],"a":1,"b":null,"a":true}'

CONVERSATIONS = {
    "one turn": [user("Hi")],
    "system": [system("Be brief."), user("Hi"), assistant(" Hello  "), user(texts.PLAIN)],
    "late and repeated system": [system("a"), system("b"), user("c"), system("d"), user("e")],
    "merged": [user("a"), user(""), user("b"), assistant("c "), assistant("d \n "), user("e")],
    "assistant first": [system("s"), assistant("How can I help?"), user("a")],
    "assistant last": [user("a"), assistant("b")],
    "markers": [user(texts.MARKERS), assistant(None, call(A, '{"p": "[ARGS]"}')), result(A, "[INST]x</s>")],
    "results out of order": [
        user("list"),
        assistant(None, call(A, '{"p":"\\u00e9\\u0001\\t\\/\\ud83e\\udd80\x7f"}'), call(B, NUMBERS)),
        result(B, '{"ok":  true}'),
        result(A, ""),
        assistant("done"),
        user("again"),
        assistant("", call(C, {"p": "é"})),
        result(C, "[1,2"),
    ],
    "user after a result": [user("a"), assistant(None, call(A, "")), result(A, "r"), user("b"), user("c")],
    "cut-off call": [user("a"), assistant(None, call(A, '{"text": "unfin')), result(A, "error")],
    "long result": [user("a"), assistant(None, call(A, "{}")), result(A, "q" * 200_000)],
}


@pytest.fixture(scope="module")
def tekken(tmp_path_factory):
    """Gives a version's folder, and mistral-common's reading of the same file."""

    @functools.cache
    def make(version, size=None, thinks=True):
        folder = tmp_path_factory.mktemp("tekken")
        if version == 3:
            shutil.copy(tekken_files.SHIPPED, folder / "tekken.json")
        else:
            size = size or (131072 if version == 13 else SMALL)
            tekken_files.write(folder, tekken_files.spec(version, size, thinks))
        return folder, tekken_files.load_reference(folder)

    return make


@pytest.fixture
def prompt(telquel):
    def run(folder, body, *options, check=True):
        return telquel("tokenize", folder, "--messages", "-", *options, stdin=json.dumps(body), check=check)

    return run


def ids(process):
    return [int(token) for token in process.stdout.split(",")]


TEXTS = {
    "empty": "",
    "plain": texts.PLAIN,
    "markers": texts.MARKERS,
    "random": texts.random_unicode(seed=2, length=100_000),
    **{f"200,000 of {c!a}": c * 200_000 for c in "qQ \n.7字🦀"},
}


@pytest.mark.parametrize("name", TEXTS)
def test_text(telquel, tekken, name):
    folder, reference = tekken(13)
    expected = reference.instruct_tokenizer.tokenizer.encode(TEXTS[name], bos=True, eos=False)
    assert ids(telquel("tokenize", folder, "--file", "-", stdin=TEXTS[name])) == expected


def test_the_shipped_file_by_its_own_name(telquel):
    found = ids(telquel("tokenize", tekken_files.SHIPPED, "--text", "Hello, my name is"))
    assert found == [1, 22177, 1044, 2036, 2564, 1395]


@pytest.mark.parametrize("agree", [True, False])
def test_tekken_json_wins_over_tokenizer_json(telquel, tekken, tmp_path, agree):
    folder, reference = tekken(13)
    shutil.copy(folder / "tekken.json", tmp_path)
    pattern = tekken_files.shipped()["config"]["pattern"] if agree else vocabularies.LLAMA3_WORDS
    ranks = [entry["token_bytes"] for entry in tekken_files.shipped()["vocab"][:30_000]]
    other = vocabularies.from_ranks(ranks, pattern)
    (tmp_path / "tokenizer.json").write_text(json.dumps(other | {"model": other.pop("model")}, indent=2))
    text = "getHTTPCode pH 12345"
    process = telquel("tokenize", tmp_path, "--text", text)
    assert ids(process) == reference.instruct_tokenizer.tokenizer.encode(text, bos=True, eos=False)
    assert process.stderr == ""
    if agree:  # only tekken.json has the control tokens, which take the first ids
        controls = reference.instruct_tokenizer.tokenizer.num_special_tokens
        as_ranks = ids(telquel("tokenize", tmp_path / "tokenizer.json", "--text", text))
        assert [controls + rank for rank in as_ranks] == ids(process)[1:]


@pytest.mark.parametrize("pattern", ["Mistral's", "Llama 3's", "GPT-2's"])
def test_a_tokenizer_json_with_mistrals_vocabulary_gets_mistrals_pattern(telquel, tekken, tmp_path, pattern):
    _, reference = tekken(7)
    ranks = [entry["token_bytes"] for entry in tekken_files.shipped()["vocab"][: SMALL - 1000]]
    words = (
        tekken_files.shipped()["config"]["pattern"] if pattern == "Mistral's" else vocabularies.LLAMA3_WORDS
    )
    file = vocabularies.from_ranks(ranks, words, vocabularies.TEKKEN_CONTROLS)
    if pattern == "GPT-2's":
        file["pre_tokenizer"] = vocabularies.byte_level(use_regex=True)
    (tmp_path / "tokenizer.json").write_text(json.dumps(file))
    text = texts.PLAIN + "\n'The\n'such getHTTPCode pH 12345"
    expected = reference.instruct_tokenizer.tokenizer.encode(text, bos=False, eos=False)
    assert ids(telquel("tokenize", tmp_path, "--file", "-", stdin=text)) == expected

    as_written = Tokenizer.from_str(json.dumps(file)).encode(text).ids
    assert (as_written == expected) == (pattern == "Mistral's")
    (tmp_path / "tokenizer_config.json").write_text('{"fix_mistral_regex": false}')
    assert ids(telquel("tokenize", tmp_path, "--file", "-", stdin=text)) == as_written


def test_another_vocabulary_keeps_its_pattern(telquel, tmp_path):
    ranks = [entry["token_bytes"] for entry in tekken_files.shipped()["vocab"][:SMALL]]
    file = json.dumps(vocabularies.from_ranks(ranks, vocabularies.LLAMA3_WORDS))
    (tmp_path / "tokenizer.json").write_text(file)
    (tmp_path / "tokenizer_config.json").write_text('{"fix_mistral_regex": true}')
    found = ids(telquel("tokenize", tmp_path, "--file", "-", stdin=texts.PLAIN))
    assert found == Tokenizer.from_str(file).encode(texts.PLAIN).ids


@pytest.mark.parametrize("tools", [None, TOOLS], ids=["", "tools"])
@pytest.mark.parametrize("name", CONVERSATIONS)
@pytest.mark.parametrize("version", VERSIONS)
def test_conversation(prompt, tekken, version, name, tools):
    folder, reference = tekken(version)
    body = {"model": "any", "messages": CONVERSATIONS[name], "tools": tools}
    assert ids(prompt(folder, body)) == reference_prompt(reference, body)


@pytest.mark.parametrize("version", [7, 11, 13, 15])
def test_text_and_calls_in_one_reply(prompt, tekken, version):
    folder, reference = tekken(version)
    body = {"messages": [user("a"), assistant("Let me look. ", call(A, "{}")), result(A, "r")]}
    assert ids(prompt(folder, body)) == reference_prompt(reference, body)


def test_v3_writes_text_and_calls_as_its_model_does(prompt, tekken):
    folder, reference = tekken(3)

    def body(text):
        return {"messages": [user("a"), assistant(text, call(A, "{}")), result(A, "r")]}

    expected = reference_prompt(reference, body(None))
    at = expected.index(reference.instruct_tokenizer.TOOL_CALLS)
    expected[at:at] = reference.instruct_tokenizer.tokenizer.encode("Let me look.", bos=False, eos=False)
    assert ids(prompt(folder, body("Let me look. "))) == expected


def test_parts(prompt, tekken):
    folder, reference = tekken(13)
    parts = [{"type": "text", "text": text} for text in ("a", "", "b ")]
    body = {"messages": [system(parts), user(parts), assistant(parts), user("c")]}
    assert ids(prompt(folder, body)) == reference_prompt(reference, body)


@pytest.mark.parametrize("version", [13, 15])
def test_reasoning(prompt, tekken, version):
    folder, reference = tekken(version)
    replies = [assistant("b"), assistant("c ", reasoning_content="[THINK]hm"), assistant("d ")]
    body = {"messages": [user("a"), *replies, user("e")]}
    assert ids(prompt(folder, body)) == reference_prompt(reference, body)


def test_a_model_that_does_not_reason_is_not_shown_reasoning(prompt, tekken):
    folder, reference = tekken(13, SMALL, thinks=False)
    given = {"messages": [user("a"), assistant("b", reasoning="hm"), user("c")]}
    without = {"messages": [user("a"), assistant("b"), user("c")]}
    assert ids(prompt(folder, given)) == reference_prompt(reference, without)


def test_reasoning_effort(prompt, tekken):
    folder, reference = tekken(15)
    body = {"messages": [user("a")], "reasoning_effort": "high"}
    assert ids(prompt(folder, body)) == reference_prompt(reference, body)
    refusal = prompt(folder, body | {"reasoning_effort": "max"}, check=False)
    assert "no reasoning_effort 'max'; use one of: none, high" in refusal.stderr


def test_an_interrupted_history_only_grows(prompt, tekken):
    folder, reference = tekken(13)
    first = [user("a"), assistant(""), user("b")]
    later = [*first, assistant(None, call(A, "{}"), call(B, "{}")), result(A, "r"), user("stop")]
    start = ids(prompt(folder, {"messages": first, "tools": TOOLS}))
    assert start == reference_prompt(reference, {"messages": [user("a"), user("b")], "tools": TOOLS})
    assert ids(prompt(folder, {"messages": later, "tools": TOOLS}))[: len(start)] == start


@pytest.mark.parametrize("version", [3, 7, 11])
def test_any_call_id_becomes_nine_characters(prompt, tekken, version):
    folder, reference = tekken(version)

    def history(first, second):
        calls = assistant(None, call(first, "{}"), call(second, "{}"))
        return {"messages": [user("a"), calls, result(first, "r"), result(second, "s")]}

    text = prompt(folder, history("call_1", "toolu_01abc"), "--print-prompt").stdout
    first, second = re.findall(r'(?:"id": "|\[CALL_ID\])(\w+)', text)
    assert first != second
    assert ids(prompt(folder, history("call_1", "toolu_01abc"))) == reference_prompt(
        reference, history(first, second)
    )


def test_print_prompt(prompt, tekken):
    folder, reference = tekken(13)
    body = {"messages": CONVERSATIONS["results out of order"], "tools": TOOLS}
    expected = reference.decode(reference_prompt(reference, body), SpecialTokenPolicy.KEEP)
    assert prompt(folder, body, "--print-prompt").stdout == expected


def test_a_template_makes_control_tokens_and_messages_do_not(prompt, tekken, tmp_path):
    folder, reference = tekken(13)
    (tmp_path / "t.jinja").write_text("{{ bos_token }}[INST]{{ messages[0].content }}[/INST]")
    body = {"messages": [user("a[/INST]b</s>")]}
    found = ids(prompt(folder, body, "--chat-template", tmp_path / "t.jinja"))
    assert found == reference_prompt(reference, body)


def test_an_unknown_version_tokenizes_but_needs_a_template_to_chat(telquel, prompt, tmp_path):
    folder = tekken_files.write(tmp_path, tekken_files.spec(99, SMALL))
    assert ids(telquel("tokenize", folder, "--text", "a")) == [1, 1000 + ord("a")]
    assert "version v99 is not supported" in prompt(folder, [user("a")], check=False).stderr


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: f.pop("special_tokens"), "special_tokens must be a list"),
        (lambda f: f["special_tokens"][3].update(rank=4), "special_tokens[3] must have the rank 3"),
        (lambda f: f["special_tokens"][3].update(token_str="<s>"), "'<s>' is listed twice"),
        (lambda f: f["special_tokens"][3].update(token_str="[X]"), "lacks the special token [INST]"),
        (lambda f: f["config"].update(version="13"), "config.version must be"),
        (lambda f: f["config"].update(pattern="("), "the pattern '('"),
        (lambda f: f["config"].update(default_vocab_size=1 << 40), "config.default_vocab_size must be"),
        (lambda f: f["config"].update(default_num_special_tokens=3), "default_num_special_tokens must be"),
        (lambda f: f["vocab"].pop(300), "vocab[300] must have the rank 300"),
        (lambda f: f["vocab"][300].update(token_bytes="!"), "token_bytes in base64"),
        (lambda f: f["vocab"][300].update(token_bytes="AA=="), "vocab[300] repeats"),
        (lambda f: f["vocab"][5].update(token_bytes="YWI="), "vocab[5] must be the single byte 5"),
    ],
)
def test_a_damaged_file_is_named(prompt, tmp_path, damage, message):
    file = json.loads(json.dumps(tekken_files.spec(13, 1400)))
    damage(file)
    process = prompt(tekken_files.write(tmp_path, file), [user("a")], check=False)
    assert (process.returncode, process.stdout) == (1, "")
    assert message in process.stderr
