"""usage: standalone.py BUILD_FOLDER SOURCE...

Checks that each source compiles alone. The build joins the sources of a folder into one unit, where a
missing #include goes unnoticed if a neighbour has it. Run it from the repository's root. Clean results are
remembered as those of tidy.py are. A source that has flags of its own is left to the build, which compiles it
alone.

Three things make it quicker than compiling. The compiler is stopped at the end of the text, before it
instantiates templates. Sources that include the same large headers share a precompiled copy of the system
headers that they have in common. And the compiler evaluates less: it folds no constants for the optimiser,
and leaves format strings to the build.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tidy import CACHE, Unit, batches_of, read_units, stamp_for, unity_folder

LARGE_HEADERS = ("algorithm", "filesystem", "functional", "memory", "fmt/format.h")
SYSTEM_HEADER = re.compile(r"/c\+\+/\d+/([a-z_]+)$|/(fmt/\w+\.h)$")
FEWEST_TO_SHARE = 4  # for fewer sources, precompiling costs more than it saves
QUICK = ("-O0", "-DFMT_CONSTEVAL=")
END = "the whole source was read"


def system_headers(unit: Unit) -> set[str]:
    """The public headers of the standard library and of fmt that the source includes, directly or not."""
    return {match[1] or match[2] for file in unit.files if (match := SYSTEM_HEADER.search(file))}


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


def check_group(units: list[Unit]) -> int:
    """Returns the number that fail."""
    failed = 0
    headers = sorted(set.intersection(*map(system_headers, units)))
    with tempfile.TemporaryDirectory() as scratch:
        prelude = Path(scratch) / "prelude.h"
        prelude.write_text("".join(f"#include <{header}>\n" for header in headers), "utf-8")
        if len(units) >= FEWEST_TO_SHARE:
            compile_with(units[0], *QUICK, "-xc++-header", prelude, "-o", f"{prelude}.gch")
        for unit in units:
            if not check(unit, prelude):
                failed += 1
            elif stamp := stamp_for(unit, Path(__file__)):
                stamp.touch()
    return failed


def main(build: Path, sources: set[Path]) -> int:
    known = read_units(build)
    joined = [unit for batch in batches_of(known, unity_folder) if len(batch) > 1 for unit in batch]
    units = [unit for unit in joined if unit.source in sources]
    CACHE.mkdir(parents=True, exist_ok=True)
    new = [unit for unit in units if not ((stamp := stamp_for(unit, Path(__file__))) and stamp.exists())]
    groups = defaultdict(list)
    for unit in new:
        groups[frozenset(system_headers(unit).intersection(LARGE_HEADERS))].append(unit)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failed = sum(pool.map(check_group, sorted(groups.values(), key=len, reverse=True)))
    print(f"{len(new) - failed} clean, {len(units) - len(new)} cached, {failed} failed")
    return 1 if failed or not sources & {unit.source for unit in known} else 0


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1]), {Path(source).resolve() for source in sys.argv[2:]}))
