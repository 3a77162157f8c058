"""The server's prefix cache: under a sliding window, with convolutions, and after a disconnect."""

import json
import random

import tekken_files
from reference.cases import LFM2, MISTRAL
from serving import CHAT, COMPLETIONS, serve
from tekken_files import assistant, system, user


def test_a_second_conversation_resumes_at_the_end_of_a_shared_system_prompt(binary, tmp_path):
    tekken_files.write_model(tmp_path, 4096, MISTRAL | {"sliding_window": 40})

    def asking(word, **more):
        messages = [system("1" * 800), user(word * 700)]
        return {"messages": messages, "max_tokens": 5, "seed": 1, "temperature": 1, "logprobs": True} | more

    with serve(binary, tmp_path, tmp_path) as server:
        server.json(CHAT, asking("2"))
        warm, cold = (server.json(CHAT, asking("3", cache_prompt=cached)) for cached in (True, False))
    # Each digit is a token, and reuse is by whole pages of 64.
    assert warm["usage"]["prompt_tokens_details"]["cached_tokens"] == 768
    assert cold["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
    assert warm["choices"] == cold["choices"]


def test_a_retry_reuses_the_prefill_that_a_disconnect_cut_short(binary, tmp_path):
    model = tekken_files.write_model(tmp_path)
    request = {"prompt": random.Random(0).choices(range(1000, 3000), k=12_000), "max_tokens": 1}
    with serve(binary, model, tmp_path, "--batch-size", 16) as server:
        with server.begin(COMPLETIONS, request):
            server.await_metrics(lambda now: now["steps_total"] >= 8)
        metrics = server.await_idle()
        assert (metrics["generated_tokens_total"], metrics["pages_used"]) == (0, 0)
        cached = server.json(COMPLETIONS, request)["usage"]["prompt_tokens_details"]["cached_tokens"]
        assert cached == 16 * metrics["steps_total"] // 64 * 64


def test_a_model_with_convolutions_resumes_from_the_cache(binary, tmp_path):
    tekken_files.write_model(tmp_path, 1024, LFM2)
    opening = [system("1" * 300), user("a")]
    with serve(binary, tmp_path, tmp_path) as server:
        server.json(CHAT, {"messages": opening, "max_tokens": 4})
        for history in ([*opening, assistant("b"), user("c")], [opening[0], user("another")]):
            request = {"messages": history, "max_tokens": 8, "logprobs": True}
            warm, cold = (server.json(CHAT, request | {"cache_prompt": flag}) for flag in (True, False))
            assert warm["usage"]["prompt_tokens_details"]["cached_tokens"] >= 256  # whole pages
            assert cold["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
            assert warm["choices"] == cold["choices"]


def cached_tokens(server, prompt, headers=None, **more):
    response = server.request(COMPLETIONS, {"prompt": prompt, "max_tokens": 1} | more, headers)
    assert response.status == 200, response.data
    return json.loads(response.data)["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_a_client_cannot_read_anothers_prompt_from_its_counts(binary, tmp_path):
    known = "7" * 130 + " My locker code is "
    with serve(binary, tekken_files.write_model(tmp_path), tmp_path) as server:
        cached_tokens(server, known + "481516, so keep it safe.")
        cached_tokens(server, known)
        counts = {cached_tokens(server, f"{known}{digit}?") for digit in range(10)}
    assert len(counts) == 1


def test_other_credentials_or_another_salt_share_no_page(binary, tmp_path):
    prompt = list(range(1000, 1200))
    one, two = ({"Authorization": f"Bearer {key}"} for key in ("one", "two"))
    for keys in ((), ("--api-key", "one", "--api-key", "two")):
        with serve(binary, tekken_files.write_model(tmp_path), tmp_path, *keys) as server:
            assert cached_tokens(server, prompt, one) == 0
            assert cached_tokens(server, prompt, two) == 0
            assert cached_tokens(server, prompt, one, cache_salt="mine") == 0
            assert cached_tokens(server, prompt, one, cache_salt="mine") == 199
            assert cached_tokens(server, [*prompt, 1500, 1501], {"x-api-key": "one"}) == 200
