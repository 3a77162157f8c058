"""usage: standalone.py BUILD_FOLDER SOURCE...

Checks that each source compiles alone. The build joins the sources of a folder into one unit, where a
missing #include goes unnoticed if a neighbour has it. Run it from the repository's root. Clean results are
remembered as those of tidy.py are.

Three things make it quicker than compiling. The compiler is stopped at the end of the text, before it
instantiates templates. Sources that include the same large headers share a precompiled copy of those. And
the compiler evaluates less: it folds no constants for the optimiser, and leaves format strings to the build.
"""

import functools
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tidy import CACHE, Unit, included_files, read_units, stamp_for

LARGE_HEADERS = (
    "algorithm",
    "filesystem",
    "functional",
    "memory",
    "fmt/format.h",
    "gtest/gtest.h",
)
FEWEST_TO_SHARE = 4  # for fewer sources, precompiling costs more than it saves
QUICK = ("-O0", "-DFMT_CONSTEVAL=")
END = "the whole source was read"


def large_headers(unit: Unit) -> tuple[str, ...]:
    names = [str(file) for file in included_files(unit) or ()]
    return tuple(header for header in LARGE_HEADERS if any(name.endswith(f"/{header}") for name in names))


def compile_with(unit: Unit, *options: str | Path, text: str | None = None) -> str:
    """Returns the compiler's messages."""
    command = [unit.compiler, *unit.flags, "-w", *map(str, options)]
    return subprocess.run(
        command, cwd=unit.folder, input=text, capture_output=True, text=True, check=False
    ).stderr


def check(unit: Unit, prelude: Path) -> bool:
    text = f'#include "{unit.source}"\nstatic_assert(false, "{END}");\n'
    # Some headers differ without optimisation, so only a failure with the source's own flags counts.
    for options in ((*QUICK, "-include", str(prelude)), ()):
        messages = compile_with(unit, *options, "-fsyntax-only", "-Wfatal-errors", "-xc++", "-", text=text)
        if END in messages:
            return True
    print(messages, flush=True)
    return False


def check_group(headers: tuple[str, ...], members: list[tuple[Unit, Path | None]]) -> int:
    """Returns the number that fail."""
    failed = 0
    with tempfile.TemporaryDirectory() as scratch:
        prelude = Path(scratch) / "prelude.h"
        prelude.write_text("".join(f"#include <{header}>\n" for header in headers), "utf-8")
        if len(members) >= FEWEST_TO_SHARE:
            compile_with(members[0][0], *QUICK, "-xc++-header", prelude, "-o", f"{prelude}.gch")
        for unit, stamp in members:
            if not check(unit, prelude):
                failed += 1
            elif stamp:
                stamp.touch()
    return failed


def main(build: Path, sources: set[Path]) -> int:
    units = [unit for unit in read_units(build) if unit.source in sources]
    CACHE.mkdir(parents=True, exist_ok=True)
    groups = defaultdict(list)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        stamps = pool.map(functools.partial(stamp_for, tool=Path(__file__)), units)
        for unit, stamp in zip(units, stamps, strict=True):
            if not (stamp and stamp.exists()):
                groups[large_headers(unit)].append((unit, stamp))
        largest_first = sorted(groups, key=lambda headers: -len(groups[headers]))
        failed = sum(pool.map(check_group, largest_first, map(groups.__getitem__, largest_first)))
    checked = sum(map(len, groups.values()))
    print(f"{checked - failed} clean, {len(units) - checked} cached, {failed} failed")
    return 1 if failed or not units else 0


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1]), {Path(source).resolve() for source in sys.argv[2:]}))
