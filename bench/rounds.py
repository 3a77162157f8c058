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
    int8: list[Speeds] = field(default_factory=list)
    together: list[float] = field(default_factory=list)  # tokens/s of all sequences


def leads(peer: PeerRounds, rounds: Rounds) -> bool:
    """Whether this setting won a phase of the first round against its rivals, and so goes on."""
    rivals = [
        other.speeds[0]
        for other in rounds.peers
        if other.speeds and (rounds.row.one_peer or other.name == peer.name)
    ]
    own = peer.speeds[0]
    return own.prefill == max(s.prefill for s in rivals) or own.decode == max(s.decode for s in rivals)


def measure(
    row: Row, telquel: Telquel, peers: Sequence[Peer], store: Store, *, count: int, threads: int
) -> Rounds:
    rounds = Rounds(row)
    own_model = telquel.model(row, store)

    def speed(*options: object) -> float:
        return float(telquel.test(row, own_model, threads, list(options))["avg_ts"])

    def telquel_turn() -> None:
        rounds.prefill.append(telquel.test(row, own_model, threads, prefill_options(row)))
        rounds.machine.append(telquel.machine(threads))
        rounds.decode.append(telquel.test(row, own_model, threads, decode_options(row)))
        if row.together:
            rounds.together.append(speed(*decode_options(row), "--parallel", row.together))
        if row.int8:
            tests = prefill_options(row), decode_options(row)
            rounds.int8.append(Speeds(*(speed(*options, "--precision", "int8") for options in tests)))

    def peer_turn(peer: Peer, model: Path, results: PeerRounds) -> None:
        if results.failure is None:
            try:
                results.speeds.append(peer.measure(row, model, threads))
            except BenchError as error:
                results.failure = str(error)

    entrants = [
        (peer, model, PeerRounds(peer.name, peer.setting))
        for peer in peers
        if (model := peer.model(row, store))
    ]
    rounds.peers = [results for _, _, results in entrants]

    for index in range(count):
        print(f"{row.name}: round {index + 1} of {count}", file=sys.stderr)
        turns: list[Callable[[], None]] = [telquel_turn]
        turns += [partial(peer_turn, *entrant) for entrant in entrants if entrant[2] in rounds.peers]
        first = index % len(turns)
        for turn in turns[first:] + turns[:first]:
            turn()
        if index == 0:
            rounds.peers = [peer for peer in rounds.peers if peer.failure or leads(peer, rounds)]
    return rounds
