"""What tests of every subject use."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
# For something that takes moments, even on a busy machine; and for a whole run of the program.
HANG_SECONDS, RUN_SECONDS = 120, 900


def as_argument(ids):
    return ",".join(map(str, ids))


def ids_of(result):
    """What `telquel tokenize` printed."""
    assert result.stdout.endswith("\n")
    return [int(token) for token in result.stdout.strip().split(",") if token]


def subcommands(telquel):
    listing = telquel("--help").stdout.partition("Subcommands:\n")[2].partition("\n\n")[0]
    names = [line.split()[0] for line in listing.splitlines()]
    assert "run" in names
    return names
