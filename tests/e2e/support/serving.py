"""Starts `telquel serve` on a free loopback port, and talks to it."""

import contextlib
import http.client
import json
import socket
import subprocess
import time
from urllib.parse import urlsplit

import anthropic
import openai

import tekken_files
from common import HANG_SECONDS

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"


def asking(route, text, **more):
    """The simplest request of each route."""
    key = {COMPLETIONS: "prompt", RESPONSES: "input"}.get(route)
    return ({key: text} if key else {"messages": [tekken_files.user(text)]}) | more


def text_of(reply):
    """The content of a whole reply, from any route."""
    if "choices" in reply:
        [choice] = reply["choices"]
        return choice["text"] if "text" in choice else choice["message"]["content"]
    blocks = reply.get("content") or [
        part for item in reply.get("output", []) for part in item.get("content", [])
    ]
    return "".join(one["text"] for one in blocks if one["type"] in ("text", "output_text"))


def read_events(stream):
    """The objects of a stream, which must be UTF-8 and hold nothing but events."""
    *blocks, rest = stream.decode().split("\n\n")
    assert rest == ""
    events = []
    for block in blocks:
        *names, data = block.splitlines()
        assert data.startswith("data: ")
        if data != "data: [DONE]":
            events.append(json.loads(data.removeprefix("data: ")))
            assert names == ([f"event: {events[-1]['type']}"] if "type" in events[-1] else [])
    return events


class Server:
    def __init__(self, process, log, script):
        self.process, self.log, self._script = process, log, script
        self.url = process.stdout.readline().strip()
        assert self.url.startswith("http://127.0.0.1:"), log.read_text()
        self.port = urlsplit(self.url).port

    def _sdk(self, module, client, url, strict, key):
        return client(
            base_url=url,
            api_key=key,
            max_retries=0,
            timeout=HANG_SECONDS,
            http_client=module.DefaultHttpxClient(trust_env=False),
            _strict_response_validation=strict,
        )

    def openai(self, strict=True, key="unused"):
        """With `strict`, a response that does not fit the SDK's types is an error."""
        return self._sdk(openai, openai.OpenAI, f"{self.url}/v1", strict, key)

    def anthropic(self, key="unused"):
        return self._sdk(anthropic, anthropic.Anthropic, self.url, True, key)

    def script(self, *entries):
        """For scripted_server.cc."""
        self._script.write_text(json.dumps(entries))

    def request(self, path, body=None, headers=None, method=None):
        """Gives the response, with its body as `data`."""
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, HANG_SECONDS)) as link:
            link.request(method or ("GET" if data is None else "POST"), path, data, headers or {})
            response = link.getresponse()
            response.data = response.read()
        return response

    def json(self, path, body=None, status=200):
        response = self.request(path, body)
        assert response.status == status, response.data
        return json.loads(response.data)

    def events(self, path, body):
        response = self.request(path, body | {"stream": True})
        assert response.status == 200, response.data
        return read_events(response.data)

    def begin(self, path, body, receive_buffer=None):
        """Sends a request, and gives the socket."""
        data = json.dumps(body).encode()
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n"
        link = socket.socket()
        link.settimeout(HANG_SECONDS)
        if receive_buffer:
            link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        link.connect(("127.0.0.1", self.port))
        link.sendall(head.encode() + data)
        return link

    def metrics(self):
        lines = self.request("/metrics").data.decode().splitlines()
        samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name.removeprefix("telquel_"): float(value) for name, value in samples}

    def await_metrics(self, condition):
        deadline = time.monotonic() + HANG_SECONDS
        while not condition(metrics := self.metrics()):
            assert time.monotonic() < deadline, metrics
            time.sleep(0.01)
        return metrics

    def await_admission(self, path, body):
        """Repeats a request for as long as the server has no room for it. It must then succeed."""
        deadline = time.monotonic() + HANG_SECONDS
        while (response := self.request(path, body)).status == 503:
            assert time.monotonic() < deadline, response.data
            time.sleep(0.05)
        assert response.status == 200, response.data

    def await_idle(self):
        return self.await_metrics(lambda now: now["requests_running"] + now["requests_waiting"] == 0)


def response_of(link):
    response = http.client.HTTPResponse(link)
    response.begin()
    return response


@contextlib.contextmanager
def serve(binary, model, folder, *options, scripted=False, env=None, address_space=None):
    """The server must exit with 0 after SIGTERM. `folder` gets its log."""
    log, script = folder / "server.log", folder / "script.json"
    script.write_text("[]")
    program = (
        [binary.with_name("scripted_server"), "serve", "--script", script] if scripted else [binary, "serve"]
    )
    command = [str(word) for word in (*program, model, "--port", 0, "--threads", 1, *options)]
    if address_space:
        command = ["prlimit", f"--as={address_space}", *command]
    with (
        log.open("w") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True, env=env) as process,
    ):
        try:
            yield Server(process, log, script)
            process.terminate()
            assert process.wait(HANG_SECONDS) == 0, log.read_text()
        finally:
            process.kill()
