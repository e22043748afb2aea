"""Whether a graph is linear in some of its inputs, by its Ops alone."""

from collections.abc import Collection, Sequence

import pytensor.scalar as ps
from pytensor.compile.ops import ViewOp
from pytensor.graph import Apply
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Alloc, Join, MakeVector
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.signal.conv import Convolve1d
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

_LINEAR_IN_FIRST_INPUT = AdvancedSubtensor | Alloc | DimShuffle | Reshape | SpecifyShape | Subtensor | Sum | ViewOp


def is_linear(outputs: Sequence[Variable], roots: Collection[Variable], allow_offset: bool) -> bool:
    """In all roots jointly. Without an offset, the outputs are also zero where the roots are."""
    linear = set(roots)
    for node in toposort(outputs, blockers=roots):
        if linear.isdisjoint(node.inputs) or isinstance(node.op, Shape | Shape_i):
            continue
        if _gives_only_a_shape(node, linear):
            continue
        addends = _addends(node, linear)
        if addends is None or not linear.isdisjoint(set(node.inputs) - set(addends)):
            return False
        if not (allow_offset or all(addend in linear or _is_zero(addend) for addend in addends)):
            return False
        linear.update(node.outputs)
    return allow_offset or linear.issuperset(outputs)


def _gives_only_a_shape(node: Apply, linear: set[Variable]) -> bool:
    return isinstance(getattr(node.op, "scalar_op", None), ps.Second) and node.inputs[1] not in linear


def _addends(node: Apply, linear: set[Variable]) -> list[Variable] | None:
    """The inputs in which the node is jointly linear, given the others."""
    op = node.op.core_op if isinstance(node.op, Blockwise) else node.op
    scalar_op = op.scalar_op if isinstance(op, Elemwise) else None
    moving = [variable for variable in node.inputs if variable in linear]
    if isinstance(op, Join | MakeVector) or isinstance(scalar_op, ps.Add | ps.Sub | ps.Neg | ps.Identity | ps.Second):
        return node.inputs if not isinstance(scalar_op, ps.Second) else moving
    if isinstance(op, _LINEAR_IN_FIRST_INPUT) or (isinstance(op, CumOp) and op.mode == "add"):
        return node.inputs[:1]
    if isinstance(scalar_op, ps.Cast) and node.out.dtype == "float64":
        return node.inputs
    if isinstance(scalar_op, ps.TrueDiv) and len(moving) == 1:
        return node.inputs[:1]
    if isinstance(scalar_op, ps.Switch) and node.inputs[0] not in linear:
        return node.inputs[1:]
    if (isinstance(op, Dot | Convolve1d) or isinstance(scalar_op, ps.Mul)) and len(moving) == 1:
        return moving
    return None


def _is_zero(variable: Variable) -> bool:
    while isinstance(variable.owner_op, DimShuffle | Alloc):
        variable = variable.owner.inputs[0]
    return isinstance(variable, Constant) and not variable.data.any()
