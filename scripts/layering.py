"""Checks that each C++ file given includes only what its layer may. Run from the repository's root."""

import posixpath
import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

PUBLIC = "telquel"  # include/telquel

# What each layer builds on. It may include those layers, and whatever they may.
USES: dict[str, tuple[str, ...]] = {
    PUBLIC: (),
    "base": (PUBLIC,),
    "tensor": ("base",),
    "program": ("tensor",),
    "backends": ("program",),
    "cache": ("program",),
    "formats": ("tensor",),
    "checkpoint": ("formats",),
    "hub": ("checkpoint",),
    "tokenizer": ("formats",),
    "jinja": ("tokenizer",),
    "chat": ("jinja",),
    "grammar": ("chat",),
    "models": ("program", "checkpoint", "jinja"),
    "runtime": ("backends", "models", "cache", "hub"),
    "engine": ("runtime", "grammar"),
    "api": ("engine",),
    "verify": ("api",),
    "server": ("api",),
    "cli": ("verify", "server"),
}

INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)[>"]')
SYSTEM_HEADER = re.compile(
    r"(sys|linux|asm|arpa|net|netinet)/.*"
    r"|(dirent|dlfcn|fcntl|hwloc|netdb|poll|pthread|pwd|sched|semaphore|signal|spawn|termios|unistd|windows)\.h"
)


def layer_of(file: PurePosixPath) -> str | None:
    """None for code outside the layers, such as tests."""
    return file.parts[1] if file.parts[0] in ("src", "include") else None


def may_use(layer: str, other: str) -> bool:
    return layer == other or any(may_use(lower, other) for lower in USES[layer])


def objection(layer: str, header: str, quoted: bool) -> str | None:
    used = header.partition("/")[0]
    if SYSTEM_HEADER.fullmatch(header):
        return None if layer == "base" else "operating-system calls belong in src/base"
    if used not in USES or header != posixpath.normpath(header):
        return "name the project's headers by their path from src/ or include/" if quoted else None
    if not may_use(layer, used):
        return f"{'a public header' if layer == PUBLIC else layer} may not depend on {used}"
    return None


def faults(file: PurePosixPath, text: str) -> Iterator[str]:
    layer = layer_of(file)
    if layer is None:
        return
    if layer not in USES:
        yield f"{file}: {layer} is not a layer; list it in scripts/layering.py"
        return
    for number, line in enumerate(text.splitlines(), 1):
        if (match := INCLUDE.match(line)) and (reason := objection(layer, match[2], match[1] == '"')):
            yield f"{file}:{number}: includes {match[2]}: {reason}"


def main(files: list[str]) -> int:
    found = [fault for file in files for fault in faults(PurePosixPath(file), Path(file).read_text("utf-8"))]
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
