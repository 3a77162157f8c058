"""DeepSeek V4's chat format, with its real vocabulary and invented passages in the real file's syntax."""

import json

import pytest
from tokenizers import Tokenizer

import deepseek_files
from bench.checkpoints import write_checkpoint
from common import ids_of
from conversations import AWKWARD, CLOCK, SEARCH, WEATHER, call, message, result, tools
from deepseek_files import COMMON, DSML, ENCODER, FIRST_RELEASE, LATER_RELEASE, calls, invoke
from reference.cases import LLAMA

BOS, EOS = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"
USER, REMINDER = "<｜User｜>", "<｜latest_reminder｜>"
ANSWER, THINK = "<｜Assistant｜></think>", "<｜Assistant｜><think>"


def offer(*functions):
    schemas = "\n".join(json.dumps(function, ensure_ascii=False) for function in functions)
    opening = f'Write "<{DSML}tool_calls>" after <think>...</think>.'
    return f'\n\n# Gadgets — "all" of {{them}}\n\n{opening}\n{schemas}\n'


def results(*contents):
    return "\n\n".join(f"<tool_result>{content}</tool_result>" for content in contents)


def user(content, **more):
    return message("user", content, **more)


def reply(content, reasoning="", **more):
    return message("assistant", content, reasoning_content=reasoning, **more)


def request(*messages, **variables):
    return {"messages": messages, "chat_template_kwargs": variables}


HISTORY = (message("system", "S"), user("a"), reply("b", "r"), user("c"))
CUT_OFF = {"id": "3", "function": {"name": "search", "arguments": '{"query": "a'}}
PROMPTS = {
    "chat": (request(*HISTORY), f"S{USER}a{ANSWER}b{EOS}{USER}c{ANSWER}"),
    "a prefill": (
        request(user("a"), reply("b", "r", wo_eos=True), thinking=True),
        f"{USER}a{THINK}r</think>b",
    ),
    "a prefill of reasoning": (
        request(user("a"), reply("", "r", prefix=True), thinking=True),
        f"{USER}a{THINK}r",
    ),
    "thinking forgets earlier reasoning": (
        request(*HISTORY, reply("d", "s"), thinking=True),
        f"S{USER}a{ANSWER}b{EOS}{USER}c{THINK}s</think>d{EOS}",
    ),
    "reasoning kept on request": (
        request(*HISTORY, thinking_mode="thinking", drop_thinking=False),
        f"S{USER}a{THINK}r</think>b{EOS}{USER}c{THINK}",
    ),
    "reasoning kept with tools": (
        request(*HISTORY, enable_thinking=True) | {"tools": tools(WEATHER, CLOCK)},
        f"S{offer(WEATHER, CLOCK)}{USER}a{THINK}r</think>b{EOS}{USER}c{THINK}",
    ),
    "an effort turns thinking on": (
        request(user("a"), reasoning_effort="max"),
        f"Hardest.\n\n{USER}a{THINK}",
    ),
    "no effort": (request(user("a"), reasoning_effort="none"), f"{USER}a{ANSWER}"),
    "an effort in chat mode": (
        request(user("a"), reasoning_effort="max", thinking=False),
        f"{USER}a{ANSWER}",
    ),
    "a late system message is the user's, and neighbours are joined": (
        request(HISTORY[0], HISTORY[0], user("a"), reply("b"), reply("c"), user("d"), message("system", "T")),
        f"S\n\nS{USER}a{ANSWER}b\n\nc{EOS}{USER}d\n\nT{ANSWER}",
    ),
    "merged users": (
        request(user(AWKWARD), user(""), user("b")) | {"add_generation_prompt": False},
        f"{USER}{AWKWARD}\n\n\n\nb",
    ),
    "calls, and results in their order": (
        request(
            user("a"),
            reply(
                "b",
                tool_calls=[call("1", "search", query='é"\n', tags=[1.0, None]), call("2", "now"), CUT_OFF],
            ),
            result("3", "search", "third"),
            result("2", "now", "second"),
            user("between"),
            result("1", "search", "first"),
        )
        | {"tools": tools(SEARCH)},
        f"{offer(SEARCH)}{USER}a{ANSWER}b"
        + calls(
            invoke("search", ("query", "true", 'é"\n'), ("tags", "false", "[1.0, null]")),
            invoke("now"),
            invoke("search", ("arguments", "true", '{"query": "a')),
        )
        + f"{EOS}{USER}{results('first', 'second')}\n\nbetween\n\n{results('third')}{ANSWER}",
    ),
    "a reminder, and a developer with tools and a schema": (
        request(
            message("latest_reminder", "today"),
            message("developer", "d", tools=tools(CLOCK), response_format={"z": 1, "a": "é"}),
            thinking=True,
        ),
        f'{REMINDER}today{USER}d{offer(CLOCK)}\n\nShape:\n{{"z": 1, "a": "é"}}{THINK}',
    ),
    "thinking forgets an earlier developer": (
        request(message("developer", "d"), reply("b", "r"), user("c"), thinking=True),
        f"b{EOS}{USER}c{THINK}",
    ),
    "a turn's task is its first message's": (
        request(user("a", task="query"), result("1", "f", "r"), user("b"), user("c", task="title")),
        f"{USER}a\n\n{results('r')}{USER}b\n\nc{ANSWER}",
    ),
    "tasks": (
        request(
            user("a", task="action"),
            reply("b", "r", task="title"),
            reply("t"),
            thinking=True,
            drop_thinking=False,
        ),
        f"{USER}a{THINK}<｜action｜>b{EOS}<｜title｜>t{EOS}",
    ),
}


@pytest.fixture(scope="module")
def reference():
    return Tokenizer.from_file(str(deepseek_files.VOCABULARY))


@pytest.fixture
def folder(tmp_path):
    return deepseek_files.write(tmp_path)


@pytest.fixture
def tokenize(telquel, folder):
    return lambda body, *flags, **options: telquel(
        "tokenize", folder, "--messages", "-", *flags, stdin=json.dumps(body), **options
    )


@pytest.fixture
def render(tokenize):
    return lambda body, *flags: tokenize(body, "--print-prompt", *flags).stdout


@pytest.fixture
def encode(tokenize):
    return lambda body: ids_of(tokenize(body))


@pytest.fixture
def refusal(tokenize):
    def run(body):
        process = tokenize(body, check=False)
        assert (process.returncode, process.stdout) == (1, "")
        return process.stderr

    return run


@pytest.mark.parametrize("name", PROMPTS)
def test_prompt(render, encode, reference, name):
    body, expected = PROMPTS[name]
    assert render(body) == BOS + expected
    assert encode(body) == reference.encode(BOS + expected).ids


@pytest.mark.parametrize(
    ("source", "passages"),
    [
        (FIRST_RELEASE, {"high": "", "max": "Think hard.\nHarder.\n\n"}),
        (LATER_RELEASE, {"low": "", "high": "Think hard.\nHarder.\n\n", "max": "Hardest.\n\n"}),
    ],
    ids=["first", "later"],
)
def test_efforts_are_the_releases_own(render, refusal, folder, source, passages):
    (folder / ENCODER).write_text(source, "utf-8")
    for level, passage in passages.items():
        assert render([user("a")], "--reasoning-effort", level) == f"{BOS}{passage}{USER}a{THINK}"
    assert ", ".join(map(repr, sorted(passages))) in refusal(request(user("a"), reasoning_effort="medium"))


def test_flags_override_the_request(render):
    assert render(request(user("a"), thinking=True), "--thinking", "off").endswith(ANSWER)
    assert render(request(user("a"), enable_thinking=False), "--thinking", "on").endswith(THINK)


LITERALS = r'''
REASONING_EFFORT_PROMPTS = {
    'x': (u'\a\b\f\n\r\t\v\\\'\"#' "\0\101\1012\351 \xe9 \u5b57 \U0001F980 é\
        continued" r"\n\"" + R'\\'
        # between
        ) + \
        """"quoted" ""\"
 and '"""'', }
'''


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-8", "\r")])
def test_literals_are_read_as_python_reads_them(render, folder, encoding, newline):
    names = {}
    exec(LITERALS, names)
    (folder / ENCODER).write_text(COMMON + LITERALS, encoding, newline=newline)
    passage = names["REASONING_EFFORT_PROMPTS"]["x"]
    body = request(user("a"), reasoning_effort="x") | {"tools": tools(CLOCK)}
    assert render(body) == f"{BOS}{passage}{offer(CLOCK)}{USER}a{THINK}"


def test_markers_in_any_field_stay_text(encode, render, reference):
    markers = reference.get_added_tokens_decoder()

    def everywhere(text):
        function = {"name": text, "description": text}
        asked = {"function": {"name": text, "arguments": {text: text, "list": [text]}}}
        messages = (
            message("system", text, response_format={text: text}),
            message("latest_reminder", text),
            message("developer", text),
            reply(text, text, tool_calls=[asked]),
            result("", "", text),
            user(text),
        )
        return request(*messages, thinking=True) | {"tools": tools(function)}

    hostile = everywhere("".join(token.content for token in markers.values()))
    ids = encode(hostile)
    harmless = reference.encode(render(everywhere("a"))).ids
    assert [i for i in ids if i in markers] == [i for i in harmless if i in markers]
    assert reference.decode(ids, skip_special_tokens=False) == render(hostile)


def test_a_result_of_200000_repeats(encode, reference):
    text = "a".join(character * 200_000 for character in "7字 \n.") + "q" * 200_000
    expected = reference.encode(f"{BOS}{USER}{results(text)}{ANSWER}").ids
    assert encode([result("1", "f", text)]) == expected


def test_without_the_file_plain_chat_works(render, refusal, folder):
    (folder / ENCODER).unlink()
    for name in ("chat", "thinking forgets earlier reasoning"):
        assert render(PROMPTS[name][0]) == BOS + PROMPTS[name][1]
    assert f"tools comes from {folder / ENCODER}, which is missing" in refusal(
        request(user("a")) | {"tools": tools(CLOCK)}
    )
    assert f"effort comes from {folder / ENCODER}" in refusal(request(user("a"), reasoning_effort="max"))


def test_which_format_is_used(render, refusal, folder):
    history = [message("developer", "d"), message("latest_reminder", "r")]
    (folder / "chat_template.jinja").write_text("{{ messages | map(attribute='role') | join(' ') }}")
    assert render(history) == f"{BOS}{USER}d{ANSWER}{REMINDER}r"
    (folder / ENCODER).unlink()
    assert render(history) == "system system"
    assert "messages[0] has its own tools, response_format or task" in refusal([user("a", task="title")])
    (folder / "chat_template.jinja").unlink()
    (folder / "config.json").write_text('{"model_type": "deepseek_v41"}')
    assert "no chat template" in refusal(history)


@pytest.mark.parametrize(
    ("source", "error"),
    [
        (COMMON[: COMMON.index("{tool_schemas}")], "a string on line 10 is never closed"),
        (COMMON + "TOOLS_TEMPLATE = open('other').read()", "plain string named TOOLS_TEMPLATE"),
        (COMMON.replace("{{them}}", "{them}"), "unknown field '{them}'"),
    ],
    ids=["cut", "computed", "unknown field"],
)
def test_a_file_that_cannot_be_read_is_named(refusal, folder, source, error):
    (folder / ENCODER).write_text(source, "utf-8")
    complaint = refusal(request(user("a")) | {"tools": tools(CLOCK)})
    assert ENCODER in complaint
    assert error in complaint


@pytest.mark.parametrize(
    ("body", "error"),
    [
        (request(), "no messages"),
        (request(user("a"), thinking="yes"), "thinking must be true or false"),
        (request(user("a"), thinking_mode="deep"), "thinking_mode must be chat or thinking"),
        (request(user("a"), reasoning_effort=3), "reasoning_effort must be a string"),
        (request(user("a", task="User")), "no task 'User'"),
        (request(user("a", tools=tools(CLOCK))), "messages[0] has tools"),
    ],
)
def test_a_bad_request_is_refused(refusal, body, error):
    assert error in refusal(body)


@pytest.fixture
def model(folder, reference):
    config = LLAMA | {"vocab_size": reference.get_vocab_size(), "num_hidden_layers": 1}
    return write_checkpoint(config | {"tie_word_embeddings": True}, folder, dtype="BF16")


def test_run_sends_the_prompt(telquel, model, reference):
    flags = ("--chat", "--system", "S", "--reasoning-effort", "max", "--prompt", "a", "--max-tokens", "1")
    telquel("run", model, *flags, "--oracle", model / "oracle.jsonl")
    header = json.loads((model / "oracle.jsonl").read_text().splitlines()[0])
    assert header["prompt_ids"] == reference.encode(f"{BOS}Hardest.\n\nS{USER}a{THINK}").ids


def test_chat_keeps_unfinished_reasoning_apart_and_saves_its_mode(telquel, model, reference):
    flags = ("--thinking", "on", "--max-tokens", "3", "--temperature", "0")
    process = telquel("chat", model, *flags, stdin="a\n/save chat.json\nb\n", cwd=model)
    saved = json.loads((model / "chat.json").read_bytes())
    assert saved["chat_template_kwargs"] == {"enable_thinking": True}
    assert saved["messages"][1]["content"] == ""
    ids = reference.encode(f"{BOS}{USER}a{ANSWER}{EOS}{USER}b{THINK}").ids
    cold = telquel("run", model, *flags[2:], "--ids", ",".join(map(str, ids)))
    assert process.stdout == saved["messages"][1]["reasoning_content"] + "\n" + cold.stdout
