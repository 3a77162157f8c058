"""Starts each engine's server on a loopback port, and sends it completions."""

import contextlib
import http.client
import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.engines import Record
from bench.programs import BenchError

HOST = "127.0.0.1"
PATIENCE_SECONDS = 1800


@dataclass(frozen=True)
class Client:
    port: int

    def call(self, path: str, body: Record | None = None) -> Record:
        with contextlib.closing(http.client.HTTPConnection(HOST, self.port, PATIENCE_SECONDS)) as link:
            data = json.dumps(body) if body else None
            link.request("POST" if body else "GET", path, data, {"Content-Type": "application/json"})
            response = link.getresponse()
            answer = response.read()
        if response.status != http.client.OK:
            raise BenchError(f"{path} answered {response.status}: {answer[:200]!r}")
        return dict(json.loads(answer))

    def complete(self, prompt: list[int], tokens: int) -> int:
        """Generates exactly `tokens` greedily, and returns how much of the prompt was cached."""
        body = {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
        usage = self.call("/v1/completions", body)["usage"]
        if (usage["prompt_tokens"], usage["completion_tokens"]) != (len(prompt), tokens):
            raise BenchError(f"expected {len(prompt)} tokens in and {tokens} out, got {usage}")
        return int(usage["prompt_tokens_details"]["cached_tokens"])


def await_health(client: Client, process: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(BenchError, OSError):
            client.call("/health")
            return
        time.sleep(0.1)
    raise ChildProcessError("it did not start")


@dataclass(frozen=True)
class Server:
    """One engine at one setting."""

    name: str
    command: Sequence[object]
    context_is_shared: bool = False  # its --context is that of all slots together

    @contextlib.contextmanager
    def running(self, slots: int, context: int) -> Iterator[Client]:
        with socket.create_server((HOST, 0)) as probe:
            client = Client(probe.getsockname()[1])
        size = context * slots if self.context_is_shared else context
        words = [*self.command, "--host", HOST, "--port", client.port, "--parallel", slots, "-c", size]
        with (
            tempfile.NamedTemporaryFile() as log,
            subprocess.Popen([str(word) for word in words], stdout=log, stderr=log) as process,
        ):
            try:
                await_health(client, process)
                client.complete([0] * 64, 8)  # reads the weights in
                yield client
            except OSError as error:
                last_line = Path(log.name).read_text(errors="replace").strip().rpartition("\n")[2]
                raise BenchError(f"{self.name}: {error}; its log ends with: {last_line}") from error
            finally:
                process.kill()


def telquel(binary: Path, model: Path, tokenizer: Path, threads: int, isa: str) -> Server:
    options = ["--tokenizer", tokenizer, "-t", threads, "--isa", isa, "--speculate", "off"]
    return Server("telquel", [binary, "serve", model, *options])


def llama_cpp(binary: Path, model: Path, threads: int) -> list[Server]:
    """The settings that may be its best. Saving idle slots only costs it time when every prompt is new."""
    common = [binary, "-m", model, "-t", threads, "-ngl", 0, "--cache-ram", 0, "--spec-type", "none"]
    settings = ("-fa on -no-kvu", "-fa off -no-kvu", "-fa on -kvu")
    return [
        Server(f"llama.cpp {setting}", [*common, "--offline", *setting.split()], True) for setting in settings
    ]
