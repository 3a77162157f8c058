"""Where a reply must begin and end, with scripted replies: see scripted_server.cc."""

import json

import pytest

import tekken_files
from serving import CHAT, COMPLETIONS, MESSAGES, RESPONSES, asking, serve
from tekken_files import assistant, call, reference_prompt, result, user

CONTEXT = 512
THINK, END_THINK, BYTE = 34, 35, 1000
SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}}
TOOLS = {
    CHAT: [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}],
    RESPONSES: [{"type": "function", "name": "f", "parameters": SCHEMA}],
    MESSAGES: [{"name": "f", "input_schema": SCHEMA}],
}
ARGUMENTS = '{"a": "xx STOP yy"}'
CALL = f"[TOOL_CALLS]f[ARGS]{ARGUMENTS}"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tekken_files.write_model(tmp_path_factory.mktemp("limits"))


@pytest.fixture(scope="module")
def running(binary, model):
    options = ("--context", CONTEXT, "--parallel", 2, "--max-queue", 2)
    with serve(binary, model, model, *options, scripted=True) as started:
        yield started


@pytest.fixture
def server(running):
    running.script()
    return running


def budget(tokens):
    return {"thinking": {"type": "enabled", "budget_tokens": tokens}}


def kinds(route, reply):
    if route == CHAT:
        return ["reasoning" if key == "reasoning_content" else key for key in reply["choices"][0]["message"]]
    if route == MESSAGES:
        return ["reasoning" if block["type"] == "thinking" else block["type"] for block in reply["content"]]
    return [item["type"] for item in reply["output"]]


@pytest.mark.parametrize("before", ["[THINK]", "Well.[THINK]"])
def test_a_budget_does_not_reach_into_a_call(server, before):
    server.script({"reply": before + CALL})
    [choice] = server.json(CHAT, asking(CHAT, "Go.", tools=TOOLS[CHAT], **budget(3)))["choices"]
    assert choice["finish_reason"] == "tool_calls"
    assert [one["function"]["arguments"] for one in choice["message"]["tool_calls"]] == [ARGUMENTS]


def test_responses_take_a_budget(server):
    server.script({"reply": [THINK, *(BYTE + byte for byte in b"a long thought"), END_THINK]})
    reply = server.json(RESPONSES, asking(RESPONSES, "Go.", max_tokens=20, **budget(6)))
    assert reply["output"][0]["content"][0]["text"] == "a long"


@pytest.mark.parametrize(
    ("route", "switch"),
    [
        *((route, {"thinking": {"type": "disabled"}}) for route in TOOLS),
        (CHAT, {"reasoning_effort": "none"}),
        (CHAT, {"enable_thinking": False}),
        (CHAT, {"thinking": False}),
        (CHAT, {"think": False}),
        (CHAT, {"reasoning": "off"}),
        (CHAT, {"reasoning": {"enabled": False}}),
        (CHAT, {"chat_template_kwargs": {"enable_thinking": False}}),
        (RESPONSES, {"reasoning": {"effort": "none"}}),
    ],
)
def test_thinking_can_be_turned_off_in_a_format_without_a_switch(server, route, switch):
    server.script({"reply": "[THINK]Hm.[/THINK]Yes."})
    request = asking(route, "Go.", max_tokens=8)
    assert "reasoning" in kinds(route, server.json(route, request))
    assert "reasoning" not in kinds(route, server.json(route, request | switch))


@pytest.mark.parametrize("reply", [CALL[:-5] + "</s>", CALL[:-5] + "[INST]", CALL + CALL[:-5] + "[INST]"])
def test_an_unfinished_call_is_reported_as_cut_off(server, reply):
    server.script({"reply": reply})
    whole_calls = reply.count("[ARGS]") - 1
    chat, responses, messages = (asking(route, "Go.", tools=TOOLS[route], stop="[INST]") for route in TOOLS)
    assert server.json(CHAT, chat)["choices"][0]["finish_reason"] == "length"
    assert server.events(CHAT, chat)[-1]["choices"][0]["finish_reason"] == "length"

    last = server.events(RESPONSES, responses)[-1]
    assert last["type"] == "response.incomplete"
    for response in (last["response"], server.json(RESPONSES, responses)):
        assert response["status"] == "incomplete"
        assert [item["status"] for item in response["output"]] == ["completed"] * whole_calls + ["incomplete"]

    message = server.json(MESSAGES, messages)
    assert (message["stop_reason"], len(message["content"])) == ("max_tokens", whole_calls)
    events = server.events(MESSAGES, messages)
    assert events[-2]["delta"]["stop_reason"] == "max_tokens"
    pieces = [
        one["delta"]["partial_json"] for one in events if "delta" in one and one.get("index") == whole_calls
    ]
    assert pieces
    with pytest.raises(json.JSONDecodeError):
        json.loads("".join(pieces))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [('{"input": "a\\nb', "a\nb"), ('{"input": "a\\ud83e\\udd', "a"), ('{"input": "a"', "a"), ('{"inp', "")],
)
def test_a_custom_call_that_is_cut_off_has_the_start_of_its_input(server, arguments, expected):
    server.script({"reply": f"[TOOL_CALLS]patch[ARGS]{arguments}"})
    request = asking(RESPONSES, "Go.", tools=[{"type": "custom", "name": "patch"}])
    [item] = server.json(RESPONSES, request)["output"]
    assert (item["status"], item["input"]) == ("incomplete", expected)


def test_a_result_is_not_taken_for_that_of_an_unanswered_call(server, model):
    remove, look, wait = (call(f"call0000{i}", "{}", name) for i, name in enumerate(["rm", "ls", "sleep"]))
    start, answer = [user("a"), assistant(None, remove, look, wait)], result(look["id"], "ok")
    mended = [*start, result(remove["id"], "No result was returned for this call."), answer, user("b")]
    tokens = server.json("/tokenize", {"messages": [*start, answer, user("b")]})["tokens"]
    assert tokens == server.json("/tokenize", {"messages": mended})["tokens"]

    # mistral-common wants every call answered.
    start[1], mended[1] = (assistant(None, remove, look),) * 2
    tokens = server.json("/tokenize", {"messages": [*start, answer]})["tokens"]
    assert tokens == reference_prompt(tekken_files.load_reference(model), {"messages": mended[:-1]})


def test_each_choice_takes_a_place_in_the_queue(binary, tmp_path):
    model = tekken_files.write_model(tmp_path, context=1 << 17)  # so that replies last until they are left
    endless = asking(CHAT, "a", ignore_eos=True, max_tokens=100_000, stream=True)
    with serve(binary, model, tmp_path, "--parallel", 2, "--max-queue", 2) as server:
        assert "n and" in server.json(CHAT, asking(CHAT, "a", n=5), status=400)["error"]["message"]
        assert "n and" in server.json(COMPLETIONS, {"prompt": ["a"] * 5}, status=400)["error"]["message"]
        with server.begin(CHAT, endless | {"n": 3}) as three:
            three.recv(1)
            server.json(CHAT, asking(CHAT, "a", n=2, max_tokens=1), status=429)
            with server.begin(CHAT, endless):
                server.await_metrics(lambda now: now["requests_running"] + now["requests_waiting"] == 4)
        server.await_idle()


def test_choices_that_share_a_schema_go_their_own_ways(server):
    schema = {"type": "array", "items": {"enum": [1, 22, None]}, "minItems": 6, "maxItems": 6}
    request = asking(CHAT, "a", temperature=1, max_tokens=200, reasoning_effort="none")
    request["response_format"] = {"type": "json_schema", "json_schema": {"schema": schema}}

    def contents(**more):
        return [choice["message"]["content"] for choice in server.json(CHAT, request | more)["choices"]]

    together = contents(seed=1, n=3)
    assert together == [contents(seed=seed)[0] for seed in (1, 2, 3)]
    assert [len(json.loads(text)) for text in set(together)] == [6, 6, 6]


def test_a_seed_of_minus_one_is_no_seed(server):
    request = {"prompt": "a", "temperature": 100, "seed": -1, "ignore_eos": True}
    assert server.json(COMPLETIONS, request)["choices"] != server.json(COMPLETIONS, request)["choices"]


def test_a_prompt_that_fills_the_context_can_only_be_scored(server):
    prompt = [1500] * CONTEXT
    error = server.json(COMPLETIONS, {"prompt": prompt, "max_tokens": 1}, status=400)["error"]
    assert error["code"] == "context_length_exceeded"
    assert error["message"].endswith("is 512 tokens; the prompt is too long: 512 tokens > 511 maximum.")
    assert server.json(COMPLETIONS, {"prompt": prompt, "max_tokens": 0, "echo": True})["choices"][0]["text"]
    assert server.json(COMPLETIONS, {"prompt": prompt[1:]})["usage"]["completion_tokens"] == 1


def prompt_of(server, *messages):
    return server.json("/apply-template", {"messages": messages})["prompt"]


def test_half_a_surrogate_pair_is_replaced(server):
    given, expected = "a\ud83d \udc00\ud83d🦀\\ud83d\ud83d", "a\ufffd \ufffd\ufffd🦀\\ud83d\ufffd"
    assert prompt_of(server, user(given)) == f"<s>[INST]{expected}[/INST]"


@pytest.mark.parametrize(
    "turn", [assistant([{"type": "refusal", "refusal": "No."}]), assistant(None, refusal="No.")]
)
def test_a_refusal_is_the_assistants_text(server, turn):
    assert prompt_of(server, user("a"), turn, user("b")) == "<s>[INST]a[/INST]No.</s>[INST]b[/INST]"


def test_fields_of_chat_completions_are_honoured_elsewhere(server):
    server.script({"when": "brief", "reply": "Brief."}, {"reply": CALL * 2})
    request = asking(MESSAGES, "Go.", tools=TOOLS[MESSAGES])
    assert len(server.json(MESSAGES, request)["content"]) == 2
    assert len(server.json(MESSAGES, request | {"parallel_tool_calls": False})["content"]) == 1
    assert server.json(MESSAGES, request | {"verbosity": "low"})["content"][0]["text"] == "Brief."
    reply = server.json(RESPONSES, asking(RESPONSES, "Go.", verbosity="low"))
    assert reply["output"][0]["content"][0]["text"] == "Brief."
