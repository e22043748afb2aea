"""Which of PyTensor's back ends a step was asked for, and code that serves NumPy's arrays and JAX's alike."""

from functools import cache
from typing import Any, Literal

import numpy as np
from pytensor.compile.mode import get_mode
from pytensor.link.jax import JAXLinker
from scipy.linalg.blas import saxpy
from threadpoolctl import ThreadpoolController

type Backend = Literal["numba", "jax"]


_thread_pools = cache(ThreadpoolController)


def one_thread() -> Any:
    """The matrices are small, so more threads only spin, and they would make results depend on the machine."""
    return _thread_pools().limit(limits=1, user_api="blas")


def compile_kwargs(backend: Backend) -> dict[str, str]:
    if backend not in ("numba", "jax"):
        raise ValueError(f"backend must be 'numba' or 'jax', not {backend!r}.")
    return {"mode": backend.upper()}


def uses_jax(compile_kwargs: Any) -> bool:
    return isinstance(get_mode((compile_kwargs or {}).get("mode")).linker, JAXLinker)


def assigned(array: Any, index: Any, values: Any) -> Any:
    """`array` with `values` at `index`; in place, where arrays can change."""
    if not isinstance(array, np.ndarray):
        return array.at[index].set(values.astype(array.dtype))
    array[index] = values
    return array


def plus_multiple(total: Any, factor: float, term: Any) -> Any:
    """In single precision, and in place where arrays can change."""
    return saxpy(term, total, a=factor) if isinstance(total, np.ndarray) else total + factor * term
