"""Machine code on disk, in PyTensor's cache folder, where a damaged file counts as missing.

Numba's own cache needs a writable package folder, overlooks changes to callees, and trusts what it reads.
"""

import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from pathlib import Path

import numba
import pytensor
from numba.core import caching
from numba.core.base import BaseContext
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher
from numba.core.typing import Signature
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS, NUMBA_CACHE_PATH

from pmjump.ops._numba.keys import code_key

# Infinities and NaN carry meaning in a log density, so those assumptions stay off.
FAST_MATH = {"arcp", "contract", "nsz", "reassoc"}

_CHECKSUM_MARK = b"\npmjump sha256 "
_NumbasFiles = caching.IndexDataCacheFile


class _CheckedFiles(_NumbasFiles):  # type: ignore[misc, valid-type]
    """One function's index and data files. A checksum follows each pickle, where other readers never look."""

    def __new__(cls, cache_path: str, *arguments: object, **keywords: object) -> "_CheckedFiles":
        if Path(cache_path) != NUMBA_CACHE_PATH:
            return _NumbasFiles(cache_path, *arguments, **keywords)
        return super().__new__(cls)

    def _dump(self, content: object) -> bytes:
        pickled = super()._dump(content)
        return pickled + _CHECKSUM_MARK + sha256(pickled).digest()

    def _data_name(self, number: int) -> str:
        # Processes that compile different signatures at once would otherwise give their files the same number.
        return super()._data_name(secrets.randbits(48))

    def _load_index(self) -> dict[object, str]:
        # Unpickling damaged bytes can raise anything.
        with suppress(Exception):
            return super()._load_index()
        return {}

    def _load_data(self, name: str) -> object:
        with suppress(Exception):
            pickled, mark, checksum = Path(self._data_path(name)).read_bytes().rpartition(_CHECKSUM_MARK)
            # What PyTensor wrote without pmjump has no checksum, but fails to unpickle if it was cut short.
            if not mark or checksum == sha256(pickled).digest():
                return super()._load_data(name)
        return None

    def save(self, key: object, data: object) -> None:
        # A full or read-only disk only costs the next process a compilation.
        with suppress(OSError, ValueError):
            super().save(key, data)


caching.IndexDataCacheFile = _CheckedFiles


class _KeyedCache(caching.NullCache):
    """The key waits for the first call, by when all that the function names is defined."""

    def __init__(self, function: Callable[..., object], also_covered: tuple[object, ...]) -> None:
        self.function = function
        self.also_covered = also_covered

    @cached_property
    def key(self) -> str | None:
        return code_key(self.function, self.also_covered)

    def _files(self) -> caching.FunctionCache | caching.NullCache:
        if self.key is None or not pytensor.config.numba__cache:
            return caching.NullCache()
        CACHED_SRC_FUNCTIONS[self.function] = self.key
        return caching.FunctionCache(self.function)

    def load_overload(self, signature: Signature, context: BaseContext) -> CompileResult | None:
        return self._files().load_overload(signature, context)

    def save_overload(self, signature: Signature, result: CompileResult) -> None:
        self._files().save_overload(signature, result)


def cached_jit(function: Callable[..., object], *also_covered: object, **options: object) -> Dispatcher:
    """`numba.njit`, kept on disk under a key that covers all that `function` names, and `also_covered`."""
    options = {"fastmath": FAST_MATH, "error_model": "numpy"} | options
    dispatcher = numba.njit(function, **options)
    dispatcher._cache = _KeyedCache(function, (options, *also_covered))
    return dispatcher
