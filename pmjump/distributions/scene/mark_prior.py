"""`MarkPrior`: one mark of a scene, as a template is shown it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pytensor.tensor.variable import TensorVariable

from pmjump.distributions.scene.python_rv import PythonRV


@dataclass(frozen=True, eq=False)
class MarkPrior:
    """The prior of one mark, from which a template reads what it needs to make proposals or a region.

    Attributes
    ----------
    variable
        The PyMC distribution. Any earlier marks that it depends on are zero.
    depends_on_marks
        Whether there are such marks.
    """

    variable: TensorVariable
    depends_on_marks: bool

    @property
    def distribution(self) -> Any:
        """The `MarkDistribution` that it was made from, or None for one of PyMC's own."""
        op = self.variable.owner.op
        return op.distribution if isinstance(op, PythonRV) else None

    @property
    def parameters(self) -> list[TensorVariable]:
        """The distribution's parameters, in order."""
        return list(self.variable.owner.op.dist_params(self.variable.owner))


type MarkPriors = Mapping[str, MarkPrior]
