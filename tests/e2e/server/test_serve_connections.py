"""The server when its connections or its memory run short."""

import contextlib
import http.client
import json
import socket

import pytest

import tekken_files
from common import HANG_SECONDS
from serving import CHAT, COMPLETIONS, asking, response_of, serve

TINY = {"prompt": "a", "max_tokens": 1}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tekken_files.write_model(tmp_path_factory.mktemp("connections"), context=1 << 17)


def test_large_requests_on_one_connection_are_all_answered(binary, model, tmp_path):
    body = json.dumps({"content": "a", "padding": "x" * 150_000}).encode()
    with (
        serve(binary, model, tmp_path) as server,
        contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port, HANG_SECONDS)) as link,
    ):
        link.connect()
        first = link.sock
        for _ in range(500):
            link.request("POST", "/tokenize", body)
            assert json.loads(link.getresponse().read())["count"] > 0
        assert link.sock is first


def test_idle_connections_keep_nobody_out(binary, model, tmp_path):
    with serve(binary, model, tmp_path) as server, contextlib.ExitStack() as stack:
        for _ in range(256):
            stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        server.json("/health")
        server.json(COMPLETIONS, TINY)


def test_health_passes_while_every_connection_is_busy(binary, model, tmp_path):
    endless = TINY | {"max_tokens": 100_000, "ignore_eos": True, "stream": True}
    with (
        serve(binary, model, tmp_path, "--max-connections", 1) as server,
        server.begin(COMPLETIONS, endless) as busy,
    ):
        busy.recv(1)
        server.json("/health")
        server.json(COMPLETIONS, TINY, status=503)


def test_a_body_for_which_there_is_no_memory_is_refused(binary, model, tmp_path):
    with serve(binary, model, tmp_path, address_space=300_000 << 10) as server:
        server.json(COMPLETIONS, TINY | {"prompt": "a b " * 7_500_000}, status=503)
        server.json(COMPLETIONS, TINY)


def test_a_gigabyte_has_room_for_a_thread_for_each_reply(binary, model, tmp_path):
    with serve(binary, model, tmp_path, address_space=1 << 30) as server, contextlib.ExitStack() as stack:
        request = TINY | {"max_tokens": 200, "ignore_eos": True}
        links = [stack.enter_context(server.begin(COMPLETIONS, request)) for _ in range(16)]
        assert [response_of(link).status for link in links] == [200] * 16


def test_a_reply_that_is_sure_to_be_too_large_is_refused_before_it_is_computed(binary, model, tmp_path):
    scored = {"prompt": "a b " * 500, "max_tokens": 1, "echo": True, "logprobs": 20}
    with serve(binary, model, tmp_path) as server:
        error = server.json(COMPLETIONS, scored | {"n": 128}, status=413)["error"]
        assert ("--request-memory" in error["message"], server.metrics()["steps_total"]) == (True, 0)
        server.json(COMPLETIONS, scored)


def test_a_reply_that_outgrows_the_budget_ends_and_gives_it_back(binary, model, tmp_path):
    growing = TINY | {"max_tokens": 100_000, "ignore_eos": True, "logprobs": 20}
    with serve(binary, model, tmp_path, "--request-memory", 4) as server:
        for _ in range(3):
            server.json(COMPLETIONS, growing, status=413)
            server.await_idle()
        assert "--request-memory" in server.events(COMPLETIONS, growing)[-1]["error"]["message"]
        server.await_idle()
        server.json(COMPLETIONS, growing | {"max_tokens": 400})


def test_an_unread_reply_keeps_its_part_of_the_budget(binary, model, tmp_path):
    large = {"prompt": "a b " * 150, "max_tokens": 0, "echo": True, "logprobs": 20, "n": 100}
    with serve(binary, model, tmp_path) as server:
        with server.begin(COMPLETIONS, large, receive_buffer=4096) as unread:
            unread.recv(1)
            server.json(COMPLETIONS, large, status=503)
            server.json(COMPLETIONS, TINY)
        server.await_admission(COMPLETIONS, large | {"n": 30})


def test_replies_that_are_computed_but_unread_take_no_place_in_the_queue(binary, model, tmp_path):
    unread = TINY | {"n": 4, "max_tokens": 4000, "ignore_eos": True, "logprobs": 20, "stream": True}
    with (
        serve(binary, model, tmp_path, "--parallel", 2, "--max-queue", 2) as server,
        server.begin(COMPLETIONS, unread, receive_buffer=4096) as link,
    ):
        link.recv(1)
        server.await_metrics(lambda now: now["generated_tokens_total"] == 16_000)
        assert 'requests_total{route="/v1/completions",status="200"}' not in server.await_idle()
        server.json(COMPLETIONS, TINY)


def test_a_body_that_never_comes_gives_way(binary, model, tmp_path):
    head = b"POST /tokenize HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: 9\r\n\r\n"
    with (
        serve(binary, model, tmp_path, "--max-connections", 1, "--idle-timeout", 3600) as server,
        socket.create_connection(("127.0.0.1", server.port), HANG_SECONDS) as stalled,
    ):
        stalled.sendall(head)
        assert b"100 Continue" in stalled.recv(100)
        server.await_admission(COMPLETIONS, TINY)  # once its half second of grace is over
        assert b" 408 " in stalled.recv(100)


def test_what_each_choice_copies_counts_towards_the_budget(binary, model, tmp_path):
    output = {"type": "json_schema", "json_schema": {"schema": {"description": "x" * 2_000_000}}}
    with serve(binary, model, tmp_path) as server:
        server.json(CHAT, asking(CHAT, "a", n=128, max_tokens=1, response_format=output), status=413)
