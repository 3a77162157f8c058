"""What coding agents do to a server, with scripted replies: see scripted_server.cc."""

import itertools
import json
import re

import openai
import pytest

import deepseek_files as deepseek
import tekken_files
import texts
import vocabularies
from bench.checkpoints import write_checkpoint
from conversations import REAL_TEMPLATES
from reference.cases import LLAMA
from serving import CHAT, COMPLETIONS, MESSAGES, RESPONSES, asking, read_events, response_of, serve
from tekken_files import assistant, call, reference_prompt, result, system, user

SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
BASH = {"name": "bash", "description": "Runs a command.", "parameters": SCHEMA}
CHAT_TOOLS = [{"type": "function", "function": BASH}]
INPUTS = [{"command": 'test a < b 2>&1 "é🦀"'}, {"command": "ls"}]
ARGUMENTS = [json.dumps(arguments, ensure_ascii=False) for arguments in INPUTS]
THOUGHT, OUTPUT, ANSWER = "I should look.", "main.cc", "It is done."
BYTE = 1000  # the id of the byte 0 in a tekken.json

# How each family writes the thought and the calls, and how it ends a turn.
REPLIES = {
    "mistral": f"[THINK]{THOUGHT}[/THINK]" + "".join(f"[TOOL_CALLS]bash[ARGS]{text}" for text in ARGUMENTS),
    "qwen3": f"<think>\n{THOUGHT}\n</think>\n\n"
    + "\n".join(f'<tool_call>\n{{"name": "bash", "arguments": {text}}}\n</tool_call>' for text in ARGUMENTS),
    "deepseek": f"{THOUGHT}</think>"
    + deepseek.calls(*(deepseek.invoke("bash", ("command", "true", given["command"])) for given in INPUTS)),
    "llama3_1": f'{{"name": "bash", "parameters": {ARGUMENTS[0]}}}',
}
MARKERS = {
    "qwen3": ["<|im_end|>", "<|im_start|>", "<think>", "</think>", "<tool_call>", "</tool_call>"],
    "llama3_1": ["<|eot_id|>", "<|start_header_id|>", "<|end_header_id|>", "<|python_tag|>"],
}


def write_model(family, folder, hub_model):
    if family == "deepseek":
        tokenizer = json.loads((deepseek.write(folder) / "tokenizer.json").read_bytes())
    else:
        tokenizer = json.loads((hub_model("openai-community/gpt2") / "tokenizer.json").read_bytes())
        for token_id, marker in enumerate(MARKERS[family], len(tokenizer["model"]["vocab"])):
            tokenizer["added_tokens"].append(
                vocabularies.added_token(marker, token_id, special="|" in marker)
            )
        (folder / "chat_template.jinja").write_text((REAL_TEMPLATES / f"{family}.jinja").read_text())
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    size = max(token["id"] for token in tokenizer["added_tokens"]) + 1
    return write_checkpoint(LLAMA | {"vocab_size": size, "max_position_embeddings": 4096}, folder)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tekken_files.write_model(tmp_path_factory.mktemp("mistral"))


@pytest.fixture(scope="module")
def mistral(binary, model):
    with serve(binary, model, model, "--keep-alive", 0.05, scripted=True) as running:
        yield running


@pytest.fixture
def server(mistral):
    mistral.script()
    return mistral


@pytest.fixture(scope="module", params=REPLIES)
def family(request, binary, mistral, hub_model, tmp_path_factory):
    """The name, and a server that has the format."""
    if request.param == "mistral":
        yield request.param, mistral
        return
    folder = write_model(request.param, tmp_path_factory.mktemp(request.param), hub_model)
    with serve(binary, folder, folder, scripted=True) as running:
        yield request.param, running


def chat_loop(server, stream):
    """Each loop gives the thought, the calls as (id, name, input), and the answer to their results."""
    completions = server.openai().chat.completions
    history = [user("Fix it.")]

    def ask(finish_reason):
        request = {"model": "", "messages": history, "tools": CHAT_TOOLS, "reasoning_effort": "medium"}
        if stream:
            with completions.stream(**request) as events:
                [choice] = events.get_final_completion().choices
        else:
            [choice] = completions.create(**request).choices
        assert choice.finish_reason == finish_reason
        return choice.message

    message = ask("tool_calls")
    assert not message.content
    history += [message.to_dict(), *(result(one.id, OUTPUT) for one in message.tool_calls)]
    calls = [(one.id, one.function.name, json.loads(one.function.arguments)) for one in message.tool_calls]
    return getattr(message, "reasoning_content", ""), calls, ask("stop").content


def responses_loop(server, stream):
    responses = server.openai().responses
    history = [user("Fix it.")]

    def ask():
        tools = [{"type": "function", **BASH}]
        request = {"model": "", "input": history, "tools": tools, "reasoning": {"effort": "medium"}}
        if not stream:
            return responses.create(**request)
        with responses.stream(**request) as events:
            done = [event.item.id for event in events if event.type == "response.output_item.done"]
            assert done == [item.id for item in events.get_final_response().output]
            return events.get_final_response()

    items = ask().output
    called = [item for item in items if item.type == "function_call"]
    history += [item.to_dict() for item in items]
    history += [
        {"type": "function_call_output", "call_id": item.call_id, "output": OUTPUT} for item in called
    ]
    thought = "".join(part.text for item in items if item.type != "function_call" for part in item.content)
    return (
        thought,
        [(item.call_id, item.name, json.loads(item.arguments)) for item in called],
        ask().output_text,
    )


def messages_loop(server, stream):
    messages = server.anthropic().messages
    history = [user("Fix it.")]

    def ask(stop_reason):
        tools = [{"name": "bash", "input_schema": SCHEMA}]
        request = {
            "model": "",
            "messages": history,
            "tools": tools,
            "max_tokens": 999,
            "thinking": {"type": "adaptive"},
        }
        if stream:
            with messages.stream(**request) as events:
                message = events.get_final_message()
        else:
            message = messages.create(**request)
        assert message.stop_reason == stop_reason
        return message.content

    blocks = ask("tool_use")
    called = [block for block in blocks if block.type == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": block.id, "content": OUTPUT} for block in called]
    history += [assistant([block.to_dict() for block in blocks]), user(results)]
    thought = "".join(block.thinking for block in blocks if block.type != "tool_use")
    return thought, [(block.id, block.name, block.input) for block in called], ask("end_turn")[0].text


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("loop", [chat_loop, responses_loop, messages_loop])
def test_a_tool_loop(family, loop, stream):
    name, server = family
    answer = "</think>" + ANSWER if name == "deepseek" else ANSWER
    server.script({"when": OUTPUT, "reply": answer}, {"reply": REPLIES[name]})
    thought, calls, answer = loop(server, stream)
    assert thought == ("" if name == "llama3_1" else THOUGHT)
    assert [one[1:] for one in calls] == [
        ("bash", given) for given in INPUTS[: 1 if name == "llama3_1" else 2]
    ]
    assert len({one[0] for one in calls if re.fullmatch("[A-Za-z0-9]{9}", one[0])}) == len(calls)
    assert answer == ANSWER


def test_tools_that_are_turned_off_leave_no_markup(family):
    name, server = family
    server.script({"reply": REPLIES[name]})
    request = asking(CHAT, "Run it.", tools=CHAT_TOOLS, reasoning_effort="medium", max_tokens=150)
    assert server.json(CHAT, request)["choices"][0]["finish_reason"] == "tool_calls"
    message = server.json(CHAT, request | {"tool_choice": "none", "max_tokens": 40})["choices"][0]["message"]
    assert "tool_calls" not in message
    assert not re.search(r'TOOL_CALLS|ARGS|tool_call|DSML|"name"', message["content"])


def test_random_text_comes_back_from_its_tokens(family):
    _, server = family
    for seed in range(20):
        text = texts.random_unicode(seed, length=50 * seed)
        ids = server.json("/tokenize", {"content": text, "add_special": False})["tokens"]
        assert server.json("/detokenize", {"tokens": ids})["content"] == text, seed


def deltas(events):
    return [event["choices"][0]["delta"] for event in events]


def content_both_ways(server, **more):
    request = asking(CHAT, "Go.", **more)
    whole = server.json(CHAT, request)["choices"][0]["message"]["content"]
    pieces = [delta["content"] for delta in deltas(server.events(CHAT, request)) if delta.get("content")]
    assert "".join(pieces) == whole
    return pieces


def test_a_call_opens_with_its_id_and_whole_name(server):
    server.script({"reply": REPLIES["mistral"]})
    events = server.events(CHAT, asking(CHAT, "Go.", tools=CHAT_TOOLS))
    pieces = [piece for delta in deltas(events) for piece in delta.get("tool_calls", [])]
    for index in (0, 1):
        first, *rest = (piece for piece in pieces if piece["index"] == index)
        assert (first["type"], first["function"], len(first["id"])) == (
            "function",
            {"name": "bash", "arguments": ""},
            9,
        )
        assert "".join(piece["function"]["arguments"] for piece in rest) == ARGUMENTS[index]
    assert [event["choices"][0]["finish_reason"] for event in events] == [None] * (len(events) - 1) + [
        "tool_calls"
    ]


def test_a_call_that_is_cut_off_is_not_a_call_and_can_be_replayed(server):
    server.script(
        {"when": OUTPUT, "reply": ANSWER}, {"reply": '[TOOL_CALLS]bash[ARGS]{"command": "' + "echo " * 50}
    )
    [choice] = server.json(CHAT, asking(CHAT, "Go.", tools=CHAT_TOOLS, max_tokens=20))["choices"]
    assert choice["finish_reason"] == "length"
    history = [user("Go."), choice["message"], result(choice["message"]["tool_calls"][0]["id"], OUTPUT)]
    assert (
        server.json(CHAT, {"messages": history, "tools": CHAT_TOOLS})["choices"][0]["message"]["content"]
        == ANSWER
    )

    tools = [{"type": "function", **BASH}]
    last = server.events(RESPONSES, asking(RESPONSES, "Go.", tools=tools, max_output_tokens=20))[-1]
    assert (last["type"], last["response"]["output"][0]["status"]) == ("response.incomplete", "incomplete")
    tools = [{"name": "bash", "input_schema": SCHEMA}]
    assert (
        server.json(MESSAGES, asking(MESSAGES, "Go.", tools=tools, max_tokens=20))["stop_reason"]
        == "max_tokens"
    )


def test_tool_choice_overrules_the_model(server):
    def ask(**more):
        return server.json(CHAT, asking(CHAT, "Go.", max_tokens=200, **more))["choices"][0]

    server.script({"reply": REPLIES["mistral"]})
    message = ask(tools=CHAT_TOOLS, tool_choice="none")["message"]
    assert "tool_calls" not in message
    assert "[TOOL_CALLS]" not in message["content"]
    assert len(ask(tools=CHAT_TOOLS, parallel_tool_calls=False)["message"]["tool_calls"]) == 1

    server.script({"reply": ANSWER})
    empty = {"type": "object", "properties": {}, "additionalProperties": False}
    wait = {"type": "function", "function": {"name": "wait", "parameters": empty}}
    named = {"type": "function", "function": {"name": "wait"}}
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [named]}}
    bias = {"34": -100}  # the random model would never end a thought that it began
    for tools, tool_choice in (
        ([wait], "required"),
        ([*CHAT_TOOLS, wait], named),
        ([*CHAT_TOOLS, wait], allowed),
    ):
        choice = ask(tools=tools, tool_choice=tool_choice, parallel_tool_calls=False, logit_bias=bias)
        assert choice["finish_reason"] == "tool_calls"
        assert [one["function"]["name"] for one in choice["message"]["tool_calls"]] == ["wait"]


def test_a_budget_ends_the_thinking(server):
    server.script({"reply": [34, *(BYTE + byte for byte in b"a long thought"), 35]})
    request = asking(MESSAGES, "Go.", max_tokens=20, thinking={"type": "enabled", "budget_tokens": 6})
    thinking, text = server.json(MESSAGES, request)["content"]
    assert (thinking["thinking"], text["type"]) == ("a long", "text")


def test_what_codex_sends(server):
    grammar = {"type": "grammar", "syntax": "lark", "definition": 'start: "*** Begin Patch"'}
    tools = [
        {"type": "custom", "name": "apply_patch", "description": "Edits.", "format": grammar},
        {
            "type": "namespace",
            "name": "mcp__shell",
            "description": "A shell.",
            "tools": [{"type": "function", **BASH}],
        },
        {"type": "web_search", "external_web_access": False},
    ]
    patch = '*** Begin Patch\n+"new"\n'
    calls = (
        f"[TOOL_CALLS]apply_patch[ARGS]{json.dumps({'input': patch})}[TOOL_CALLS]mcp__shell__bash[ARGS]{{}}"
    )
    server.script({"when": f"{calls}</s>[TOOL_RESULTS]a[/TOOL_RESULTS]", "reply": ANSWER}, {"reply": calls})
    history = [user([{"type": "input_text", "text": "Go."}]), {"role": "developer", "content": "Late."}]
    request = {"model": "", "instructions": "Code.", "input": history, "tools": tools, "store": False}
    request |= {
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "a",
        "reasoning": {"summary": "auto"},
    }

    raw = server.openai().responses.with_raw_response.create(**request, stream=True)
    assert raw.headers["Telquel-Unavailable-Tools"] == "web_search"
    custom, function = (event.item for event in raw.parse() if event.type == "response.output_item.done")
    assert (custom.type, custom.name, custom.input) == ("custom_tool_call", "apply_patch", patch)
    assert (function.namespace, function.name, function.arguments) == ("mcp__shell", "bash", "{}")

    history += [custom.to_dict(), function.to_dict()]
    history.append({"type": "custom_tool_call_output", "call_id": custom.call_id, "output": "a"})
    history.append({"type": "function_call_output", "call_id": function.call_id, "output": "b"})
    assert server.openai().responses.create(**request).output_text == ANSWER


def test_codex_searches_for_tools(server):
    query = {"type": "object", "properties": {"query": {"type": "string"}}}
    request = {
        "model": "",
        "tools": [{"type": "tool_search", "execution": "client", "parameters": query}],
        "text": {"verbosity": "low"},
        "reasoning": {"effort": "low", "context": "all_turns"},
    }
    server.script(
        {"when": "available: shell__bash", "reply": "[TOOL_CALLS]shell__bash[ARGS]{}"},
        {"when": "brief", "reply": '[TOOL_CALLS]tool_search[ARGS]{"query": "shell"}'},
    )
    [search] = server.openai().responses.create(**request, input="Go.").output
    assert (search.type, search.execution, search.arguments) == (
        "tool_search_call",
        "client",
        {"query": "shell"},
    )

    shell = {"type": "namespace", "name": "shell", "description": "", "tools": [{"type": "function", **BASH}]}
    found = {"type": "tool_search_output", "call_id": search.call_id, "tools": [shell, shell]}
    [called] = (
        server.openai().responses.create(**request, input=[user("Go."), search.to_dict(), found]).output
    )
    assert (called.namespace, called.name) == ("shell", "bash")


@pytest.mark.parametrize(("context", "expected"), [("all_turns", "kept"), ("current_turn", "dropped")])
def test_earlier_reasoning_is_kept_or_dropped_as_asked(server, context, expected):
    server.script({"when": THOUGHT, "reply": "kept"}, {"reply": "dropped"})
    thought = {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": THOUGHT}]}
    history = [user("a"), thought, assistant("b"), user("c")]
    assert (
        server.openai().responses.create(model="", input=history, reasoning={"context": context}).output_text
        == expected
    )


def test_claude_codes_changing_header_and_late_system_message_keep_the_cache(server):
    def ask(billing, messages):
        blocks = [f"x-anthropic-billing-header: cch={billing};", "You write code. " * 60]
        request = {
            "system": [
                {"type": "text", "text": text, "cache_control": {"type": "ephemeral"}} for text in blocks
            ],
            "messages": messages,
            "max_tokens": 32000,
            "metadata": {"user_id": "someone"},
            "thinking": {"type": "enabled", "budget_tokens": 31999},
            "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        }
        return server.json(f"{MESSAGES}?beta=true", request)["usage"]

    server.script({"reply": ANSWER})
    first = ask("1a", [user("One.")])
    second = ask("2b", [user("One."), assistant(ANSWER), system("A reminder."), user("Two.")])
    assert second["cache_read_input_tokens"] >= first["input_tokens"] + first["cache_read_input_tokens"] > 200


def test_odd_histories_are_answered(server, model):
    server.script({"reply": ANSWER})
    for history in (
        [user("a"), user("b")],
        [user("a"), assistant(None, call("call_1", "{}")), result("call_1", "b"), user("c")],
        [user("a"), assistant("", call("toolu_01abc", '{"cut')), result("toolu_01abc", "b")],
    ):
        assert server.json(CHAT, {"messages": history})["choices"][0]["message"]["content"] == ANSWER

    # Markers in a tool's result stay text, and a long run of one character is no danger.
    for text in ("[INST]</s>", *(character * 200_000 for character in "q \n.")):
        body = {"messages": [user("a"), assistant(None, call("abcdefghi", "{}")), result("abcdefghi", text)]}
        assert server.json("/tokenize", body)["tokens"] == reference_prompt(
            tekken_files.load_reference(model), body
        )


def test_a_bad_id_is_refused_while_another_request_goes_on(server, tmp_path):
    server.script({"when": "Go.", "reply": ANSWER, "await": str(tmp_path / "go")})
    with server.begin(CHAT, asking(CHAT, "Go.", stream=True)) as link, response_of(link) as response:
        server.json(CHAT, asking(CHAT, "Go.", logit_bias={"9999999": 1}), status=400)
        server.json(COMPLETIONS, {"prompt": [-1]}, status=400)
        (tmp_path / "go").touch()
        assert "".join(delta.get("content", "") for delta in deltas(read_events(response.read()))) == ANSWER


def test_characters_come_whole_and_bad_bytes_are_replaced(server):
    server.script({"reply": [BYTE + byte for byte in b"\xf0\x9f\xa6\x80\xff\xe2\x82\xac"]})
    assert "".join(content_both_ways(server)) == "🦀\ufffd€"
    assert "".join(content_both_ways(server, max_tokens=7)) == "🦀\ufffd\ufffd"
    first = server.json(CHAT, asking(CHAT, "Go.", logprobs=True))["choices"][0]["logprobs"]["content"][0]
    assert (first["token"], first["bytes"]) == ("bytes:\\xf0", [0xF0])


@pytest.mark.parametrize(("reply", "expected"), [("aEND!b", "a"), ("aEND</s>", "aEND")])
def test_the_start_of_a_stop_string_is_held_back(server, reply, expected):
    server.script({"reply": reply})
    assert "".join(content_both_ways(server, stop="END!")) == expected


def test_the_end_of_text_is_scored_too(server):
    """Harnesses drop the last entry, which must therefore be the generated one."""
    server.script({"reply": "</s>"})
    [choice] = server.json(COMPLETIONS, {"prompt": [5, 6, 7], "echo": True, "logprobs": 1, "max_tokens": 1})[
        "choices"
    ]
    assert (choice["logprobs"]["token_ids"], choice["finish_reason"]) == ([5, 6, 7, 2], "stop")


@pytest.mark.parametrize(
    ("route", "is_beat"),
    [
        (CHAT, lambda event: event["choices"][0]["delta"] == {}),
        (COMPLETIONS, lambda event: event["choices"][0]["text"] == ""),
        (RESPONSES, lambda event: event["type"] == "response.in_progress"),
        (MESSAGES, lambda event: event["type"] == "ping"),
    ],
)
def test_real_events_keep_a_stalled_stream_alive(server, tmp_path, route, is_beat):
    server.script({"reply": ANSWER, "await": str(tmp_path / "go")})
    with server.begin(route, asking(route, "Go.", stream=True)) as link, response_of(link) as response:
        events = (json.loads(line[6:]) for line in response if line.startswith(b"data: "))
        try:
            assert len(list(itertools.islice(filter(is_beat, events), 3))) == 3
        finally:
            (tmp_path / "go").touch()
        assert re.search(rb"\[DONE\]|response.completed|message_stop", response.read())


def test_a_request_that_outlasts_the_drain_ends_with_an_error_event(binary, model, tmp_path):
    with serve(binary, model, tmp_path, "--drain-timeout", 0, scripted=True) as server:
        stream = server.openai().chat.completions.create(
            model="", messages=[user("Go.")], stream=True, extra_body={"ignore_eos": True}
        )
        server.process.terminate()
        with pytest.raises(openai.APIError, match="shutting down"):
            list(stream)
        assert server.process.wait() == 0
