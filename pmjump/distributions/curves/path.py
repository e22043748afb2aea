"""The prior of an open curve: a chain of arcs of nearly equal length, with normal turns between them."""

from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph.basic import Variable
from scipy import stats

from pmjump.distributions.curves.kernels.ribbons import continued, lengths, turns
from pmjump.distributions.scene import MarkDistribution

LENGTH_SPREAD = 0.15
# The columns of a path's innovations.
LOG_LENGTH, TURN = range(2)


@dataclass(frozen=True)
class PathPrior(MarkDistribution):
    """Its parameters are the low and high corners of the region in which a path starts."""

    arc_length: float
    width: float
    turning: float
    most_arcs: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.vertices, 2

    @property
    def vertices(self) -> int:
        return self.most_arcs + 1

    @property
    def scales(self) -> NDArray:
        return np.array([LENGTH_SPREAD, self.turning])

    def draw(self, rng: np.random.Generator, size: int, *parameters: NDArray) -> NDArray:
        low, high = parameters
        limit = np.pi / self.turning
        arcs = (size, self.most_arcs)
        angles = self.turning * stats.truncnorm.rvs(-limit, limit, size=arcs, random_state=rng)
        angles[:, 0] = rng.uniform(-np.pi, np.pi, size)
        steps = self.arc_length * np.exp(LENGTH_SPREAD * rng.normal(size=arcs) + 1j * angles.cumsum(axis=1))
        starts = rng.uniform(low, high, (size, 2))[:, None]
        return np.concatenate([starts, np.stack([steps.imag, steps.real], axis=-1)], axis=1).cumsum(axis=1)

    def innovations(self, path: Variable) -> Variable:
        """For each vertex, the standardised log length and turn of the arc that ends there, or 0 if it has none."""
        edges = path[1:] - path[:-1]
        columns = [[pt.zeros(1), pt.log(lengths(edges) / self.arc_length)], [pt.zeros(2), turns(edges)]]
        return pt.stack([pt.concatenate(column) for column in columns], axis=1) / self.scales

    def continued(self, path: Variable, arcs: Variable, innovations: Variable) -> Variable:
        scaled = innovations * self.scales
        return continued(path, arcs, self.arc_length * pt.exp(scaled[:, LOG_LENGTH]), scaled[:, TURN])

    def log_volumes(self, innovations: Variable) -> Variable:
        """For each vertex, the log Jacobian from its innovations to its place."""
        return 2 * (np.log(self.arc_length) + LENGTH_SPREAD * innovations[:, LOG_LENGTH]) + np.log(self.scales.prod())

    def is_readable(self, innovations: Variable) -> Variable:
        """A turn of more than half a circle would not be read back as it was drawn."""
        return pt.all(abs(innovations[:, TURN]) * self.turning < np.pi)

    def logp(self, value: Variable, *parameters: Variable) -> Variable:
        low, high = parameters
        innovations = self.innovations(value)
        arcs = self.most_arcs
        kept = 2 * stats.norm.cdf(np.pi / self.turning) - 1
        constant = (arcs - 0.5) * np.log(2 * np.pi) + (arcs - 1) * np.log(kept) + np.log(2 * np.pi / self.turning)
        density = -0.5 * (innovations**2).sum() - self.log_volumes(innovations)[1:].sum() - constant
        return pt.switch(pt.all((low <= value[0]) & (value[0] <= high)), density - pt.log(high - low).sum(), -np.inf)

    def support_point(self, *parameters: Variable) -> Variable:
        low, high = parameters
        return (low + high) / 2 + np.outer(np.arange(self.vertices), [0, self.arc_length])
