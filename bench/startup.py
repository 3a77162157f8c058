"""How long a large model takes to give its first token, and how much memory it holds of its own."""

import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from bench.command import table
from bench.engines import Telquel
from bench.programs import BenchError
from bench.report import MB
from bench.rows import DEVSTRAL, Row
from bench.store import Store
from bench.tensors import with_defaults, with_layers

ROW = Row("startup", with_layers(DEVSTRAL, 8), "BF16", prompt=512, generate=4, scheme="fp8")
POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Startup:
    row: Row
    seconds: list[float]  # from starting the program to its first output, after a prompt of one token
    anonymous_bytes: int  # the most seen during the row's prompt and tokens, less the cache
    weight_bytes: int


def anonymous_bytes(pid: int) -> int:
    """0 once the process has ended."""
    match = re.search(r"^RssAnon:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)
    return int(match[1]) * 1024 if match else 0


def watch(command: list[object], *, until_output: bool) -> tuple[float, int]:
    """Returns the seconds until the first output or the end, and the peak of anonymous memory until then."""
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as stderr:
        with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=stderr) as process:
            if until_output and process.stdout:
                process.stdout.read(1)
            while not until_output and process.poll() is None:
                peak = max(peak, anonymous_bytes(process.pid))
                time.sleep(POLL_SECONDS)
            seconds = time.perf_counter() - start
            process.communicate()
        if process.returncode != 0:
            stderr.seek(0)
            raise BenchError(f"telquel exited with {process.returncode}: {stderr.read().strip()}")
    return seconds, peak


def cache_bytes(row: Row) -> int:
    config = with_defaults(row.config)
    values = 2 * config["num_hidden_layers"] * config["num_key_value_heads"] * config["head_dim"]
    return int(2 * values * (row.prompt + row.generate))


def measure(row: Row, telquel: Telquel, store: Store, *, count: int, threads: int) -> Startup:
    model = telquel.model(row, store)
    print(f"{row.name}: {count} starts", file=sys.stderr)
    command: list[object] = [telquel.binary, "run", model, "-t", threads, "--isa", telquel.isa]
    command += ["--temperature", 0, "--ignore-eos"]
    # The long run comes first, and leaves the weights in the page cache.
    ids = ",".join(map(str, range(row.prompt)))
    _, peak = watch([*command, "--ids", ids, "-n", row.generate], until_output=False)
    seconds = [watch([*command, "--ids", 1, "-n", 1], until_output=True)[0] for _ in range(count)]
    weight_bytes = telquel.test(row, model, threads, ["-p", 0, "-n", 1])["weight_bytes"]
    return Startup(row, seconds, peak - cache_bytes(row), weight_bytes)


def markdown(start: Startup) -> str:
    layers = with_defaults(start.row.config)["num_hidden_layers"]
    cells = [
        f"{layers} layers of Devstral, {start.row.scheme}",
        f"{start.weight_bytes / MB:.0f}",
        f"{median(start.seconds):.2f} ({min(start.seconds):.2f} to {max(start.seconds):.2f})",
        f"{start.anonymous_bytes / MB:.0f} ({start.anonymous_bytes / start.weight_bytes:.1%})",
    ]
    titles = ["Model", "Weights, MB", "Seconds to the first token", "Anonymous memory beyond the cache, MB"]
    return table(titles, [cells])
