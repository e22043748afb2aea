"""A cache on disk for what JAX compiles, set only while pmjump's own work runs."""

import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import ContextDecorator, ExitStack, contextmanager
from pathlib import Path

import jax
import pytensor
from jax.experimental.compilation_cache import compilation_cache

_FOLDER = Path(pytensor.config.base_compiledir) / "jax"
_UNREADABLE_ENTRY = r"Error reading persistent compilation cache entry for '([\w.-]+)'"
# Quicker compilations are not worth a file.
_SHORTEST_CACHED_SECONDS = 0.2


@contextmanager
def _cache_in(folder: Path) -> Iterator[None]:
    ours = {
        "jax_compilation_cache_dir": str(folder),
        "jax_persistent_cache_min_compile_time_secs": _SHORTEST_CACHED_SECONDS,
    }
    users = {name: getattr(jax.config, name) for name in ours}

    def adopt(settings: dict[str, object]) -> None:
        for name, value in settings.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    adopt(ours)
    try:
        yield
    finally:
        adopt(users)


@contextmanager
def _discarding_damaged_entries(folder: Path) -> Iterator[None]:
    """JAX warns of a damaged entry and compiles again, but never replaces the file."""
    show = warnings.showwarning

    def discard_or_show(message: Warning | str, *details: object) -> None:
        if unreadable := re.match(_UNREADABLE_ENTRY, str(message)):
            for path in folder.glob(f"{unreadable[1]}-*"):
                path.unlink(missing_ok=True)
        else:
            show(message, *details)  # type: ignore[arg-type]

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _UNREADABLE_ENTRY)
        warnings.showwarning = discard_or_show  # type: ignore[assignment]
        yield


class _DiskCache(ContextDecorator):
    """These settings are the whole process's, so the first thread to enter makes them and the last undoes them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entered = 0
        self._settings = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if jax.config.jax_compilation_cache_dir is None:
                self._settings.enter_context(_cache_in(_FOLDER))
                self._settings.enter_context(_discarding_damaged_entries(_FOLDER))
            self._entered += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._entered -= 1
            if not self._entered:
                self._settings.close()


# Within it, what JAX compiles is kept beside PyTensor's cache, unless the user chose a place.
disk_cache = _DiskCache()
