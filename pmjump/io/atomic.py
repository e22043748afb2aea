"""Writing a file so that it is either whole or as it was."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil


def _clear_leftovers(path: Path) -> None:
    """Remove what writers of this same file left when they were killed."""
    for entry in path.parent.glob(".partial-*-*"):
        _, writer, name = entry.name.split("-", 2)
        if name == path.name and writer.isdigit() and not psutil.pid_exists(int(writer)):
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
