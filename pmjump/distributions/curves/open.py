"""`OpenCurve`: a distribution over the mid-lines of membranes (Grenander and Miller, Remark 4)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pymc.distributions.distribution import Distribution
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorLike

from pmjump.distributions.curves.frame import frame_limits
from pmjump.distributions.curves.jumps import curve_jumps
from pmjump.distributions.curves.path import PathPrior
from pmjump.distributions.curves.region import CurveRegion
from pmjump.distributions.scene import Jump, MarkPriors

_MOST_ARCS = 256


class _OpenCurveMark(PathPrior):
    name = "OpenCurve"

    def region(self, name: str, priors: MarkPriors) -> CurveRegion:
        return CurveRegion.of(priors)

    def proposals(self, name: str, priors: MarkPriors) -> list[Jump]:
        return curve_jumps(priors)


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

    @classmethod
    def dist(
        cls,
        frame: TensorLike,
        *,
        arc_length: float = 6.0,
        width: float = 3.0,
        turning: float = 0.3,
        most_arcs: int = 16,
        margin: TensorLike = 0.0,
        shape: Sequence[int] | None = None,
    ) -> Variable:
        if not (arc_length > 0 and width > 0 and 0 < turning <= 1 and 2 <= most_arcs <= _MOST_ARCS):
            raise ValueError(
                f"arc_length and width must be positive, turning from 0 to 1, and most_arcs from 2 to {_MOST_ARCS}."
            )
        path = _OpenCurveMark(arc_length, width, turning, most_arcs).dist(*frame_limits(frame, margin))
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
