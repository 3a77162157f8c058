"""The published templates of Qwen3.5 and its relatives, against transformers, outside the server."""

import itertools
import json

import pytest

import qwen_files
from common import ids_of
from conversations import CLOCK, CONVERSATIONS, REAL_TEMPLATES, call, message, result, tools

TEMPLATES = ["qwen3_5_think", "qwen3_5_nothink", "qwen3_6", "qwen3_6_v2", "qwen3_8", "qwen3_8_v2"]
QUESTION = [message("user", "a")]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("qwen3_8")
    return folder, qwen_files.write_model(folder, "qwen3_8")


@pytest.fixture
def ours(telquel, model):
    def run(name, messages, offered=None, check=True, **variables):
        body = json.dumps({"messages": messages, "tools": offered, "chat_template_kwargs": variables})
        flags = ("--messages", "-", "--chat-template", REAL_TEMPLATES / f"{name}.jinja")
        done = telquel("tokenize", model[0], *flags, stdin=body, check=check)
        return ids_of(done) if check else done

    return run


@pytest.fixture
def theirs(model):
    def run(name, messages, offered=None, **variables):
        options = {"chat_template": qwen_files.template(name), "add_generation_prompt": True}
        return model[1].apply_chat_template(messages, offered, return_dict=False, **options, **variables)

    return run


@pytest.mark.parametrize("name", [*TEMPLATES, "qwen3_coder_next"])
def test_ids_equal_those_of_transformers(ours, theirs, name):
    old, new = CONVERSATIONS["a call"], CONVERSATIONS["parallel calls"]
    messages = [
        turn | {"reasoning_content": "Long ago."} if turn["role"] == "assistant" else turn
        for turn in old["messages"]
    ]
    messages += [message("assistant", "Welcome."), *new["messages"]]
    switches = [{}, *({key: on} for key in ("enable_thinking", "preserve_thinking") for on in (True, False))]
    for offered, variables in itertools.product((None, old["tools"] + new["tools"][:1]), switches):
        assert ours(name, messages, offered, **variables) == theirs(name, messages, offered, **variables)


@pytest.mark.parametrize(
    ("name", "given", "meant"),
    [
        ("qwen3_8", {"reasoning_effort": "minimal"}, {"reasoning_effort": "low"}),
        ("qwen3_8", {"reasoning_effort": "high"}, {"reasoning_effort": "xhigh"}),
        ("qwen3_8_v2", {"reasoning_effort": "max"}, {"reasoning_effort": "xhigh"}),
        ("qwen3_8", {"reasoning_effort": "none"}, {"enable_thinking": False}),
        ("qwen3_8", {"reasoning_effort": "none", "enable_thinking": True}, {"reasoning_effort": "low"}),
        ("mistral_medium_3_5", {"reasoning_effort": "minimal"}, {"reasoning_effort": "high"}),
        ("mistral_large_4", {"reasoning_effort": "none"}, {"reasoning_effort": "low"}),
        ("deepseekv4_1_flash", {"reasoning_effort": "xhigh"}, {"reasoning_effort": "max"}),
    ],
)
def test_a_refused_effort_becomes_the_nearest_level(ours, theirs, name, given, meant):
    with pytest.raises(Exception, match=r"reasoning.effort"):
        theirs(name, QUESTION, **given)
    assert ours(name, QUESTION, **given) == theirs(name, QUESTION, **meant)


def test_a_word_that_is_no_effort_gets_the_templates_own_error(ours):
    done = ours("qwen3_8", QUESTION, check=False, reasoning_effort="hgih")
    assert done.returncode == 1 and "Supported types are xhigh" in done.stderr


def test_the_library_maps_an_effort_too(model, theirs):
    import telquel

    loaded = telquel.Model(model[0])
    ids = loaded.tokenizer.encode_chat(QUESTION, variables={"reasoning_effort": "minimal"})
    reply = loaded.chat(QUESTION, variables={"reasoning_effort": "high"}, max_tokens=3)
    assert ids == theirs("qwen3_8", QUESTION, reasoning_effort="low")
    assert reply.message["reasoning_content"] and not reply.text


STEP = [message("assistant", "", tool_calls=[call("1", "now")]), result("1", "now", "noon")]
RULES, LATE = message("system", "Rules."), message("user", "Late.")
REFUSED = {
    "a late system message": ([*QUESTION, *STEP, LATE | {"role": "system"}], [*QUESTION, *STEP, LATE]),
    "a late developer message": ([*QUESTION, LATE | {"role": "developer"}], [*QUESTION, LATE]),
    "a first developer message": ([RULES | {"role": "developer"}, *QUESTION], [RULES, *QUESTION]),
    "a system message alone": ([LATE | {"role": "system"}], [LATE]),
    "calls without a question": ([RULES, *STEP], [RULES, message("user", ""), *STEP]),
}


@pytest.mark.parametrize("case", REFUSED)
@pytest.mark.parametrize("name", ["qwen3_5_think", "qwen3_6", "qwen3_8"])
def test_a_refused_history_is_mended(ours, theirs, name, case):
    given, tidy = REFUSED[case]
    with pytest.raises(Exception, match=r"must be at the beginning|Unexpected message role|No user query"):
        theirs(name, given, tools(CLOCK))
    assert ours(name, given, tools(CLOCK)) == theirs(name, tidy, tools(CLOCK))
