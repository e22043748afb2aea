"""A whole-numbered mark that no two objects share, as a predictor's index in variable selection."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph.basic import Variable

from pmjump.distributions.scene.layout import Layout
from pmjump.distributions.scene.marks import Marks
from pmjump.distributions.scene.sums import pair_formula
from pmjump.ops.graphs import Formula


@dataclass(frozen=True, eq=False)
class Distinct:
    """Given the count, every choice among `size` values from `lowest` is equally likely."""

    name: str
    lowest: int
    size: int
    layout: Layout

    @classmethod
    def of(cls, name: str, marks: Marks, greatest_count: int) -> "Distinct":
        rv = dict(zip(marks.layout.names, marks.formula.outputs, strict=True)).get(name)
        ends = []
        if rv is not None and isinstance(rv.owner.op, pm.DiscreteUniform) and rv.ndim == 0:
            ends = pm.pytensorf.constant_fold(rv.owner.op.dist_params(rv.owner), raise_not_constant=False)
        if not ends or any(isinstance(end, Variable) for end in ends):
            raise ValueError(f"distinct= must name a mark that is pm.DiscreteUniform with fixed ends, not {name!r}.")
        lowest, highest = map(int, ends)
        size = highest - lowest + 1
        if greatest_count > size:
            raise ValueError(
                f"Mark {name!r} has {size} distinct values, but the count prior allows more objects. "
                f"Use one such as pm.Binomial.dist({size}, p)."
            )
        return cls(name, lowest, size, marks.layout)

    @cached_property
    def exclusion(self) -> Formula:
        def forbid(one: dict[str, Variable], other: dict[str, Variable]) -> Variable:
            return pt.switch(pt.eq(one[self.name], other[self.name]), -np.inf, 0.0)

        return pair_formula(self.layout, forbid, None)[0]

    def log_chance(self, counts: Variable) -> Variable:
        """That so many independent marks all differ, or 0 where they cannot."""
        counts = pt.minimum(counts, self.size + 1)
        chance = pt.gammaln(self.size + 1.0) - pt.gammaln(self.size + 1.0 - counts) - counts * np.log(self.size)
        return pt.switch(counts <= self.size, chance, 0.0)

    def draw(self, rng: np.random.Generator, count: int) -> dict[str, NDArray]:
        return {self.name: self.lowest + rng.choice(self.size, count, replace=False)}
