"""Checks that each C++ file given includes only what its layer may. Run from the repository's root."""

import posixpath
import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

PUBLIC = "telquel"  # include/telquel

# A layer may include itself and the rows above its own.
ROWS = (
    (PUBLIC,),
    ("base",),
    ("text",),
    ("checkpoint",),
    ("chat",),
    ("program",),
    ("backends",),
    ("models",),
    ("state",),
    ("runtime",),
    ("engine",),
    ("verify",),
    ("server",),
    ("cli", "capi"),
)
RANK = {layer: rank for rank, row in enumerate(ROWS) for layer in row}
KEPT_APART = {("models", "backends"), ("state", "backends"), ("state", "models")}

INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)[>"]')
SYSTEM_HEADER = re.compile(
    r"(sys|linux|asm|arpa|net|netinet)/.*"
    r"|(dirent|dlfcn|fcntl|hwloc|netdb|poll|pthread|pwd|sched|semaphore|signal|spawn|termios|unistd|windows)\.h"
)


def layer_of(file: PurePosixPath) -> str | None:
    """None for code outside the layers, such as tests."""
    return file.parts[1] if file.parts[0] in ("src", "include") else None


def objection(layer: str, header: str, quoted: bool) -> str | None:
    used = header.partition("/")[0]
    if SYSTEM_HEADER.fullmatch(header):
        return None if layer == "base" else "operating-system calls belong in src/base"
    if used not in RANK or header != posixpath.normpath(header):
        return "name the project's headers by their path from src/ or include/" if quoted else None
    if used != layer and (RANK[used] >= RANK[layer] or (layer, used) in KEPT_APART):
        return f"{'a public header' if layer == PUBLIC else layer} may not depend on {used}"
    return None


def faults(file: PurePosixPath, text: str) -> Iterator[str]:
    layer = layer_of(file)
    if layer is None:
        return
    if layer not in RANK:
        yield f"{file}: {layer} is not a layer; give it a row in scripts/layering.py"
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
