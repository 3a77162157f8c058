"""Who may use `telquel serve`, what it refuses, and how it ends."""

import json
import os

import anthropic
import openai
import pytest

import tekken_files
from common import HANG_SECONDS
from serving import CHAT, COMPLETIONS, MESSAGES, RESPONSES, asking, read_events, response_of, serve
from tekken_files import VOCABULARY, user

SECRET = "xyzzy"
UNENFORCED = {"type": "array", "$dynamicRef": "#a"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tekken_files.write_model(tmp_path_factory.mktemp("safety"))


@pytest.fixture(scope="module")
def server(binary, model):
    options = ("--allow-host", "Box.lan", "--allow-origin", "https://app.example/", "--max-body", 5)
    with serve(binary, model, model, *options) as running:
        yield running


@pytest.mark.parametrize(
    ("route", "fields", "named"),
    [
        (CHAT, {"logit_bias": {"9999999": 1}}, "logit_bias"),
        (CHAT, {"logit_bias": {"one": 1}}, "logit_bias"),
        (CHAT, {"temperature": "0.5"}, "temperature"),
        (CHAT, {"top_p": 2}, "top_p"),
        (CHAT, {"max_tokens": -3}, "max_tokens"),
        (CHAT, {"max_tokens": 1.5}, "max_tokens"),
        (CHAT, {"n": 0}, "n must"),
        (CHAT, {"stop": ["a", "b" * 1025]}, "stop[1]"),
        (CHAT, {"messages": []}, "message"),
        (CHAT, {"messages": [user([{"type": "hologram"}])]}, "messages[0].content[0].type"),
        (CHAT, {"modalities": ["text", "audio"]}, "modalities"),
        (CHAT, {"typical_p": 0.5}, "typical_p"),
        (CHAT, {"grammar": "root ::= x"}, "grammar"),
        (CHAT, {"tool_choice": "required"}, "tool"),
        (
            CHAT,
            {"response_format": {"type": "json_schema", "json_schema": {"schema": UNENFORCED}}},
            "$dynamicRef",
        ),
        (COMPLETIONS, {"prompt": [-1]}, "prompt[0]"),
        (COMPLETIONS, {"prompt": [[1], [VOCABULARY]]}, str(VOCABULARY)),
        (COMPLETIONS, {"prompt": []}, "empty"),
        (COMPLETIONS, {"prompt": ["a"] * 129}, "128"),
        (COMPLETIONS, {"suffix": "a"}, "suffix"),
        (COMPLETIONS, {"best_of": 2}, "best_of"),
        (RESPONSES, {"previous_response_id": "resp_1"}, "previous_response_id"),
        (RESPONSES, {"response_format": {"type": "json_object"}}, "response_format"),
        (MESSAGES, {"n": 2}, "n is not"),
        (RESPONSES, {"truncation": "auto"}, "truncation"),
        (RESPONSES, {"tools": [{"type": "file_search"}]}, "tools[0].type"),
        (RESPONSES, {"tool_choice": {"type": "web_search"}}, "tool_choice.type"),
        (MESSAGES, {"messages": [user([{"type": "hologram"}])]}, "messages[0].content[0].type"),
        (RESPONSES, {"input": []}, "input holds no"),
        (CHAT, {"reasoning_effort": "bogus"}, "reasoning_effort"),
        (CHAT, {"reasoning": {"effort": "bogus"}}, "reasoning.effort"),
        (RESPONSES, {"reasoning": {"effort": "bogus"}}, "reasoning.effort"),
        (RESPONSES, {"thinking": {"type": "bogus"}}, "thinking.type"),
        (MESSAGES, {"output_config": {"effort": "bogus"}}, "output_config.effort"),
        (MESSAGES, {"top_logprobs": 3}, "top_logprobs"),
        (MESSAGES, {"reasoning": {"effort": "low"}}, "reasoning is"),
        (CHAT, {"output_config": {"effort": "low"}}, "output_config"),
        (CHAT, {"thinking_budget": 1}, "thinking_budget"),
        (CHAT, {"regex": "a+"}, "regex"),
        (CHAT, {"ebnf": "root ::= x"}, "ebnf"),
        (MESSAGES, {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "tools[0].type"),
        (MESSAGES, {"context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]}}, "edits[0]"),
        ("/detokenize", {"tokens": [VOCABULARY]}, "tokens"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(server, route, fields, named):
    error = server.json(route, asking(route, "a", max_tokens=1, stream=True) | fields, status=400)["error"]
    assert error["type"] == "invalid_request_error"
    assert named in error["message"]


def test_a_template_that_fails_is_the_requests_fault(binary, model, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text("{{ raise_exception(complaint) if complaint else messages[0].content }}")
    with serve(binary, model, tmp_path, "--chat-template", template) as server:
        for route in (CHAT, RESPONSES, MESSAGES):
            request = asking(route, "a", max_tokens=1)
            server.json(route, request)
            failed = server.json(route, request | {"chat_template_kwargs": {"complaint": SECRET}}, status=400)
            assert SECRET in failed["error"]["message"]
    assert SECRET not in server.log.read_text()


def test_neutral_values_and_metadata_change_nothing(server):
    plain = asking(CHAT, "a", max_tokens=5)
    extras = {
        "typical_p": 1.0,
        "top_k": -1,
        "n": 1,
        "stop": None,
        "user": "u",
        "store": True,
        "new_metadata": {},
    }
    assert (
        server.json(CHAT, plain | extras | {"max_tokens": 5.0})["choices"]
        == server.json(CHAT, plain)["choices"]
    )


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"", 400),
        (b"[]", 400),
        (b'{"prompt": "a"', 400),
        (b'{"prompt": "\xff"}', 400),
        (b'{"prompt": "\\ud80', 400),
        (b'{"prompt": "a", "seed": NaN}', 400),
        (b'{"prompt": "a", "deep": ' + b"[" * 200 + b"]" * 200 + b"}", 400),
        (b'{"prompt": [' + b"1," * 2_000_000 + b"1]}", 413),
        (b'{"prompt": "a"}' + b" " * 5_000_000, 413),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_body_gets_an_error_in_json(server, body, status):
    assert server.json(COMPLETIONS, body, status=status)["error"]["message"]


def test_routes_and_methods(server):
    assert server.json("/v1/embeddings", {}, status=404)["error"]["code"] == "not_found"
    wrong = server.request(MESSAGES)
    assert (wrong.status, wrong.headers["Allow"], json.loads(wrong.data)["type"]) == (405, "POST", "error")
    assert server.request("/health?x=1", method="HEAD").status == 200
    assert server.request(CHAT, b"", {"Content-Encoding": "zstd"}).status == 415


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "LOCALHOST:1"}, 200),
        ({"Host": "[::1]:8080"}, 200),
        ({"Host": "box.lan:8080", "Origin": "http://box.lan:8080"}, 200),
        ({"Origin": "https://app.example"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
        ({"Host": "192.0.2.1"}, 403),
        ({"Host": "other.example", "Origin": "http://other.example"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": ""}, 400),
    ],
    ids=str,
)
def test_foreign_hosts_and_origins_are_refused(server, headers, status):
    response = server.request(CHAT, asking(CHAT, "a", max_tokens=1, stream=True), headers)
    assert response.status == status
    shared = headers.get("Origin") == "https://app.example"
    assert response.headers["Access-Control-Allow-Origin"] == ("https://app.example" if shared else None)


def test_a_key_guards_all_but_health_and_the_preflight(binary, model, tmp_path):
    environment = os.environ | {"TELQUEL_API_KEY": SECRET}
    with serve(binary, model, tmp_path, "--allow-origin", "*", env=environment) as server:
        for key in (SECRET[:-1], SECRET + "y", SECRET.upper()):
            with pytest.raises(openai.AuthenticationError):
                server.openai(key=key).models.list()
            with pytest.raises(anthropic.AuthenticationError):
                server.anthropic(key=key).models.list()
        assert server.openai(key=SECRET).models.list().data[0].id == model.name
        assert server.anthropic(key=SECRET).models.list().data[0].id == model.name
        assert [server.request(path).status for path in ("/health", "/metrics", CHAT)] == [200, 401, 401]
        asked = {"Origin": "https://a.example", "Access-Control-Request-Headers": "authorization"}
        preflight = server.request(CHAT, headers=asked, method="OPTIONS")
        assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (204, "authorization")
    assert SECRET[:-1] not in server.log.read_text()


def test_the_log_has_nothing_that_a_client_wrote(server):
    server.json(CHAT, asking(CHAT, SECRET, max_tokens=3, ignore_eos=True, model=SECRET))
    server.json(CHAT, {"messages": [{"role": SECRET, "content": ""}]}, status=400)
    server.json(f"/{SECRET}", status=404)
    log = server.log.read_text()
    assert "3 generated" in log.splitlines()[-3]
    assert "400: the request asks for something that is not supported" in log.splitlines()[-2]
    assert "404: there is no such route" in log.splitlines()[-1]
    assert SECRET not in log + server.request("/metrics").data.decode()


def test_sigterm_lets_a_reply_finish(binary, model, tmp_path):
    request = asking(CHAT, "a", max_tokens=2000, ignore_eos=True, stream=True)
    options = ("--drain-timeout", HANG_SECONDS)
    with serve(binary, model, tmp_path, *options) as server:
        with server.begin(CHAT, request) as link, response_of(link) as response:
            server.process.terminate()
            assert read_events(response.read())[-1]["usage"]["completion_tokens"] == 2000
        assert server.process.wait(HANG_SECONDS) == 0


def test_bad_starts_name_their_cause(telquel, server, model):
    for options, status, named in (
        (("--api-key", ""), 2, "--api-key"),
        (("--allow-origin", "a.example"), 2, "scheme"),
        (("--script", "a.json"), 2, "--script"),  # only the tests' own program has it
        (("--port", server.port), 1, str(server.port)),
        (("--chat-template", "absent.jinja"), 1, "absent.jinja"),
    ):
        process = telquel("serve", model, "--port", 0, *options, check=False)
        assert (process.returncode, process.stdout) == (status, "")
        assert named in process.stderr
