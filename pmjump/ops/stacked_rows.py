"""Taking apart a few stacked rows, such as a real and an imaginary part, so that each is one fused formula."""

from pytensor.graph.basic import Variable
from pytensor.tensor.basic import Join
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import SpecifyShape

_MOST_ROWS = 3


def rows_of(array: Variable) -> list[Variable]:
    """A matrix of a few rows as those rows, and any other array as it is."""
    length = array.type.shape[0] if array.ndim == 2 else None
    return [_row(array, index, {}) for index in range(length)] if length and length <= _MOST_ROWS else [array]


def _row(matrix: Variable, index: int, known: dict[Variable, Variable]) -> Variable:
    if matrix not in known:
        op = matrix.owner_op
        inputs = matrix.owner.inputs if op else []
        if isinstance(op, Elemwise) and len(matrix.owner.outputs) == 1:
            known[matrix] = op(*(_row(one, index, known) for one in inputs))
        elif isinstance(op, SpecifyShape):
            known[matrix] = _row(inputs[0], index, known)
        elif isinstance(op, Join) and op.axis == 0 and len(inputs) > 1 and all(one.broadcastable[0] for one in inputs):
            known[matrix] = _row(inputs[index], index, known)
        elif isinstance(op, DimShuffle) and op.new_order == ("x", 0):
            known[matrix] = inputs[0]
        else:
            known[matrix] = matrix[0 if matrix.broadcastable[0] else index]
    return known[matrix]
