"""What clients really send: prefills, every block of the SDKs, media, and their words for "no limit".

Replies are scripted, so a reply that begins "when" the prompt holds some text proves that it does.
"""

import json
import typing

import anthropic
import openai
import pytest

import tekken_files
from serving import CHAT, COMPLETIONS, MESSAGES, RESPONSES, asking, serve, text_of
from tekken_files import assistant, call, reference_prompt, result, user

ROUTES = [CHAT, RESPONSES, MESSAGES]
EMPTY = {"type": "object"}
PLACEHOLDER = "[image omitted: this model reads only text]"
IMAGES = {
    CHAT: {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
    RESPONSES: {"type": "input_image", "image_url": "data:image/png;base64,AAAA"},
    MESSAGES: {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tekken_files.write_model(tmp_path_factory.mktemp("histories"), context=1024)


@pytest.fixture(scope="module")
def server(binary, model):
    with serve(binary, model, model, scripted=True) as running:
        yield running


@pytest.fixture
def prompt_holds(server):
    def check(route, body, text):
        server.script({"when": text, "reply": "yes"}, {"reply": "no"})
        return text_of(server.json(route, body)) == "yes"

    return check


def history(route, *turns, **more):
    return {"input" if route == RESPONSES else "messages": turns, **more}


def block(kind, **members):
    return {"type": kind, **members}


def after_a_call(route, content, **more):
    """A history whose last turn is a tool's result."""
    if route == CHAT:
        return history(route, user("a"), assistant(None, call("1", "{}")), result("1", content))
    if route == RESPONSES:
        asked = block("function_call", call_id="1", name="ls", arguments="{}")
        return history(route, user("a"), asked, block("function_call_output", call_id="1", output=content))
    asked = assistant([block("tool_use", id="1", name="ls", input={})])
    return history(
        route, user("a"), asked, user([block("tool_result", tool_use_id="1", content=content, **more)])
    )


class TestPrefill:
    @pytest.mark.parametrize("route", ROUTES)
    def test_the_last_message_is_continued(self, server, route):
        server.script({"when": "It is</s>", "reply": "closed"}, {"when": "[/INST]It is", "reply": " four."})
        assert text_of(server.json(route, history(route, user("2+2?"), assistant("It is")))) == " four."

    @pytest.mark.parametrize("flag", [{}, {"continue_final_message": True, "add_generation_prompt": False}])
    def test_the_ids_are_those_of_mistral_common(self, server, model, flag):
        reference = tekken_files.load_reference(model)
        expected = reference_prompt(
            reference, {"messages": [user("a"), assistant("It is")], "continue_final_message": True}
        )
        body = {"messages": [user("a"), assistant("It is")], **flag}
        assert server.json("/tokenize", body)["tokens"] == expected
        assert server.json(CHAT, body | {"max_tokens": 0})["usage"]["prompt_tokens"] == len(expected)

    @pytest.mark.parametrize(
        "prefill",
        [assistant("[THINK]First,"), assistant("", reasoning_content="First,")],
        ids=["text", "field"],
    )
    def test_reasoning_is_continued(self, server, prefill):
        server.script({"when": "[/INST][THINK]First,", "reply": " add.[/THINK]Four."})
        message = server.json(CHAT, history(CHAT, user("a"), prefill))["choices"][0]["message"]
        assert (message["reasoning_content"], message["content"]) == (" add.", "Four.")

    @pytest.mark.parametrize(
        ("last", "more", "ending"),
        [
            (assistant(""), {}, "[INST]a[/INST]"),
            (assistant(None, call("1", "{}")), {}, "[ARGS]{}</s>"),
            (assistant("b"), {"continue_final_message": False}, "b</s>"),
            (assistant("b"), {"add_generation_prompt": False}, "b</s>"),
        ],
    )
    def test_some_last_messages_are_not_continued(self, server, last, more, ending):
        assert server.json("/apply-template", history(CHAT, user("a"), last, **more))["prompt"].endswith(
            ending
        )

    @pytest.mark.parametrize("prefill", ["[THINK]Plan.[/THINK]", "[THINK][/THINK]"])
    def test_reasoning_that_is_closed_stays_closed(self, server, prefill):
        server.script({"when": f"[/INST]{prefill}", "reply": "Four."})
        message = server.json(CHAT, history(CHAT, user("a"), assistant(prefill)))["choices"][0]["message"]
        assert message == {"role": "assistant", "content": "Four."}

    def test_only_an_assistant_can_be_continued(self, server):
        error = server.json(CHAT, asking(CHAT, "a", continue_final_message=True), status=400)["error"]
        assert "only an assistant's message" in error["message"]

    def test_a_schema_covers_the_prefill_and_the_rest(self, server):
        schema = {"type": "array", "items": {"enum": [1, 22]}, "minItems": 3, "maxItems": 3}
        wanted = {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
        server.script()
        rest = text_of(server.json(CHAT, history(CHAT, user("a"), assistant("[22, 2"), **wanted)))
        assert json.loads("[22, 2" + rest) in ([22, 22, 1], [22, 22, 22])
        error = server.json(CHAT, history(CHAT, user("a"), assistant("Sure:"), **wanted), status=400)["error"]
        assert "cannot be continued" in error["message"]


class TestMedia:
    @pytest.mark.parametrize("route", ROUTES)
    def test_an_image_becomes_a_placeholder_and_a_header(self, server, prompt_holds, route):
        body = after_a_call(route, [IMAGES[route]] * 2)
        assert prompt_holds(route, body, f"[TOOL_RESULTS]{PLACEHOLDER}\n\n{PLACEHOLDER}[/TOOL_RESULTS]")
        assert prompt_holds(route, asking(route, "") | history(route, user([IMAGES[route]])), PLACEHOLDER)
        for stream in (False, True):
            assert (
                server.request(route, body | {"stream": stream}).headers["Telquel-Omitted-Media"] == "image=2"
            )
        assert "Telquel-Omitted-Media" not in server.request(route, asking(route, "a")).headers

    def test_so_do_files_and_sounds(self, server):
        server.script({"reply": "a"})
        parts = [block("file", file={"file_id": "1"}), block("input_audio", input_audio={"data": "AA"})]
        assert server.request(CHAT, asking(CHAT, parts)).headers["Telquel-Omitted-Media"] == "audio=1, file=1"
        pdf = block("document", source={"type": "base64", "media_type": "application/pdf", "data": "AA"})
        assert server.request(MESSAGES, asking(MESSAGES, [pdf])).headers["Telquel-Omitted-Media"] == "file=1"


def types_in(union):
    """The values of `type` in a union of the SDK's TypedDicts."""
    members = (member for member in typing.get_args(union) if hasattr(member, "__required_keys__"))
    hints = (typing.get_type_hints(member).get("type") for member in members)
    return {name for hint in hints for name in literals_of(hint)}


def literals_of(hint):
    return (
        [hint]
        if isinstance(hint, str)
        else [name for part in typing.get_args(hint) for name in literals_of(part)]
    )


class TestMessages:
    SOURCE = {"type": "text", "media_type": "text/plain", "data": "The body."}  # noqa: RUF012

    @pytest.mark.parametrize(
        ("given", "expected"),
        [
            (block("document", title="T", context="C", source=SOURCE), "T\n\nC\n\nThe body."),
            (block("document", source=block("content", content=[block("text", text="In")])), "In"),
            (
                block("search_result", title="T", source="S", content=[block("text", text="In")]),
                "T\n\nS\n\nIn",
            ),
        ],
    )
    def test_documents_are_text(self, prompt_holds, given, expected):
        assert prompt_holds(MESSAGES, asking(MESSAGES, [given]), f"[INST]{expected}[/INST]")
        assert prompt_holds(MESSAGES, after_a_call(MESSAGES, [given]), f"[TOOL_RESULTS]{expected}[")

    @pytest.mark.parametrize(("status", "shown"), [("failed", "Error: b"), ("completed", "b")])
    def test_a_result_has_a_status(self, prompt_holds, status, shown):
        assert prompt_holds(MESSAGES, after_a_call(MESSAGES, "b", status=status), f"[TOOL_RESULTS]{shown}[")

    def test_a_deferred_tool_is_offered_once_it_is_referred_to(self, prompt_holds):
        tools = [
            {"name": "ls", "input_schema": EMPTY},
            {"name": "rm", "input_schema": EMPTY, "defer_loading": True},
        ]

        def offers_it(body, *more_tools):
            return prompt_holds(MESSAGES, body | {"tools": [*tools, *more_tools]}, '"name": "rm"')

        found = after_a_call(MESSAGES, [block("tool_reference", tool_name="rm")])
        assert (offers_it(after_a_call(MESSAGES, "none")), offers_it(found)) == (False, True)
        assert offers_it(asking(MESSAGES, "a"), block("tool_search_tool_bm25", name="tool_search_tool_bm25"))
        removal = user(
            [block("tool_removal", tool=block("tool_reference", name="rm")), block("text", text="b")]
        )
        assert not offers_it(history(MESSAGES, *found["messages"], removal))

    def test_the_tools_of_another_server_become_calls_and_results(self, prompt_holds):
        page = block("web_search_result", title="T", encrypted_content="secret")
        turn = [
            block("server_tool_use", id="1", name="web_search", input={"query": "q"}),
            block("web_search_tool_result", tool_use_id="1", content=[page]),
            block("text", text="Found."),
        ]
        shown = json.dumps([page | {"encrypted_content": None}])
        expected = f'web_search[ARGS]{{"query": "q"}}</s>[TOOL_RESULTS]{shown}[/TOOL_RESULTS]Found.</s>'
        assert prompt_holds(MESSAGES, history(MESSAGES, user("a"), assistant(turn), user("b")), expected)

    def test_the_tools_that_a_client_runs_have_their_parameters(self, prompt_holds):
        tools = [block("text_editor_20250728", name="edit"), block("bash_20250124", name="bash")]
        assert prompt_holds(MESSAGES, asking(MESSAGES, "a", tools=tools), '"old_str": {"type": "string"}')

    def test_every_block_of_the_sdk_is_taken(self, server):
        server.script({"reply": "a"})
        members = {
            "text": "a",
            "thinking": "a",
            "id": "1",
            "tool_use_id": "1",
            "name": "f",
            "source": self.SOURCE,
        }
        kinds = types_in(anthropic.types.beta.BetaContentBlockParam) | types_in(
            anthropic.types.ContentBlockParam
        )
        assert len(kinds) > 20
        for kind in kinds:
            turn = assistant([block(kind, tool={"name": "f"}, **members)])
            server.json(MESSAGES, history(MESSAGES, user("a"), turn, user("b")))


class TestResponses:
    def test_input_tokens_are_counted(self, server, model):
        expected = reference_prompt(tekken_files.load_reference(model), {"messages": [user("Count me.")]})
        assert server.openai().responses.input_tokens.count(input="Count me.").input_tokens == len(expected)

    def test_a_deferred_tool_waits_for_the_clients_search(self, prompt_holds):
        deferred = block("function", name="rm", parameters=EMPTY, defer_loading=True)

        def offers_it(execution, *items):
            tools = [deferred, block("tool_search", execution=execution)]
            return prompt_holds(RESPONSES, history(RESPONSES, user("a"), *items, tools=tools), '"name": "rm"')

        found = block("tool_search_output", call_id="1", tools=[deferred])
        assert (offers_it("client"), offers_it("client", found), offers_it("server")) == (False, True, True)

    def test_an_update_changes_the_tools_and_the_format(self, server, prompt_holds):
        def names(change):
            update = block("configuration_update", tools=change)
            body = history(RESPONSES, update, user("a"), tools=[block("function", name="ls")])
            return [name for name in ("ls", "rm") if prompt_holds(RESPONSES, body, f'"name": "{name}"')]

        added = [{"definition": block("function", name="rm")}]
        assert (names({"add": added}), names({"replace": added})) == (["ls", "rm"], ["rm"])
        assert names({"remove": [block("function", name="ls")]}) == []
        server.script()
        update = block("configuration_update", text={"format": block("json_schema", schema={"const": 7})})
        body = history(RESPONSES, update, user("a"), reasoning={"effort": "none"})
        assert json.loads(text_of(server.json(RESPONSES, body))) == 7

    def test_a_failed_patch_is_a_call_with_an_error(self, prompt_holds):
        asked = block("apply_patch_call", call_id="1", status="completed", operation={"path": "a"})
        failed = block("apply_patch_call_output", call_id="1", status="failed", output="No.")
        expected = 'apply_patch[ARGS]{"operation": {"path": "a"}}</s>[TOOL_RESULTS]Error: No.['
        assert prompt_holds(RESPONSES, history(RESPONSES, user("a"), asked, failed), expected)

    def test_every_item_of_the_sdk_is_taken_unless_only_its_own_server_can_read_it(self, server):
        server.script({"reply": "a"})
        members = {
            "role": "user",
            "content": "a",
            "call_id": "1",
            "name": "f",
            "input": "a",
            "current_time": "noon",
        }
        refused = {
            kind
            for kind in types_in(openai.types.responses.ResponseInputItemParam)
            if server.request(
                RESPONSES, history(RESPONSES, user("a"), block(kind, **members), user("b"))
            ).status
            != 200
        }
        assert refused == {"compaction", "compaction_trigger", "item_reference"}


class TestChat:
    def test_a_custom_tool_is_called_and_replayed(self, server):
        tools = [block("custom", custom={"name": "patch", "format": {"type": "text"}})]
        written = '[TOOL_CALLS]patch[ARGS]{"input": "a\\nb"}'
        server.script({"when": f"{written}</s>[TOOL_RESULTS]ok", "reply": "Done."}, {"reply": written})
        create = server.openai().chat.completions.create
        message = create(model="", messages=[user("a")], tools=tools).choices[0].message
        [made] = message.tool_calls
        assert (made.type, made.custom.name, made.custom.input) == ("custom", "patch", "a\nb")
        events = server.events(CHAT, asking(CHAT, "a", tools=tools))
        streamed = [
            one["custom"] for event in events for one in event["choices"][0]["delta"].get("tool_calls", [])
        ]
        assert streamed == [{"name": "patch", "input": "a\nb"}]
        turns = [user("a"), message.to_dict(), result(made.id, "ok")]
        assert create(model="", messages=turns, tools=tools).choices[0].message.content == "Done."

    @pytest.mark.parametrize("nothing", [[], True])
    def test_parameters_may_say_nothing(self, prompt_holds, nothing):
        tools = [block("function", function={"name": "f", "parameters": nothing})]
        assert prompt_holds(CHAT, asking(CHAT, "a", tools=tools), '"parameters": {}')

    def test_calls_from_before_tools_are_read(self, prompt_holds):
        asked = assistant(None, function_call={"name": "ls", "arguments": "{}"})
        body = history(
            CHAT, user("a"), asked, {"role": "function", "name": "ls", "content": "b"}, functions=[]
        )
        assert prompt_holds(CHAT, body, "ls[ARGS]{}</s>[TOOL_RESULTS]b[")


@pytest.mark.parametrize(
    "fields",
    [{"max_tokens": -1}, {"max_tokens": -2}, {"n_predict": -1}, {"num_predict": -1}, {"max_tokens": 1e300}],
    ids=str,
)
def test_no_limit_is_the_rest_of_the_context(server, fields):
    server.script()
    usage = server.json(COMPLETIONS, {"prompt": [5] * 1000, "ignore_eos": True, **fields})["usage"]
    assert usage["total_tokens"] == 1024


def test_other_servers_words_for_none_change_nothing(server):
    nothing = {
        "stop": ["", None],
        "logit_bias": [],
        "top_k": -1,
        "seed": 2**32 - 1,
        "repeat_penalty": 1.0,
        "repeat_last_n": 64,
        "top_n_sigma": 0.0,
        "samplers": [],
        "grammar": "",
        "tool_choice": "",
        "response_format": {},
        "reasoning_effort": "",
        "thinking_budget": -1,
        "stop_token_ids": [],
    }
    server.script()
    plain = asking(CHAT, "a", max_tokens=12, logprobs=True)
    assert server.json(CHAT, plain | nothing)["choices"] == server.json(CHAT, plain)["choices"]
    for same in ({"repeat_penalty": 100, "repeat_last_n": 0}, {"reasoning_effort": "default"}):
        assert server.json(CHAT, plain | same)["choices"] == server.json(CHAT, plain)["choices"]


def test_a_chats_prompt_has_the_same_ids_as_a_raw_one(server, model, telquel):
    body = {"messages": [user("Hi")]}
    expected = reference_prompt(tekken_files.load_reference(model), body)
    text = server.json("/apply-template", body)["prompt"]

    def ids(**more):
        request = {"prompt": text, "max_tokens": 0, "echo": True, "logprobs": 0, **more}
        scored = server.json(COMPLETIONS, request)["choices"][0]["logprobs"]["token_ids"]
        assert server.json("/tokenize", {"content": text, **more})["tokens"] == scored
        return scored

    assert ids() == ids(parse_special=True) == ids(add_special_tokens=False) == expected
    assert ids(add_special_tokens=True) == [1, *expected]
    assert min(ids(parse_special=False)[1:]) >= 1000
    assert telquel("tokenize", model, "--text", text, "--parse-special").stdout.strip() == ",".join(
        map(str, expected)
    )
