"""`MarkDistribution`: a template's prior, with the coordinates, proposals and region that it brings."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.distribution import _support_point
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import _logprob
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorLike
from pytensor.tensor.variable import TensorVariable

from pmjump.distributions.scene.jumps import Jump, SplitMerge
from pmjump.distributions.scene.mark_prior import MarkPriors
from pmjump.distributions.scene.python_rv import PythonRV, draw_one_by_one
from pmjump.distributions.scene.region import Region
from pmjump.ops.graphs import over_leading_axes
from pmjump.ops.python import PythonOp


class MarkDistribution(ABC):
    """A distribution for a mark, which may bring its own coordinates, proposals and region.

    Subclass it, set `shape`, and write `draw` and `logp`; the rest is optional. Then ``Mine().dist(*parameters)`` is
    a PyMC distribution, for a scene's `marks`. The instance holds what is fixed. Whatever is data, a model variable or
    an earlier mark goes among the `parameters`, which every method receives in the same order.
    """

    if TYPE_CHECKING:

        @property
        def shape(self) -> tuple[int, ...]:
            """Of one value. A subclass may give it as an attribute, a field or a property."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, size: int, *parameters: NDArray) -> NDArray:
        """`size` independent values, as an array of shape (size, *shape)."""

    @abstractmethod
    def logp(self, value: TensorVariable, *parameters: TensorVariable) -> TensorVariable:
        """The log density of one value. It must be normalised, or the count would not keep its prior."""

    def transform(self) -> Transform | None:
        """The PyMC transform to the coordinates in which the mark diffuses; by default, its own entries.

        Coordinates that are roughly independent under the prior and the posterior mix best.
        """
        return None

    def logp_of_coordinates(
        self, coordinates: TensorVariable, value: TensorVariable, *parameters: TensorVariable
    ) -> TensorVariable | None:
        """The log density of the `coordinates` of `value`, where stating it saves going there and back; or None."""
        return None

    def proposals(self, name: str, priors: MarkPriors) -> Sequence[Jump | SplitMerge]:
        """Jumps that `JumpDiffusion` makes in any scene whose mark `name` has this distribution.

        In `priors`, of all the scene's marks, model variables are fixed at their initial values.
        """
        return ()

    def region(self, name: str, priors: MarkPriors) -> Region | None:
        """What an object covers in an image, for `GibbsTexture`."""
        return None

    def support_point(self, *parameters: TensorVariable) -> TensorVariable:
        """A value of positive density; by default, a draw that is the same at every call."""
        return PythonOp(self._seeded_draw, len(self.shape))(*parameters)

    def draw_each(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        """A value for each row of parameters that depend on earlier marks. Replace it if one by one is too slow."""
        return draw_one_by_one(self.draw, rng, parameters)

    def dist(self, *parameters: TensorLike) -> TensorVariable:
        """The unnamed PyMC distribution with these parameters."""
        return MarkRV.create(self, [pt.as_tensor(parameter) for parameter in parameters])

    @property
    def name(self) -> str:
        """As a printed model shows it."""
        return type(self).__name__

    def _seeded_draw(self, *parameters: NDArray) -> NDArray:
        return self.draw(np.random.default_rng(0), 1, *map(np.asarray, parameters))[0]


class MarkRV(PythonRV):
    name = "mark"
    distribution: MarkDistribution

    @property
    def _print_name(self) -> tuple[str, str]:
        return self.distribution.name, f"\\operatorname{{{self.distribution.name}}}"

    def draw_each(self, rng: np.random.Generator, parameters: Sequence[NDArray]) -> NDArray:
        return self.distribution.draw_each(rng, *parameters)

    def unbatched(self, parameters: Sequence[TensorVariable]) -> list[TensorVariable]:
        """Without the leading axes of length one that a `shape` gives them."""
        return [
            p[(0,) * (p.ndim - ndim)] if p.ndim > ndim else p
            for p, ndim in zip(parameters, self.ndims_params, strict=True)
        ]


def own_distributions(priors: MarkPriors) -> dict[str, MarkDistribution]:
    """By the mark's name, those that are a `MarkDistribution`."""
    distributions = {name: prior.distribution for name, prior in priors.items()}
    return {name: one for name, one in distributions.items() if isinstance(one, MarkDistribution)}


@_logprob.register(MarkRV)
def _log_density(
    op: MarkRV, values: Sequence[TensorVariable], rng: object, size: object, *parameters: TensorVariable, **_: Any
) -> TensorVariable:
    distribution = op.distribution

    def of_one(value: TensorVariable) -> TensorVariable:
        return distribution.logp(pt.specify_shape(value, distribution.shape), *op.unbatched(parameters))

    return over_leading_axes(of_one, pt.as_tensor(values[0]), len(distribution.shape))


@_default_transform.register(MarkRV)
def _transform(op: MarkRV, rv: TensorVariable) -> Transform | None:
    return op.distribution.transform()


@_support_point.register(MarkRV)
def _typical(op: MarkRV, rv: TensorVariable, rng: object, size: object, *parameters: TensorVariable) -> TensorVariable:
    return pt.broadcast_to(op.distribution.support_point(*op.unbatched(parameters)), rv.shape)
