"""Writing a file so that it is either whole or as it was."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _clear_leftovers(path: Path) -> None:
    """Remove what writers of this same file left when they were killed."""
    for entry in path.parent.glob(".partial-*"):
        found = re.fullmatch(r"(?:\.partial-(\d+)-)+" + re.escape(path.name), entry.name)
        if found and not _is_running(int(found[1])):
            entry.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _clear_leftovers(path)
    partial = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
