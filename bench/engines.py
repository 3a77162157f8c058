"""How each engine is asked for its prefill and decode speeds on a row."""

import json
import re
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from bench.gguf_writer import FORMATS, FP8
from bench.programs import BenchError, run
from bench.rows import Phase, Row
from bench.store import Store

Record = dict[str, Any]


@dataclass(frozen=True)
class Speeds:
    """Tokens per second, or 0 for a phase that was not timed."""

    prefill: float = 0
    decode: float = 0


class Peer(Protocol):
    """One engine at one setting."""

    @property
    def name(self) -> str: ...

    @property
    def setting(self) -> str: ...

    def model(self, row: Row, store: Store) -> Path | None:
        """The row's weights in this engine's format, or None if it has no part in the row."""

    def measure(self, row: Row, model: Path, threads: int) -> Speeds: ...


def tests_in(stdout: str, count: int) -> list[Record]:
    """The entries of llama-bench's JSON array. Some forks print log lines around the array."""
    start = re.search(r"^\[\s*\{", stdout, re.MULTILINE)
    try:
        tests = json.JSONDecoder().raw_decode(stdout, start.start() if start else 0)[0]
    except ValueError:
        tests = []
    if len(tests) != count:
        expected = "one test" if count == 1 else f"{count} tests"
        raise BenchError(f"expected a JSON array of {expected}, got {stdout[:200]!r}")
    return list(tests)


def only_test(stdout: str) -> Record:
    return tests_in(stdout, 1)[0]


def prefill_options(row: Row) -> list[object]:
    return ["-p", row.prompt, "-n", 0]


def decode_options(row: Row) -> list[object]:
    return ["-p", 0, "-n", row.generate, "-d", row.depth]


def runs_of(row: Row) -> dict[tuple[Phase, ...], list[object]]:
    """The options of each run that a row needs, by the phases that it times.

    One run times both phases, and so loads the model once, unless a depth would apply to the prompt too.
    """
    if len(row.phases) > 1 and row.depth == 0:
        return {row.phases: ["-p", row.prompt, "-n", row.generate]}
    return {
        (phase,): prefill_options(row) if phase == "prefill" else decode_options(row) for phase in row.phases
    }


@dataclass(frozen=True)
class Telquel:
    binary: Path
    isa: str

    def model(self, row: Row, store: Store) -> Path:
        return store.path(row, "gguf" if row.same_file else "nano" if row.nano else "safetensors")

    def command(self, threads: int) -> list[object]:
        return [self.binary, "bench", "-t", threads, "--isa", self.isa, "-o", "json"]

    def machine(self, threads: int) -> Record:
        return dict(json.loads(run([*self.command(threads), "--machine"]).stdout))

    def test(self, row: Row, model: Path, threads: int, options: list[object]) -> Record:
        return self.tests(row, model, threads, options, 1)[0]

    def tests(self, row: Row, model: Path, threads: int, options: list[object], count: int) -> list[Record]:
        """The peak memory is the whole run's, so it goes to the test with the largest cache."""
        output = run([*self.command(threads), model, "-r", row.repeats, *options])
        tests = [
            test | {"peak_bytes": 0, "disk_bytes": output.disk_bytes}
            for test in tests_in(output.stdout, count)
        ]
        max(tests, key=lambda test: test["cache_bytes"])["peak_bytes"] = output.peak_bytes
        return tests

    def phases(self, row: Row, model: Path, threads: int, *extra: object) -> dict[Phase, Record]:
        records: dict[Phase, Record] = {}
        for phases, options in runs_of(row).items():
            records |= zip(
                phases, self.tests(row, model, threads, [*options, *extra], len(phases)), strict=True
            )
        return records


@dataclass(frozen=True)
class LlamaBench:
    name: str
    binary: Path
    setting: str
    gguf_format: str
    is_ik: bool = False

    def model(self, row: Row, store: Store) -> Path | None:
        return store.path(row, "gguf", self.gguf_format) if self.gguf_format in row.gguf_formats else None

    def measure(self, row: Row, model: Path, threads: int) -> Speeds:
        command = [self.binary, "-m", model, "-t", threads, "-ngl", 0, "-o", "json", *self.setting.split()]
        speeds = {}
        for phases, options in runs_of(row).items():
            # ik_llama.cpp warms up with one token, where the other engines read the whole prompt. It gets
            # an untimed repetition, or it alone would be charged for the first touch of its buffers.
            untimed = int(self.is_ik and "prefill" in phases)
            words = self.ik_decode_options(row) if self.is_ik and phases == ("decode",) else options
            output = run([*command, "-r", untimed + row.repeats, *words])
            for phase, test in zip(phases, tests_in(output.stdout, len(phases)), strict=True):
                speeds[phase] = statistics.fmean(test["samples_ts"][untimed:])
        return Speeds(**speeds)

    @staticmethod
    def ik_decode_options(row: Row) -> list[object]:
        """ik_llama.cpp has -gp DEPTH,TOKENS in the place of -d."""
        if row.depth == 0:
            return ["-p", 0, "-n", row.generate]
        return ["-p", 0, "-n", 0, "-gp", f"{row.depth},{row.generate}"]


def llama_cpp(binary: Path) -> list[LlamaBench]:
    return [LlamaBench(f"llama.cpp {name}", binary, "-fa 1", name) for name in FORMATS]


def ik_llama_cpp(binary: Path) -> list[LlamaBench]:
    return [
        LlamaBench(f"ik_llama.cpp {name}", binary, setting, name, is_ik=True)
        for name in FORMATS
        if name not in ("NVFP4", FP8)
        for setting in ("-fa 1 -rtr 0", "-fa 1 -rtr 1")
    ]


@dataclass(frozen=True)
class InferenceCpp:
    binary: Path
    name: str = "inference.cpp"
    setting: str = ""

    def model(self, row: Row, store: Store) -> Path | None:
        # GEN can only decode straight after its prompt.
        # It gets its own copy, or it would map the huge pages that telquel leaves in the page cache.
        return store.path(row, "nano", "copy") if row.nano and row.depth == row.prompt else None

    def measure(self, row: Row, model: Path, threads: int) -> Speeds:
        ids = ",".join(str(index * 7919 % row.config["vocab_size"]) for index in range(row.prompt))
        requests = "GEN warm-up 2 1 1 0 0\n" + f"GEN timed {row.generate} 1 1 0 {ids}\n" * row.repeats
        output = run([self.binary, "--model", model], stdin=requests, env={"OMP_NUM_THREADS": str(threads)})
        timed = gen_speeds(output.stdout, output.stderr, row)[1:]
        return Speeds(statistics.mean(s.prefill for s in timed), statistics.mean(s.decode for s in timed))


def gen_speeds(stdout: str, stderr: str, row: Row) -> list[Speeds]:
    """The speeds of inference.cpp's replies, counted as llama-bench counts: forward passes, no sampling.

    It runs a pass after every token, even the last, unless that one is the end-of-text id.
    """
    replies = re.findall(r"^T (\d+)\nDONE (\d+) (\d+) (\d+)$", stdout, re.MULTILINE)
    sampling_us = re.findall(r"^OP_PROFILE: .* sample=(\d+)us", stderr, re.MULTILINE)
    if not len(replies) == len(sampling_us) == 1 + row.repeats:
        raise BenchError(f"expected {1 + row.repeats} replies with profiles, got {stdout[-200:]!r}")
    speeds = []
    for reply, sampling in zip(replies, sampling_us, strict=True):
        last_token, prefill_ms, decode_ms, generated = map(int, reply)
        passes = generated - (last_token == 50256)
        # Its times are truncated to whole milliseconds.
        prefill_seconds, decode_seconds = (prefill_ms + 0.5) / 1e3, (decode_ms + 0.5) / 1e3
        speeds.append(Speeds(row.prompt / prefill_seconds, passes / (decode_seconds - int(sampling) / 1e6)))
    return speeds
