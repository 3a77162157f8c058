"""Turns rounds into figures. Every ratio is taken within a round first, and its median reported."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median

from bench.command import table
from bench.engines import Record, Speeds
from bench.rounds import PeerRounds, Rounds
from bench.rows import DEEP, Phase

MB = 1e6


@dataclass(frozen=True)
class Comparison:
    peer: str
    setting: str
    tokens_per_second: float
    ratio: float  # telquel's speed over the peer's
    lowest_ratio: float
    highest_ratio: float


@dataclass(frozen=True)
class PhaseSummary:
    tokens_per_second: float
    peers: list[Comparison]  # each at its best setting, fastest first
    machine_limit: float | None = None  # GFLOP/s for prefill, GB/s for decode
    share_of_limit: float | None = None


@dataclass(frozen=True)
class Summary:
    prefill: PhaseSummary | None
    decode: PhaseSummary | None
    peak_bytes: int  # of the run that came closest to its budget, or furthest over it
    budget_bytes: int
    int8: dict[Phase, PhaseSummary]
    together: PhaseSummary | None  # its one peer is a sequence alone


def compare(own: Sequence[float], peers: Iterable[PeerRounds], phase: Phase) -> list[Comparison]:
    comparisons = []
    for peer in peers:
        if peer.failure is None and phase in peer.phases:
            theirs = [getattr(speeds, phase) for speeds in peer.speeds]
            ratios = [a / b for a, b in zip(own, theirs, strict=True)]
            spread = min(ratios), max(ratios)
            comparisons.append(Comparison(peer.name, peer.setting, median(theirs), median(ratios), *spread))
    best: dict[str, Comparison] = {}
    for comparison in sorted(comparisons, key=lambda comparison: comparison.ratio):
        best.setdefault(comparison.peer, comparison)
    return list(best.values())


def multiply_add_peak(machine: Record, dtype: str) -> float:
    """The best that the row's precision allows: all but F32 weights may use BF16 dot products."""
    return float(max(machine["f32_gflops"], 0 if dtype == "F32" else machine["bf16_gflops"] or 0))


def bytes_per_step(test: Record) -> float:
    """The weights, and the cache at its mean length over the test.

    From an empty context the cache is left out. Little of it is read, and for a model with recurrent
    layers its size is mostly snapshots.
    """
    if test["n_depth"] == 0:
        return float(test["bytes_per_token"])
    mean_fill = (test["n_depth"] + test["n_gen"] / 2) / (test["n_depth"] + test["n_gen"])
    return float(test["bytes_per_token"] + mean_fill * test["cache_bytes"])


def memory_budget(test: Record) -> int:
    return round(1.15 * int(test["weight_bytes"] + test["cache_bytes"]) + 64 * MB)


def summarise_phase(rounds: Rounds, phase: Phase) -> PhaseSummary | None:
    tests = getattr(rounds, phase)
    if not tests:
        return None
    if phase == "prefill":
        per_token = tests[0]["flops_per_token"]
        limits = [multiply_add_peak(machine, rounds.row.dtype) for machine in rounds.machine]
    else:
        per_token, limits = bytes_per_step(tests[0]), [machine["read_gbps"] for machine in rounds.machine]
    own = [test["avg_ts"] for test in tests]
    shares = [speed * per_token / 1e9 / limit for speed, limit in zip(own, limits, strict=True)]
    return PhaseSummary(median(own), compare(own, rounds.peers, phase), median(limits), median(shares))


def summarise_int8(rounds: Rounds, phase: Phase) -> PhaseSummary:
    own = [getattr(speeds, phase) for speeds in rounds.int8]
    return PhaseSummary(median(own), compare(own, rounds.peers, phase)[:1])


def summarise_together(rounds: Rounds) -> PhaseSummary:
    alone = PeerRounds("one sequence", "", [Speeds(0, test["avg_ts"]) for test in rounds.decode])
    return PhaseSummary(median(rounds.together), compare(rounds.together, [alone], "decode"))


def summarise(rounds: Rounds) -> Summary:
    tightest = max(rounds.prefill + rounds.decode, key=lambda test: test["peak_bytes"] / memory_budget(test))
    return Summary(
        summarise_phase(rounds, "prefill"),
        summarise_phase(rounds, "decode"),
        tightest["peak_bytes"],
        memory_budget(tightest),
        {phase: summarise_int8(rounds, phase) for phase in rounds.row.phases if rounds.int8},
        summarise_together(rounds) if rounds.together else None,
    )


def speed_lines(labels: list[str], phase: PhaseSummary, unit: str) -> list[list[str]]:
    own = [
        f"{phase.tokens_per_second:.1f}",
        f"{phase.share_of_limit:.0%} of {phase.machine_limit:.0f} {unit}" if phase.machine_limit else "",
    ]
    peers = [
        [
            f"{peer.peer} {peer.setting}".strip(),
            f"{peer.tokens_per_second:.1f}",
            f"**{peer.ratio:.2f}** ({peer.lowest_ratio:.2f} to {peer.highest_ratio:.2f})",
        ]
        for peer in phase.peers
    ]
    first, *others = peers or [["", "", ""]]
    return [labels + own + first, *([""] * len(labels + own) + peer for peer in others)]


def markdown(measured: Sequence[Rounds]) -> str:
    speeds, memory, failures = [], [], []
    for rounds in measured:
        row, summary = rounds.row, summarise(rounds)
        name = f"{row.name} {row.scheme or row.dtype}"
        if summary.prefill:
            speeds += speed_lines([name, f"prefill {row.prompt}"], summary.prefill, "GFLOP/s")
        if summary.decode:
            test = f"decode {row.generate} after {row.depth}"
            test += f", rounds: {len(rounds.decode)}" if row.depth == DEEP else ""
            speeds += speed_lines([name, test], summary.decode, "GB/s")
        for phase, int8 in summary.int8.items():
            speeds += speed_lines([name, f"{phase}, `--precision int8`"], int8, "")
        if summary.together:
            speeds += speed_lines([name, f"decode, {row.together} sequences"], summary.together, "")
        within = "yes" if summary.peak_bytes <= summary.budget_bytes else "**no**"
        memory.append([name, f"{summary.peak_bytes / MB:.0f}", f"{summary.budget_bytes / MB:.0f}", within])
        failures += [
            f"- {name}: {peer.name} {peer.setting} failed: {peer.failure}"
            for peer in rounds.peers
            if peer.failure
        ]
    sections = [
        table(
            ["Row", "Test", "Tokens/s", "Share of the machine", "Peer", "Its tokens/s", "Ratio (range)"],
            speeds,
        ),
        table(["Row", "Peak memory, MB", "Weights + cache + 15% + 64 MB", "Within"], memory),
        "\n".join(failures),
    ]
    return "\n\n".join(filter(None, sections))
