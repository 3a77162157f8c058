"""Times decoding with and without speculation on a real chat model, in interleaved rounds.

Run nothing else meanwhile. The replies are greedy or seeded, and must be the same on both sides.
"""

import argparse
import re
import sys
from dataclasses import dataclass
from statistics import median

from bench.command import add_telquel_options, parse_with_minima, run_command, table
from bench.programs import BenchError, run

CODE = """class Inventory:
    def __init__(self):
        self.items = {}
        self.history = []

    def add(self, name, count):
        if count <= 0:
            raise ValueError("count must be positive")
        self.items[name] = self.items.get(name, 0) + count
        self.history.append(("add", name, count))

    def remove(self, name, count):
        if self.items.get(name, 0) < count:
            raise KeyError(f"not enough of {name} in stock")
        self.items[name] -= count
        if self.items[name] == 0:
            del self.items[name]
        self.history.append(("remove", name, count))

    def total(self):
        return sum(self.items.values())

    def report(self):
        lines = []
        for name in sorted(self.items):
            lines.append(f"{name}: {self.items[name]}")
        lines.append(f"total: {self.total()}")
        return "\\n".join(lines)
"""
GREEDY = ("--temperature", "0")
SAMPLED = ("--temperature", "0.8", "--top-p", "0.95", "--seed", "1")
WILD = ("--temperature", "1.5", "--seed", "1", "--ignore-eos")


@dataclass(frozen=True)
class Work:
    name: str
    prompt: str
    options: tuple[str, ...]


WORKS = [
    Work(
        "code edit",
        f"```python\n{CODE}```\n\nRename the class Inventory to Warehouse. Print the whole code again.",
        GREEDY,
    ),
    Work("explanation", "Why is the sky blue? Explain it in detail.", GREEDY),
    Work("story, sampled", "Write a story about a lighthouse keeper.", SAMPLED),
    Work("noise, sampled hot", "Write a story about a lighthouse keeper.", WILD),
]


@dataclass(frozen=True)
class Reply:
    text: str
    tokens: int
    tokens_per_second: float
    from_drafts: int


def reply_to(work: Work, command: list[object]) -> Reply:
    output = run([*command, "--chat", "--prompt", work.prompt, *work.options])
    match = re.search(r"generated (\d+) at ([\d.]+)/s(?: \((\d+) from drafts\))?", output.stderr)
    if not match:
        raise BenchError(f"{work.name}: the reply is too short to time")
    return Reply(output.stdout, int(match[1]), float(match[2]), int(match[3] or 0))


def measure(work: Work, plain: list[object], speculating: list[object], rounds: int) -> list[str]:
    """The cells of the work's row."""
    off: list[Reply] = []
    on: list[Reply] = []
    for index in range(rounds):
        print(f"{work.name}: round {index + 1} of {rounds}", file=sys.stderr)
        turns = [(off, plain), (on, speculating)]
        for replies, command in turns[:: -1 if index % 2 else 1]:
            replies.append(reply_to(work, command))
    if len({reply.text for reply in off + on}) != 1:
        raise BenchError(f"{work.name}: the replies differ")
    ratios = [b.tokens_per_second / a.tokens_per_second for a, b in zip(off, on, strict=True)]
    return [
        work.name,
        str(off[0].tokens),
        f"{median(reply.from_drafts / reply.tokens for reply in on):.0%}",
        *(f"{median(reply.tokens_per_second for reply in side):.0f}" for side in (off, on)),
        f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
    ]


def main() -> None:
    parser = argparse.ArgumentParser("python3 -m bench.speculation", description=__doc__)
    add = parser.add_argument
    add("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s")
    add("--draft", metavar="MODEL", help="a draft model, for the side that speculates")
    add("--only", choices=[work.name for work in WORKS], action="append", help="default: all")
    add("--rounds", type=int, default=7, help="default: %(default)s")
    add("-n", "--max-tokens", type=int, default=256, help="default: %(default)s")
    add_telquel_options(parser)
    options = parse_with_minima(parser, rounds=1, threads=1)

    command: list[object] = [options.telquel, "run", options.model, "--max-tokens", options.max_tokens]
    command += ["--threads", options.threads, "--isa", options.isa]
    plain = [*command, "--speculate", "off"]
    speculating = [*command, *(["--draft", options.draft] if options.draft else [])]
    works = [work for work in WORKS if not options.only or work.name in options.only]
    titles = ["Work", "Tokens", "From drafts", "Off, tokens/s", "On, tokens/s", "Ratio (range)"]
    print(table(titles, [measure(work, plain, speculating, options.rounds) for work in works]))


if __name__ == "__main__":
    run_command("bench", main)
