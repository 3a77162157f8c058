"""Agents' requests to Qwen3.8, whose template refuses much of what they send, on each route."""

import json

import pytest

import qwen_files
from conversations import message, tools
from schemas import record, string
from serving import CHAT, MESSAGES, RESPONSES, asking, serve, text_of

ROUTES = [CHAT, RESPONSES, MESSAGES]
SAVE = {"name": "save", "parameters": record(body=string())}


@pytest.fixture(scope="module")
def qwen(binary, tmp_path_factory):
    folder = tmp_path_factory.mktemp("qwen3_8")
    reference = qwen_files.write_model(folder, "qwen3_8")
    with serve(binary, folder, folder, scripted=True) as server:
        yield server, reference


def assert_prompt(qwen, route, body, messages, **variables):
    """The model must be given what transformers makes of `messages`."""
    server, reference = qwen
    prompt = reference.apply_chat_template(messages, add_generation_prompt=True, tokenize=False, **variables)
    closing = "</think>" if prompt.endswith("<think>\n") else ""
    server.script({"when": prompt, "reply": f"{closing}yes"}, {"reply": f"{closing}no"})
    response = server.json(route, body | {"max_tokens": 20})
    assert text_of(response) == "yes"
    usage = response["usage"]
    count = usage.get("prompt_tokens") or usage["input_tokens"] + usage.get("cache_read_input_tokens", 0)
    assert count == len(reference.encode(prompt))


@pytest.mark.parametrize("route", ROUTES)
def test_each_effort_becomes_the_nearest_that_the_template_takes(qwen, route):
    def check(effort, **variables):
        field = {
            CHAT: {"reasoning_effort": effort},
            RESPONSES: {"reasoning": {"effort": effort}},
            MESSAGES: {"output_config": {"effort": effort}},
        }
        assert_prompt(qwen, route, asking(route, "a", **field[route]), [message("user", "a")], **variables)

    nearest = {"minimal": "low", "low": "low", "medium": "medium", "high": "xhigh", "max": "xhigh"}
    for effort, level in nearest.items():
        check(effort, reasoning_effort=level)
    check("none", enable_thinking=False)


@pytest.mark.parametrize(("kind", "thinks"), [("adaptive", True), ("disabled", False)])
def test_anthropics_switch_for_thinking(qwen, kind, thinks):
    body = asking(MESSAGES, "a", thinking={"type": kind})
    assert_prompt(qwen, MESSAGES, body, [message("user", "a")], enable_thinking=thinks)


@pytest.mark.parametrize(
    ("route", "role"),
    [*((route, "system") for route in ROUTES), (CHAT, "developer"), (RESPONSES, "developer")],
)
def test_instructions_may_come_twice_and_late(qwen, route, role):
    middle = [message("user", "c"), message("assistant", "d"), message("user", "e")]
    turns = [message("system", "a"), message(role, "b"), *middle, message(role, "f")]
    body = {"input" if route == RESPONSES else "messages": turns}
    assert_prompt(qwen, route, body, [message("system", "a\n\nb"), *middle, message("user", "f")])


@pytest.mark.parametrize("route", ROUTES)
def test_reasoning_that_is_sent_back_stays_in_the_prompt(qwen, route):
    server, _ = qwen
    server.script({"reply": "Think.\n</think>\n\nb<|im_end|>"})
    first = server.json(route, asking(route, "a", max_tokens=20, thinking={"type": "adaptive"}))
    if route == RESPONSES:
        body = {"input": [message("user", "a"), *first["output"], message("user", "c")]}
    else:
        reply = first["choices"][0]["message"] if route == CHAT else message("assistant", first["content"])
        body = {"messages": [message("user", "a"), reply, message("user", "c")]}
    turns = [
        message("user", "a"),
        message("assistant", "b", reasoning_content="Think."),
        message("user", "c"),
    ]
    assert_prompt(qwen, route, body, turns)


@pytest.mark.parametrize("route", ROUTES)
def test_a_call_in_reasoning_that_never_closes_is_made(qwen, route):
    server, _ = qwen
    offered = {
        CHAT: tools(SAVE),
        RESPONSES: [{"type": "function", **SAVE}],
        MESSAGES: [{"name": "save", "input_schema": SAVE["parameters"]}],
    }
    server.script({"reply": f"I will save it.\n\n{qwen_files.call_text('save', body='x')}<|im_end|>"})
    reply = server.json(route, asking(route, "a", tools=offered[route], max_tokens=99))
    if route == MESSAGES:
        made = [(block["name"], block["input"]) for block in reply["content"] if block["type"] == "tool_use"]
    else:
        items = reply.get("output") or [
            one["function"] for one in reply["choices"][0]["message"]["tool_calls"]
        ]
        made = [(item["name"], json.loads(item["arguments"])) for item in items if "arguments" in item]
    assert (made, text_of(reply) or "") == ([("save", {"body": "x"})], "")


@pytest.mark.parametrize("end", ["<|im_end|>", "<|endoftext|>"])
def test_both_end_tokens_stop_a_reply(qwen, end):
    server, _ = qwen
    server.script({"reply": f"</think>a{end}b"})
    assert text_of(server.json(CHAT, asking(CHAT, "a"))) == "a"
