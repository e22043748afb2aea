"""An object's marks as functions of unconstrained coordinates, through PyMC's own transforms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import CircularTransform, LogTransform, Transform
from pytensor.graph.basic import Variable

from pmjump.distributions.scene.atoms import MassAtEnds
from pmjump.distributions.scene.layout import Layout, Marked
from pmjump.distributions.scene.mark_distribution import MarkRV
from pmjump.distributions.scene.marks import Marks, static_shape, total_log_density
from pmjump.ops.graphs import substitute
from pmjump.ops.unrolling import unrolled

# Up to here each coordinate is a scalar of its own, which PyTensor compiles without allocating arrays.
SMALL_DIMENSION = 32


@dataclass
class SymbolicObject:
    """`continuous` are the variables to differentiate by."""

    continuous: list[Variable]
    coordinates: dict[str, Variable]
    marks: Marked
    log_jacobians: dict[str, Variable]
    in_range: Variable

    @property
    def log_jacobian(self) -> Variable:
        return pt.add(0.0, *self.log_jacobians.values())


class Coordinates:
    """The continuous marks, transformed, and then the discrete marks. `parameters` are those of the marks' priors.

    Marks that are `integrated` out have no coordinates, and stand at zero.
    """

    def __init__(self, marks: Marks, parameters: Sequence[Variable], integrated: Sequence[str] = ()) -> None:
        self.marks = marks
        self.parameters = list(parameters)
        self.priors = dict(zip(marks.layout.names, marks.formula.outputs, strict=True))
        self.values = dict(zip(marks.layout.names, marks.formula.arguments, strict=True))
        self.transforms: dict[str, Transform | None] = {}
        self.layout = Layout(())
        moving = [column for column in marks.layout.columns if column.name not in integrated]
        for column in sorted(moving, key=lambda column: column.discrete):
            node = self.priors[column.name].owner
            value = self.values[column.name]
            transform = (
                None
                if column.discrete
                else MassAtEnds.of(self.priors[column.name]) or _default_transform(node.op, self.priors[column.name])
            )
            [moved] = unrolled([value if transform is None else transform.forward(value, *node.inputs)])
            self.transforms[column.name] = transform
            self.layout = self.layout.with_column(column.name, static_shape(moved, column.name), column.dtype)
        self.dimension = self.layout.width
        self.continuous = sum(column.size for column in self.layout.columns if not column.discrete)
        self.periodic = self._under(CircularTransform)
        self.logarithms = self._under(LogTransform)
        self.has_atoms = bool(self._under(MassAtEnds))

    def _under(self, kind: type[Transform]) -> list[int]:
        columns = [column for column in self.layout.columns if isinstance(self.transforms[column.name], kind)]
        return [index for column in columns for index in range(column.start, column.stop)]

    def _apply(
        self,
        name: str,
        method: Literal["forward", "backward", "log_jac_det", "direction"],
        argument: Variable,
        marks: Mapping[str, Variable],
    ) -> Variable:
        """Apply a method of a mark's transform, given the marks before it."""
        transform = self.transforms[name]
        if transform is None or isinstance(transform, CircularTransform):
            return pt.zeros(()) if method == "log_jac_det" else argument
        stand_in = argument.type()
        result = getattr(transform, method)(stand_in, *self.priors[name].owner.inputs)
        return self.bind(result, marks, {stand_in: argument})

    def bind(self, graph: Variable, marks: Mapping[str, Variable], more: Mapping[Variable, Variable]) -> Variable:
        """A graph of the marks' priors, at these marks and the model's parameters."""
        known = {self.values[name]: mark for name, mark in marks.items()}
        parameters = dict(zip(self.marks.formula.captured, self.parameters, strict=True))
        return substitute([graph], {**known, **parameters, **more})[0]

    def object_at(self, vector: Variable) -> SymbolicObject:
        continuous = []
        coordinates = {}
        for column in self.layout.columns:
            if self.dimension <= SMALL_DIMENSION:
                parts = [vector[index] for index in range(column.start, column.stop)]
                joined = pt.stack(parts).reshape(column.shape) if column.shape else parts[0]
            else:
                joined = pt.specify_shape(column.entries(vector), column.shape)
                parts = [joined]
            coordinates[column.name] = joined.astype(column.dtype)
            if not column.discrete:
                continuous += parts
        marks = Marked()
        jacobians = {}
        for column in self.marks.layout.columns:
            name = column.name
            if name not in coordinates:
                marks[name] = pt.zeros(column.shape)
                continue
            jacobians[name] = self._apply(name, "log_jac_det", coordinates[name], marks).sum()
            marks[name] = pt.specify_shape(self._apply(name, "backward", coordinates[name], marks), column.shape)
        entries = iter(unrolled([*marks.values(), *jacobians.values()], continuous))
        marks = Marked({name: next(entries) for name in marks})
        jacobians = {name: next(entries) for name in jacobians}
        in_range = pt.all([abs(vector[index]) <= np.pi for index in self.periodic])
        return SymbolicObject(continuous, coordinates, marks, jacobians, in_range)

    def row_at(self, vector: Variable) -> Variable:
        marks = self.object_at(vector).marks.values()
        return pt.specify_shape(pt.concatenate([mark.ravel() for mark in marks]), self.marks.layout.width).astype(
            "float64"
        )

    def of_marks(self, marks: Mapping[str, Variable]) -> dict[str, Variable]:
        """The coordinates of an object with these marks, part by part."""
        parts = [self._apply(name, "forward", marks[name], marks).astype("float64") for name in self.layout.names]
        return dict(zip(self.layout.names, unrolled(parts), strict=True))

    def past_atoms(self, marks: Mapping[str, Variable], excesses: Variable) -> list[Variable]:
        """As `of_marks`, with a mark that is on an atom so much beyond it."""
        parts = self.of_marks(marks)
        for column in self.layout.columns:
            if isinstance(self.transforms[column.name], MassAtEnds):
                parts[column.name] += self._apply(column.name, "direction", marks[column.name], marks) * column.entries(
                    excesses
                )
        return list(parts.values())

    def log_density(
        self,
        one: SymbolicObject,
        instead: Mapping[str, Variable] | None = None,
        outside: Mapping[Variable, Variable] | None = None,
    ) -> Variable:
        """The log density of the coordinates under the prior, or under distributions used `instead`."""
        distributions = {name: prior for name, prior in self.priors.items() if name in one.coordinates} | dict(
            instead or {}
        )
        parts = [self._log_density_of(name, rv, one, outside or {}) for name, rv in distributions.items()]
        total = pt.add(*(unrolled([part], one.continuous)[0] for part in parts))
        return pt.switch(one.in_range, total, -np.inf) if self.periodic else total

    def _log_density_of(
        self, name: str, rv: Variable, one: SymbolicObject, outside: Mapping[Variable, Variable]
    ) -> Variable:
        op = rv.owner.op
        value = self.values[name]
        if isinstance(op, MarkRV) and self._shares_transform(name, op) and rv.ndim == op.ndim_supp:
            stand_in = one.coordinates[name].type()
            stated = op.distribution.logp_of_coordinates(stand_in, value, *op.dist_params(rv.owner))
            if stated is not None:
                return self.bind(stated, one.marks, {**outside, stand_in: one.coordinates[name]})
        return self.bind(total_log_density(rv, value), one.marks, outside) + one.log_jacobians[name]

    def _shares_transform(self, name: str, op: MarkRV) -> bool:
        """A guide of births may be another template, whose coordinates are not the prior's."""
        return op == self.priors[name].owner.op or op.distribution.transform() == self.transforms[name]
