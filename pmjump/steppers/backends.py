"""Which of PyTensor's back ends a step was asked for, and code that serves NumPy's arrays and JAX's alike."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from types import EllipsisType, ModuleType
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pytensor.compile.mode import get_mode
from pytensor.link.jax import JAXLinker
from scipy.linalg.blas import saxpy
from threadpoolctl import ThreadpoolController

type Backend = Literal["numba", "jax"]
type CompileKwargs = Mapping[str, object]
type Slices = tuple[slice | EllipsisType, ...]


_thread_pools = cache(ThreadpoolController)


def one_thread() -> AbstractContextManager[object]:
    """The matrices are small, so more threads only spin, and they would make results depend on the machine."""
    return _thread_pools().limit(limits=1, user_api="blas")


def compile_kwargs(backend: Backend) -> dict[str, str]:
    """What a step method takes as `compile_kwargs` to run on this back end."""
    if backend not in ("numba", "jax"):
        raise ValueError(f"backend must be 'numba' or 'jax', not {backend!r}.")
    return {"mode": backend.upper()}


def uses_jax(compile_kwargs: CompileKwargs | None) -> bool:
    return isinstance(get_mode((compile_kwargs or {}).get("mode")).linker, JAXLinker)


@dataclass(frozen=True)
class Device:
    """Where arrays are kept: in NumPy, or on JAX's device. JAX takes a second to import, so that waits for use."""

    is_jax: bool

    @property
    def numpy(self) -> ModuleType:
        return import_module("jax.numpy") if self.is_jax else np

    def precision(self) -> AbstractContextManager[None]:
        """The context for all work on its arrays."""
        return import_module("pmjump.ops.jax_linker").graph_precision() if self.is_jax else nullcontext()


def assigned(array: NDArray, index: NDArray | Slices, values: NDArray) -> NDArray:
    """`array` with `values` at `index`; in place, where arrays can change."""
    if not isinstance(array, np.ndarray):
        return array.at[index].set(values.astype(array.dtype))
    array[index] = values
    return array


def plus_multiple(total: NDArray, factor: float, term: NDArray) -> NDArray:
    """In single precision, and in place where arrays can change."""
    return saxpy(term, total, a=factor) if isinstance(total, np.ndarray) else total + factor * term
