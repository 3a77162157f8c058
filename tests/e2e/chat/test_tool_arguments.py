"""The arguments of tool calls under constrained decoding, in each call format."""

import itertools

import pytest
import test_structured_output

import replies
from conversations import REAL_TEMPLATES, call, message, tools
from schemas import (
    integer,
    parse,
    record,
    string,
    unique,
    validate,
)

vocabulary, tool = test_structured_output.vocabulary, test_structured_output.tool


class Caller:
    """Forces a call of the tool `read`, in the format of one template."""

    def __init__(self, tool, vocabulary, template):
        self.tool, self.vocabulary, self.template = tool, vocabulary, REAL_TEMPLATES / f"{template}.jinja"

    def write(self, **arguments):
        body = {"messages": [message("user", "Go")], "tools": tools({"name": "read", "parameters": {}})}
        turn = message("assistant", "", tool_calls=[call("call00001", "read", **arguments)])
        return replies.template_reply(self.vocabulary, self.template, body, turn)

    def ask(self, parameters, strict=False, others=(), **request):
        offered = tools(*others, {"name": "read", "parameters": parameters, "strict": strict})
        body = {"messages": [message("user", "Go")], "tools": offered}
        return self.tool.ask(body=body, template=str(self.template), tool_choice="required", **request)

    def allows(self, parameters, **arguments):
        return self.ask(parameters, ids=self.write(**arguments))["allowed"]


def arguments_of(answer):
    return [parse(each["function"]["arguments"]) for each in answer["message"]["tool_calls"]]


@pytest.fixture(params=["qwen2_5", "qwen3_coder", "deepseekv4_1_flash"])
def caller(request, tool, vocabulary):
    return Caller(tool, vocabulary, request.param)


@pytest.mark.parametrize("strict", [False, True])
def test_arguments_come_in_any_order_and_each_once(caller, strict):
    lines = {
        "properties": {"end_line": integer(), "start_line": integer(), "path": string()},
        "required": ["path"],
    }
    for arguments in itertools.permutations({"end_line": 9, "start_line": 3, "path": "a"}.items()):
        answer = caller.ask(lines, strict, ids=caller.write(**dict(arguments)))
        assert answer["allowed"]
        assert arguments_of(answer) == [dict(arguments)]
    assert not caller.ask(lines, strict, ids=caller.write(start_line=3))["allowed"]


@pytest.mark.parametrize("parameters", [{"properties": {"a": string(), "b": string()}}, {"type": "object"}])
def test_an_argument_cannot_come_twice(caller, vocabulary, parameters):
    ids = vocabulary.recut(caller.write(a="x", b="x"), lambda: 1)
    other = vocabulary.recut(caller.write(a="x", c="x"), lambda: 1)
    twice = [each if each == same else vocabulary.ids[b"a"] for each, same in zip(ids, other, strict=True)]
    assert [caller.ask(parameters, ids=each)["allowed"] for each in (ids, twice)] == [True, False]


def test_a_forced_tool_with_unique_items_is_called(caller, vocabulary):
    parameters = record(tags=unique(string(maxLength=1), minItems=2))
    assert [caller.allows(parameters, tags=["a", last]) for last in "ba"] == [True, False]
    favoured = vocabulary.closers + caller.write(tags=[])
    answers = [
        caller.ask(parameters, seed=seed, limit=600, favoured=favoured, parallel_calls=False)
        for seed in range(4)
    ]
    for answer in answers:
        assert answer["ended"]
        [arguments] = arguments_of(answer)
        validate(arguments, parameters)


@pytest.mark.parametrize(
    "broken",
    [
        {"$dynamicRef": "#a"},
        {"$ref": "other.json"},
        {"type": "str", "required": True},
        "string",
        string(pattern=r"(a)\1"),
        string(pattern="(" * 5000),
        string(pattern="((a{1000}){1000}){1000}"),
        string(minLength=10**30),
        string(minLength=3, maxLength=2),
        {"not": {"pattern": r"\ba"}},
        {"oneOf": [string(), string()]},
        {"$ref": "#/properties/broken"},
        {"$ref": "#"},
    ],
)
def test_a_tool_that_is_not_strict_keeps_what_can_be_enforced(tool, vocabulary, broken):
    caller = Caller(tool, vocabulary, "qwen2_5")
    parameters = record(broken=broken, mode={"enum": ["a"]})
    value = {"broken": "x", "mode": "a"} if broken == {"$ref": "#"} else "x"
    assert "error" in caller.ask(parameters, strict=True, ids=[])
    assert [caller.allows(parameters, broken=value, mode=mode) for mode in "ab"] == [True, False]
    assert not caller.allows(parameters, broken=value)


@pytest.mark.parametrize(
    "parameters",
    [string(), {"properties": []}, {"const": {"a": "x"}}, {"allOf": [{"$ref": "#"}]}, {"not": {}}],
)
def test_a_tool_that_is_not_strict_can_be_called_whatever_its_schema(caller, parameters):
    assert caller.allows(parameters, a="x")


def test_a_tool_that_is_not_strict_survives_a_token_that_costs_too_much(tool, vocabulary):
    caller = Caller(tool, vocabulary, "qwen3_coder")
    parameters = record(a={"anyOf": [string(maxLength=size) for size in range(1, 1000)]})
    ids = caller.write(a="xyz")
    assert "too many alternatives" in caller.ask(parameters, strict=True, ids=ids)["error"]
    answer = caller.ask(parameters, ids=ids)
    assert (answer["allowed"], arguments_of(answer)) == (True, [{"a": "xyz"}])


def test_costly_tools_that_are_not_strict_leave_room_for_a_strict_one(tool, vocabulary):
    caller = Caller(tool, vocabulary, "qwen2_5")
    costly = [{"name": f"f{i}", "parameters": record(a=string(minLength=10**30))} for i in range(40)]
    answers = [caller.ask(record(a=integer()), True, costly, ids=caller.write(a=a)) for a in (1, "x")]
    assert [answer["allowed"] for answer in answers] == [True, False]
