"""`telquel serve` gives the same answers whatever its load, and keeps nothing that it should not."""

import ctypes
import json
import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from transformers import PreTrainedTokenizerFast

import tekken_files
import vocabularies
from bench.checkpoints import write_checkpoint
from conversations import REAL_TEMPLATES
from reference.cases import LLAMA
from serving import CHAT, COMPLETIONS, MESSAGES, RESPONSES, asking, read_events, response_of, serve
from tekken_files import user

CONTEXT = 512
SMALL_CACHE = ("--context", CONTEXT, "--cache-memory", 1)  # too little for the replies that run together
WORDS = ("the", "of", "and", "to", "in", "is", "that", "for", "it", "with", "as", "on")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tekken_files.write_model(tmp_path_factory.mktemp("load"))


def words(seed, count):
    return " ".join(random.Random(seed).choices(WORDS, k=count))


def seeded(route, seed, prompt_words, max_tokens, **more):
    sampling = {"temperature": 1, "top_p": 0.95, "seed": seed, "ignore_eos": True}
    return asking(route, words(seed, prompt_words), max_tokens=max_tokens, **sampling, **more)


def test_a_seed_gives_the_same_tokens_and_logprobs_whatever_the_load(binary, model, tmp_path):
    requests = [seeded(CHAT, seed, 100 + seed, 350, logprobs=True, top_logprobs=2) for seed in range(16)]

    def answer(server, request):
        reply = server.json(CHAT, request)
        assert len(reply["choices"][0]["logprobs"]["content"]) == 350
        return reply["choices"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    def together(server, **more):
        before = server.metrics()["steps_total"]
        links = [server.begin(CHAT, request | more) for request in requests]
        answers = []
        for link in links:
            with link, response_of(link) as response:
                answers.append(json.loads(response.read())["choices"])
        assert server.metrics()["steps_total"] - before < 16 * 350 / 2  # so they did share steps
        return answers

    with serve(binary, model, tmp_path, "--speculate", "off") as server:
        alone = [answer(server, request | {"cache_prompt": False})[0] for request in requests]
        assert len({choices[0]["message"]["content"] for choices in alone}) == 16
        assert together(server) == alone
        choices, cached = answer(server, requests[0])
        assert (choices, cached >= 100) == (alone[0], True)
        assert server.metrics()["preemptions_total"] == 0

    with serve(binary, model, tmp_path, *SMALL_CACHE, "--threads", 2, "--batch-size", 37) as server:
        assert together(server) == alone
        assert server.metrics()["preemptions_total"] > 0


def test_each_of_n_choices_is_that_of_the_next_seed(binary, model, tmp_path):
    request = seeded(COMPLETIONS, 1, 5, 10)
    with serve(binary, model, tmp_path) as server:
        singles = [
            server.json(COMPLETIONS, request | {"seed": seed})["choices"][0]["text"] for seed in (1, 2, 3)
        ]
        assert [
            choice["text"] for choice in server.json(COMPLETIONS, request | {"n": 3})["choices"]
        ] == singles
        streamed = [event["choices"][0] for event in server.events(COMPLETIONS, request | {"n": 3})]
        assert ["".join(one["text"] for one in streamed if one["index"] == i) for i in range(3)] == singles
    assert len(set(singles)) == 3


def test_a_prompt_has_one_bos_though_template_and_tokenizer_both_add_it(binary, tmp_path):
    bos = "<|begin_of_text|>"
    (tmp_path / "tokenizer.json").write_text(json.dumps(vocabularies.llama3()))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"bos_token": bos}))
    template = (REAL_TEMPLATES / "llama3.jinja").read_text()
    (tmp_path / "chat_template.jinja").write_text(template)
    reference = PreTrainedTokenizerFast(tokenizer_file=str(tmp_path / "tokenizer.json"), bos_token=bos)
    write_checkpoint(LLAMA | {"vocab_size": len(reference)}, tmp_path)
    raw = reference.encode("hi")
    chat = reference.apply_chat_template([user("hi")], chat_template=template, add_generation_prompt=True)[
        "input_ids"
    ]
    assert [ids.count(reference.bos_token_id) for ids in (raw, chat)] == [1, 1]
    with serve(binary, tmp_path, tmp_path) as server:
        scored = server.json(COMPLETIONS, {"prompt": "hi", "echo": True, "logprobs": 0, "max_tokens": 0})
        assert scored["choices"][0]["logprobs"]["token_ids"] == raw
        assert server.json("/tokenize", asking(CHAT, "hi"))["tokens"] == chat
        assert server.json(CHAT, asking(CHAT, "hi", max_tokens=1))["usage"]["prompt_tokens"] == len(chat)


def whole_text(route, reply):
    if route == RESPONSES:
        return "".join(part["text"] for item in reply["output"] for part in item["content"])
    if route == MESSAGES:
        return "".join(block[block["type"]] for block in reply["content"])
    [choice] = reply["choices"]
    return choice["text"] if route == COMPLETIONS else choice["message"]["content"]


def streamed_text(route, events):
    if route == RESPONSES:
        return "".join(event.get("delta", "") for event in events)
    if route == MESSAGES:
        return "".join(event["delta"].get("text", "") for event in events if "delta" in event)
    choices = [event["choices"][0] for event in events]
    return "".join(
        one["text"] if route == COMPLETIONS else one["delta"].get("content", "") for one in choices
    )


@pytest.fixture
def small_pages():
    """Child processes get no huge pages, with which touching one new byte would commit 2 MB."""
    set_thp_disable = 41
    assert ctypes.CDLL(None).prctl(set_thp_disable, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    yield
    ctypes.CDLL(None).prctl(set_thp_disable, *map(ctypes.c_ulong, (0, 0, 0, 0)))


@pytest.mark.usefixtures("small_pages")
def test_soak(binary, model, tmp_path):
    routes = (CHAT, COMPLETIONS, RESPONSES, MESSAGES)
    no_thinking = {"34": -100}
    cases = [
        (
            route,
            seeded(route, seed, 5 + 37 * seed % 200, 8 + 7 * seed % 40, logit_bias=no_thinking),
        )
        for seed, route in enumerate(routes * 16)
    ]
    kinds = {"whole": 6, "stream": 6, "slow": 2, "leave": 2, "leave stream": 2, "malformed": 1, "overflow": 1}

    def act(number):
        draw = random.Random(number)
        [kind] = draw.choices(list(kinds), list(kinds.values()))
        (route, request), expected = draw.choice(answered)
        if kind == "whole":
            assert whole_text(route, server.json(route, request)) == expected
        elif kind == "stream":
            assert streamed_text(route, server.events(route, request)) == expected
        elif kind == "slow":
            with server.begin(route, request | {"stream": True}, 1024) as link, response_of(link) as response:
                stream = b""
                while piece := response.read(2048):
                    stream += piece
                    time.sleep(0.02)
            assert streamed_text(route, read_events(stream)) == expected
        elif kind == "leave":
            with server.begin(route, request | {"max_tokens": CONTEXT}):
                time.sleep(draw.random() * 0.02)
        elif kind == "leave stream":
            with server.begin(route, request | {"max_tokens": CONTEXT, "stream": True}) as link:
                link.recv(1)
        elif kind == "malformed":
            text = json.dumps(request).encode()
            assert (
                "JSON"
                in server.json(route, text[: draw.randrange(len(text))], status=400)["error"]["message"]
            )
        else:
            error = server.json(route, request | asking(route, words(number, CONTEXT + 1)), status=400)[
                "error"
            ]
            assert "prompt is too long" in error["message"]
        return kind

    # glibc returns freed memory only while no live block lies above it in the heap, so an idle server's size
    # jumps by megabytes at random. Here each large block gets its own mapping, which goes when it is freed.
    env = os.environ | {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_THRESHOLD_": "8192", "MALLOC_TOP_PAD_": "0"}
    with serve(binary, model, tmp_path, *SMALL_CACHE, env=env) as server, ThreadPoolExecutor(32) as clients:
        fresh = server.metrics()
        answered = [(case, whole_text(case[0], server.json(*case))) for case in cases]
        assert len({text for _, text in answered}) == len(cases)
        done, resident = Counter(), []
        for first in range(0, 2000, 500):
            done.update(clients.map(act, range(first, first + 500)))
            metrics = server.await_idle()
            assert metrics["pages_used"] == 0
            assert metrics["pages_cached"] + metrics["pages_free"] == fresh["pages_free"]
            resident.append(metrics["process_resident_memory_bytes"])

    print(dict(done), "resident bytes:", resident)
    assert set(done) == set(kinds)
    assert not [name for name in metrics if 'status="5' in name]
    assert resident[-1] - resident[0] < 1500 * 2000  # 2 kB a request, where a connection alone holds 16
