"""Measures a row in interleaved rounds, so that a drifting machine treats every engine alike."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from bench.engines import Peer, Record, Speeds, Telquel, decode_options, prefill_options
from bench.programs import BenchError
from bench.rows import Row
from bench.store import Store


@dataclass
class PeerRounds:
    name: str
    setting: str
    speeds: list[Speeds] = field(default_factory=list)
    failure: str | None = None


@dataclass
class Rounds:
    """All that was measured on a row. Every list of measurements has one entry per round."""

    row: Row
    machine: list[Record] = field(default_factory=list)
    prefill: list[Record] = field(default_factory=list)
    decode: list[Record] = field(default_factory=list)
    peers: list[PeerRounds] = field(default_factory=list)


def measure(
    row: Row, telquel: Telquel, peers: Sequence[Peer], store: Store, *, count: int, threads: int
) -> Rounds:
    rounds = Rounds(row)
    own_model = telquel.model(row, store)

    def telquel_turn() -> None:
        rounds.prefill.append(telquel.test(row, own_model, threads, prefill_options(row)))
        rounds.machine.append(telquel.machine(threads))
        rounds.decode.append(telquel.test(row, own_model, threads, decode_options(row)))

    def peer_turn(peer: Peer, model: Path, results: PeerRounds) -> None:
        if results.failure is None:
            try:
                results.speeds.append(peer.measure(row, model, threads))
            except BenchError as error:
                results.failure = str(error)

    turns: list[Callable[[], None]] = [telquel_turn]
    for peer in peers:
        if model := peer.model(row, store):
            rounds.peers.append(PeerRounds(peer.name, peer.setting))
            turns.append(partial(peer_turn, peer, model, rounds.peers[-1]))

    for index in range(count):
        print(f"{row.name}: round {index + 1} of {count}", file=sys.stderr)
        first = index % len(turns)
        for turn in turns[first:] + turns[:first]:
            turn()
    return rounds
