"""Graphs that run once or on whole batches, where compiling would cost more than it saves."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pymc.pytensorf import compile as compile_with_updates, find_rng_nodes, reseed_rngs
from pytensor.graph.basic import Variable

from pmjump.ops.graphs import INTERPRETED


class InterpretedFunction:
    """A function of symbolic `outputs` that needs no compiling. Its random parts are seeded from a NumPy generator."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self._generators = find_rng_nodes(list(outputs))
        self._function = compile_with_updates(list(inputs), list(outputs), mode=INTERPRETED, on_unused_input="ignore")

    def __call__(self, rng: np.random.Generator | None, *inputs: ArrayLike) -> list[NDArray]:
        """`rng` may be None if nothing is random."""
        if self._generators:
            assert rng is not None
            reseed_rngs(self._generators, int(rng.integers(2**62)))
        return self._function(*inputs)
