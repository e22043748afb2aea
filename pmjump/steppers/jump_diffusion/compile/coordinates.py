"""An object's marks as functions of unconstrained coordinates, through PyMC's own transforms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import CircularTransform, LogTransform
from pytensor.graph.basic import Variable

from pmjump.distributions.scene.layout import Column
from pmjump.distributions.scene.marks import Marks, static_shape, total_log_density
from pmjump.ops.graphs import substitute

# Up to here each coordinate is a scalar of its own, which PyTensor compiles without allocating arrays.
SMALL_DIMENSION = 32


@dataclass
class Placed:
    """One object, symbolically. `free` are the variables to differentiate by."""

    free: list[Variable]
    coordinates: dict[str, Variable]
    marks: dict[str, Variable]
    log_jacobians: dict[str, Variable]
    in_range: Variable

    @property
    def log_jacobian(self) -> Variable:
        return pt.add(0.0, *self.log_jacobians.values())


class Chart:
    """The coordinates are the continuous marks', transformed, and then the discrete marks."""

    def __init__(self, marks: Marks, parameters: Sequence[Variable]) -> None:
        self.marks = marks
        self.parameters = list(parameters)
        self.layout = marks.layout
        self.transforms: dict[str, Any] = {}
        shapes = {}
        for column, rv, value in zip(self.layout.columns, marks.formula.outputs, marks.formula.arguments, strict=True):
            transform = None if column.discrete else _default_transform(rv.owner.op, rv)
            self.transforms[column.name] = transform
            moved = value if transform is None else transform.forward(value, *rv.owner.inputs)
            shapes[column.name] = static_shape(moved, column.name)
        self.columns: dict[str, Column] = {}
        self.dimension = 0
        for column in sorted(self.layout.columns, key=lambda column: column.discrete):
            self.columns[column.name] = Column(column.name, self.dimension, shapes[column.name], column.dtype)
            self.dimension += prod(shapes[column.name])
        self.free = sum(column.stop - column.start for column in self.columns.values() if not column.discrete)
        self.periodic = self._coordinates_under(CircularTransform)
        self.positive = self._coordinates_under(LogTransform)

    def _coordinates_under(self, kind: type) -> list[int]:
        columns = [self.columns[name] for name, transform in self.transforms.items() if isinstance(transform, kind)]
        return [index for column in columns for index in range(column.start, column.stop)]

    def _apply(self, name: str, method: str, argument: Variable, marks: Mapping[str, Variable]) -> Variable:
        """Apply a method of a mark's transform, given the marks before it."""
        transform = self.transforms[name]
        formula = self.marks.formula
        if transform is None or isinstance(transform, CircularTransform):
            return pt.zeros(()) if method == "log_jac_det" else argument
        stand_in = argument.type()
        result = getattr(transform, method)(stand_in, *formula.outputs[self.layout.names.index(name)].owner.inputs)
        return self._bind(result, marks, {stand_in: argument})

    def _bind(self, result: Variable, marks: Mapping[str, Variable], more: dict[Variable, Variable]) -> Variable:
        formula = self.marks.formula
        earlier = {
            value: marks[name]
            for name, value in zip(self.layout.names, formula.arguments, strict=True)
            if name in marks
        }
        return substitute([result], earlier | dict(zip(formula.captured, self.parameters, strict=True)) | more)[0]

    def place(self, vector: Variable) -> Placed:
        """The object at the coordinates `vector`."""
        free = []
        coordinates = {}
        for column in self.columns.values():
            if self.dimension <= SMALL_DIMENSION:
                parts = [vector[index] for index in range(column.start, column.stop)]
                joined = pt.stack(parts).reshape(column.shape) if column.shape else parts[0]
            else:
                parts = [joined := pt.specify_shape(column.entries(vector), column.shape)]
            coordinates[column.name] = joined.astype(column.dtype)
            free += [] if column.discrete else parts
        marks: dict[str, Variable] = {}
        jacobians = {}
        for column in self.layout.columns:
            name = column.name
            jacobians[name] = self._apply(name, "log_jac_det", coordinates[name], marks).sum()
            marks[name] = pt.specify_shape(self._apply(name, "backward", coordinates[name], marks), column.shape)
        in_range = pt.all([abs(vector[index]) <= np.pi for index in self.periodic])
        return Placed(free, coordinates, marks, jacobians, in_range)

    def locate(self, marks: Mapping[str, Variable]) -> list[Variable]:
        """The coordinates of an object with these marks, part by part."""
        return [self._apply(name, "forward", marks[name], marks).astype("float64") for name in self.columns]

    def log_density(
        self,
        placed: Placed,
        instead: Mapping[str, Variable] | None = None,
        bound: Mapping[Any, Any] | None = None,
    ) -> Variable:
        """The log density of the coordinates under the prior, or under distributions used `instead`."""
        formula = self.marks.formula
        total = []
        for name, prior, value in zip(self.layout.names, formula.outputs, formula.arguments, strict=True):
            rv = (instead or {}).get(name, prior)
            law = getattr(rv.owner.op, "law", None)
            replacements = dict(bound or {})
            # A template may state its density in its coordinates, which saves going there and back.
            if law is not None and hasattr(law, "log_density_at"):
                stand_in = placed.coordinates[name].type()
                density = law.log_density_at(stand_in, value, *rv.owner.op.dist_params(rv.owner))
                total.append(self._bind(density, placed.marks, replacements | {stand_in: placed.coordinates[name]}))
            else:
                density = self._bind(total_log_density(rv, value), placed.marks, replacements)
                total.append(density + placed.log_jacobians[name])
        return pt.switch(placed.in_range, pt.add(*total), -np.inf) if self.periodic else pt.add(*total)
