"""A matrix applied along each spatial axis of a field: smoothing, resizing and changes of basis."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pytensor.gradient import grad_not_implemented
from pytensor.graph import Apply
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorType, TensorVariable

from pmjump.ops.kernel import KernelOp, Shapes, Tensors, helper, kernel

# About how many products BLAS does in the time that a scalar loop, or a vectorised loop, does one.
_BLAS_OVER_SCALAR_LOOP = 40
_BLAS_OVER_VECTOR_LOOP = 6
# Columns of the result of `_bands`.
_FIRST = 0
_END = 1


@helper
def _bands(matrix: NDArray) -> NDArray:
    """Each row's first nonzero column, and the one after its last."""
    bands = np.empty((len(matrix), 2), np.uint64)
    for row in range(len(matrix)):
        first = matrix.shape[1]
        end = 0
        for column in range(matrix.shape[1]):
            is_used = matrix[row, column] != 0
            first = min(first, column if is_used else matrix.shape[1])
            end = max(end, column + 1 if is_used else 0)
        bands[row] = min(first, end), end
    return bands


@helper
def _along(blocks: NDArray, matrix: NDArray) -> NDArray:
    """The product with the middle axis of `blocks`."""
    count, length, width = blocks.shape
    if matrix.shape[1] != length:
        raise ValueError("A field does not have the shape of the grid that it is read on.")
    bands = _bands(matrix)
    result = np.empty((count, len(matrix), width), np.float32)
    used = (bands[:, _END] - bands[:, _FIRST]).sum()
    if width == 1 and _BLAS_OVER_SCALAR_LOOP * used > matrix.size:
        np.dot(blocks.reshape(count, length), matrix.T, result.reshape(count, len(matrix)))
    elif width == 1:
        for block in range(count):
            for row in range(len(matrix)):
                total = np.float32(0)
                for column in range(bands[row, _FIRST], bands[row, _END]):
                    total += matrix[row, column] * blocks[block, column, 0]
                result[block, row, 0] = total
    elif _BLAS_OVER_VECTOR_LOOP * used > matrix.size:
        for block in range(count):
            np.dot(matrix, blocks[block], result[block])
    else:
        for block in range(count):
            for row in range(len(matrix)):
                target = result[block, row]
                target[:] = 0
                for column in range(bands[row, _FIRST], bands[row, _END]):
                    weight = matrix[row, column]
                    source = blocks[block, column]
                    for position in range(width):
                        target[position] += weight * source[position]
    return result


@kernel
def _apply(field: NDArray, first: NDArray, middle: NDArray, last: NDArray) -> NDArray:
    """A 2-D field does not use `middle`."""
    matrices = np.ascontiguousarray(first), np.ascontiguousarray(middle), np.ascontiguousarray(last)
    shape = np.array(field.shape)
    values = np.ascontiguousarray(field).ravel()
    for turn in range(1, field.ndim):
        # The last axis is the dearest, so it is taken while the field is smallest.
        axis = turn if len(last) < last.shape[1] else field.ndim - turn
        matrix = matrices[2 if axis == field.ndim - 1 else axis - 1]
        values = _along(values.reshape(shape[:axis].prod(), shape[axis], shape[axis + 1 :].prod()), matrix).ravel()
        shape[axis] = len(matrix)
    if field.ndim == 4:
        return values.reshape(shape[0], shape[1], shape[2], shape[3])
    return values.reshape(shape[0], shape[1], shape[2])


class Separable(KernelOp):
    run = _apply
    input_dtypes = ("float32",) * 4

    def output_types(self, *inputs: TensorVariable) -> list[TensorType]:
        return [inputs[0].type.clone(shape=(None,) * inputs[0].ndim)]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        field, first, middle, last = shapes
        return [(field[0], first[0], *middle[: len(field) - 3], last[0])]

    def pullback(self, inputs: Tensors, outputs: Tensors, cotangents: Tensors) -> Tensors:
        fixed = [grad_not_implemented(self, position, inputs[position]) for position in (1, 2, 3)]
        return [self(*cotangents, *(matrix.T for matrix in inputs[1:])), *fixed]


def separable[T: (NDArray, TensorVariable)](field: T, matrices: Sequence[T]) -> T:
    """`field` is (channels, *grid), as an array or a graph, and the result is of the same kind."""
    inputs = (field, matrices[0], matrices[1], matrices[-1])
    if isinstance(field, Variable):
        return Separable()(*inputs)
    return _apply(*(np.require(array, np.float32, ["C", "W"]) for array in inputs))
