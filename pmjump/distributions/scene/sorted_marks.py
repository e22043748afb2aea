"""Sorted marks in a `pm.Deterministic`. Their length varies, and PyMC records only what has one length."""

from math import prod

import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.compile.ops import ViewOp
from pytensor.graph import FunctionGraph
from pytensor.graph.basic import Variable
from pytensor.graph.rewriting.basic import GraphRewriter
from pytensor.graph.traversal import walk
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.subtensor import AdvancedSubtensor

from pmjump.ops.objects import PaddedRows, SortingOrder

_NO_OBJECT = -1


class SceneOrder(SortingOrder):
    """Of the objects of a scene with so many slots."""

    __props__ = ("capacity",)

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity


def slots_of(variable: Variable) -> int | None:
    """If it is a sorted mark, or a function of such marks entry by entry."""
    for one in walk([variable], lambda one: one.owner.inputs if isinstance(one.owner_op, ViewOp | Elemwise) else None):
        if isinstance(one.owner_op, AdvancedSubtensor) and isinstance(
            order := one.owner.inputs[1].owner_op, SceneOrder
        ):
            return order.capacity
    return None


class _PadRecordedMarks(GraphRewriter):
    def apply(self, fgraph: FunctionGraph) -> None:
        for position, output in enumerate(list(fgraph.outputs)):
            is_deterministic = isinstance(output.owner_op, ViewOp) and output.name is not None
            if is_deterministic and output.ndim and (slots := slots_of(output)):
                shape = output.type.shape[1:]
                padded = PaddedRows()(output.reshape((-1, prod(shape))), slots).reshape((slots, *shape))
                if not output.dtype.startswith("float"):
                    padded = pt.nan_to_num(padded, nan=_NO_OBJECT).astype(output.dtype)
                client, _ = fgraph.get_output_client(position)
                fgraph.change_node_input(client, 0, padded, import_missing=True)


optdb.register("pmjump_pad_sorted_marks", _PadRecordedMarks(), "fast_run", "fast_compile", position=-0.6)
