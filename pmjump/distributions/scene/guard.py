"""Stopping any inference that treats a scene as a vector of numbers, and so would return a frozen count."""

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Apply
from pytensor.graph.traversal import ancestors
from pytensor.tensor.variable import TensorVariable

from pmjump.distributions.scene.layout import COUNT_ENTRY
from pmjump.ops.kernel import IndexOp, kernel

_REFUSAL = (
    "This method cannot add or remove a scene's objects, so it would return a frozen count. Use pm.sample() and leave "
    "the scene to pj.JumpDiffusion, or pj.anneal() for the most probable scene; make a scene's value with its .pack()."
)
# Far above the dither that the step method adds to the count.
_TOLERANCE = 1e-6
# The vector into which PyMC joins the variables that one of its own steps, or an optimiser, is to move.
_MOVED_BY_PYMC = "joined_inputs"


@kernel
def _require_whole_count(value: NDArray) -> NDArray:
    count = value[COUNT_ENTRY]
    if not abs(count - np.rint(count)) < _TOLERANCE:
        raise ValueError(_REFUSAL)
    return np.zeros(())


@kernel
def _zero(value: NDArray) -> NDArray:
    return np.zeros(())


class NotMovedByPyMC(IndexOp):
    """Zero, as a term of a log density. It refuses to compile for PyMC's own steps, if they are to move its input."""

    __props__ = ("refusal",)
    run = _zero
    input_dtypes = ("float64",)

    def __init__(self, refusal: str) -> None:
        self.refusal = refusal

    def output_types(self, *inputs: TensorVariable) -> list[pt.TensorType]:
        return [pt.dscalar]

    def prepare_node(self, node: Apply, *storage: object, **options: object) -> None:
        if any(variable.name == _MOVED_BY_PYMC for variable in ancestors(node.inputs)):
            raise ValueError(self.refusal)


class RequireJumps(NotMovedByPyMC):
    """Of a scene's value. Any other method is stopped once it moves the header's count off a whole number."""

    run = _require_whole_count

    def __init__(self) -> None:
        super().__init__(_REFUSAL)
