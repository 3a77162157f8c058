"""libtelquel.so as another language's binding would use it, on GPT-2's real weights."""

import ctypes
import json
from ctypes import byref, c_char, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p

import numpy as np
import pytest
from tokenizers import Tokenizer

from c_library import CANCELLED, INVALID_ARGUMENT, Library
from mock_hub import MockHub
from reference.traces import STEPS, Trace

VOCABULARY = 50257


@pytest.fixture(scope="module")
def library(binary):
    return Library(binary.parent / "libtelquel.so")


@pytest.fixture(scope="module")
def gpt2(hub_model):
    return hub_model("openai-community/gpt2")


@pytest.fixture(scope="module")
def model(library, gpt2, tmp_path_factory):
    template = tmp_path_factory.mktemp("template") / "chat.jinja"
    template.write_text("{% for message in messages %}{{ message.content }}{% endfor %}")
    model = library.make("model_open", bytes(gpt2), library.options(chat_template=str(template)))
    yield model
    library.c.telquel_model_free(model)


def test_text_is_counted_and_may_hold_zeros(library, model, gpt2):
    text = "a\0 crab 🦀".encode()
    ids = library.array("encode", c_int32, model, text, c_size_t(len(text)), 1)
    assert ids == Tokenizer.from_file(str(gpt2 / "tokenizer.json")).encode(text.decode()).ids
    assert library.array("decode", c_char, model, ids) == text
    assert library.array("decode", c_char, model, ids[:-1]).decode() == "a\0 crab \ufffd"
    assert b"".join(library.array("token_bytes", c_char, model, token) for token in ids) == text
    lone = Tokenizer.from_file(str(gpt2 / "tokenizer.json")).token_to_id("ÿ")
    assert library.array("token_bytes", c_char, model, lone) == b"\xff"
    assert library.array("decode", c_char, model, [lone]).decode() == "\ufffd"
    outputs = byref(c_void_p()), byref(c_size_t())
    library.call("encode", model, b"ab\xff", c_size_t(3), 1, *outputs, expect=INVALID_ARGUMENT)
    assert b"UTF-8" in library.c.telquel_last_error()


def test_logits_scores_and_logprobs_are_transformers(library, model):
    trace = Trace.load("real-gpt2")
    ids = trace.prompt + trace.forced
    logits, scores = np.empty((len(ids), VOCABULARY), np.float32), np.empty(len(ids) - 1, np.float32)
    library.call("logits", model, ids, c_void_p(logits.ctypes.data))
    library.call("score", model, ids, c_void_p(scores.ctypes.data))
    logprobs = logits - np.logaddexp.reduce(logits.astype(np.float64), axis=1, keepdims=True)
    traced = np.take_along_axis(logprobs[-STEPS - 1 :], trace.top_ids.astype(int), axis=1)
    np.testing.assert_allclose(traced, trace.top_logprobs, atol=1e-3)
    np.testing.assert_allclose(scores, logprobs[np.arange(len(scores)), ids[1:]], atol=1e-4)

    generation = library.make("generate", model, trace.prompt, library.options(logprobs=3))
    token = next(library.tokens(generation))
    assert [token.id, *token.top_ids[1 : token.top_count]] == list(trace.top_ids[0, :3])
    np.testing.assert_allclose(
        [token.logprob, *token.top_logprobs[1:3]], trace.top_logprobs[0, :3], atol=1e-3
    )
    library.c.telquel_generation_free(generation)


def test_a_chat_gives_its_tokens_and_its_message(library, model):
    messages = [{"role": "user", "content": "The capital of France is"}]
    generation = library.make("chat", model, json.dumps(messages).encode(), library.options(max_tokens=6))
    text = b"".join(token.text[: token.text_size] for token in library.tokens(generation)).decode()
    assert text.strip() == "the capital of the French Republic"
    message = library.make("generation_message", generation)
    assert json.loads(ctypes.string_at(message)) == {"role": "assistant", "content": text}
    library.c.telquel_free(message)
    library.c.telquel_generation_free(generation)

    request = json.dumps({"messages": messages, "max_tokens": 1}).encode()
    library.call("chat", model, request, None, byref(c_void_p()), expect=INVALID_ARGUMENT)
    assert b"max_tokens" in library.c.telquel_last_error()


def test_the_progress_callback_cancels_a_download(library, tmp_path, monkeypatch):
    cancel = ctypes.CFUNCTYPE(c_int, c_void_p, c_char_p, c_int64, c_int64)(
        lambda _, file, *sizes: file == b"model.safetensors"
    )
    options = library.options()
    library.call("options_set_progress", options, cancel, None)
    with MockHub() as hub:
        hub.publish("acme/tiny", {"config.json": b'{"model_type": "gpt2"}', "model.safetensors": bytes(1000)})
        for name, value in hub.environment(tmp_path).items():
            monkeypatch.setenv(name, value)
        library.call("model_open", b"acme/tiny", options, byref(c_void_p()), expect=CANCELLED)
    assert b"model.safetensors" in library.c.telquel_last_error()
