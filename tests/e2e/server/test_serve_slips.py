"""Through the server: replies whose reading depends on how they ended, and generic tools in a real model."""

import json

import pytest

import replies
from bench.checkpoints import write_checkpoint
from conversations import REAL_TEMPLATES, tools
from reference.cases import LLAMA
from schemas import record, string, validate
from serving import CHAT, asking, serve

SAVE = {"name": "save", "parameters": record(body=string())}
CALL = "<tool_call>\n<function=save>\n<parameter=body>\nx\n</parameter>\n</function>\n</tool_call>"


@pytest.fixture(scope="module")
def qwen(binary, tmp_path_factory):
    folder = tmp_path_factory.mktemp("qwen")
    vocabulary = replies.small_vocabulary(folder)
    (folder / "chat_template.jinja").write_text((REAL_TEMPLATES / "qwen3_5_think.jinja").read_text())
    write_checkpoint(
        LLAMA | {"vocab_size": len(vocabulary.reference), "max_position_embeddings": 4096}, folder
    )
    with serve(binary, folder, folder, scripted=True) as server:
        yield server, vocabulary


def outcome(choice):
    calls = [each["function"] for each in choice["message"].get("tool_calls", [])]
    return choice["finish_reason"], [(each["name"], json.loads(each["arguments"])) for each in calls]


def ask(server, reply, **more):
    server.script({"reply": reply})
    return server.json(CHAT, asking(CHAT, "Go.", tools=tools(SAVE), **{"max_tokens": 200} | more))["choices"][
        0
    ]


def test_a_call_in_open_reasoning_is_a_draft_if_a_limit_ends_the_reply(qwen):
    server, vocabulary = qwen
    draft = f"So.\n{CALL}"
    assert outcome(ask(server, draft)) == ("tool_calls", [("save", {"body": "x"})])
    cut_off = ask(server, draft + " No.", max_tokens=len(vocabulary.encode(draft)))
    assert outcome(cut_off) == ("length", [])
    assert cut_off["message"]["reasoning_content"] == draft


def test_a_reply_that_ends_by_itself_may_leave_its_last_tags_out(qwen):
    reply = "</think>" + CALL.partition("\n</function>")[0]
    assert outcome(ask(qwen[0], reply)) == ("tool_calls", [("save", {"body": "x"})])


def test_a_model_without_a_format_for_tools_calls_one_and_its_next_turn_is_cached(
    binary, hub_model, tmp_path
):
    weather = {"name": "get_weather", "parameters": record(city={"enum": ["Paris", "Rome"]})}
    request = asking(CHAT, "How warm is it in Rome?", tools=tools(weather), temperature=0, max_tokens=40)
    with serve(binary, hub_model("HuggingFaceTB/SmolLM2-135M-Instruct"), tmp_path) as server:
        named = {"type": "function", "function": {"name": "get_weather"}}
        [choice] = server.json(CHAT, request | {"tool_choice": named})["choices"]
        reason, [(name, arguments)] = outcome(choice)
        assert (reason, name) == ("tool_calls", "get_weather")
        validate(arguments, weather["parameters"])
        following = replies.answered(request, choice["message"]) | {"max_tokens": 1}
        assert server.json(CHAT, following)["usage"]["prompt_tokens_details"]["cached_tokens"] > 100
