"""Draws each row's ratio to its fastest peer, as an SVG that reads on light and dark pages."""

import math
from collections.abc import Sequence
from html import escape

from bench.report import summarise
from bench.rounds import Rounds
from bench.rows import PHASES, Phase

WIDTH, LEFT, RIGHT, TOP = 820, 290, 50, 56
BAR, ROW = 14, 40
COLOURS = {"prefill": "#2f6fc1", "decode": "#d9822b"}


def ratios(measured: Sequence[Rounds]) -> dict[str, dict[Phase, float]]:
    """By label and phase. A row without peers has none."""
    lines = {}
    for rounds in measured:
        summary, name = summarise(rounds), rounds.row.name
        default = {phase: getattr(summary, phase) for phase in rounds.row.phases}
        for label, phases in ((name, default), (f"{name}, int8 inputs", summary.int8)):
            if line := {phase: timed.peers[0].ratio for phase, timed in phases.items() if timed.peers}:
                lines[label] = line
    return lines


def text(x: float, y: float, words: str, anchor: str = "start", fill: str = "#222") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{fill}">{escape(words)}</text>'


def svg(measured: Sequence[Rounds], title: str) -> str:
    lines = ratios(measured)
    most = math.ceil(max([1, *(ratio for pair in lines.values() for ratio in pair.values())]) * 2) / 2
    unit, bottom = (WIDTH - LEFT - RIGHT) / most, TOP + ROW * len(lines)
    parts = [f'<rect width="{WIDTH}" height="{bottom + 26}" fill="#fff"/>', text(12, 20, title)]
    parts += [text(LEFT + 70 * i, 44, f"■ {phase}", fill=COLOURS[phase]) for i, phase in enumerate(PHASES)]
    parts.append(f'<path d="M{LEFT + unit:.0f} {TOP - 6}V{bottom}" stroke="#999" stroke-dasharray="4"/>')
    parts.append(text(LEFT + unit, bottom + 16, "the fastest peer", "middle"))
    for index, (label, pair) in enumerate(lines.items()):
        top = TOP + ROW * index
        parts.append(text(LEFT - 10, top + BAR + 5, label, "end"))
        for phase, ratio in pair.items():
            y = top + (BAR + 1) * PHASES.index(phase)
            size = f'width="{ratio * unit:.0f}" height="{BAR}"'
            parts.append(f'<rect x="{LEFT}" y="{y}" {size} fill="{COLOURS[phase]}"/>')
            parts.append(text(LEFT + max(ratio, 1) * unit + 5, y + BAR - 2, f"{ratio:.2f}"))
    box = f'viewBox="0 0 {WIDTH} {bottom + 26}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {box}>', *parts, "</svg>\n"])
