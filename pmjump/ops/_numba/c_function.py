"""Generated source as a C function, kept on disk."""

from collections.abc import Callable, Mapping

import numba
import pytensor
from numba.core.ccallback import CFunc
from numba.core.dispatcher import Dispatcher
from numba.core.errors import NumbaError
from numba.core.registry import cpu_target
from numba.core.typing import Signature
from pytensor.link.numba.cache import compile_numba_function_src

from pmjump.ops._numba import shortcuts
from pmjump.ops._numba.cache import FAST_MATH
from pmjump.ops._numba.jit import compiled, is_single_unit

type Names = Mapping[str, object]

NAME = "c_function"


class _LateNames(dict[str, object]):
    """Globals that are made only if Numba, finding nothing in its cache, comes to look one up."""

    def __init__(self, make: Callable[[], Names]) -> None:
        super().__init__(__name__=__name__)
        self.make = make
        self.is_made = False

    def __missing__(self, name: str) -> object:
        if self.is_made or name.startswith("__"):
            raise KeyError(name)
        self.is_made = True
        self.update(self.make())
        # Numba is in mid-compilation, and has already read what was registered.
        cpu_target.target_context.refresh()
        return self[name]


def callable_graph(graph: Dispatcher) -> Callable[..., object]:
    """PyTensor's function for a graph, to be optimised only as part of its caller."""
    return compiled(graph.py_func, is_graph=True) if is_single_unit() else graph


def _compile(source: str, signature: Signature, names: dict[str, object], key: str | None) -> CFunc:
    function = compile_numba_function_src(source, NAME, names, cache_key=key)
    is_kept = key is not None and pytensor.config.numba__cache
    return numba.cfunc(signature, cache=is_kept, fastmath=FAST_MATH, error_model="numpy")(function)


def c_function(source: str, signature: Signature, names: Names, key: str | None) -> CFunc:
    """`source` defines a function called `NAME`, whose globals are `names`. Without a `key`, it is not kept."""
    return _compile(source, signature, {"__name__": __name__, **names}, key)


def c_function_with_late_names(source: str, signature: Signature, make_names: Callable[[], Names], key: str) -> CFunc:
    """As `c_function`, but `make_names` is not called if the disk has the function."""
    names = _LateNames(make_names)
    try:
        return _compile(source, signature, names, key)
    except NumbaError:
        if names.is_made:
            raise
    shortcuts.warn_of_fallback("fingerprint")
    return c_function(source, signature, make_names(), key)
