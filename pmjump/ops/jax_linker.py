"""PyTensor's JAX back end, loaded without switching the whole process to 64 bits.

Importing that back end sets JAX's precision for good. Here the setting is put back, and each function that PyTensor
compiles from then on, such as PyMC's for NUTS beside a scene, takes its precision only while it runs.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import wraps
from importlib import import_module

import jax
import pytensor
from pytensor.graph.fg import AbstractFunctionGraph
from pytensor.link.jax import JAXLinker

from pmjump.ops.jax_cache import disk_cache

_BACK_END = "pytensor.link.jax.dispatch"


class _Thread(threading.local):
    is_in_graph_precision = False


_thread = _Thread()


def _needs_64_bits() -> bool:
    return pytensor.config.floatX == "float64"


@contextmanager
def graph_precision() -> Iterator[None]:
    """Where graphs are lowered and run. Arrays made here must be turned into NumPy's before use outside."""
    before = _thread.is_in_graph_precision
    _thread.is_in_graph_precision = True
    try:
        with disk_cache, jax.enable_x64(_needs_64_bits()):
            yield
    finally:
        _thread.is_in_graph_precision = before


def _run_in_graph_precision(function: Callable[..., object]) -> Callable[..., object]:
    def run(*inputs: object) -> object:
        if jax.config.jax_enable_x64 == _needs_64_bits():
            return function(*inputs)
        with graph_precision():
            return jax.device_get(function(*inputs))

    return run


def _confine_linker() -> None:
    link = JAXLinker.create_jitable_thunk
    jit_compile = JAXLinker.jit_compile
    JAXLinker.create_jitable_thunk = graph_precision()(link)
    JAXLinker.jit_compile = wraps(jit_compile)(
        lambda linker, graph: _run_in_graph_precision(jit_compile(linker, graph))
    )


def _switch_for_other_samplers() -> None:
    """NumPyro, BlackJAX and nutpie lower graphs without the linker, and count on the switch that was put back."""
    jax_funcify = import_module(_BACK_END).jax_funcify
    lower = jax_funcify.dispatch(AbstractFunctionGraph)

    @jax_funcify.register(AbstractFunctionGraph)
    def switch_and_lower(*arguments: object, **keywords: object) -> object:
        if not _thread.is_in_graph_precision:
            jax.config.update("jax_enable_x64", _needs_64_bits())
        return lower(*arguments, **keywords)


def _load_back_end() -> None:
    if _BACK_END in sys.modules:
        return
    # A new thread reads the process's own setting, whatever context this one is in.
    with ThreadPoolExecutor(1) as outside:
        users_precision = outside.submit(lambda: jax.config.jax_enable_x64).result()
    import_module(_BACK_END)
    jax.config.update("jax_enable_x64", users_precision)
    _switch_for_other_samplers()


_load_back_end()
_confine_linker()
jax_funcify = import_module(_BACK_END).jax_funcify
