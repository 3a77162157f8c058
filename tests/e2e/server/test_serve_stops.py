"""Where stop strings and stop tokens end a reply, with scripted replies: see scripted_server.cc."""

import json

import pytest

import tekken_files
from scripted import save_speaker
from serving import CHAT, COMPLETIONS, MESSAGES, RESPONSES, asking, serve, text_of

INST, BYTE = 3, 1000
TOOLS = [{"type": "function", "function": {"name": "f"}}]
THOUGHT = "The Task: is easy"


@pytest.fixture(scope="module")
def server(binary, tmp_path_factory):
    model = tekken_files.write_model(tmp_path_factory.mktemp("stops"))
    with serve(binary, model, model, scripted=True) as running:
        yield running


@pytest.mark.parametrize("route", [CHAT, RESPONSES, MESSAGES])
def test_a_stop_string_passes_over_the_reasoning(server, route):
    server.script({"reply": f"[THINK]{THOUGHT}[/THINK]Four. Task: next"})
    reply = server.json(route, asking(route, "Go.", stop=["Task:"]))
    assert (text_of(reply), THOUGHT in json.dumps(reply)) == ("Four. ", True)


def test_a_stop_string_passes_over_a_call(server):
    arguments = '{"a": "xx STOP yy"}'
    server.script({"reply": f"ST[TOOL_CALLS]f[ARGS]{arguments}"})
    [choice] = server.json(CHAT, asking(CHAT, "Go.", tools=TOOLS, stop="STOP"))["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("ST", "tool_calls")
    assert choice["message"]["tool_calls"][0]["function"]["arguments"] == arguments


@pytest.mark.parametrize("route", [CHAT, COMPLETIONS, RESPONSES, MESSAGES])
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "a\nuser b"),
        ({"stop": ["[INST]"]}, "a\n"),
        ({"stop": ["\n[INST]user"]}, "a"),
        ({"stop": ["[INST]system"]}, "a\nuser b"),
        ({"stop": ["INST"]}, "a\nuser b"),  # only a whole control token counts
        ({"stop_token_ids": [INST]}, "a\n"),
        ({"stop_token_ids": [BYTE + ord("\n")], "ignore_eos": True}, "a"),
        ({"skip_special_tokens": False}, "a\n[INST]user b"),
        ({"skip_special_tokens": False, "stop": "INST"}, "a\n["),
    ],
)
def test_control_tokens_stop_a_reply_or_are_shown(server, route, fields, expected):
    server.script(
        {"reply": [*(BYTE + byte for byte in b"a\n"), INST, *(BYTE + byte for byte in b"user b"), 2]}
    )
    assert text_of(server.json(route, asking(route, "Go.", **fields))) == expected


def test_a_control_token_stops_the_reasoning_too(server):
    server.script({"reply": "[THINK]Hm.[INST]More[/THINK]Four."})
    reply = server.json(MESSAGES, asking(MESSAGES, "Go.", stop_sequences=["[INST]"]))
    assert [block["thinking"] for block in reply["content"]] == ["Hm."]
    assert (reply["stop_reason"], reply["stop_sequence"]) == ("stop_sequence", "[INST]")


def test_markup_is_not_shown_with_the_control_tokens(server):
    server.script({"reply": "[THINK]Hm.[/THINK]a[ARGS][TOOL_CALLS]f[ARGS]{}"})
    [choice] = server.json(CHAT, asking(CHAT, "Go.", tools=TOOLS, skip_special_tokens=False))["choices"]
    assert (choice["message"]["reasoning_content"], choice["message"]["content"]) == ("Hm.", "a[ARGS]")
    assert choice["finish_reason"] == "tool_calls"


def test_a_stop_token_must_be_in_the_vocabulary(server):
    error = server.json(CHAT, asking(CHAT, "Go.", stop_token_ids=[10**6]), status=400)["error"]
    assert "stop_token_ids" in error["message"]


def test_the_command_line_shows_the_reasoning_and_stops_in_the_content(telquel, tmp_path):
    tekken_files.write(tmp_path, tekken_files.spec(13, 1300))
    reply = [34, *(BYTE + byte for byte in b"X."), 35, *(BYTE + byte for byte in b"aXb")]
    save_speaker(tmp_path, 1300, len("<[a]"), reply)
    assert telquel("run", tmp_path, "--chat", "--prompt", "a", "--stop", "X").stdout == "X.a\n"
    assert telquel("chat", tmp_path, "--stop", "X", stdin="a\n").stdout == "X.a\n"
