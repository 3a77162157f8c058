"""usage: tidy.py BUILD_FOLDER SOURCE...

Runs clang-tidy on the sources in parallel, from the repository's root. Most of a source's cost is its
headers, so those that the build compiles as one unit are joined into one file. Only if that fails are they
checked folder by folder, and then one by one.

A clean result is remembered in the user's cache folder under a hash of all that it depends on: the tool, its
configuration, the flags, and every file that the source includes. The checkout's own path is left out, so
that another clone finds it too.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

# The first skips the system's headers, which makes it three times as fast. Ubuntu 24.04 has only the second.
TOOLS = ("clang-tidy-22", "clang-tidy-19")
# The flags are g++'s: clang may not know them all, and the compiler's warnings are the build's business.
OPTIONS = ("--quiet", "--extra-arg=-w", "--extra-arg=-Wno-unknown-warning-option")
ROOT = Path.cwd()
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "telquel" / "tidy"
JOINED = ROOT / "build" / "joined"  # under the root, where clang-tidy finds its configuration
KEEP_SECONDS = 30 * 24 * 3600


@dataclass(frozen=True)
class Unit:
    """One compilation of a source. A source that is built with several sets of flags has several."""

    source: Path
    folder: Path
    compiler: str
    flags: tuple[str, ...]


def read_units(build: Path) -> list[Unit]:
    units = []
    for entry in json.loads((build / "compile_commands.json").read_text("utf-8")):
        compiler, *words = shlex.split(entry["command"])
        flags = tuple(words[: words.index("-o")])  # CMake ends with: -o OBJECT -c SOURCE
        units.append(Unit(Path(entry["file"]).resolve(), Path(entry["directory"]), compiler, flags))
    return units


def unity_folder(source: Path) -> Path:
    """The folder whose sources the build joins with this one: its own, or its whole layer."""
    layers = re.findall(r"telquel_layer\((\w+) ONE_UNIT", (ROOT / "src/CMakeLists.txt").read_text("utf-8"))
    folders = (ROOT / "src" / layer for layer in layers)
    return next(filter(source.is_relative_to, folders), source.parent)


def batches_of(units: list[Unit], folder_of: Callable[[Path], Path]) -> list[list[Unit]]:
    """Those that share a folder and flags; the largest first, so that none is left to run alone."""
    batches = defaultdict(list)
    for unit in units:
        batches[folder_of(unit.source), unit.folder, unit.flags].append(unit)
    return sorted(batches.values(), key=len, reverse=True)


def joined(batch: list[Unit]) -> Unit:
    """Pasted rather than included, as some checks look only at the main file."""
    lines: list[str] = []
    for unit in batch:
        earlier = {line for line in lines if line.startswith("#include")}
        own = unit.source.read_text("utf-8").split("\n")
        for include in earlier.intersection(own):
            own.remove(include)  # once only: a second is still a duplicate
        lines += own
    name = hashlib.sha256(repr(batch).replace(str(ROOT), "").encode()).hexdigest()[:16]
    source = JOINED / f"{name}.cc"
    source.write_text("\n".join(lines), "utf-8")
    return replace(batch[0], source=source)


@functools.cache
def file_hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@functools.cache
def included_files(unit: Unit) -> list[Path] | None:
    """The source and all its headers; None if it does not get through the preprocessor."""
    command = [unit.compiler, *unit.flags, "-M", "-MT", "unit", str(unit.source)]
    result = subprocess.run(command, cwd=unit.folder, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        return None
    names = re.findall(r"(?:\\.|[^\s\\])+", result.stdout)[1:]
    return [unit.folder / re.sub(r"\\(.)", r"\1", name) for name in names]


def stamp_for(unit: Unit, tool: Path) -> Path | None:
    files = included_files(unit)
    if files is None:
        return None
    configs = [path for folder in unit.source.parents if (path := folder / ".clang-tidy").is_file()]
    facts = [
        file_hash(tool),
        *OPTIONS,
        *unit.flags,
        *(f"{path} {file_hash(path)}" for path in configs + files),
    ]
    return CACHE / hashlib.sha256("\n".join(facts).replace(str(ROOT), "").encode()).hexdigest()


def check(unit: Unit, tool: Path, quiet: bool = False) -> str:
    stamp = stamp_for(unit, tool)
    if stamp and stamp.exists():
        stamp.touch()
        return "cached"
    command = [str(tool), *OPTIONS, str(unit.source), "--", *unit.flags]
    result = subprocess.run(command, cwd=unit.folder, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        if not quiet:
            print(result.stdout or f"{unit.source}: {result.stderr}", flush=True)
        return "failed"
    if stamp:
        stamp.touch()
    return "clean"


def check_batch(batch: list[Unit], tool: Path) -> list[str]:
    if len(batch) == 1:
        return [check(batch[0], tool)]
    if (outcome := check(joined(batch), tool, quiet=True)) != "failed":
        return [outcome] * len(batch)
    folders = batches_of(batch, lambda source: source.parent)
    parts = folders if len(folders) > 1 else [[unit] for unit in batch]
    return [outcome for part in parts for outcome in check_batch(part, tool)]


def forget_old_results() -> None:
    for stamp in CACHE.iterdir():
        if stamp.stat().st_mtime < time.time() - KEEP_SECONDS:
            stamp.unlink(missing_ok=True)


def main(build: Path, sources: set[Path]) -> int:
    tool = next(filter(None, map(shutil.which, TOOLS)), None)
    if tool is None:
        sys.exit("clang-tidy is not installed; run scripts/setup --lint")
    units = [unit for unit in read_units(build) if unit.source in sources]
    for source in sorted(sources - {unit.source for unit in units}):
        print(f"{os.path.relpath(source)} is not checked: this build does not compile it")

    CACHE.mkdir(parents=True, exist_ok=True)
    JOINED.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        batches = batches_of(units, unity_folder)
        results = pool.map(functools.partial(check_batch, tool=Path(tool)), batches)
        outcomes = [outcome for result in results for outcome in result]
    forget_old_results()
    print(", ".join(f"{outcomes.count(outcome)} {outcome}" for outcome in ("clean", "cached", "failed")))
    return 1 if "failed" in outcomes or not outcomes else 0


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1]), {Path(source).resolve() for source in sys.argv[2:]}))
