"""Batched Ops on no objects at all, which Numba handles and PyTensor's interpreter does not."""

import numpy as np
from numpy.typing import NDArray
from pytensor.compile import optdb
from pytensor.graph import Apply, FunctionGraph
from pytensor.graph.basic import Variable
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce

ALLOW_EMPTY_BATCHES = "pmjump_allow_empty_batches"


class _MaybeEmpty(Blockwise):
    def perform(self, node: Apply, inputs: list[NDArray], output_storage: list[list[NDArray]]) -> None:
        batch_ndim = self.batch_ndim(node)
        batch = np.broadcast_shapes(*(array.shape[:batch_ndim] for array in inputs))
        if 0 not in batch:
            super().perform(node, inputs, output_storage)
            return
        lengths = {
            axis: length
            for axes, array in zip(self.inputs_sig, inputs, strict=True)
            for axis, length in zip(axes, array.shape[batch_ndim:], strict=True)
        }
        for storage, axes, output in zip(output_storage, self.outputs_sig, node.outputs, strict=True):
            core = [
                lengths.get(axis, static or 0)
                for axis, static in zip(axes, output.type.shape[batch_ndim:], strict=True)
            ]
            storage[0] = np.empty((*batch, *core), output.dtype)


@node_rewriter([Blockwise])
def _allow_empty(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    op = node.op
    if isinstance(op, _MaybeEmpty):
        return None
    return _MaybeEmpty(op.core_op, signature=op.signature, gufunc_spec=op.gufunc_spec).make_node(*node.inputs).outputs


@node_rewriter([CAReduce])
def _skip_reduction_of_a_scalar(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """PyMC's CAR has one along an axis, which only compiled code allows."""
    return [node.inputs[0].astype(node.out.dtype)] if node.inputs[0].ndim == 0 and node.op.axis else None


optdb.register(ALLOW_EMPTY_BATCHES, dfs_rewriter(_allow_empty, _skip_reduction_of_a_scalar), position=200)
