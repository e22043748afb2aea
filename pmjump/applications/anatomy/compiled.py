"""The registration model, compiled once for all pairs: everything about a pair is data."""

from functools import cache

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike, NDArray

import pmjump as pj
from pmjump.applications.anatomy.model import Variation, model_data, registration_model
from pmjump.applications.anatomy.pair import Pair
from pmjump.applications.anatomy.subject import FEWEST_PIXELS
from pmjump.steppers import Backend, compile_kwargs
from pmjump.steppers.cascade import Point, at_any_scale, resized

_MOST_LEAPFROG_STEPS = 32


class CompiledModel:
    def __init__(self, ndim: int, backend: Backend) -> None:
        self.ndim = ndim
        ramp = np.indices((FEWEST_PIXELS,) * ndim).sum(axis=0)
        self.model = registration_model(ramp, ramp)
        self.step = pj.Cascade(
            search=False, leaps=_MOST_LEAPFROG_STEPS, model=self.model, compile_kwargs=compile_kwargs(backend)
        )
        deformation = pj.Deformation(*self.model.free_RVs)
        self.grid = deformation.grid
        targets = pt.fmatrix()
        nodes, inverse = self.model.replace_rvs_by_values([deformation.nodes, deformation.inverse(targets)])
        self._nodes = at_any_scale(self.model.value_vars, [nodes])
        self._inverse = at_any_scale([*self.model.value_vars, targets], [inverse])

    def set(self, **data: ArrayLike) -> None:
        for name, value in data.items():
            self.model[name].set_value(np.asarray(value, self.model[name].dtype), borrow=True)

    def use_grid(self, pair: Pair) -> None:
        self.grid.resize(pair.lattice.shape, pair.lattice.spacing)

    def load(self, pair: Pair, variation: Variation, **changes: ArrayLike) -> Point:
        """Put a pair into the model, and return the point at which to start."""
        self.use_grid(pair)
        data = model_data(pair, variation)
        self.set(**data | changes)
        zeros = {value.name: np.zeros([n or 1 for n in value.type.shape]) for value in self.model.value_vars}
        return zeros | {"translation": np.asarray(data["centring"])}

    def _values(self, point: Point) -> list[NDArray]:
        return [point[value.name] for value in self.model.value_vars]

    def nodes(self, point: Point, scale: float = 1.0) -> NDArray:
        """The map at the nodes of `scale`, with only its modes."""
        local = resized(point["local"], (self.ndim, *self.grid.level(scale).nodes.shape))
        [nodes] = self._nodes(scale, *self._values(point | {"local": local}))
        return nodes

    def inverse(self, point: Point, points: NDArray) -> NDArray:
        """`points` and the result are (axes, points), in the model's coordinates."""
        [inverse] = self._inverse(1.0, *self._values(point), points.T)
        return inverse.T


compiled_model = cache(CompiledModel)
