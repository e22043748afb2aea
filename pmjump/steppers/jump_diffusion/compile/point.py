"""PyMC's point as one vector."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from math import prod

import numpy as np
from numpy.typing import NDArray
from pytensor.graph.basic import Variable

type Point = Mapping[str, NDArray]


class PointLayout:
    """Where each value variable stands in the vector that all of a chain's blocks read and write."""

    def __init__(self, variables: Sequence[Variable], point: Point) -> None:
        self.variables = list(variables)
        self.shapes = {variable.name: np.shape(point[variable.name]) for variable in variables}
        ends = list(accumulate(map(prod, self.shapes.values()), initial=0))
        self.slices = {name: slice(*span) for name, span in zip(self.shapes, pairwise(ends), strict=True)}
        self.size = ends[-1]

    def join(self, point: Point) -> NDArray:
        for name, shape in self.shapes.items():
            if np.shape(point[name]) != shape:
                raise ValueError(
                    f"{name!r} has shape {np.shape(point[name])}, but had {shape} when the step method was made. "
                    "Make the step again after changing data that set a variable's shape."
                )
        return np.concatenate([np.ravel(point[name]) for name in self.shapes], dtype=float)

    def views(self, vector: NDArray) -> dict[str, NDArray]:
        return {name: vector[span].reshape(self.shapes[name]) for name, span in self.slices.items()}

    def values(self, vector: NDArray) -> list[NDArray]:
        """Copies, in the order and the dtypes of `variables`."""
        return [view.astype(v.dtype) for v, view in zip(self.variables, self.views(vector).values(), strict=True)]

    def read(self, variable: Variable, vector: Variable, offset: int) -> Variable:
        """A variable from a symbolic part of the vector, which starts at `offset`."""
        shape = self.shapes[variable.name]
        start = self.slices[variable.name].start - offset
        entries = vector[start : start + prod(shape)].reshape(shape) if shape else vector[start]
        return entries.astype(variable.dtype)
