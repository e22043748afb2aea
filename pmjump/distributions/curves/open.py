"""`OpenCurve`: a distribution over the mid-lines of membranes (Grenander and Miller, Remark 4)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike, NDArray
from pymc.distributions.distribution import Distribution, _support_point
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.abstract import _logprob
from pytensor.graph.basic import Variable
from scipy import stats

from pmjump.distributions.curves.closed import frame_limits, unbatched
from pmjump.distributions.curves.coordinates import each
from pmjump.distributions.curves.kernels.ribbons import continued, lengths, turns
from pmjump.distributions.scene.python_rv import PythonRV

LENGTH_SPREAD = 0.15
_MOST_ARCS = 256


@dataclass(frozen=True)
class PathLaw:
    """Its parameters are the low and high corners of the region in which a path starts."""

    arc_length: float
    width: float
    turning: float
    most_arcs: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.most_arcs + 1, 2

    @property
    def scales(self) -> NDArray:
        return np.array([LENGTH_SPREAD, self.turning])

    def draw(self, rng: np.random.Generator, size: int, *parameters: NDArray) -> NDArray:
        limit = np.pi / self.turning
        arcs = (size, self.most_arcs)
        angles = self.turning * stats.truncnorm.rvs(-limit, limit, size=arcs, random_state=rng)
        angles[:, 0] = rng.uniform(-np.pi, np.pi, size)
        steps = self.arc_length * np.exp(LENGTH_SPREAD * rng.normal(size=arcs) + 1j * angles.cumsum(axis=1))
        starts = rng.uniform(parameters[0], parameters[1], (size, 2))[:, None]
        return np.concatenate([starts, np.stack([steps.imag, steps.real], axis=-1)], axis=1).cumsum(axis=1)

    def innovations(self, path: Variable) -> Variable:
        """For each vertex, the standardised log length and turn of the arc that ends there, or 0 if it has none."""
        edges = path[1:] - path[:-1]
        columns = [[pt.zeros(1), pt.log(lengths(edges) / self.arc_length)], [pt.zeros(2), turns(edges)]]
        return pt.stack([pt.concatenate(column) for column in columns], axis=1) / self.scales

    def continued(self, path: Variable, arcs: Variable, innovations: Variable) -> Variable:
        scaled = innovations * self.scales
        return continued(path, arcs, self.arc_length * pt.exp(scaled[:, 0]), scaled[:, 1])

    def log_volumes(self, innovations: Variable) -> Variable:
        """For each vertex, the log Jacobian from its innovations to its place."""
        return 2 * (np.log(self.arc_length) + LENGTH_SPREAD * innovations[:, 0]) + np.log(self.scales.prod())

    def log_density(self, path: Variable, low: Variable, high: Variable) -> Variable:
        innovations = self.innovations(path)
        arcs = self.most_arcs
        kept = 2 * stats.norm.cdf(np.pi / self.turning) - 1
        constant = (arcs - 0.5) * np.log(2 * np.pi) + (arcs - 1) * np.log(kept) + np.log(2 * np.pi / self.turning)
        density = -0.5 * (innovations**2).sum() - self.log_volumes(innovations)[1:].sum() - constant
        return pt.switch(pt.all((low <= path[0]) & (path[0] <= high)), density - pt.log(high - low).sum(), -np.inf)


class OpenCurveRV(PythonRV):
    name = "open_curve"
    _print_name = ("OpenCurve", "\\operatorname{OpenCurve}")
    law: PathLaw

    def jumps(self, scene: Any, fixed: Any) -> list[Any]:
        from pmjump.distributions.curves.jumps import curve_jumps  # It imports this module.

        return curve_jumps(scene, fixed)


class OpenCurve(Distribution):
    """The mid-line of a membrane: a chain of arcs, as (most_arcs + 1, 2) vertices in (row, column) order.

    The first vertex is uniform on the frame, the first direction uniform, each arc's length log-normal within
    about 15% of `arc_length`, and each turn normal. The density is on the vertices and is normalised.

    In a scene it needs a discrete mark called "arcs" beside it, from 1 to `most_arcs`: the membrane is a ribbon
    around that many arcs, and the rest are spare. `JumpDiffusion` grows and shrinks it at both ends. With a
    `ClosedCurve` mark and a Bernoulli mark "closed" too, each object is the one or the other, and may open or close.

    Parameters
    ----------
    frame, margin
        As for `ClosedCurve`.
    arc_length, width
        In pixels.
    turning
        The standard deviation of the angle between successive arcs, in radians.

    Examples
    --------
    >>> marks = {"path": pj.OpenCurve.dist(image.shape, most_arcs=30), "arcs": pm.DiscreteUniform.dist(1, 30)}
    >>> membranes = pj.Scene("membranes", count=pm.Poisson.dist(2), marks=marks)
    """

    rv_type = OpenCurveRV

    @classmethod
    def dist(
        cls,
        frame: Any,
        *,
        arc_length: float = 6.0,
        width: float = 3.0,
        turning: float = 0.3,
        most_arcs: int = 16,
        margin: Any = 0.0,
        shape: Any = None,
    ) -> Variable:
        if not (arc_length > 0 and width > 0 and 0 < turning <= 1 and 2 <= most_arcs <= _MOST_ARCS):
            raise ValueError(
                f"arc_length and width must be positive, turning from 0 to 1, and most_arcs from 2 to {_MOST_ARCS}."
            )
        path = OpenCurveRV.create(PathLaw(arc_length, width, turning, most_arcs), frame_limits(frame, margin))
        return path if shape is None else change_dist_size(path, tuple(shape)[:-2])

    @staticmethod
    def through(points: ArrayLike, *, arc_length: float = 6.0, most_arcs: int = 16) -> tuple[NDArray, int]:
        """A path along a line of (row, column) points, and its number of arcs. One point gives a seed of one arc."""
        line = np.atleast_2d(np.asarray(points, dtype=float))
        if not np.ptp(line, axis=0).any():
            line = line[:1] + np.array([[0, -0.5], [0, 0.5]]) * arc_length
        along = np.append(0, np.linalg.norm(np.diff(line, axis=0), axis=1).cumsum())
        if (arcs := max(1, round(along[-1] / arc_length))) > most_arcs:
            raise ValueError(f"The line needs {arcs} arcs of length {arc_length}, but most_arcs is {most_arcs}.")
        path = np.stack([np.interp(np.linspace(0, along[-1], arcs + 1), along, axis) for axis in line.T], axis=1)
        onwards = arc_length * (path[-1] - path[-2]) / np.linalg.norm(path[-1] - path[-2])
        return np.vstack([path, path[-1] + np.outer(np.arange(1, most_arcs - arcs + 1), onwards)]), arcs


@_logprob.register(OpenCurveRV)
def _log_density(op: OpenCurveRV, values: Sequence[Variable], rng: Any, size: Any, *parameters: Any, **_: Any) -> Any:
    return each(lambda path: op.law.log_density(path, *unbatched(op, parameters)), pt.as_tensor(values[0]), 2)


@_support_point.register(OpenCurveRV)
def _straight(op: OpenCurveRV, rv: Variable, rng: Any, size: Any, *parameters: Any) -> Variable:
    low, high = unbatched(op, parameters)
    return pt.broadcast_to((low + high) / 2 + np.outer(np.arange(op.law.shape[0]), [0, op.law.arc_length]), rv.shape)
