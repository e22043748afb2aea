"""Linear algebra on small matrices, written out entry by entry.

A call to LAPACK costs a hundred times as much as the arithmetic of a 2 by 2 matrix, and keeps PyTensor from fusing what
is done at each point around it. Here an array is a small NumPy array of graphs. Those are scalars, or vectors along the
array's one long axis.
"""

from collections.abc import Callable, Collection, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.compile.ops import ViewOp
from pytensor.graph import Apply, Op
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, ExtractDiag, Join, MakeVector
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
from pytensor.tensor.linalg.inverse import MatrixInverse
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.linalg.summary import Det
from pytensor.tensor.math import Dot
from pytensor.tensor.rewriting.basic import unconditional_constant_folding
from pytensor.tensor.shape import Reshape, Shape, SpecifyShape
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor, IncSubtensor, Subtensor
from pytensor.tensor.type import TensorType

LARGEST_SIDE = 3
# Of an axis that is written out: a flattened matrix's.
_LONGEST_SHORT_AXIS = LARGEST_SIDE**2

_MATRIX_OPS = Cholesky | Det | Dot | MatrixInverse | SolveTriangular
_MOVES_ITS_FIRST_INPUT = AdvancedSubtensor | Alloc | ExtractDiag | Reshape | Subtensor


class _Entries(NamedTuple):
    """`array` has length 1 on the long axis."""

    array: NDArray
    long_axis: int | None = None


class _CannotUnrollError(Exception):
    pass


def unrolled(outputs: Sequence[Variable], leaves: Collection[Variable] = ()) -> list[Variable]:
    """The same values, computed from the same `leaves`. A graph without small square matrices is left as it is."""
    nodes = list(toposort(outputs, blockers=leaves))
    if not any(_acts_on_a_small_square(node) for node in nodes):
        return list(outputs)
    unroller = _Unroller()
    for node in nodes:
        unroller.visit(node)
    return [unroller.tensor(output) for output in outputs]


def _core(op: Op) -> Op:
    return op.core_op if isinstance(op, Blockwise) else op


def _acts_on_a_small_square(node: Apply) -> bool:
    sides = [side for variable in node.inputs for side in variable.type.shape[-2:]] if _is_algebra(node) else []
    if isinstance(_core(node.op), Dot):
        # Products alone are common, and fast enough, unless they rebuild a matrix from its factor.
        return isinstance(node.inputs[1].owner_op, DimShuffle) and node.inputs[1].owner.inputs[0] is node.inputs[0]
    return any(side is not None and side <= LARGEST_SIDE for side in sides[:2])


def _is_algebra(node: Apply) -> bool:
    return isinstance(_core(node.op), _MATRIX_OPS)


def _array_of(shape: tuple[int, ...], entry: Callable[[tuple[int, ...]], Variable]) -> NDArray:
    array = np.empty(shape, dtype=object)
    for index in np.ndindex(shape):
        array[index] = entry(index)
    return array


def _one_long_axis(axes: Collection[int | None]) -> int | None:
    long_axes = set(axes) - {None}
    if len(long_axes) > 1:
        raise _CannotUnrollError
    return next(iter(long_axes), None)


class _Unroller:
    def __init__(self) -> None:
        self.rebuilt: dict[Variable, Variable] = {}
        self.split: dict[Variable, _Entries] = {}

    def visit(self, node: Apply) -> None:
        if isinstance(node.op, Shape) and (shape := self._known_shape(node.inputs[0])) is not None:
            self.rebuilt[node.out] = pt.constant(np.array(shape, dtype="int64"))
            return
        known = [self._constant(variable) for variable in node.inputs]
        if None not in known and (folded := unconditional_constant_folding.transform(None, node.op.make_node(*known))):
            self.rebuilt.update(zip(node.outputs, folded, strict=True))
            return
        try:
            self.split[node.outputs[0]] = self._unroll(node)
        except _CannotUnrollError:
            rebuilt = node.clone_with_new_inputs([self.tensor(variable) for variable in node.inputs], strict=False)
            self.rebuilt.update(zip(node.outputs, rebuilt.outputs, strict=True))

    def tensor(self, variable: Variable) -> Variable:
        if variable not in self.rebuilt and variable in self.split:
            array, long_axis = self.split[variable]
            if long_axis is None:
                joined = pt.stack(list(array.flat)).reshape(array.shape) if array.ndim else array.item()
            elif array.ndim == 1:
                joined = array.item()
            else:
                short = array.squeeze(long_axis).shape
                vectors = pt.stack(pt.broadcast_arrays(*array.flat))
                joined = pt.moveaxis(vectors.reshape((*short, -1)), -1, long_axis)
            self.rebuilt[variable] = joined.astype(variable.dtype)
        return self.rebuilt.get(variable, variable)

    def _constant(self, variable: Variable) -> Constant | None:
        rebuilt = self.rebuilt.get(variable, variable)
        return rebuilt if isinstance(rebuilt, Constant) else None

    def _known_shape(self, variable: Variable) -> tuple[int, ...] | None:
        if variable in self.split and self.split[variable].long_axis is None:
            return self.split[variable].array.shape
        shape = self.rebuilt.get(variable, variable).type.shape
        return None if None in shape else shape

    def _entries(self, variable: Variable) -> _Entries:
        if variable not in self.split:
            tensor = self.tensor(variable)
            if not isinstance(tensor.type, TensorType) or 0 in tensor.type.shape:
                raise _CannotUnrollError
            is_long = [length is None or length > _LONGEST_SHORT_AXIS for length in tensor.type.shape]
            long_axis = _one_long_axis(np.flatnonzero(is_long).tolist())
            shape = tuple(1 if long else length for long, length in zip(is_long, tensor.type.shape, strict=True))

            def entry(index: tuple[int, ...]) -> Variable:
                key = tuple(slice(None) if long else at for long, at in zip(is_long, index, strict=True))
                return pt.constant(tensor.data[key]) if isinstance(tensor, Constant) else tensor[key]

            self.split[variable] = _Entries(_array_of(shape, entry), long_axis)
        return self.split[variable]

    def _unroll(self, node: Apply) -> _Entries:
        op = node.op
        if len(node.outputs) > 1 or not isinstance(node.out.type, TensorType):
            raise _CannotUnrollError
        if isinstance(op, Elemwise):
            return self._entry_by_entry(op, node.inputs)
        if isinstance(op, CheckAndRaise):
            conditions = [self.tensor(condition) for condition in node.inputs[1:]]
            return self._entry_by_entry(lambda entry: op(entry, *conditions), node.inputs[:1])
        if isinstance(op, SpecifyShape | ViewOp) and node.inputs[0] in self.split:
            return self.split[node.inputs[0]]
        if isinstance(op, DimShuffle):
            return _shuffled(op, self._entries(node.inputs[0]))
        if isinstance(op, CAReduce):
            return _reduced(op, self._entries(node.inputs[0]), node.out.dtype)
        if _is_algebra(node):
            return self._algebra(node)
        return self._moved(node)

    def _entry_by_entry(self, function: Callable[..., Variable], inputs: Sequence[Variable]) -> _Entries:
        parts = [self._entries(variable) for variable in inputs]
        long_axis = _one_long_axis([part.long_axis for part in parts])
        arrays = np.broadcast_arrays(*(part.array for part in parts))
        if long_axis is not None and arrays[0].shape[long_axis] > 1:
            raise _CannotUnrollError
        return _Entries(_array_of(arrays[0].shape, lambda at: function(*(array[at] for array in arrays))), long_axis)

    def _moved(self, node: Apply) -> _Entries:
        """For an Op that only moves entries about: it is run on their numbers."""
        op = node.op
        if isinstance(op, IncSubtensor | AdvancedIncSubtensor) and op.set_instead_of_inc:
            moved = 2
        else:
            moved = (
                len(node.inputs) if isinstance(op, Join | MakeVector) else int(isinstance(op, _MOVES_ITS_FIRST_INPUT))
            )
        others = [self._constant(variable) for variable in node.inputs[moved:]]
        if not moved or None in others:
            raise _CannotUnrollError
        entries = list[Variable]()
        numbered = []
        for variable in node.inputs[:moved]:
            array, long_axis = self._entries(variable)
            if long_axis is not None:
                raise _CannotUnrollError
            numbered.append(len(entries) + np.arange(array.size, dtype=float).reshape(array.shape))
            entries += array.flat
        result: list[list[NDArray]] = [[np.empty(0)]]
        op.perform(node, [*numbered, *(other.data for other in others if other is not None)], result)
        numbers = np.asarray(result[0][0]).astype(int)
        if not 0 < max(numbers.shape, default=1) <= _LONGEST_SHORT_AXIS or numbers.size == 0:
            raise _CannotUnrollError
        return _Entries(_array_of(numbers.shape, lambda at: entries[numbers[at]]))

    def _algebra(self, node: Apply) -> _Entries:
        op = _core(node.op)
        batch = node.op.batch_ndim(node) if isinstance(node.op, Blockwise) else 0
        parts = [self._entries(variable) for variable in node.inputs]
        long_axis = _one_long_axis([part.long_axis for part in parts])
        if long_axis is not None and long_axis >= batch:
            raise _CannotUnrollError
        shape = np.broadcast_shapes(*(part.array.shape[:batch] for part in parts))
        arrays = [np.broadcast_to(part.array, (*shape, *part.array.shape[batch:])) for part in parts]
        if max(side for array in arrays for side in array.shape[batch:]) > LARGEST_SIDE:
            raise _CannotUnrollError
        results = {at: _written_out(op, *(array[at] for array in arrays)) for at in np.ndindex(shape)}
        core = next(iter(results.values())).shape
        return _Entries(_array_of((*shape, *core), lambda at: results[at[:batch]][at[batch:]]), long_axis)


def _shuffled(op: DimShuffle, entries: _Entries) -> _Entries:
    array, long_axis = entries
    if long_axis in op.drop:
        raise _CannotUnrollError
    shape = [1 if axis == "x" else array.shape[axis] for axis in op.new_order]
    shuffled = array.transpose([*op.shuffle, *op.drop]).reshape(shape)
    return _Entries(shuffled, None if long_axis is None else op.new_order.index(long_axis))


def _reduced(op: CAReduce, entries: _Entries, dtype: str) -> _Entries:
    array, long_axis = entries
    axes = tuple(range(array.ndim)) if op.axis is None else tuple(op.axis)
    if long_axis in axes:
        raise _CannotUnrollError
    last = np.moveaxis(array, axes, range(-len(axes), 0))
    rows = last.reshape((*last.shape[: last.ndim - len(axes)], -1))
    combine = Elemwise(op.scalar_op)
    reduced = _array_of(rows.shape[:-1], lambda at: reduce(combine, [entry.astype(dtype) for entry in rows[at]]))
    return _Entries(reduced, None if long_axis is None else long_axis - sum(axis < long_axis for axis in axes))


def _written_out(op: Op, matrix: NDArray, *others: NDArray) -> NDArray:
    if isinstance(op, Dot):
        [right] = others
        return _array_of((len(matrix), right.shape[1]), lambda at: _dot(matrix[at[0]], right[:, at[1]]))
    if isinstance(op, Cholesky):
        return _cholesky(matrix) if op.lower else _cholesky(matrix.T).T
    if isinstance(op, Det):
        return _array_of((), lambda _: _determinant(matrix))
    if isinstance(op, MatrixInverse):
        scale = 1 / _determinant(matrix)
        return _array_of(matrix.shape, lambda at: scale * _cofactor(matrix, at[1], at[0]))
    [right] = others
    flip = slice(None, None, 1 if op.lower else -1)
    return _substituted(matrix[flip, flip], right[flip], op.unit_diagonal)[flip]


def _dot(one: NDArray, other: NDArray) -> Variable:
    return pt.add(pt.zeros(()), *(left * right for left, right in zip(one, other, strict=True)))


def _cholesky(matrix: NDArray) -> NDArray:
    """NaN if the matrix is not positive definite, as PyTensor's."""
    factor = _array_of(matrix.shape, lambda _: pt.zeros(()))
    for row, column in zip(*np.tril_indices(len(matrix)), strict=True):
        rest = matrix[row, column] - _dot(factor[row, :column], factor[column, :column])
        factor[row, column] = pt.sqrt(rest) if row == column else rest / factor[column, column]
    return factor


def _cofactor(matrix: NDArray, row: int, column: int) -> Variable:
    minor = _determinant(np.delete(np.delete(matrix, row, axis=0), column, axis=1))
    return -minor if (row + column) % 2 else minor


def _determinant(matrix: NDArray) -> Variable:
    if len(matrix) == 0:
        return pt.ones(())
    return _dot(matrix[0], _array_of((len(matrix),), lambda at: _cofactor(matrix, 0, at[0])))


def _substituted(lower: NDArray, right: NDArray, has_unit_diagonal: bool) -> NDArray:
    solution = np.empty(right.shape, dtype=object)
    for row, *column in np.ndindex(right.shape):
        rest = right[row, *column] - _dot(lower[row, :row], solution[:row, *column])
        solution[row, *column] = rest if has_unit_diagonal else rest * (1 / lower[row, row])
    return solution
