"""A slice of DeepSeek V4 Flash: against the machine, against transformers, at depth, and from the disk."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from bench.command import table
from bench.engines import Record, Speeds, Telquel, decode_options, prefill_options
from bench.programs import BenchError, run
from bench.report import MB
from bench.rounds import PeerRounds, Rounds, phases_led
from bench.rows import DEEP, DEEPSEEK_SLICE, Phase, Row
from bench.startup import watch
from bench.store import Store, cache_pages

ROW = Row("deepseek-slice", DEEPSEEK_SLICE, "BF16", prompt=512, generate=64, depth=512, layout="deepseek")
DEEP_TOKENS = 256
EVICTED_TOKENS = 16
EVICT = ("--expert-memory", 0)
# The third, batched_mm, copies an expert's weights for each token that uses it.
EXPERT_IMPLEMENTATIONS = ("eager", "grouped_mm")


@dataclass
class Slice:
    rounds: Rounds
    evicted: list[Record] = field(default_factory=list)  # decode in each round, with no expert kept
    depths: list[list[float]] = field(default_factory=list)  # tokens/s at the row's depth, deep, and back
    anonymous_bytes: int = 0  # the most seen with no expert kept
    same_bits: bool = False
    dense_bytes: int = 0


@contextmanager
def transformers(
    python: Path, row: Row, model: Path, threads: int
) -> Iterator[tuple[str, Callable[[str], Speeds]]]:
    """Gives its name, and a function that measures it with an implementation of the experts."""
    script = Path(__file__).with_name("transformers_worker.py")
    command = [str(word) for word in (python, "-P", script, model, threads, row.prompt, row.generate)]
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile("w+") as stderr,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=stderr, bufsize=0) as worker,
    ):

        def answer(request: str) -> Any:
            assert worker.stdin and worker.stdout
            if request and worker.poll() is None:
                worker.stdin.write(f"{request}\n".encode())
            if line := worker.stdout.readline():
                return json.loads(line)
            status = worker.wait()
            stderr.seek(0)
            last_line = stderr.read().strip().rpartition("\n")[2]
            raise BenchError(f"transformers exited with {status}: {last_line}")

        try:
            yield f"transformers {answer('')}", lambda setting: Speeds(*answer(setting))
        finally:
            worker.kill()


def drop_pages(model: Path) -> None:
    """Pages that were read in with a whole file come in large runs, which cannot be evicted in part.

    Only clean pages can be dropped, and `cache_pages` leaves them so.
    """
    for path in model.iterdir():
        with path.open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def decode_by_depth(row: Row, telquel: Telquel, model: Path, threads: int) -> list[float]:
    """One repetition of each, since the next would need its whole context to be read again."""
    options = ["-p", 0, "-n", DEEP_TOKENS, "-r", 1, "-d", f"{row.depth},{DEEP},{row.depth}"]
    return [test["avg_ts"] for test in json.loads(run([*telquel.command(threads), model, *options]).stdout)]


def logits_and_memory(
    row: Row, telquel: Telquel, model: Path, threads: int, *options: object
) -> tuple[bytes, int]:
    """Every logit after a prompt and after each token of a reply, and the peak of anonymous memory."""
    vocabulary = row.config["vocab_size"]
    with tempfile.TemporaryDirectory() as scratch:
        oracle = Path(scratch) / "oracle.jsonl"
        command: list[object] = [telquel.binary, "run", model, "-t", threads, "--isa", telquel.isa, *options]
        command += ["--ids", ",".join(str(index * 7919 % vocabulary) for index in range(row.prompt))]
        command += ["-n", EVICTED_TOKENS, "-c", row.prompt + EVICTED_TOKENS]
        command += ["--temperature", 0, "--ignore-eos"]
        _, peak = watch([*command, "--oracle", oracle, "--oracle-topk", vocabulary], until_output=False)
        return oracle.read_bytes(), peak


def measure(
    row: Row,
    telquel: Telquel,
    python: Path | None,
    store: Store,
    *,
    count: int,
    deep_count: int,
    threads: int,
) -> Slice:
    model, result = telquel.model(row, store), Slice(Rounds(row))
    rounds = result.rounds
    result.dense_bytes = json.loads(run([telquel.binary, "inspect", model, "--json"]).stdout)["dense_bytes"]

    def telquel_turn() -> None:
        cache_pages(model)
        rounds.prefill.append(telquel.test(row, model, threads, prefill_options(row)))
        rounds.machine.append(telquel.machine(threads))
        rounds.decode.append(telquel.test(row, model, threads, decode_options(row)))
        drop_pages(model)
        result.evicted.append(telquel.test(row, model, threads, ["-p", 0, "-n", EVICTED_TOKENS, *EVICT]))

    def peer_turn() -> None:
        for peer in rounds.peers:
            peer.speeds.append(measure_peer(peer.setting))

    with ExitStack() as stack:
        if python:
            print(f"{row.name}: loading transformers", file=sys.stderr)
            name, measure_peer = stack.enter_context(transformers(python, row, model, threads))
            rounds.peers = [PeerRounds(name, setting) for setting in EXPERT_IMPLEMENTATIONS]
        for index in range(count):
            print(f"{row.name}: round {index + 1} of {count}", file=sys.stderr)
            for turn in (peer_turn, telquel_turn) if index % 2 else (telquel_turn, peer_turn):
                turn()
            rounds.peers = [peer for peer in rounds.peers if phases_led(peer, rounds)]

    cache_pages(model)
    for index in range(deep_count):
        print(f"{row.name}: depth {DEEP}, round {index + 1} of {deep_count}", file=sys.stderr)
        result.depths.append(decode_by_depth(row, telquel, model, threads))
    resident, _ = logits_and_memory(row, telquel, model, threads)
    evicted, result.anonymous_bytes = logits_and_memory(row, telquel, model, threads, *EVICT)
    result.same_bits = evicted == resident
    return result


def line(test: str, own: Sequence[float], against: str, theirs: Sequence[float]) -> list[str]:
    ratios = [a / b for a, b in zip(own, theirs, strict=True)]
    spread = f"({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else "(one round)"
    return [
        test,
        f"{median(own):.1f}",
        against,
        f"{median(theirs):.1f}",
        f"**{median(ratios):.2f}** {spread}",
    ]


def best_setting(peers: Sequence[PeerRounds], phase: Phase) -> tuple[str, list[float]]:
    settings = {
        f"{peer.name}, bf16, {peer.setting} experts": [getattr(speeds, phase) for speeds in peer.speeds]
        for peer in peers
    }
    return max(settings.items(), key=lambda item: median(item[1]))


def markdown(result: Slice) -> str:
    rounds, row = result.rounds, result.rounds.row
    prefill, decode = ([test["avg_ts"] for test in tests] for tests in (rounds.prefill, rounds.decode))
    prefilling, decoding = f"prefill {row.prompt}", f"decode {row.generate} after {row.depth}"
    per_token, weights = rounds.decode[0]["bytes_per_token"], rounds.decode[0]["weight_bytes"]

    bandwidths = [machine["read_gbps"] for machine in rounds.machine]
    limit = f"reading {per_token / MB:.0f} MB a token at {median(bandwidths):.1f} GB/s"
    lines = [line(decoding, decode, limit, [gbps * 1e9 / per_token for gbps in bandwidths])]
    if rounds.peers:
        lines.append(line(prefilling, prefill, *best_setting(rounds.peers, "prefill")))
        lines.append(line(decoding, decode, *best_setting(rounds.peers, "decode")))
    if result.depths:
        deep, shallow = [d for _, d, _ in result.depths], [(a + b) / 2 for a, _, b in result.depths]
        lines.append(line(f"decode {DEEP_TOKENS} after {DEEP}", deep, f"the same after {row.depth}", shallow))
    evicted = [test["avg_ts"] for test in result.evicted]
    lines.append(line(f"decode {EVICTED_TOKENS}, `--expert-memory 0`", evicted, "experts in memory", decode))

    # The dense weights are read once, and the warm-up is one more token.
    read = median(test["disk_bytes"] for test in result.evicted) - result.dense_bytes
    from_disk = read / (EVICTED_TOKENS * row.repeats + 1)
    return (
        table([row.name, "Tokens/s", "Against", "Its tokens/s", "Ratio (range)"], lines)
        + f"\n\nWith `--expert-memory 0`, a token read {from_disk / MB:.0f} MB from the disk, anonymous"
        f" memory peaked at {result.anonymous_bytes / MB:.0f} MB ({result.anonymous_bytes / weights:.1%} of"
        f" {weights / MB:.0f} MB of weights), and the logits {'kept' if result.same_bits else '**changed**'}"
        " their bits."
    )
