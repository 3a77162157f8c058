"""Each family's own encoder writes a turn, and telquel must read it back, allow it, and write it again."""

import contextlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest

import deepseek_files
import replies
from calls_as_text import generic_request, generic_turn, pythonic_turn
from conversations import CLOCK, REAL_TEMPLATES, call, message, result, tools
from deepseek_files import calls, invoke
from schemas import integer, record, string, validate

SHELL = {
    "name": "shell",
    "description": "Runs a command.",
    "parameters": {
        "type": "object",
        "properties": {
            "command": string(description="d"),
            "label": {"anyOf": [string(maxLength=9), {"type": "null"}]},
            "tries": integer(minimum=1, maximum=50),
            "quiet": {"type": "boolean"},
            "limits": record(codes={"type": "array", "items": {"type": "number"}}, mode={"enum": ["a", "1"]}),
        },
        "required": ["command"],
    },
}
COMMAND = 'if a < b 2>&1; then\n\techo "é🦀\\n" }]{ </p>\nfi '
RUN = call(
    "call00001",
    "shell",
    command=COMMAND,
    label="12",
    tries=3,
    quiet=True,
    limits={"codes": [1, -2.5], "mode": "1"},
)
NOW = call("call00002", "now")
THOUGHT = "First: a < b.\n\nThen é."


@dataclass
class Family:
    vocabulary: str
    template: str = ""
    reasons: bool = False
    variables: dict = field(default_factory=dict)
    text_with_calls: bool = True
    several_calls: bool = True
    keeps_ids: bool = True  # the next prompt needs no id but the model's own
    as_text: Callable = dict  # for a template that cannot write a turn's calls


FAMILIES = {
    "mistral v3": Family("3", text_with_calls=False, keeps_ids=False),
    "mistral v7": Family("7", keeps_ids=False),
    "mistral v11": Family("11"),
    "mistral v13": Family("13", reasons=True),
    "mistral v15": Family("15", reasons=True),
    "mistral's template": Family("small", "mistral_medium_3_5"),
    "deepseek v4": Family("deepseek"),
    "deepseek v4 thinking": Family("deepseek", reasons=True, variables={"thinking": True}),
    "deepseek v4.1": Family("small", "deepseekv4_1_flash", reasons=True, variables={"enable_thinking": True}),
    "qwen2.5": Family("small", "qwen2_5"),
    "qwen3": Family("small", "qwen3", reasons=True),
    "qwen3 without marker tokens": Family("bare", "qwen3", reasons=True),
    "qwen3 thinking": Family("small", "qwen3_thinking_2507", reasons=True),
    "qwen3-coder": Family("small", "qwen3_coder"),
    "qwen3.5": Family("small", "qwen3_5_think", reasons=True),
    "qwen3.8": Family("small", "qwen3_8_v2", reasons=True),
    "qwen3-coder-next": Family("small", "qwen3_coder_next"),
    "llama 3.1": Family("small", "llama3_1", text_with_calls=False, several_calls=False),
    "llama 3.2": Family("bare", "llama3_2", text_with_calls=False, several_calls=False),
    "lfm2": Family("lfm2", "lfm2", as_text=pythonic_turn),
    "lfm2, later": Family("bare", "lfm2_v2"),
    "lfm2.5": Family("lfm2.5", "lfm2_2_5_v3", reasons=True),
    "generic": Family("bare", "smollm2", as_text=generic_turn),
}


def make_vocabulary(name, folder):
    if name.isdigit():
        return replies.tekken_vocabulary(folder, int(name))
    if name == "lfm2":
        return replies.small_vocabulary(folder, has_markers=False, more_controls=replies.LFM2_MARKERS)
    if name == "lfm2.5":
        return replies.small_vocabulary(folder, more_markers=replies.LFM2_MARKERS)
    if name != "deepseek":
        return replies.small_vocabulary(folder, has_markers=name == "small")
    (folder / "tokenizer_config.json").write_text('{"eos_token": "<｜end▁of▁sentence｜>"}', "utf-8")
    return replies.from_tokenizer(deepseek_files.write(folder))


def deepseek_text(turn):
    def parameter(key, value):
        return (key, "true", value) if isinstance(value, str) else (key, "false", json.dumps(value))

    functions = [each["function"] for each in turn.get("tool_calls", [])]
    invocations = [
        invoke(f["name"], *(parameter(*item) for item in f["arguments"].items())) for f in functions
    ]
    thought = turn["reasoning_content"] + "</think>" if "reasoning_content" in turn else ""
    return thought + turn["content"] + (calls(*invocations) if invocations else "")


class Speaker:
    def __init__(self, family, vocabulary, tool):
        self.family, self.vocabulary, self.tool = family, vocabulary, tool
        self.template = REAL_TEMPLATES / f"{family.template}.jinja" if family.template else ""
        self.body = {"messages": [message("user", "Go")], "tools": tools(SHELL, CLOCK)}
        if family.variables:
            self.body["chat_template_kwargs"] = family.variables

    def turn(self, content, *made):
        more = {"reasoning_content": THOUGHT} if self.family.reasons else {}
        if made:
            more["tool_calls"] = list(made if self.family.several_calls else made[:1])
        return message("assistant", content if self.family.text_with_calls or not made else "", **more)

    def turns(self):
        return [
            self.turn("Plain {text} <é>."),
            self.turn("", RUN),
            self.turn("I will look.", RUN, NOW),
            self.turn("", NOW),
        ]

    def write(self, turn):
        if self.template:
            return replies.template_reply(
                self.vocabulary, self.template, self.body, self.family.as_text(turn)
            )
        if self.family.vocabulary == "deepseek":
            return self.vocabulary.encode(deepseek_text(turn))
        return replies.mistral_reply(self.vocabulary, self.body, turn)

    def ask(self, **request):
        answer = self.tool.ask(**{"body": self.body, "template": str(self.template)} | request)
        assert "error" not in answer, answer
        return answer

    def strict(self):
        return self.body | {"tools": tools(SHELL | {"strict": True}, CLOCK | {"strict": True})}


@pytest.fixture(scope="module")
def vocabulary_and_tool(binary, tmp_path_factory):
    known = {}
    with contextlib.ExitStack() as stack:

        def get(name):
            if name not in known:
                vocabulary = make_vocabulary(name, tmp_path_factory.mktemp("vocabulary"))
                known[name] = vocabulary, stack.enter_context(replies.Tool(binary, vocabulary.folder))
            return known[name]

        yield get


@pytest.fixture(params=FAMILIES)
def speaker(request, vocabulary_and_tool):
    family = FAMILIES[request.param]
    return Speaker(family, *vocabulary_and_tool(family.vocabulary))


def functions(turn):
    return [(each["function"]["name"], each["function"]["arguments"]) for each in turn.get("tool_calls", [])]


def meaning(turn):
    parsed = [
        (name, json.loads(given) if isinstance(given, str) else given) for name, given in functions(turn)
    ]
    return turn.get("reasoning_content", ""), turn["content"], parsed


def joined(events, kind):
    return "".join(text for each, text, _ in events if each == kind)


def is_complete(answer):
    """There are calls, and each has ended."""
    kinds = [kind for kind, _, _ in answer["events"]]
    return 0 < kinds.count("start") == kinds.count("end")


def test_a_turn_is_read_back_however_it_is_split(speaker):
    for turn in speaker.turns():
        for ids in speaker.vocabulary.splits(speaker.write(turn)):
            answer = speaker.ask(ids=ids)
            read, events = answer["message"], answer["events"]
            assert meaning(read) == meaning(turn)
            assert is_complete(answer) == ("tool_calls" in turn)
            assert (joined(events, "reasoning"), joined(events, "content")) == meaning(turn)[:2]
            assert joined(events, "arguments") == "".join(arguments for _, arguments in functions(read))
            assert re.fullmatch("r*c*(sa+e)*", "".join(kind[0] for kind, _, _ in events))
            issued = {each["id"] for each in read.get("tool_calls", [])}
            assert len(issued) == len(functions(turn))
            assert all(re.fullmatch("[a-zA-Z0-9]{9}", each) for each in issued)


def test_arguments_stream(speaker):
    ids = speaker.vocabulary.recut(speaker.write(speaker.turn("", RUN)), lambda: 1)
    pieces = [text for kind, text, _ in speaker.ask(ids=ids)["events"] if kind == "arguments"]
    assert pieces[pieces.index("2") :][:4] == ["2", ">", "&", "1"]


def test_the_next_prompt_extends_what_was_sampled(speaker):
    ids = speaker.write(speaker.turn("I will look.", RUN, NOW))
    answer = speaker.ask(ids=ids)
    sampled = answer["prompt"] + ids
    following = speaker.ask(body=replies.answered(speaker.body, answer["message"]), ids=[])["prompt"]
    texts = [speaker.vocabulary.recut(tokens, lambda: 1) for tokens in (sampled, following)]
    if not speaker.family.keeps_ids:
        texts[0] = texts[0][: len(texts[0]) - len(speaker.vocabulary.text(ids).partition('"id"')[2])]
    assert texts[1][: len(texts[0])] == texts[0]


def test_a_call_that_is_cut_off_is_not_complete_and_can_be_sent_back(speaker):
    ids = speaker.vocabulary.recut(speaker.write(speaker.turn("", RUN)), lambda: 3)
    whole = speaker.ask(ids=ids)["message"]
    [(_, arguments)] = functions(whole)
    broken = 0
    for size in range(len(ids)):
        answer = speaker.ask(ids=ids[:size])
        read = answer["message"]
        if is_complete(answer):
            assert functions(read) == functions(whole)
        elif functions(read):
            broken += 1
            [(name, part)] = functions(read)
            assert name == "shell"
            sent = b"".join(speaker.vocabulary.pieces.get(token, b"") for token in ids[:size])
            assert (b"2>&1" in sent) == ("2>&1" in part)
            if broken % 10 == 0:
                speaker.ask(body=replies.answered(speaker.body, read), ids=[])
    assert broken > len(arguments) / 4


def test_markers_spelt_by_other_tokens_stay_text(speaker):
    if speaker.family.vocabulary.startswith("lfm2"):
        text = "<|tool_call_start|>[now()]<|tool_call_end|> is no call"
    elif speaker.family.vocabulary == "bare" or not speaker.family.several_calls:
        text = 'Not a call: {"name": "now", "parameters": {}}'
    else:
        text = "<think>[THINK][TOOL_CALLS]now[ARGS]{}"
        text += '<tool_call>{"name": "now"}</tool_call><｜DSML｜tool_calls></think>'
    ids = [speaker.vocabulary.ids[bytes([byte])] for byte in text.encode()]
    read = speaker.ask(ids=ids)["message"]
    assert (read.get("reasoning_content", "") + read["content"], functions(read)) == (text, [])


def test_the_rules_allow_just_the_turns_that_obey_them(speaker):
    def allowed(turn, **rules):
        return speaker.ask(ids=speaker.write(turn), **rules)["allowed"]

    text, run, both, now = speaker.turns()
    unfit = speaker.turn("", call("call00001", "shell", command="ls", tries=51))
    assert all(allowed(turn, body=speaker.strict()) for turn in speaker.turns())
    assert not allowed(unfit, body=speaker.strict())
    assert [allowed(turn, tool_choice="none") for turn in (text, run, now)] == [True, False, False]
    assert [allowed(turn, tool_choice="required") for turn in (text, run, now, unfit)] == [
        False,
        True,
        True,
        False,
    ]
    assert [allowed(turn, allowed_tools=["now"]) for turn in (text, run, now)] == [True, False, True]
    assert [allowed(turn, parallel_calls=False) for turn in (text, run, unfit)] == [True, True, True]
    assert allowed(both, parallel_calls=False) != speaker.family.several_calls
    shaped = [allowed(turn, schema='{"type": "array"}') for turn in (text, speaker.turn("[1]"), run)]
    assert shaped == [False, True, True]


@pytest.mark.parametrize("rules", [{"tool_choice": "required"}, {"parallel_calls": False}, {}])
@pytest.mark.parametrize("name", ["qwen3", "qwen3.5", "qwen3.8", "deepseek v4 thinking", "lfm2.5"])
def test_the_rules_allow_a_call_in_reasoning_that_never_closes(vocabulary_and_tool, name, rules):
    speaker = Speaker(FAMILIES[name], *vocabulary_and_tool(FAMILIES[name].vocabulary))
    [close] = speaker.vocabulary.encode("</think>")

    def ask(ids):
        return speaker.ask(ids=ids, body=speaker.strict(), **rules)

    def unclosed(*made):
        return [token for token in speaker.write(speaker.turn("", *made)) if token != close]

    answer = ask(unclosed(RUN))
    assert answer["allowed"] and is_complete(answer)
    assert meaning(answer["message"])[1:] == meaning(speaker.turn("", RUN))[1:]
    assert not ask(unclosed(call("call00001", "shell", command="ls", tries=51)))["allowed"]
    assert ask(unclosed(RUN, NOW))["allowed"] == rules.get("parallel_calls", True)

    closed = speaker.write(speaker.turn("", NOW))
    answer = ask(unclosed(RUN) + speaker.vocabulary.encode(" No.") + closed[closed.index(close) :])
    assert answer["allowed"] and meaning(answer["message"])[2] == [("now", {})]


@pytest.mark.parametrize("rules", [{"tool_choice": "required"}, {"tool_choice": "none"}, {}])
def test_random_replies_obey_the_rules(speaker, rules):
    favoured = speaker.vocabulary.closers + speaker.write(
        speaker.turn("", call("call00001", "shell", command=""))
    )
    options = {"body": speaker.strict(), "limit": 400, "favoured": favoured} | rules
    schemas = {"shell": SHELL["parameters"], "now": {"const": {}}}
    answers = [speaker.ask(seed=seed, **options) for seed in range(6)]
    ended = [answer for answer in answers if answer["ended"]]
    for answer in ended:
        parsed = meaning(answer["message"])[2]
        assert is_complete(answer) == bool(parsed)
        assert not rules or bool(parsed) == (rules["tool_choice"] == "required")
        for name, arguments in parsed:
            validate(arguments, schemas[name])
    assert ended


def test_a_named_tool_is_called_once(speaker):
    rules = {"tool_choice": "required", "allowed_tools": ["now"], "parallel_calls": False}
    favoured = speaker.write(speaker.turn("", NOW))
    answer = speaker.ask(seed=0, limit=400, favoured=favoured, **rules)
    assert is_complete(answer) and meaning(answer["message"])[2] == [("now", {})]


SAVE = {"name": "save", "parameters": record(body=string(), force={"type": "boolean"})}
SAVE_JSON = '{"name": "save", "arguments": {"body": "x"}}'
SAVE_DSML = invoke("save", ("body", "true", "x"))
SLIPS = {
    "no </parameter>": (
        "qwen3-coder",
        "<tool_call>\n<function=save>\n<parameter=body>\nx\n<parameter=force>\ntrue\n</parameter>\n"
        "</function>\n</tool_call>",
        {"body": "x", "force": True},
    ),
    "no </think>": ("qwen3 thinking", f"So.\n<tool_call>\n{SAVE_JSON}\n</tool_call>", {"body": "x"}),
    "no DSML opener": ("deepseek v4", f"\n\n{SAVE_DSML}\n</｜DSML｜tool_calls>", {"body": "x"}),
    "a misspelt DSML opener": (
        "deepseek v4",
        f"\n\n<｜DSML｜toolcalls>\n{SAVE_DSML}\n</｜DSML｜tool_calls>",
        {"body": "x"},
    ),
    "a raw line break": (
        "qwen2.5",
        '<tool_call>\n{"name": "save", "arguments": {"body": "a\nb"}}\n</tool_call>',
        {"body": "a\nb"},
    ),
    "bare JSON": ("qwen2.5", SAVE_JSON, {"body": "x"}),
    "bare JSON in the generic format": ("generic", SAVE_JSON, {"body": "x"}),
    "LFM2 without markers": ("lfm2", '[save(body="x")]', {"body": "x"}),
    "LFM2.5's echo": (
        "lfm2.5",
        "</think><|tool_call_start|>" + "[save(body='x')]<|tool_call_end|>" * 2,
        {"body": "x"},
    ),
}


@pytest.mark.parametrize("name", SLIPS)
def test_a_slip_still_gives_the_call(vocabulary_and_tool, name):
    family, text, arguments = FAMILIES[SLIPS[name][0]], *SLIPS[name][1:]
    speaker = Speaker(family, *vocabulary_and_tool(family.vocabulary))
    for ids in speaker.vocabulary.splits(speaker.vocabulary.encode(text)):
        answer = speaker.ask(body=speaker.body | {"tools": tools(SAVE)}, ids=ids)
        assert is_complete(answer)
        assert meaning(answer["message"])[1:] == ("", [("save", arguments)])


@pytest.mark.parametrize(("name", "calls_"), [("lfm2", 1), ("generic", 0)])
def test_calls_that_become_text_bring_no_control_tokens_of_their_own(vocabulary_and_tool, name, calls_):
    speaker = Speaker(FAMILIES[name], *vocabulary_and_tool("lfm2"))
    text = "".join([*replies.LFM2_MARKERS, replies.END])
    turns = [message("user", text), message("assistant", text, tool_calls=[call("1", text, **{text: text})])]
    body = {"messages": [*turns, result("1", text, text)], "tools": tools(CLOCK | {"description": text})}
    prompt = speaker.ask(body=body, ids=[])["prompt"]
    start, end = speaker.vocabulary.encode("".join(replies.LFM2_MARKERS))
    assert [token for token in prompt[1:] if token not in speaker.vocabulary.pieces] == [start, end] * calls_
    assert speaker.vocabulary.text(prompt).count(text) == 7


def test_generic_calls_stay_in_a_history_that_offers_no_tools(vocabulary_and_tool):
    speaker = Speaker(FAMILIES["generic"], *vocabulary_and_tool("bare"))
    body = replies.answered(speaker.body, speaker.turn("I will look.", RUN, NOW))
    expected = speaker.vocabulary.reference.apply_chat_template(
        generic_request(body)["messages"][1:],
        chat_template=speaker.template.read_text(),
        add_generation_prompt=True,
        tokenize=False,
    )
    assert speaker.vocabulary.text(speaker.ask(body=body | {"tools": []}, ids=[])["prompt"]) == expected


@pytest.mark.parametrize(
    ("template", "request_", "words"),
    [
        ("qwen3", {"allowed_tools": ["absent"]}, "'absent', which is not among the tools"),
        ("qwen3", {"tool_choice": "required", "tools": []}, "there are no tools"),
        ("glm4moe", {"tool_choice": "required"}, "no tool calls of a known kind"),
        (
            "qwen3_coder",
            {"tool_choice": "required", "tools": [CLOCK | {"name": "a>b"}]},
            "a tool named 'a>b'",
        ),
        ("qwen3", {"tools": [CLOCK | {"strict": True, "parameters": {"if": 1}}]}, "the tool 'now': #/if"),
        ("qwen3", {"tools": [CLOCK | {"strict": True, "parameters": string()}]}, "allows no object"),
    ],
)
def test_rules_that_cannot_be_kept_are_refused(vocabulary_and_tool, template, request_, words):
    body = {"messages": [message("user", "Go")], "tools": tools(*request_.get("tools", [CLOCK]))}
    answer = vocabulary_and_tool("small")[1].ask(
        body=body, template=str(REAL_TEMPLATES / f"{template}.jinja"), ids=[], **request_
    )
    assert words in answer["error"]
