"""Measures a row in interleaved rounds, so that a drifting machine treats every engine alike."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from bench.engines import Peer, Record, Speeds, Telquel, decode_options
from bench.programs import BenchError
from bench.rows import PHASES, Phase, Row
from bench.store import Store, cache_pages

# One round cannot tell apart two settings that are this close, so both go on.
CLOSE = 0.9


@dataclass
class PeerRounds:
    name: str
    setting: str
    speeds: list[Speeds] = field(default_factory=list)
    failure: str | None = None
    phases: tuple[Phase, ...] = PHASES  # those that were timed in every round


@dataclass
class Rounds:
    """All that was measured on a row. Every list of measurements has one entry per round, or none."""

    row: Row
    machine: list[Record] = field(default_factory=list)
    prefill: list[Record] = field(default_factory=list)
    decode: list[Record] = field(default_factory=list)
    peers: list[PeerRounds] = field(default_factory=list)
    int8: list[Speeds] = field(default_factory=list)
    together: list[float] = field(default_factory=list)  # tokens/s of all sequences


def phases_led(peer: PeerRounds, rounds: Rounds) -> tuple[Phase, ...]:
    """The phases in which this setting won the first round against its rivals, or nearly, and so goes on."""
    rivals = [
        other.speeds[0]
        for other in rounds.peers
        if other.speeds and (rounds.row.one_peer or other.name == peer.name)
    ]
    return tuple(
        phase
        for phase in rounds.row.phases
        if getattr(peer.speeds[0], phase) >= CLOSE * max(getattr(speeds, phase) for speeds in rivals)
    )


def measure(
    row: Row, telquel: Telquel, peers: Sequence[Peer], store: Store, *, count: int, threads: int
) -> Rounds:
    rounds = Rounds(row)
    own_model = telquel.model(row, store)

    def telquel_turn() -> None:
        for phase, test in telquel.phases(row, own_model, threads).items():
            getattr(rounds, phase).append(test)
        rounds.machine.append(telquel.machine(threads))
        if row.together:
            options = [*decode_options(row), "--parallel", row.together]
            rounds.together.append(telquel.test(row, own_model, threads, options)["avg_ts"])
        if row.int8:
            tests = telquel.phases(row, own_model, threads, "--precision", "int8")
            rounds.int8.append(Speeds(**{phase: test["avg_ts"] for phase, test in tests.items()}))

    def peer_turn(peer: Peer, model: Path, results: PeerRounds) -> None:
        if results.failure is None:
            try:
                results.speeds.append(peer.measure(replace(row, phases=results.phases), model, threads))
            except BenchError as error:
                results.failure = str(error)

    entrants = [
        (peer, model, PeerRounds(peer.name, peer.setting, phases=row.phases))
        for peer in peers
        if (model := peer.model(row, store))
    ]
    rounds.peers = [results for _, _, results in entrants]
    for path in {own_model, *(model for _, model, _ in entrants)}:
        cache_pages(path)

    for index in range(count):
        print(f"{row.name}: round {index + 1} of {count}", file=sys.stderr)
        turns: list[Callable[[], None]] = [telquel_turn]
        turns += [partial(peer_turn, *entrant) for entrant in entrants if entrant[2] in rounds.peers]
        first = index % len(turns)
        for turn in turns[first:] + turns[:first]:
            turn()
        if index == 0:
            for peer in rounds.peers:
                peer.phases = peer.phases if peer.failure else phases_led(peer, rounds)
            rounds.peers = [peer for peer in rounds.peers if peer.phases]
    return rounds
