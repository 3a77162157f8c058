"""Requests for templates that cannot write tools or calls, spelt out from docs/guides/tools.md."""

import json

from conversations import message

OFFER = """You can call these tools:
<tools>
{}
</tools>

To call one, write its name and its arguments as JSON between these tags, and then end your reply:
<tool_call>
{{"name": "the tool's name", "arguments": {{"a parameter": "its value"}}}}
</tool_call>
Its result will come between <tool_response> tags. If you need no tool, answer in words."""


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def without_calls(turn, content):
    return {key: value for key, value in turn.items() if key != "tool_calls"} | {"content": content}


def generic_turn(turn):
    calls = [f"<tool_call>\n{dumps(each['function'])}\n</tool_call>" for each in turn.get("tool_calls", [])]
    return without_calls(turn, "\n".join(filter(None, [turn["content"], *calls])))


def generic_request(request):
    turns, previous = [], None
    for turn in request["messages"]:
        response = f"<tool_response>\n{turn['content']}\n</tool_response>"
        if turn["role"] == previous == "tool":
            turns[-1]["content"] += "\n" + response
        else:
            turns.append(message("user", response) if turn["role"] == "tool" else generic_turn(turn))
        previous = turn["role"]
    system = turns.pop(0)["content"] + "\n\n" if turns[0]["role"] == "system" else ""
    offer = message("system", system + OFFER.format("\n".join(map(dumps, request["tools"]))))
    return request | {"messages": [offer, *turns], "tools": None}


def pythonic_turn(turn):
    def keyword(key, value):
        return f"{key}={value if value is None or isinstance(value, bool) else dumps(value)}"

    functions = [each["function"] for each in turn.get("tool_calls", [])]
    calls = [
        f"{f['name']}({', '.join(keyword(*item) for item in f['arguments'].items())})" for f in functions
    ]
    marked = f"<|tool_call_start|>[{', '.join(calls)}]<|tool_call_end|>" if calls else ""
    return without_calls(turn, turn["content"] + marked)
