"""Runs other programs, and looks inside their binaries."""

import argparse
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

BUILT = Path(__file__).parents[1] / "build/release/telquel"
# Far more than a stray copy loop has, and far fewer than a set of kernels.
AVX512_INSTRUCTIONS = 500


class BenchError(Exception):
    """A measurement that could not be made; the message says why."""


@dataclass(frozen=True)
class Output:
    stdout: str
    stderr: str
    peak_bytes: int
    disk_bytes: int  # read from storage, not from the page cache
    cpu_seconds: float  # of all its threads, in the program and in the kernel


def program(text: str) -> Path:
    # A virtual environment's Python is a link, and forgets its packages if that is followed.
    path = Path(text).absolute()
    if not (path.is_file() and os.access(path, os.X_OK)):
        raise argparse.ArgumentTypeError(f"{text} is not a program")
    return path


def run(command: Sequence[object], *, stdin: str = "", env: Mapping[str, str] | None = None) -> Output:
    words = [str(word) for word in command]
    with tempfile.TemporaryDirectory() as scratch:
        feed, out, err = (Path(scratch) / name for name in ("in", "out", "err"))
        feed.write_text(stdin)
        with feed.open() as source, out.open("w") as stdout, err.open("w") as stderr:
            environment = {**os.environ, **(env or {})}
            process = subprocess.Popen(words, stdin=source, stdout=stdout, stderr=stderr, env=environment)
        # Unlike Popen.wait, wait4 also tells the child's peak resident memory, in KiB.
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        texts = out.read_text(errors="replace"), err.read_text(errors="replace")
        output = Output(
            *texts, usage.ru_maxrss * 1024, usage.ru_inblock * 512, usage.ru_utime + usage.ru_stime
        )
    if process.returncode != 0:
        last_line = output.stderr.strip().rpartition("\n")[2]
        raise BenchError(f"{Path(words[0]).name} exited with {process.returncode}: {last_line}")
    return output


def cpuinfo(field: str) -> str:
    match = re.search(rf"^{field}\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return match[1] if match else ""


def holds_avx512(binary: Path) -> bool:
    with subprocess.Popen(["objdump", "-d", binary], stdout=subprocess.PIPE, text=True) as objdump:
        uses = (line for line in objdump.stdout or () if "%zmm" in line)
        found = len(list(islice(uses, AVX512_INSTRUCTIONS)))
        objdump.kill()
    return found == AVX512_INSTRUCTIONS


def require_fair_build(binary: Path, isa: str) -> None:
    """A ggml program must hold AVX-512 code just when telquel will use it, or the ratio shows nothing."""
    if "avx512f" not in cpuinfo("flags").split():
        return
    linked = subprocess.run(["ldd", binary], capture_output=True, text=True, check=False).stdout
    libraries = [Path(path) for path in re.findall(r"=> (.*libggml.*) \(0x", linked)]
    plug_ins = binary.parent.glob("libggml-cpu-*.so")
    held = any(holds_avx512(path) for path in (*libraries, *plug_ins, binary))
    if held and isa == "avx2":
        raise BenchError(f"{binary} holds AVX-512 code; for --isa avx2, build it for AVX2")
    if not held and isa != "avx2":
        raise BenchError(f"{binary} holds no AVX-512 code, which this processor has; build it for this host")
