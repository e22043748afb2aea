"""Marks with mass on the ends of their range, such as censored and hurdle distributions.

The coordinate goes on past an end, and all that lies beyond stands for that end, with an exponential density.
"""

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.mixture import _HurdleRV
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Variable


class MassAtEnds(Transform):
    name = "atoms"
    ndim_supp = 0

    def __init__(self, is_hurdle: bool) -> None:
        self.is_hurdle = is_hurdle

    @classmethod
    def of(cls, rv: Variable) -> "MassAtEnds | None":
        has_atoms = isinstance(rv.owner.op, CensoredRV | _HurdleRV) and rv.dtype.startswith("float")
        return cls(isinstance(rv.owner.op, _HurdleRV)) if has_atoms else None

    def _ends(self, inputs: tuple[Variable, ...]) -> tuple[Variable | float, ...]:
        return (0.0, np.inf) if self.is_hurdle else inputs[-2:]

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        return value

    def direction(self, value: Variable, *inputs: Variable) -> Variable:
        """-1 at the lower end, 1 at the upper, and 0 between."""
        lower, upper = self._ends(inputs)
        return pt.switch(value <= lower, -1.0, pt.switch(value >= upper, 1.0, 0.0))

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return pt.clip(value, *self._ends(inputs))

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return -abs(value - self.backward(value, *inputs))
