"""`ClosedCurve`: a distribution over simple outlines."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.distribution import Distribution, _support_point
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import _logprob
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Variable

from pmjump.distributions.curves.coordinates import OutlineCoordinates, TurningCoordinates, each
from pmjump.distributions.curves.kernels.cutting import CutAlong, Divide, Unite
from pmjump.distributions.curves.kernels.polygons import IsSimple
from pmjump.distributions.curves.template import Shapes, Template
from pmjump.distributions.scene.python_rv import PythonRV
from pmjump.ops.graphs import as_data

_LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)


def _require_positive(name: str, value: Any) -> None:
    if isinstance(value, int | float | tuple | np.ndarray) and not np.all(np.asarray(value) > 0):
        raise ValueError(f"{name} must be positive, not {value}.")


def frame_limits(frame: Any, margin: Any) -> list[Variable]:
    """The low and the high corner of an image with a margin."""
    _require_positive("frame", frame)
    frame, margin = (pt.as_tensor(x).astype("float64") for x in (frame, margin))
    if frame.type.shape not in ((2,), (None,)):
        raise ValueError("frame must be the image's (rows, columns). For a colour image, leave out the channels.")
    return [pt.zeros(2) - 0.5 - margin, frame - 0.5 + margin]


@dataclass(frozen=True, eq=False)
class CurveLaw:
    """A template's simple outlines, with a uniform centre and a log-normal radius."""

    template: Shapes

    @property
    def shape(self) -> tuple[int, int]:
        return self.template.vertices, 2

    @cached_property
    def coordinates(self) -> Transform:
        return (TurningCoordinates if self.template.turns else OutlineCoordinates)(self.template)

    def draw_placement(self, rng: np.random.Generator, size: int, *parameters: NDArray) -> tuple[NDArray, NDArray]:
        low, high, log_radius, spread = parameters
        return rng.uniform(low, high, (size, 2)), rng.normal(log_radius, spread, size)

    def log_placement(self, row: Variable, column: Variable, log_radius: Variable, *parameters: Variable) -> Variable:
        low, high, mean, spread = parameters
        inside = (low[0] <= row) & (row <= high[0]) & (low[1] <= column) & (column <= high[1])
        constant = -pt.log(high - low).sum() - pt.log(spread) - _LOG_ROOT_TWO_PI
        return pt.switch(inside, constant - 0.5 * ((log_radius - mean) / spread) ** 2, -np.inf)

    def draw(self, rng: np.random.Generator, size: int, *parameters: NDArray) -> NDArray:
        centres, log_radii = self.draw_placement(rng, size, *parameters)
        return centres[:, None] + np.exp(log_radii)[:, None, None] * self.template.draw(rng, size)

    def log_density_at(self, coordinates: Variable, outline: Variable, *parameters: Variable) -> Variable:
        """The log density of the coordinates, given the outline that they stand for."""
        modes = len(self.template.modes)
        normaliser = as_data(modes * _LOG_ROOT_TWO_PI + np.log(self.template.simple_probability))
        weights = coordinates * (np.arange(2 * self.shape[0]) >= 2 * self.shape[0] - modes).astype(float)
        density = self.log_placement(coordinates[0], coordinates[1], coordinates[2], *parameters)
        density -= 0.5 * (weights**2).sum() + normaliser
        if self.template.turns:
            density += pt.switch(abs(coordinates[3]) <= np.pi, -2 * _LOG_ROOT_TWO_PI, -np.inf)
        return pt.switch(IsSimple()(outline), density, -np.inf)

    def divide(self, outline: Variable, cut: Variable) -> Sequence[Variable]:
        return Divide()(outline, cut)

    def unite(self, one: Variable, other: Variable) -> Variable:
        return Unite()(one, other)[0]

    def cut_between(self, outline: Variable, one: Variable, other: Variable) -> Variable:
        return CutAlong()(outline, Unite()(one, other)[1])


class ClosedCurveRV(PythonRV):
    name = "closed_curve"
    _print_name = ("ClosedCurve", "\\operatorname{ClosedCurve}")
    law: CurveLaw


class ClosedCurve(Distribution):
    """A simple, positively oriented polygon: a deformed template, as (n, 2) vertices in (row, column) order.

    The centre is uniform on the frame, the radius log-normal, and the shape follows the template's Gaussian
    given that it does not cross itself. The density is on the vertices and is normalised, so a scene's
    count keeps its stated prior.

    Parameters
    ----------
    frame
        The image's (rows, columns). Pixel centres are at the integers from 0.
    template
        A `Template` or a `TracedTemplate`. By default `Template.smooth()`.
    radius, radius_spread
        Replace the template's median radius in pixels, and the standard deviation of its logarithm. Either
        may be a model variable.
    margin
        How far outside the frame a centre may lie. Such objects may be invisible, yet they count.

    Examples
    --------
    >>> outline = pj.ClosedCurve.dist(image.shape, pj.Template.from_labels(labels))
    >>> cells = pj.Scene("cells", count=pm.Poisson.dist(12), marks={"outline": outline})
    """

    rv_type = ClosedCurveRV

    @classmethod
    def dist(
        cls,
        frame: Any,
        template: Shapes | None = None,
        *,
        radius: Any = None,
        radius_spread: Any = None,
        margin: Any = 0.0,
        shape: Any = None,
    ) -> Variable:
        template = template or Template.smooth()
        radius = template.radius if radius is None else radius
        spread = template.radius_spread if radius_spread is None else radius_spread
        for name, value in (("radius", radius), ("radius_spread", spread)):
            _require_positive(name, value)
        radius, spread = (pt.as_tensor(x).astype("float64") for x in (radius, spread))
        parameters = [*frame_limits(frame, margin), pt.log(radius), spread]
        outline = ClosedCurveRV.create(CurveLaw(template), parameters)
        return outline if shape is None else change_dist_size(outline, tuple(shape)[:-2])


@_default_transform.register(ClosedCurveRV)
def _coordinates(op: ClosedCurveRV, rv: Variable) -> Transform:
    return op.law.coordinates


def unbatched(op: PythonRV, parameters: Sequence[Variable]) -> list[Variable]:
    return [
        p[(0,) * (p.ndim - ndim)] if p.ndim > ndim else p for p, ndim in zip(parameters, op.ndims_params, strict=True)
    ]


@_logprob.register(ClosedCurveRV)
def _log_density(op: ClosedCurveRV, values: Sequence[Variable], rng: Any, size: Any, *parameters: Any, **_: Any) -> Any:
    def of_one(outline: Variable) -> Variable:
        coordinates = op.law.coordinates.forward(outline)
        density = op.law.log_density_at(coordinates, outline, *unbatched(op, parameters))
        return pt.switch(pt.isfinite(density), density - op.law.coordinates.log_jac_det(coordinates), -np.inf)

    return each(of_one, pt.as_tensor(values[0]), 2)


@_support_point.register(ClosedCurveRV)
def _circle(op: ClosedCurveRV, rv: Variable, rng: Any, size: Any, *parameters: Any) -> Variable:
    low, high, log_radius, _ = unbatched(op, parameters)
    return pt.broadcast_to((low + high) / 2 + pt.exp(log_radius) * op.law.template.mean, rv.shape)
