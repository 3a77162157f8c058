"""The official SDKs drive every route, with a real model whose answers transformers gives too."""

import json

import anthropic
import openai
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from serving import CHAT, COMPLETIONS, RESPONSES, asking, serve
from tekken_files import system, user

TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
SYSTEM, QUESTION = "Be brief.", "What is the capital of France?"
HISTORY = [system(SYSTEM), user(QUESTION)]
LENGTH = 8
CONTEXT = 128
TOLERANCE = 1e-3  # of a log-probability; both compute in f32


@pytest.fixture(scope="module")
def folder(hub_model):
    return hub_model("distilbert/distilgpt2")


@pytest.fixture(scope="module")
def server(binary, folder, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("sdks")
    (scratch / "template.jinja").write_text(TEMPLATE)
    options = ("--chat-template", scratch / "template.jinja", "--context", CONTEXT, "--name", "a/b")
    with serve(binary, folder, scratch, *options) as running:
        yield running


@pytest.fixture(scope="module")
def tokenizer(folder):
    return AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module")
def score(folder):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return torch.no_grad()(lambda ids: model(torch.tensor([ids])).logits[0].log_softmax(-1))


@pytest.fixture(scope="module")
def prompt(tokenizer):
    text = tokenizer.apply_chat_template(
        HISTORY, chat_template=TEMPLATE, add_generation_prompt=True, tokenize=False
    )
    return tokenizer.encode(text)


@pytest.fixture(scope="module")
def reply(score, prompt):
    ids = []
    for _ in range(LENGTH):
        ids.append(int(score(prompt + ids)[-1].argmax()))
    return ids


@pytest.fixture(scope="module")
def text(tokenizer, reply):
    return tokenizer.decode(reply)


def test_chat_completions(server, score, prompt, reply, text):
    client = server.openai()
    request = {
        "model": "any/name",
        "messages": HISTORY,
        "max_tokens": LENGTH,
        "logprobs": True,
        "top_logprobs": 3,
    }
    whole = client.chat.completions.create(**request)
    [choice] = whole.choices
    assert (choice.message.content, choice.finish_reason) == (text, "length")
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (len(prompt), LENGTH)
    assert bytes(byte for token in choice.logprobs.content for byte in token.bytes).decode() == text
    expected = score(prompt + reply)[len(prompt) - 1 : -1].topk(3)
    for token, values, ids in zip(choice.logprobs.content, *expected, strict=True):
        assert token.logprob == pytest.approx(float(values[0]), abs=TOLERANCE)
        assert [other.id for other in token.top_logprobs] == ids.tolist()

    first, *middle, last = client.chat.completions.create(**request, stream=True)
    assert first.choices[0].delta.role == "assistant"
    assert "".join(chunk.choices[0].delta.content or "" for chunk in middle) == text
    scored = [chunk.choices[0].logprobs for chunk in middle if chunk.choices[0].logprobs]
    assert [token for logprobs in scored for token in logprobs.content] == choice.logprobs.content
    assert (last.choices[0].finish_reason, last.usage.completion_tokens) == ("length", LENGTH)

    *_, finish, usage = client.chat.completions.create(
        **request, stream=True, stream_options={"include_usage": True}
    )
    assert (finish.usage, usage.choices, usage.usage.total_tokens) == (None, [], len(prompt) + LENGTH)


@pytest.mark.filterwarnings("ignore:deprecated")
def test_completions_score_a_prompt(server, tokenizer, score):
    create = server.openai(
        strict=False
    ).completions.create  # its types lack the null that OpenAI itself sends
    ids = tokenizer.encode("The capital of France is")
    assert len(ids) == 5
    rows = score(ids)
    whole = [*ids, int(rows[-1].argmax())]
    for _ in range(2):  # the second time, the prefix cache has the prompt
        [choice] = create(model="", prompt=ids, echo=True, logprobs=1, max_tokens=1).choices
        assert choice.text == tokenizer.decode(whole)
        assert choice.logprobs.tokens == [tokenizer.decode([token]) for token in whole]
        assert choice.logprobs.text_offset == [len(tokenizer.decode(whole[:i])) for i in range(6)]
        first, *rest = choice.logprobs.token_logprobs
        assert first is None
        assert rest == pytest.approx(rows[range(5), whole[1:]].tolist(), abs=TOLERANCE)
        best = [max(top.values()) for top in choice.logprobs.top_logprobs[1:]]
        assert best == pytest.approx(rows.max(-1).values.tolist(), abs=TOLERANCE)

    both = create(model="", prompt=[ids[:3], "The capital of France is"], echo=True, logprobs=0, max_tokens=0)
    assert [one.logprobs.token_logprobs for one in both.choices] == [[None, *rest[:2]], [None, *rest[:4]]]
    assert (both.usage.prompt_tokens, both.usage.completion_tokens) == (8, 0)


@pytest.mark.filterwarnings("ignore:deprecated")
def test_completions_stream(server, prompt, text):
    chunks = server.openai(strict=False).completions.create(
        model="", prompt=prompt, max_tokens=LENGTH, stream=True
    )
    assert "".join(chunk.choices[0].text for chunk in chunks) == text


def test_responses(server, prompt, text):
    client = server.openai()
    request = {"model": "", "instructions": SYSTEM, "input": QUESTION, "max_output_tokens": LENGTH}
    whole = client.responses.create(**request, top_logprobs=1)
    assert (whole.output_text, whole.status) == (text, "incomplete")
    assert (whole.usage.input_tokens, whole.usage.output_tokens) == (len(prompt), LENGTH)
    assert "".join(token.token for token in whole.output[0].content[0].logprobs) == text

    events = list(client.responses.create(**request, stream=True))
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert list(dict.fromkeys(event.type.removeprefix("response.") for event in events)) == [
        *("created", "in_progress", "output_item.added", "content_part.added", "output_text.delta"),
        *("output_text.done", "content_part.done", "output_item.done", "incomplete"),
    ]
    assert "".join(event.delta for event in events if event.type.endswith("delta")) == text
    assert events[-1].response.output_text == text


def test_messages(server, prompt, text):
    client = server.anthropic()
    request = {
        "model": "an-alias",
        "system": [{"type": "text", "text": SYSTEM}],
        "messages": [user(QUESTION)],
    }
    assert client.messages.count_tokens(**request).input_tokens == len(prompt)
    assert client.beta.messages.count_tokens(**request).input_tokens == len(prompt)
    with client.messages.stream(**request, max_tokens=LENGTH) as stream:
        assert "".join(stream.text_stream) == text
        streamed = stream.get_final_message()
    for message in (streamed, client.messages.create(**request, max_tokens=LENGTH)):
        assert ([block.text for block in message.content], message.stop_reason) == ([text], "max_tokens")
        assert message.usage.input_tokens + message.usage.cache_read_input_tokens == len(prompt)
        assert message.usage.output_tokens == LENGTH

    stop = text[-3:]
    stopped = client.messages.create(**request, max_tokens=LENGTH, stop_sequences=["never", stop])
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", stop)
    assert "".join(block.text for block in stopped.content) == text[: text.index(stop)]


def test_a_schema_binds_each_protocol(server):
    properties = {"city": {"enum": ["Paris", "Rome"]}, "sure": {"type": "boolean"}}
    schema = {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }
    named = {"name": "answer", "schema": schema}
    chat = server.openai().chat.completions.create(
        model="", messages=HISTORY, response_format={"type": "json_schema", "json_schema": named}
    )
    response = server.openai().responses.create(
        model="", input=HISTORY, text={"format": {"type": "json_schema", **named}}
    )
    message = server.anthropic().messages.create(
        model="",
        system=SYSTEM,
        messages=[user(QUESTION)],
        max_tokens=100,
        output_config={"format": {"type": "json_schema", "schema": schema}},
    )
    assert chat.choices[0].message.content == response.output_text == message.content[0].text
    assert json.loads(response.output_text) in [
        {"city": city, "sure": sure} for city in ("Paris", "Rome") for sure in (True, False)
    ]


def test_the_small_routes(server, tokenizer, prompt):
    client = server.openai()
    assert [(model.id, model.max_model_len) for model in client.models.list()] == [("a/b", CONTEXT)]
    assert client.models.retrieve("any/name").id == "a/b"
    assert [(model.id, model.max_input_tokens) for model in server.anthropic().models.list()] == [
        ("a/b", CONTEXT)
    ]

    def post(path, body):
        return client.post(server.url + path, body=body, cast_to=object)

    text = "naïve 🦀<|endoftext|>"
    assert post("/tokenize", {"content": text})["tokens"] == tokenizer.encode(text)
    assert post("/tokenize", {"messages": HISTORY})["tokens"] == prompt
    assert post("/detokenize", {"tokens": tokenizer.encode(text)})["content"] == text
    assert post("/apply-template", {"messages": HISTORY}) == {"prompt": tokenizer.decode(prompt)}
    assert client.get(f"{server.url}/health", cast_to=object) == {"status": "ok"}
    metrics = client.get(f"{server.url}/metrics", cast_to=str)
    assert 'telquel_requests_total{route="/tokenize",status="200"} 2\n' in metrics


def test_overflow_is_told_as_each_client_expects(server, tokenizer):
    assert server.json(COMPLETIONS, {"prompt": [1] * (CONTEXT + 1)}, status=400)["error"] == {
        "type": "invalid_request_error",
        "code": "context_length_exceeded",
        "param": None,
        "message": "This model's maximum context length is 128 tokens; "
        "the prompt is too long: 129 tokens > 128 maximum.",
    }
    long = "word " * CONTEXT
    with pytest.raises(openai.BadRequestError) as raised:
        server.openai().chat.completions.create(model="", messages=[user(long)], stream=True)
    assert raised.value.code == "context_length_exceeded"

    assert (
        server.json(RESPONSES, asking(RESPONSES, long), status=400)["error"]["code"]
        == "context_length_exceeded"
    )
    last = server.events(RESPONSES, asking(RESPONSES, long))[-1]
    assert (last["type"], last["response"]["error"]["code"]) == ("response.failed", "context_length_exceeded")

    with pytest.raises(anthropic.BadRequestError) as raised:
        server.anthropic().messages.create(model="", messages=[user(long)], max_tokens=1, stream=True)
    tokens = len(tokenizer.encode(f"user: {long}\nassistant:"))
    error = {"type": "invalid_request_error", "message": f"prompt is too long: {tokens} tokens > 128 maximum"}
    assert raised.value.body == {"type": "error", "error": error}


def test_a_budget_beyond_the_context_is_clamped(server):
    reply = server.json(CHAT, asking(CHAT, "word " * 115, max_completion_tokens=10**12, ignore_eos=True))
    assert (reply["usage"]["total_tokens"], reply["choices"][0]["finish_reason"]) == (CONTEXT, "length")
