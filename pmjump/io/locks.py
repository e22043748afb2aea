"""Keeping two commands from writing the same files at once."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout


@contextmanager
def claimed(path: Path, wait_s: float = 0, what: str | None = None) -> Iterator[None]:
    """The sole right to write `path`, and what belongs with it. The system lifts it from a process that is killed.

    The lock lies beside `path`, so that it holds between users and machines that share the folder. An error
    speaks of `what`, or else of `path`.
    """
    lock_file = path.with_name(f".{path.name}.lock")
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lock_file)
    try:
        lock.acquire(timeout=wait_s)
    except Timeout:
        raise FileExistsError(
            f"Another pmjump command is at work on {what or path}. Wait for it to end, or choose another --out."
        ) from None
    try:
        yield
    finally:
        # While it is held, since filelock starts again if the file that it waited for is gone.
        with suppress(OSError):
            lock_file.unlink()
        lock.release()
