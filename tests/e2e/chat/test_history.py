"""Histories that agents send and templates refuse. The tidy form of each is spelt out."""

import json
import re

import pytest

import replies
from conversations import CLOCK, REAL_TEMPLATES, call, message, result, tools


def user(text):
    return message("user", text)


def reply(text, *calls):
    return message("assistant", text, **({"tool_calls": list(calls)} if calls else {}))


NOW, LATER = call("call00001", "now"), call("call00002", "now", zone="UTC")
NOON, NIGHT = result("call00001", "now", "noon"), result("call00002", "now", "night")
CUT_OFF = NOW | {"function": {"name": "now", "arguments": '{"zone": "U'}}
STRAY = result("call00009", "now", "dawn")
NO_RESULT = {"content": "No result was returned for this call."}
ARRIVED = user("The result of an earlier call has arrived, and is shown after that call.")
CASES = {
    "two questions": ("mistral_medium_3_5", [user("a"), user("b")], [user("a\n\nb")]),
    "two replies": (
        "gemma3",
        [user("a"), reply("b"), reply("c"), user("d")],
        [user("a"), reply("b\n\nc"), user("d")],
    ),
    "an empty reply": ("mistral_medium_3_5", [user("a"), reply(""), user("b")], [user("a\n\nb")]),
    "a greeting": ("gemma3", [reply("a"), user("b")], [user(""), reply("a"), user("b")]),
    "a question after a result": (
        "strict",
        [user("a"), reply("", NOW), NOON, user("b")],
        [user("a"), reply("", NOW), NOON, reply("Understood."), user("b")],
    ),
    "a question after a call": (
        "strict",
        [user("a"), reply("", NOW), user("b")],
        [user("a"), reply("", NOW), reply("Understood."), user("b")],
    ),
    "a late system message": (
        "qwen3_5_think",
        [message("system", "s"), user("a"), reply("b"), message("developer", "t"), user("c")],
        [message("system", "s"), user("a"), reply("b"), user("t"), user("c")],
    ),
    "two system messages": (
        "qwen3_5_think",
        [message("system", "s"), message("system", "t"), user("a")],
        [message("system", "s\n\nt"), user("a")],
    ),
    "no system role": ("gemma", [message("system", "s"), user("a")], [user("s\n\na")]),
    "broken arguments": (
        "qwen3_coder",
        [user("a"), reply("", CUT_OFF), NOON],
        [user("a"), reply("", call("call00001", "now", arguments='{"zone": "U')), NOON],
    ),
    "a call without a result": (
        "qwen3_coder",
        [user("a"), reply("", NOW, LATER), NIGHT],
        [user("a"), reply("", NOW, LATER), NOON | NO_RESULT, NIGHT],
    ),
    "results out of order": (
        "qwen3_coder",
        [user("a"), reply("", NOW, LATER), NIGHT, NOON],
        [user("a"), reply("", NOW, LATER), NOON, NIGHT],
    ),
    "results out of order around a question": (
        "qwen3_coder",
        [user("a"), reply("", NOW, LATER), NIGHT, user("b"), NOON],
        [user("a"), reply("", NOW, LATER), NOON, user("b"), NIGHT],
    ),
    "a result after the next call": (
        "qwen3_coder",
        [user("a"), reply("", NOW), user("b"), reply("", LATER), NOON, NIGHT],
        [user("a"), reply("", NOW), NOON, user("b"), reply("", LATER), NIGHT],
    ),
    "a late result, and none for the next call": (
        "qwen3_coder",
        [user("a"), reply("", NOW), user("b"), reply("", LATER), NOON],
        [user("a"), reply("", NOW), NOON, user("b"), reply("", LATER), NIGHT | NO_RESULT],
    ),
    "a late result after words": (
        "qwen3_coder",
        [user("a"), reply("", NOW), user("b"), reply("c"), NOON],
        [user("a"), reply("", NOW), NOON, user("b"), reply("c"), ARRIVED],
    ),
    "a reply to a late result": (
        "qwen3_coder",
        [user("a"), reply("", NOW), user("b"), reply("c"), NOON, reply("d"), user("e")],
        [user("a"), reply("", NOW), NOON, user("b"), reply("c"), ARRIVED, reply("d"), user("e")],
    ),
    "late results beside one of no call": (
        "qwen3_coder",
        [user("a"), reply("", NOW, LATER), STRAY, reply("b"), NOON, NIGHT],
        [user("a"), reply("", NOW, LATER), NOON, NIGHT, STRAY, reply("b"), ARRIVED],
    ),
    "an id that every turn uses": (
        "qwen3_coder",
        [user("a"), reply("", NOW), user("b"), reply("", NOW), NOON],
        [user("a"), reply("", NOW), user("b"), reply("", NOW), NOON],
    ),
    "two calls at once": (
        "llama3_1",
        [user("a"), reply("", NOW, LATER), NIGHT, NOON],
        [user("a"), reply("", NOW), NOON, reply("", LATER), NIGHT],
    ),
}
# Like Devstral's, it counts only the turns in words, and like Mistral Nemo's it checks ids.
STRICT = """{{ tools | tojson }}{% set turns = namespace(count=0) %}{% for m in messages %}
{% if m.role == 'user' or (m.role == 'assistant' and not m.tool_calls) %}
{% if (m.role == 'user') != (turns.count % 2 == 0) %}{{ raise_exception('must alternate') }}{% endif %}
{% set turns.count = turns.count + 1 %}{% endif %}
{% for c in m.tool_calls or [] %}{% if c.id | length != 9 %}{{ raise_exception('bad id') }}{% endif %}
id={{ c.id }};{{ c.function.arguments | tojson }}{% endfor %}
{% if m.tool_call_id %}id={{ m.tool_call_id }};{% endif %}{{ m.role }}: {{ m.content }};{% endfor %}"""


def tools_for(template):
    return None if template.name.startswith("gemma") else tools(CLOCK)  # Gemma's have no place for tools


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    (folder / "strict.jinja").write_text(STRICT)
    return replies.small_vocabulary(folder)


@pytest.fixture
def render(telquel, vocabulary):
    def run(template, messages):
        body = json.dumps({"messages": messages, "tools": tools_for(template)})
        flags = ("--messages", "-", "--print-prompt", "--chat-template", template)
        return telquel("tokenize", vocabulary.folder, *flags, stdin=body).stdout

    return run


@pytest.mark.parametrize("name", CASES)
def test_a_refused_history_is_mended(render, vocabulary, name):
    template, given, tidy = CASES[name]
    file = (vocabulary.folder if template == "strict" else REAL_TEMPLATES) / f"{template}.jinja"

    def apply(messages):
        options = {"tools": tools_for(file), "add_generation_prompt": True, "tokenize": False}
        return vocabulary.reference.apply_chat_template(messages, chat_template=file.read_text(), **options)

    assert render(file, given) == apply(tidy)


@pytest.mark.parametrize("odd", [[user("a"), user("b")], [user("a"), reply("", NOW), NOON, user("b")]])
def test_a_history_is_mended_the_same_way_on_every_turn(render, vocabulary, odd):
    template = vocabulary.folder / "strict.jinja"
    assert render(template, [*odd, reply("c"), *odd]).startswith(render(template, odd))


def test_any_id_is_accepted_and_mapped_the_same_way_on_every_turn(render, vocabulary):
    history, prompts = [user("a")], []
    for given in ("call_1", "toolu_01abc", "aB3dE6gH9"):
        history += [reply("", call(given, "now")), result(given, "now", "noon")]
        prompts.append(render(vocabulary.folder / "strict.jinja", history))
    assert prompts[2].startswith(prompts[1]) and prompts[1].startswith(prompts[0])
    ids = re.findall("id=([a-zA-Z0-9]{9});", prompts[2])
    assert ids[::2] == ids[1::2]
    assert len(set(ids)) == 3 and ids[-1] == "aB3dE6gH9"
