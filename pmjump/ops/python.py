"""A Python function of arrays as a PyTensor Op, for work that is done once for each data set."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch import numba_funcify


class PythonOp(Op):
    """`function` returns one float array with `ndim` axes."""

    __props__ = ("function", "ndim", "dtype")

    def __init__(self, function: Callable[..., Any], ndim: int, dtype: str = "float64") -> None:
        self.function = function
        self.ndim = ndim
        self.dtype = dtype

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, [pt.as_tensor(x) for x in inputs], [pt.tensor(dtype=self.dtype, shape=(None,) * self.ndim)])

    def perform(self, node: Apply, inputs: list[Any], outputs: list[list[Any]]) -> None:
        # `pm.set_data` hands NaN over as a masked array, which would hide it from any check.
        outputs[0][0] = np.asarray(self.function(*map(np.asarray, inputs)), dtype=self.dtype)


@numba_funcify.register(PythonOp)
def _lower(op: PythonOp, **kwargs: Any) -> Any:
    # PyTensor's own fallback does the same, with a warning that users can do nothing about.
    result_type = numba.types.Array(numba.from_dtype(np.dtype(op.dtype)), op.ndim, "A")

    def call(inputs: tuple[Any, ...]) -> Any:
        return np.asarray(op.function(*inputs), dtype=op.dtype)

    @numba.njit
    def run(*inputs: Any) -> Any:
        with numba.objmode(result=result_type):
            result = call(inputs)
        return result

    return run
