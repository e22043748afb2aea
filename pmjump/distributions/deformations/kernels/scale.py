"""The scale at which a model of images is read: 1, unless a coarse-to-fine search puts another in its place."""

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Apply, FunctionGraph, Op
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.tensor import TensorVariable
from pytensor.tensor.rewriting.basic import register_specialize


class Scale(Op):
    """The constant 1, which stays visible in a graph until that is compiled."""

    __props__ = ()

    def make_node(self) -> Apply:
        return Apply(self, [], [pt.dscalar()])

    def perform(self, node: Apply, inputs: list[NDArray], outputs: list[list[NDArray]]) -> None:
        outputs[0][0] = np.array(1.0)

    def do_constant_folding(self, fgraph: FunctionGraph, node: Apply) -> bool:
        return False


@register_specialize("fast_compile")
@node_rewriter([Scale])
def _full_resolution(fgraph: FunctionGraph, node: Apply) -> list[TensorVariable]:
    return [pt.constant(1.0, dtype="float64")]
