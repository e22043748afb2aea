"""A Python function of arrays as a PyTensor Op, for work that is done once for each data set."""

from collections.abc import Callable

import numba
import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike, NDArray
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch import numba_funcify
from pytensor.tensor import TensorLike


class PythonOp(Op):
    """`function` returns one float array with `ndim` axes."""

    __props__ = ("function", "ndim", "dtype")

    def __init__(self, function: Callable[..., ArrayLike], ndim: int, dtype: str = "float64") -> None:
        self.function = function
        self.ndim = ndim
        self.dtype = dtype

    def make_node(self, *inputs: TensorLike) -> Apply:
        return Apply(self, [pt.as_tensor(x) for x in inputs], [pt.tensor(dtype=self.dtype, shape=(None,) * self.ndim)])

    def perform(self, node: Apply, inputs: list[NDArray], outputs: list[list[NDArray]]) -> None:
        # `pm.set_data` hands NaN over as a masked array, which would hide it from any check.
        outputs[0][0] = np.asarray(self.function(*map(np.asarray, inputs)), dtype=self.dtype)


@numba_funcify.register(PythonOp)
def _lower(op: PythonOp, **kwargs: object) -> Callable[..., NDArray]:
    # PyTensor's own fallback does the same, with a warning that users can do nothing about.
    result_type = numba.types.Array(numba.from_dtype(np.dtype(op.dtype)), op.ndim, "A")

    def call(inputs: tuple[NDArray, ...]) -> NDArray:
        return np.asarray(op.function(*inputs), dtype=op.dtype)

    @numba.njit
    def run(*inputs: NDArray) -> NDArray:
        with numba.objmode(result=result_type):
            result = call(inputs)
        return result

    return run
