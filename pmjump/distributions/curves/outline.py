"""The prior of a closed curve: a template's simple outlines, with a uniform centre and a log-normal radius."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Variable

from pmjump.distributions.curves.coordinates import (
    ANGLE,
    CENTRE_COLUMN,
    CENTRE_ROW,
    LOG_RADIUS,
    OutlineCoordinates,
    TurningCoordinates,
)
from pmjump.distributions.curves.kernels.polygons import IsSimple
from pmjump.distributions.curves.template import Shapes
from pmjump.distributions.scene import MarkDistribution
from pmjump.ops.graphs import as_data

_LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)


@dataclass(frozen=True, eq=False)
class OutlinePrior(MarkDistribution):
    """Its parameters are the low and high corners for the centre, and the mean and spread of the log radius."""

    template: Shapes
    coordinates: Transform

    @classmethod
    def of(cls, template: Shapes) -> Self:
        return cls(template, TurningCoordinates(template) if template.turns else OutlineCoordinates(template))

    @property
    def shape(self) -> tuple[int, int]:
        return self.template.vertices, 2

    def transform(self) -> Transform:
        return self.coordinates

    def draw_placement(self, rng: np.random.Generator, size: int, *parameters: NDArray) -> tuple[NDArray, NDArray]:
        """Centres and log radii."""
        low, high, log_radius, spread = parameters
        return rng.uniform(low, high, (size, 2)), rng.normal(log_radius, spread, size)

    def log_placement(self, row: Variable, column: Variable, log_radius: Variable, *parameters: Variable) -> Variable:
        low, high, mean, spread = parameters
        inside = (
            (low[CENTRE_ROW] <= row)
            & (row <= high[CENTRE_ROW])
            & (low[CENTRE_COLUMN] <= column)
            & (column <= high[CENTRE_COLUMN])
        )
        constant = -pt.log(high - low).sum() - pt.log(spread) - _LOG_ROOT_TWO_PI
        return pt.switch(inside, constant - 0.5 * ((log_radius - mean) / spread) ** 2, -np.inf)

    def draw(self, rng: np.random.Generator, size: int, *parameters: NDArray) -> NDArray:
        centres, log_radii = self.draw_placement(rng, size, *parameters)
        return centres[:, None] + np.exp(log_radii)[:, None, None] * self.template.draw(rng, size)

    def logp_of_coordinates(self, coordinates: Variable, value: Variable, *parameters: Variable) -> Variable:
        modes = len(self.template.modes)
        size = 2 * self.template.vertices
        normaliser = as_data(modes * _LOG_ROOT_TWO_PI + np.log(self.template.simple_probability))
        weights = coordinates * np.where(np.arange(size) >= size - modes, 1.0, 0.0)
        density = self.log_placement(
            coordinates[CENTRE_ROW], coordinates[CENTRE_COLUMN], coordinates[LOG_RADIUS], *parameters
        )
        density -= 0.5 * (weights**2).sum() + normaliser
        if self.template.turns:
            density += pt.switch(abs(coordinates[ANGLE]) <= np.pi, -2 * _LOG_ROOT_TWO_PI, -np.inf)
        return pt.switch(IsSimple()(value), density, -np.inf)

    def logp(self, value: Variable, *parameters: Variable) -> Variable:
        coordinates = self.coordinates.forward(value)
        density = self.logp_of_coordinates(coordinates, value, *parameters)
        return pt.switch(pt.isfinite(density), density - self.coordinates.log_jac_det(coordinates), -np.inf)

    def support_point(self, *parameters: Variable) -> Variable:
        low, high, log_radius, _ = parameters
        return (low + high) / 2 + pt.exp(log_radius) * self.template.mean
