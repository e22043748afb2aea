"""Finding where points take the value of one object each: the nearest, or the last one before them on a line."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp
from pytensor.graph import Apply
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import Join
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import SearchsortedOp
from pytensor.tensor.math import Argmax
from pytensor.tensor.shape import Reshape, Shape, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from pmjump.ops.graphs import evaluate, substitute
from pmjump.ops.objects import SortingOrder
from pmjump.steppers.jump_diffusion.loop.codes import OUT_OF_REACH


class _NoLookupError(Exception):
    pass


class Line(NamedTuple):
    """Points on one axis, and the entry of an object's row that is its place on it."""

    points: Variable
    place_mark: int


@dataclass(frozen=True)
class Lookup:
    """`distances` and `value` are those of one object, whose marks are `row`.

    `default` is the value of points before all objects; it is None if the nearest object is taken.
    """

    row: Variable
    distances: Variable
    value: Variable
    default: Variable | None
    # If the objects' places and values are plain marks.
    line: Line | None
    value_mark: int | None

    @property
    def distance_marks(self) -> set[int]:
        """The entries of the row that the distances may depend on."""
        entries = np.arange(self.row.type.shape[0])
        reads = [one for one in ancestors([self.distances]) if one.owner and any(map(self._is_rows, one.owner.inputs))]
        reads = [one for one in reads if not isinstance(one.owner_op, Shape)]
        if not all(isinstance(one.owner_op, Subtensor) for one in reads):
            return set(entries.tolist())
        return {
            int(entry)
            for read in evaluate(substitute(reads, {self.row: pt.constant(entries * 1.0)}))
            for entry in read.flat
        }

    def _is_rows(self, variable: Variable) -> bool:
        return variable.owner is not None and list(variable.owner.inputs) == [self.row]


class _Rows(NamedTuple):
    """The axis on which an array has an entry for each object, of that object alone, and their order if sorted."""

    axis: int
    order: Variable | None


def find_lookups(
    nodes: Sequence[Apply], objects: Sequence[Variable], varying: Collection[Variable]
) -> dict[Variable, Lookup]:
    """By their results. `varying` is all that depends on the scene."""
    found = {}
    for node in nodes:
        if _is_taking_rows(node) and node.inputs[0].ndim == 1 and node.out.dtype == "float64":
            with suppress(_NoLookupError):
                found[node.out] = _Finder(objects, varying).lookup(*node.inputs)
    return found


def _is_taking_rows(node: Apply) -> bool:
    return isinstance(node.op, AdvancedSubtensor) and node.op.idx_list == (0,) and node.inputs[1].ndim == 1


def _scalar_op(variable: Variable) -> ps.ScalarOp | None:
    return variable.owner_op.scalar_op if isinstance(variable.owner_op, Elemwise) else None


def _literal(variable: Variable) -> float | None:
    while isinstance(variable.owner_op, DimShuffle):
        variable = variable.owner.inputs[0]
    return np.asarray(variable.data).item() if isinstance(variable, Constant) and np.size(variable.data) == 1 else None


def _require(condition: object) -> None:
    if not condition:
        raise _NoLookupError


class _Finder:
    def __init__(self, objects: Sequence[Variable], varying: Collection[Variable]) -> None:
        self.objects = objects
        self.varying = varying
        self.row = pt.tensor("marks", shape=objects[0].type.shape[1:], dtype="float64")

    def lookup(self, values: Variable, index: Variable) -> Lookup:
        if isinstance(index.owner_op, SearchsortedOp):
            return self._steps(values, *index.owner.inputs)
        _require(isinstance(index.owner_op, Argmax))
        [nearness] = index.owner.inputs
        rows = self._rows(nearness)
        _require(nearness.ndim == 2 and index.owner_op.axis == (rows.axis,) and self._rows(values).order is rows.order)
        distances = -self._of_one(nearness).take(0, axis=rows.axis)
        return Lookup(self.row, distances, self._of_one(values)[0], None, self._line(nearness), self._mark(values))

    def _steps(self, values: Variable, places: Variable, points: Variable, *sorter: Variable) -> Lookup:
        _require(not sorter and points not in self.varying and isinstance(values.owner_op, Join))
        default, later, *more = values.owner.inputs
        _require(not more and default not in self.varying and default.type.shape == (1,))
        order = self._rows(places).order
        place_mark = self._mark(places)
        if order is None or place_mark is None or place_mark != self._mark(order.owner.inputs[0]):
            raise _NoLookupError
        _require(self._rows(later).order is order)
        place = self.row[place_mark]
        distances = pt.switch(place < points, -place, OUT_OF_REACH)
        line = Line(points, place_mark)
        first = default.owner.inputs[0] if isinstance(default.owner_op, DimShuffle) else default[0]
        return Lookup(self.row, distances, self._of_one(later)[0], first, line, self._mark(later))

    def _of_one(self, variable: Variable) -> Variable:
        """In a scene of one object."""
        orders = [one for one in ancestors([variable]) if isinstance(one.owner_op, SortingOrder)]
        [unsorted] = substitute([variable], dict.fromkeys(orders, pt.zeros(1, dtype="int64")))
        return substitute([unsorted], dict.fromkeys(self.objects, self.row[None]))[0]

    def _mark(self, variable: Variable) -> int | None:
        """The entry of the objects' rows that this is, sorted or not."""
        while isinstance(variable.owner_op, DimShuffle) or (variable.owner and _is_taking_rows(variable.owner)):
            variable = variable.owner.inputs[0]
        if isinstance(variable.owner_op, Subtensor) and variable.owner_op.idx_list == (slice(None), 0):
            array, entry = variable.owner.inputs
            if array in self.objects and isinstance(entry, Constant):
                return int(entry.data)
        return None

    def _line(self, nearness: Variable) -> Line | None:
        """If it is minus the absolute or squared difference between points and a mark."""
        *factors, distance = nearness.owner.inputs
        is_negated = isinstance(_scalar_op(nearness), ps.Mul) and [_literal(factor) for factor in factors] == [-1]
        if not (is_negated or isinstance(_scalar_op(nearness), ps.Neg)) or distance.owner is None:
            return None
        difference, *exponent = distance.owner.inputs
        is_squared = isinstance(_scalar_op(distance), ps.Pow) and _literal(*exponent) == 2
        if not (is_squared or isinstance(_scalar_op(distance), ps.Abs | ps.Sqr)):
            return None
        if not isinstance(_scalar_op(difference), ps.Sub):
            return None
        points, places = sorted(difference.owner.inputs, key=lambda side: side in self.varying)
        place_mark = self._mark(places)
        return None if points in self.varying or place_mark is None else Line(points.ravel(), place_mark)

    def _rows(self, variable: Variable) -> _Rows:
        if variable in self.objects:
            return _Rows(0, None)
        _require(variable in self.varying and variable.owner)
        node = variable.owner
        op = node.op
        if isinstance(op, Elemwise):
            rows, *others = (self._rows(one) for one in node.inputs if one in self.varying)
            fixed = [one for one in node.inputs if one not in self.varying]
            _require(all(other == rows for other in others) and all(one.broadcastable[rows.axis] for one in fixed))
            return rows
        first, *rest = node.inputs
        axis, order = self._rows(first)
        if _is_taking_rows(node) and isinstance(rest[0].owner_op, SortingOrder):
            _require(axis == 0 and order is None)
            return _Rows(0, rest[0])
        if isinstance(op, DimShuffle) and axis in op.new_order:
            return _Rows(op.new_order.index(axis), order)
        if isinstance(op, CAReduce) and op.axis is not None and axis not in op.axis:
            return _Rows(axis - sum(reduced < axis for reduced in op.axis), order)
        if isinstance(op, Subtensor) and not any(one in self.varying for one in rest):
            _require(axis >= len(op.idx_list) or op.idx_list[axis] == slice(None))
            return _Rows(axis - sum(not isinstance(entry, slice) for entry in op.idx_list[:axis]), order)
        if isinstance(op, Reshape):
            before, after = (one.type.shape[1:] for one in (first, variable))
            _require(axis == 0 and None not in (*before, *after) and prod(before) == prod(after))
        else:
            _require(isinstance(op, SpecifyShape | ViewOp))
        return _Rows(axis, order)
