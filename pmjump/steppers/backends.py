"""Which of PyTensor's back ends a step was asked for, and code that serves NumPy's arrays and JAX's alike."""

from importlib import import_module
from typing import Any

import numpy as np
from pytensor.compile.mode import get_mode
from pytensor.link.jax import JAXLinker
from scipy.linalg.blas import saxpy


def uses_jax(compile_kwargs: Any) -> bool:
    """If so, this also teaches PyTensor to lower pmjump's Ops to JAX."""
    if not isinstance(get_mode((compile_kwargs or {}).get("mode")).linker, JAXLinker):
        return False
    import_module("pmjump.ops.jax_lowerings")
    return True


def assigned(array: Any, index: Any, values: Any) -> Any:
    """`array` with `values` at `index`; in place, where arrays can change."""
    if not isinstance(array, np.ndarray):
        return array.at[index].set(values.astype(array.dtype))
    array[index] = values
    return array


def plus_multiple(total: Any, factor: float, term: Any) -> Any:
    """In single precision, and in place where arrays can change."""
    return saxpy(term, total, a=factor) if isinstance(total, np.ndarray) else total + factor * term
