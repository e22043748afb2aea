"""`Births`: where to propose new objects."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.shape_utils import change_dist_size
from pymc.pytensorf import find_rng_nodes
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pmjump.distributions.scene.interpreted import InterpretedFunction
from pmjump.distributions.scene.mark_prior import MarkPriors
from pmjump.distributions.scene.marks import model_variables, require_distribution
from pmjump.ops.graphs import Formula, dependents, frontier


class IndependentDraws:
    """Named PyMC distributions that depend on data at most, and are drawn in batches."""

    def __init__(self, distributions: Mapping[str, Variable], role: str) -> None:
        for name, distribution in distributions.items():
            require_distribution(distribution, f"{role} {name!r}")
            others = model_variables() | ({*distributions.values()} - {distribution})
            if others & set(ancestors([distribution])):
                raise ValueError(f"{role} {name!r} may depend on data, but not on other random variables.")
        if len({*distributions.values()}) < len(distributions):
            raise ValueError(f"{role}s need a .dist() call each; one distribution is listed twice.")
        outputs = list(distributions.values())
        outside = frontier(outputs, dependents(outputs, find_rng_nodes(outputs)))
        self.names = list(distributions)
        self.formula, self.outside = Formula.enclose([], outputs, outside)

    def draw(self, rng: np.random.Generator, size: int, outside: Sequence[NDArray]) -> dict[str, NDArray]:
        return dict(zip(self.names, self._sampler(rng, size, *outside), strict=True)) if self.names else {}

    @cached_property
    def _sampler(self) -> InterpretedFunction:
        size = pt.lscalar("size")
        batches: list[Variable] = [change_dist_size(rv, size, expand=True) for rv in self.formula.outputs]
        return InterpretedFunction([size, *self.formula.captured], batches)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_sampler"}


class Births(IndependentDraws):
    """Propose new objects from distributions that the data suggest.

    Marks that are not named come from their prior. The sampler mixes these proposals with its own and
    uses the exact density of the mixture, so a poor guide costs time and never changes the posterior.

    Examples
    --------
    >>> guide = pj.Births(centre=pm.Interpolated.dist(t, np.maximum(y, 0.05)))
    >>> idata = pm.sample(step=pj.JumpDiffusion([pulses], births=guide))
    """

    def __init__(self, **marks: Variable) -> None:
        super().__init__(marks, "Birth proposal")


class BirthGuide(ABC):
    """A likelihood that knows where a scene's objects may be."""

    @abstractmethod
    def births(
        self, scene: Variable, priors: MarkPriors, observed: Variable, parameters: Sequence[Variable]
    ) -> Births | None:
        """None if this is not a likelihood of that scene."""
