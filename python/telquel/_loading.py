"""Opens a model on a thread of its own, so that Ctrl-C works even while a download stalls."""

import logging
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from telquel import _core

Progress = Callable[[str, int, int], object]
_Result = TypeVar("_Result")
_POLL_SECONDS = 0.1
_logger = logging.getLogger("telquel")


def show_on_terminal(file: str, done: int, total: int) -> None:
    if total >= 1e6 and sys.stderr is not None and sys.stderr.isatty():
        line = f"\r{file}: {done / 1e6:,.0f} of {total / 1e6:,.0f} MB"
        print(line, end="\n" if done == total else "", file=sys.stderr, flush=True)


def deliver(reports: _core.Reports, progress: Progress = show_on_terminal) -> None:
    lines, files = reports.take()
    for file in files:
        progress(*file)
    for is_warning, text in lines:
        _logger.log(logging.WARNING if is_warning else logging.INFO, "%s", text)


def file_versions(model: bytes) -> dict[Path, tuple[int, int, int]]:
    """The inode, size and time of the weights and configs of a located model."""
    path = Path(os.fsdecode(model))
    folder = path if path.is_dir() else path.parent
    patterns = ["*config.json", "params.json", "architecture.json"]
    if path.is_dir() or path.suffix == ".json":
        patterns += ["*.index.json", "*.safetensors", "*.bin", "*.pt", "*.pth"]
    versions = {}
    for file in (path, *(file for pattern in patterns for file in folder.glob(pattern))):
        with suppress(OSError):
            if file.is_file():
                status = file.stat()
                versions[file] = status.st_ino, status.st_size, status.st_mtime_ns
    return versions


def load(action: Callable[[], _Result], reports: _core.Reports, progress: Progress) -> _Result:
    """The callback and the log's handlers run on the caller's thread."""
    future: Future[_Result] = Future()

    def work() -> None:
        try:
            future.set_result(action())
        except BaseException as error:
            future.set_exception(error)

    try:
        threading.Thread(target=work, name="telquel loader", daemon=True).start()
        finished = False
        while not finished:
            finished = bool(wait([future], _POLL_SECONDS).done)
            deliver(reports, progress)
    except BaseException:
        reports.cancel_downloads()
        raise
    return future.result()
