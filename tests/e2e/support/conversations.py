"""Real chat templates, and request bodies that between them reach most of their branches."""

from bench.vocabulary import packaged

REAL_TEMPLATES = packaged("trl", "trl/chat_templates")
AWKWARD = " \u00a0Straße İ e\u0301 🙂 中文\u2028 'a' \"b\" \\n <&> {{ x }} {% y %}\t\r\n\x1f\u3000"

WEATHER = {
    "name": "get_weather",
    "description": 'The weather in a "city", in °C.\nOr <°F> & more.',
    "parameters": {
        "type": "object",
        "properties": {
            "where": {"type": "string", "description": "Such as Zürich"},
            "unit": {"type": "string", "enum": ["c", "f"], "default": "c", "description": "Of heat"},
            "days": {"type": "array", "items": {"type": "integer"}, "description": "From today"},
            "area": {
                "type": "object",
                "description": "A circle",
                "properties": {"radius": {"type": "number", "minimum": 0.5, "nullable": True}},
                "required": ["radius"],
            },
        },
        "required": ["where"],
    },
}
SEARCH = {
    "name": "search",
    "description": "Finds things.",
    "parameters": {
        "type": "object",
        "properties": {
            "query": {"type": ["string", "null"]},
            "tags": {"type": "array"},
            "limit": {"oneOf": [{"type": "integer"}, {"type": "boolean", "description": "None at all"}]},
        },
    },
}
CLOCK = {"name": "now", "description": "The time.", "parameters": {"type": "object", "properties": {}}}


def tools(*functions):
    return [{"type": "function", "function": function} for function in functions]


def message(role, content, **more):
    return {"role": role, "content": content, **more}


def call(call_id, name, **arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def result(call_id, name, content):
    return message("tool", content, tool_call_id=call_id, name=name)


ZURICH = call(
    "call00001", "get_weather", where="Zürich <&>", days=[1, 2], area={"radius": 1e-7, "open": True}
)

CONVERSATIONS = {
    "plain": {"messages": [message("user", "Hi")]},
    "system and several turns": {
        "messages": [
            message("system", "Be brief."),
            message("user", "2+2?"),
            message("assistant", "<think>\nEasy.\n</think>\n\n4"),
            message("user", "And 3+3?"),
        ],
        "chat_template_kwargs": {"enable_thinking": False},
    },
    "awkward text": {
        "messages": [message(role, AWKWARD) for role in ("system", "user", "assistant")],
        "add_generation_prompt": False,
    },
    "reasoning": {
        "messages": [
            message("user", "2+2?"),
            {"role": "assistant", "content": "4", "reasoning_content": "Add them.\n"},
            message("user", "3+3?"),
            {"role": "assistant", "content": "6", "reasoning_content": " Again."},
        ],
        "add_generation_prompt": False,
        "chat_template_kwargs": {"enable_thinking": True, "reasoning_effort": "high"},
    },
    "a call": {
        "messages": [
            message("system", "Use tools."),
            message("user", "Weather?"),
            message("assistant", "", tool_calls=[ZURICH]),
            result("call00001", "get_weather", '{"heat": 21.5}'),
            message("assistant", "Warm."),
            message("user", "Thanks"),
        ],
        "tools": tools(WEATHER, CLOCK),
    },
    "parallel calls": {
        "messages": [
            message("user", "Look it up"),
            message(
                "assistant",
                "Looking.",
                reasoning_content="Two calls.",
                tool_calls=[call("call00002", "search", query=AWKWARD, limit=None), call("call00003", "now")],
            ),
            result("call00002", "search", AWKWARD),
            result("call00003", "now", "noon"),
        ],
        "tools": tools(SEARCH, CLOCK),
    },
    "roles out of turn": {
        "messages": [
            message("user", "first words"),
            message("user", ""),
            message("assistant", "b"),
            message("system", "late words"),
            message("user", "c"),
        ],
    },
}
