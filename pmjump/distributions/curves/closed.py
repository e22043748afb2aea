"""`ClosedCurve`: a distribution over simple outlines."""

from collections.abc import Sequence

import pytensor.tensor as pt
from pymc.distributions.distribution import Distribution
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorLike

from pmjump.distributions.curves.frame import frame_limits, require_positive
from pmjump.distributions.curves.kernels.cutting import CutAlong, Divide, Unite
from pmjump.distributions.curves.outline import OutlinePrior
from pmjump.distributions.curves.region import CurveRegion
from pmjump.distributions.curves.template import Shapes, Template
from pmjump.distributions.scene import Marked, MarkPriors, SplitMerge


class _ClosedCurveMark(OutlinePrior):
    name = "ClosedCurve"

    def region(self, name: str, priors: MarkPriors) -> CurveRegion:
        return CurveRegion.of(priors)

    def proposals(self, name: str, priors: MarkPriors) -> list[SplitMerge]:
        """A cut is a line near the outline's waist, and a union goes around two outlines that abut."""

        def unite(one: Marked, other: Marked) -> dict[str, Variable]:
            union, _ = Unite()(one[name], other[name])
            return {name: union}

        def cut_between(parent: Marked, one: Marked, other: Marked) -> Variable:
            _, seam = Unite()(one[name], other[name])
            return CutAlong()(parent[name], seam)

        def divide(parent: Marked, cut: Variable) -> list[dict[str, Variable]]:
            return [{name: side} for side in Divide()(parent[name], cut)]

        return [SplitMerge(divide, unite, cut_between, cut_size=2)]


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

    @classmethod
    def dist(
        cls,
        frame: TensorLike,
        template: Shapes | None = None,
        *,
        radius: TensorLike | None = None,
        radius_spread: TensorLike | None = None,
        margin: TensorLike = 0.0,
        shape: Sequence[int] | None = None,
    ) -> Variable:
        template = template or Template.smooth()
        radius = template.radius if radius is None else radius
        spread = template.radius_spread if radius_spread is None else radius_spread
        for name, value in (("radius", radius), ("radius_spread", spread)):
            require_positive(name, value)
        radius, spread = (pt.as_tensor(x).astype("float64") for x in (radius, spread))
        outline = _ClosedCurveMark.of(template).dist(*frame_limits(frame, margin), pt.log(radius), spread)
        return outline if shape is None else change_dist_size(outline, tuple(shape)[:-2])
