"""usage: tidy.py BUILD_FOLDER SOURCE...

Runs clang-tidy on the sources in parallel, from the repository's root. Most of a source's cost is its
headers, so those that the build compiles as one unit are joined into one file. Only if that fails are they
checked folder by folder, and then one by one. The system headers that most of them include are precompiled.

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
# So are the format strings. The optimisation level and -fPIC must be those of the precompiled header.
OPTIONS = ("-w", "-Wno-unknown-warning-option", "-DFMT_CONSTEVAL=", "-O2", "-fPIC")
ROOT = Path.cwd()
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "telquel" / "tidy"
JOINED = ROOT / "build" / "joined"  # under the root, where clang-tidy finds its configuration
PRECOMPILED = JOINED / "precompiled.pch"
KEEP_SECONDS = 30 * 24 * 3600


@dataclass(frozen=True)
class Unit:
    """One compilation of a source. A source that is built with several sets of flags has several."""

    source: Path
    folder: Path
    compiler: str
    flags: tuple[str, ...]
    files: tuple[
        str, ...
    ]  # the source and all its headers; empty if it does not get through the preprocessor


def llvm_tool(name: str) -> Path:
    """Finds clang-tidy, or another program of the same release."""
    tidy = next(filter(shutil.which, TOOLS), None)
    path = tidy and shutil.which(tidy.replace("clang-tidy", name))
    if not path:
        sys.exit(f"{name} is not installed; run scripts/setup --lint")
    return Path(path)


def read_units(build: Path) -> list[Unit]:
    database = build / "compile_commands.json"
    # It prints a rule of make for each object, and leaves out those whose sources it cannot preprocess.
    command = [str(llvm_tool("clang-scan-deps")), f"-compilation-database={database}"]
    rules = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    files_of = {}
    for rule in rules.replace("\\\n", " ").splitlines():
        target, *files = (name.replace("\\", "") for name in re.findall(r"(?:\\.|[^\s\\])+", rule))
        files_of[target.removesuffix(":")] = tuple(files)
    units = []
    for entry in json.loads(database.read_text("utf-8")):
        compiler, *words = shlex.split(entry["command"])
        end = words.index("-o")  # CMake ends with: -o OBJECT -c SOURCE
        source, folder = Path(entry["file"]).resolve(), Path(entry["directory"])
        units.append(Unit(source, folder, compiler, tuple(words[:end]), files_of.get(words[end + 1], ())))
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
    names = [(unit.source, unit.flags) for unit in batch]
    name = hashlib.sha256(repr(names).replace(str(ROOT), "").encode()).hexdigest()[:16]
    source = JOINED / f"{name}.cc"
    source.write_text("\n".join(lines), "utf-8")
    files = sorted({file for unit in batch for file in unit.files})
    return replace(batch[0], source=source, files=tuple(files) if all(unit.files for unit in batch) else ())


@functools.cache
def file_hash(path: Path | str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def stamp_for(unit: Unit, tool: Path) -> Path | None:
    if not unit.files:
        return None
    configs = [path for folder in unit.source.parents if (path := folder / ".clang-tidy").is_file()]
    facts = [
        file_hash(tool),
        *OPTIONS,
        *unit.flags,
        *(f"{path} {file_hash(path)}" for path in (*configs, *unit.files)),
    ]
    return CACHE / hashlib.sha256("\n".join(facts).replace(str(ROOT), "").encode()).hexdigest()


def precompile(unit: Unit) -> None:
    """Precompiles the common headers with the flags of `unit`."""
    files = ("-xc++-header", str(ROOT / "cmake/precompiled.h"), "-o", str(PRECOMPILED))
    command = [str(llvm_tool("clang++")), *unit.flags, *OPTIONS, "-fpch-instantiate-templates", *files]
    subprocess.run(command, cwd=unit.folder, check=True)


def check(unit: Unit, tool: Path, quiet: bool = False) -> str:
    stamp = stamp_for(unit, tool)
    if stamp and stamp.exists():
        stamp.touch()
        return "cached"
    command = [str(tool), "--quiet", str(unit.source), "--", *unit.flags, *OPTIONS]
    for options in (("-include-pch", str(PRECOMPILED)), ()):
        result = subprocess.run(
            [*command, *options], cwd=unit.folder, capture_output=True, text=True, check=False
        )
        # Clang refuses the header at once if the flags do not suit it, as those of the kernels do not.
        if not re.search("PCH file|AST file|precompiled (file|header)", result.stdout + result.stderr):
            break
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
    all_units = read_units(build)
    units = [unit for unit in all_units if unit.source in sources]
    for source in sorted(sources - {unit.source for unit in units}):
        print(f"{os.path.relpath(source)} is not checked: this build does not compile it")

    CACHE.mkdir(parents=True, exist_ok=True)
    JOINED.mkdir(parents=True, exist_ok=True)
    precompile(next(unit for unit in all_units if unit.source.is_relative_to(ROOT / "src/base")))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        batches = batches_of(units, unity_folder)
        results = pool.map(functools.partial(check_batch, tool=llvm_tool("clang-tidy")), batches)
        outcomes = [outcome for result in results for outcome in result]
    forget_old_results()
    print(", ".join(f"{outcomes.count(outcome)} {outcome}" for outcome in ("clean", "cached", "failed")))
    return 1 if "failed" in outcomes or not outcomes else 0


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1]), {Path(source).resolve() for source in sys.argv[2:]}))
