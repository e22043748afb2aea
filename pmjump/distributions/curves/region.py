"""What a curve covers: the inside of a closed one, or a ribbon around an open one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph.basic import Variable

from pmjump.distributions.curves.births import led_by
from pmjump.distributions.curves.frame import frame_between
from pmjump.distributions.curves.kernels.polygons import IsSimple, inset, outline_window, overlap_area
from pmjump.distributions.curves.kernels.regions import coverage, region_integral
from pmjump.distributions.curves.kernels.ribbons import ribbon
from pmjump.distributions.curves.outline import OutlinePrior
from pmjump.distributions.curves.path import PathPrior
from pmjump.distributions.scene import Births, InterpretedFunction, Marked, MarkPriors, Region
from pmjump.ops.graphs import as_data

# Outlines this many pixels apart, twice over, are neighbours and may merge.
_NEIGHBOUR_MARGIN = 1.0


def _is_discrete_scalar(name: str, priors: MarkPriors) -> bool:
    return name in priors and priors[name].variable.ndim == 0 and not priors[name].variable.dtype.startswith("float")


@cache
def _ribbon_function(vertices: int) -> InterpretedFunction:
    inputs = [pt.tensor(shape=(vertices, 2), dtype="float64"), pt.lscalar(), pt.dscalar()]
    return InterpretedFunction(inputs, [ribbon(*inputs)])


@dataclass(frozen=True)
class CurveRegion(Region):
    """The names of the closed and the open curve, either of which may be missing, and the ribbon's width."""

    outline: str | None
    path: str | None
    width: float
    ndim = 2

    @classmethod
    def of(cls, priors: MarkPriors) -> "CurveRegion":
        outlines = [name for name, prior in priors.items() if isinstance(prior.distribution, OutlinePrior)]
        paths = [name for name, prior in priors.items() if isinstance(prior.distribution, PathPrior)]
        if max(len(outlines), len(paths)) != 1:
            raise ValueError("The scene must have one pj.ClosedCurve mark, one pj.OpenCurve mark, or one of each.")
        if paths and not _is_discrete_scalar("arcs", priors):
            raise ValueError("An open curve needs a mark 'arcs', such as pm.DiscreteUniform.dist(1, most_arcs).")
        if paths and outlines and not _is_discrete_scalar("closed", priors):
            raise ValueError("A scene of open and closed curves needs a mark 'closed', such as pm.Bernoulli.dist(0.5).")
        path = next(iter(paths), None)
        return cls(next(iter(outlines), None), path, priors[path].distribution.width if path else 0.0)

    def is_membrane(self, marks: Marked) -> Variable:
        return pt.eq(marks.closed, 0) if self.outline and self.path else pt.constant(self.outline is None)

    def _polygon(self, marks: Marked) -> Variable:
        shapes = [marks[self.outline]] if self.outline else []
        if self.path:
            shapes.append(ribbon(marks[self.path], marks.arcs, self.width))
        if len(shapes) == 1:
            return shapes[0]
        size = max(shape.type.shape[0] for shape in shapes)
        return pt.where(
            marks.closed, *(shape[np.minimum(np.arange(size), shape.type.shape[0] - 1)] for shape in shapes)
        )

    def bounds(self, marks: Marked) -> Sequence[tuple[Variable, Variable]]:
        return outline_window(self._polygon(marks), _NEIGHBOUR_MARGIN)

    def integrate(self, marks: Marked, image: Variable) -> Variable:
        return self.integrate_layer(marks, image[None], pt.constant(0))

    def integrate_layer(self, marks: Marked, images: Variable, layer: Variable) -> Variable:
        polygon = self._polygon(marks)
        integral = region_integral(polygon, images, layer)
        if self.path is None:
            return integral
        # A ribbon that folded over itself would count the same pixels twice.
        return pt.switch(~self.is_membrane(marks) | IsSimple()(polygon), integral, -np.inf)

    def integrate_core(self, marks: Marked, image: Variable, rim: float) -> Variable:
        """A ribbon has no core."""
        if self.outline is None:
            return pt.zeros(())
        integral = region_integral(inset(marks[self.outline], as_data(rim)), image)
        return pt.switch(self.is_membrane(marks), 0.0, integral) if self.path else integral

    def overlap(self, one: Marked, other: Marked) -> Variable:
        return overlap_area(self._polygon(one), self._polygon(other))

    def rasterise(self, marks: Marked, shape: tuple[int, ...]) -> NDArray[np.bool_]:
        if self.outline and (self.path is None or marks.closed):
            return coverage(marks[self.outline][None], shape) > 0
        assert self.path is not None
        [polygon] = _ribbon_function(len(marks[self.path]))(None, marks[self.path], marks.arcs, self.width)
        return coverage(polygon[None], shape) > 0

    def frame(self, priors: MarkPriors) -> Variable:
        low, high, *_ = priors[str(self.outline or self.path)].parameters
        return frame_between(low, high)

    def births(self, log_ratio: Variable, priors: MarkPriors) -> Births | None:
        if self.outline is None:
            return None
        prior = priors[self.outline]
        _, _, log_radius, spread = prior.parameters
        return Births(**{self.outline: led_by(log_ratio, prior.distribution, log_radius, spread)})
