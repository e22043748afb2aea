"""Graphs that run once or on whole batches, where compiling would cost more than it saves."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pymc.pytensorf import compile as compile_with_updates, find_rng_nodes, reseed_rngs
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.sharedvar import TensorSharedVariable

from pmjump.ops.graphs import INTERPRETED, substitute


class InterpretedFunction:
    """A function of symbolic `outputs` that needs no compiling. Its random parts are seeded from a NumPy generator."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self._generators = find_rng_nodes(list(outputs))
        self._data = [root for root in graph_inputs(outputs, blockers=inputs) if _is_float_data(root)]
        stand_ins = [data.type() for data in self._data]
        outputs = substitute(outputs, dict(zip(self._data, stand_ins, strict=True)))
        self._function = compile_with_updates(
            [*inputs, *stand_ins], outputs, mode=INTERPRETED, on_unused_input="ignore"
        )

    def __call__(self, rng: np.random.Generator | None, *inputs: ArrayLike) -> list[NDArray]:
        """`rng` may be None if nothing is random."""
        if self._generators:
            assert rng is not None
            reseed_rngs(self._generators, int(rng.integers(2**62)))
        # pm.set_data masks NaN. NumPy would leave those entries out of sums, and pack them as 1e20.
        return self._function(*inputs, *(np.ma.filled(data.get_value(borrow=True), np.nan) for data in self._data))


def _is_float_data(variable: Variable) -> bool:
    return isinstance(variable, TensorSharedVariable) and variable.dtype.startswith("float")
