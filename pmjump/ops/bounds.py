"""Checks on arrays of indices, which PyTensor's Numba back end uses unchecked. Numba checks single indices itself.

Any graph that holds one of pmjump's Ops gets them, so they also guard what PyMC compiles beside a scene.
"""

from collections.abc import Callable
from typing import ClassVar, Literal

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.compile import optdb
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, FunctionGraph, Op
from pytensor.graph.basic import Constant
from pytensor.graph.rewriting.basic import GraphRewriter
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor import TensorVariable
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor

from pmjump.ops._numba.keys import code_key
from pmjump.ops.kernel import helper

type _Kind = Literal["masks", "integers"]

# For modes that want the checks whatever their graphs hold.
ALWAYS_CHECK_INDICES = "pmjump_always_check_indices"

_OUT_OF_BOUNDS = (
    "An index in the model is out of bounds. Keep indices inside their array for every value that the priors allow: "
    "narrow the prior, pad the array, or use pt.clip."
)
_require_mask_fits = CheckAndRaise(IndexError, "A boolean mask in the model has another shape than the array.")


class CheckedIndex(Op):
    """The first input, unless it is out of bounds for `axis` of the second."""

    __props__ = ("axis",)
    view_map: ClassVar = {0: [0]}

    def __init__(self, axis: int) -> None:
        self.axis = axis

    def make_node(self, index: TensorVariable, array: TensorVariable) -> Apply:
        return Apply(self, [index, array], [index.type()])

    def perform(self, node: Apply, inputs: list[NDArray], outputs: list[list[NDArray]]) -> None:
        index, array = inputs
        if not _is_within(index, array.shape[self.axis]):
            raise IndexError(_OUT_OF_BOUNDS)
        outputs[0][0] = index

    def infer_shape(self, node: Apply, shapes: list[tuple[TensorVariable, ...]]) -> list[tuple[TensorVariable, ...]]:
        return shapes[:1]


def _is_within(index: NDArray, length: int) -> bool:
    return bool(np.all((index >= -length) & (index < length)))


@register_funcify_and_cache_key(CheckedIndex)
def _lower(op: CheckedIndex, node: Apply, **kwargs: object) -> tuple[Callable[..., NDArray], str | None]:
    axis = op.axis

    @helper
    def checked_index(index: NDArray, array: NDArray) -> NDArray:
        length = array.shape[axis]
        # Without a branch, so that the loop is vectorised.
        is_outside = False
        for entry in index.flat:
            is_outside |= (entry < -length) | (entry >= length)
        if is_outside:
            raise IndexError(_OUT_OF_BOUNDS)
        return index

    return checked_index, code_key(checked_index)


def _checked_index(index: TensorVariable, array: TensorVariable, axis: int) -> TensorVariable:
    length = array.type.shape[axis]
    if isinstance(index, Constant) and length is not None and _is_within(index.data, length):
        return index
    return CheckedIndex(axis)(index, array)


def _checked_mask(mask: TensorVariable, array: TensorVariable, axis: int, spanned: int) -> TensorVariable:
    fits = (pt.eq(mask.shape[offset - spanned], array.shape[axis + offset]) for offset in range(spanned))
    return _require_mask_fits(mask, *fits)


def _checked_inputs(node: Apply, op: AdvancedSubtensor | AdvancedIncSubtensor, kind: _Kind) -> list[TensorVariable]:
    inputs = list(node.inputs)
    array = inputs[0]
    batch_ndim = node.op.batch_ndim(node) if isinstance(node.op, Blockwise) else 0
    first_index = len(inputs) - op.n_index_vars
    # Counted from the end, which batch axes leave alone.
    axis = batch_ndim - array.ndim
    for entry in op.idx_list:
        spanned = 1
        if not isinstance(entry, slice):
            index = inputs[first_index + entry]
            if index.dtype == "bool":
                spanned = index.ndim - batch_ndim
                if kind == "masks" and index.owner_op != _require_mask_fits:
                    inputs[first_index + entry] = _checked_mask(index, array, axis, spanned)
            elif kind == "integers" and index.owner_op != CheckedIndex(axis):
                inputs[first_index + entry] = _checked_index(index, array, axis)
        axis += spanned
    return inputs


def _add_checks(fgraph: FunctionGraph, kind: _Kind) -> bool:
    """Returns whether any was needed."""
    has_changed = False
    for node in fgraph.toposort():
        op = node.op.core_op if isinstance(node.op, Blockwise) else node.op
        if isinstance(op, AdvancedSubtensor | AdvancedIncSubtensor):
            for position, checked in enumerate(_checked_inputs(node, op, kind)):
                if checked is not node.inputs[position]:
                    fgraph.change_node_input(node, position, checked, reason="index check")
                    has_changed = True
        elif isinstance(op, OpFromGraph | Scan) and _add_checks(inner := op.fgraph.unfreeze(), kind):
            checked_op = op.clone_with_inner_graph(inner)
            if isinstance(node.op, Blockwise):
                checked_op = Blockwise(checked_op, signature=node.op.signature)
            outputs = [output.type() for output in node.outputs]
            Apply(checked_op, node.inputs, outputs)
            fgraph.replace_all(zip(node.outputs, outputs, strict=True), reason="index check")
            has_changed = True
    return has_changed


class _AddChecks(GraphRewriter):
    def __init__(self, kind: _Kind, always: bool) -> None:
        self.kind = kind
        self.always = always

    def apply(self, fgraph: FunctionGraph) -> None:
        ops = (getattr(node.op, "core_op", node.op) for node in fgraph.apply_nodes)
        if self.always or any(type(op).__module__.startswith("pmjump.") for op in ops):
            _add_checks(fgraph, self.kind)


def _register(kind: _Kind, position: float) -> None:
    optdb.register(f"pmjump_check_{kind}", _AddChecks(kind, always=False), "numba", position=position)
    optdb.register(
        f"pmjump_always_check_{kind}", _AddChecks(kind, always=True), ALWAYS_CHECK_INDICES, position=position
    )


# Before masks are turned into integers.
_register("masks", position=0.5)
# After the algebra that removes or merges indexing, and before indexing is fused into loops.
_register("integers", position=47)
