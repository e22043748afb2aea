"""Finding what can be integrated out of a sum in normal noise, and the graphs of its columns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.basic import NormalRV

from pmjump.distributions.scene.layout import Column, Marked
from pmjump.distributions.scene.markers import Marker, ObjectSum
from pmjump.distributions.scene.marks import Marks
from pmjump.ops.graphs import substitute
from pmjump.ops.linearity import is_linear
from pmjump.ops.linking import GraphFunction
from pmjump.ops.stacked_rows import rows_of
from pmjump.steppers.jump_diffusion.compile.coordinates import SMALL_DIMENSION, Coordinates, SymbolicObject
from pmjump.steppers.jump_diffusion.compile.functions import float_vector
from pmjump.steppers.jump_diffusion.compile.point import Point, PointLayout
from pmjump.steppers.jump_diffusion.compile.program import SignalShape
from pmjump.steppers.jump_diffusion.compile.signal import derivative_of, flat_span, signal_shape
from pmjump.steppers.jump_diffusion.compile.structure.factors import Factors, NormalData, SimpleVariable
from pmjump.steppers.jump_diffusion.compile.terms import Terms, sort_terms
from pmjump.steppers.jump_diffusion.loop.codes import CACHE_LINE, COLLAPSED

# Every move costs the square of the number of columns, and memory is set aside for as many as there are slots for.
_MOST_COLUMNS = 2500
_MOST_NORMAL_MARKS = 6
_MOST_VARIABLES = 16


@dataclass(frozen=True)
class LinearMarks:
    """`terms` are the rest of the likelihood, which does not depend on these marks."""

    marks: Sequence[Column]
    variables: Mapping[Variable, SimpleVariable]
    data: Sequence[NormalData]
    sums: Sequence[Variable]
    shapes: Mapping[str, tuple[int, ...]]
    terms: Terms

    @property
    def integrated_marks(self) -> list[str]:
        return [column.name for column in self.marks]

    def shape(self, layout: PointLayout) -> SignalShape:
        spans = [layout.slices[variable.stored.name] for variable in self.variables.values()]
        means = self._means({})
        return SignalShape(
            kind=COLLAPSED,
            lengths=[self._points],
            aligned=[
                (mean.shape[axis], data.observed.shape[axis])
                for mean, data in zip(means, self.data, strict=True)
                for axis in range(-min(mean.ndim, data.observed.ndim), 0)
                if not mean.broadcastable[axis]
            ],
            linear_marks=[entry for column in self.marks for entry in range(column.start, column.stop)],
            linear_variables=[entry for span in spans for entry in range(span.start, span.stop)],
        )

    def functions(self, coordinates: Coordinates, differentiate: bool) -> dict[str, GraphFunction]:
        vector = float_vector("coordinates", coordinates.dimension)
        one = coordinates.object_at(vector)
        columns = []
        means = []
        deviations = []
        for mark in self.marks:
            mean, deviation = _prior_of(mark, coordinates, one)
            for index, unit in _units(mark.shape):
                columns.append(self._column(self._terms(one.marks | {mark.name: pt.constant(unit)}), deviation[index]))
                means.append(mean[index] / deviation[index])
                deviations.append(deviation[index])
        functions = {"term": self._patch([vector], columns, means, deviations), "shared": self._shared()}
        if differentiate:
            coefficients = float_vector("coefficients", len(columns))
            scaled = iter(coefficients[layer] * deviation for layer, deviation in enumerate(deviations))
            linear = {mark.name: _shaped([next(scaled) for _ in range(mark.size)], mark.shape) for mark in self.marks}
            total = self._column(self._terms(one.marks | linear), pt.ones(()))
            slopes = [[derivative_of(piece, coordinate) for piece in total] for coordinate in one.continuous]
            functions["term_gradient"] = GraphFunction([vector, coefficients], self._laid_out(slopes))
        return functions

    @property
    def _observed_points(self) -> Variable:
        return pt.add(*(data.observed.size for data in self.data))

    @property
    def _points(self) -> Variable:
        return self._observed_points + -self._observed_points % CACHE_LINE

    def _terms(self, marks: Mapping[str, Variable]) -> dict[Variable, Variable]:
        """What an object adds to each sum."""
        arguments = list(marks.values())
        return {one: one.owner.op.meaning.formula(arguments, Marker.context(one.owner))[0] for one in self.sums}

    def _means(self, given: Mapping[Variable, Variable]) -> list[Variable]:
        """With all other sums and linear variables at zero."""
        zeros = {one: pt.zeros(signal_shape(one)) for one in self.sums}
        zeros |= {variable.stored: pt.zeros(self.shapes[variable.stored.name]) for variable in self.variables.values()}
        typed = {old: pt.specify_shape(new, old.type.shape) for old, new in (zeros | dict(given)).items()}
        return substitute([data.mean for data in self.data], typed)

    def _column(self, given: Mapping[Variable, Variable], deviation: Variable) -> list[Variable]:
        """A piece for each observed variable."""
        return [
            _filled((mean - offset) * (1 / data.deviation) * deviation, data.observed)
            for data, mean, offset in zip(self.data, self._means(given), self._means({}), strict=True)
        ]

    def _laid_out(self, columns: Sequence[Sequence[Variable]]) -> list[Variable]:
        """The pieces of each, and then zeros up to the end of a cache line."""
        padding = pt.zeros([self._points - self._observed_points])
        return [part for column in columns for part in (*(row for one in column for row in rows_of(one)), padding)]

    def _patch(
        self,
        inputs: list[Variable],
        columns: Sequence[Sequence[Variable]],
        means: Sequence[Variable],
        deviations: Sequence[Variable],
    ) -> GraphFunction:
        return GraphFunction(inputs, [*flat_span(self._points), *self._laid_out(columns), *means, *deviations])

    def _shared(self) -> GraphFunction:
        offsets = zip(self.data, self._means({}), strict=True)
        columns = [[(data.observed - offset) / data.deviation for data, offset in offsets]]
        means = [pt.add(*(data.log_normaliser() for data in self.data))]
        deviations = [pt.ones(())]
        for variable in self.variables.values():
            shape = self.shapes[variable.stored.name]
            mean, deviation = (pt.broadcast_to(one.astype("float64"), shape) for one in variable.parameters)
            for index, unit in _units(shape):
                columns.append(self._column({variable.stored: pt.constant(unit)}, deviation[index]))
                means.append(mean[index] / deviation[index])
                deviations.append(deviation[index])
        return self._patch([], columns, means, deviations)


def _units(shape: tuple[int, ...]) -> list[tuple[tuple[int, ...], NDArray]]:
    """Each index, and the array that is 1 there."""
    size = int(np.prod(shape))
    return list(zip(np.ndindex(shape), np.eye(size).reshape(size, *shape), strict=True))


def _shaped(entries: Sequence[Variable], shape: tuple[int, ...]) -> Variable:
    return pt.stack(entries).reshape(shape) if shape else entries[0]


def _filled(array: Variable, like: Variable) -> Variable:
    return array if array.broadcastable == like.broadcastable else pt.broadcast_to(array, like.shape)


def _prior_of(mark: Column, coordinates: Coordinates, one: SymbolicObject) -> list[Variable]:
    node = coordinates.priors[mark.name].owner
    parameters = [coordinates.bind(parameter, one.marks, {}) for parameter in node.op.dist_params(node)]
    return [pt.broadcast_to(parameter.astype("float64"), mark.shape) for parameter in parameters]


def find_linear_marks(
    factors: Factors, marks: Marks, capacity: int, point: Point, must_move: Collection[str]
) -> LinearMarks | None:
    """The most that can be integrated out, if that leaves an object something to move in."""
    data = factors.data_on_scene
    means = [one.mean for one in data.values()]
    sums = [one for one in ancestors(means) if _is_plain_sum(one, factors)]
    if not sums or factors.value in ancestors(means, blockers=sums) or not is_linear(means, sums, allow_offset=True):
        return None
    terms = sort_terms(factors.likelihood(without=data), factors.value, allow_signal=False)
    if terms.whole or marks.layout.width > SMALL_DIMENSION:
        return None
    candidates = [column for column in _free_normal_marks(marks, terms) if column.name not in must_move]
    for size in range(min(len(candidates), len(marks.layout.columns) - 1, _MOST_NORMAL_MARKS), 0, -1):
        for chosen in combinations(candidates[:_MOST_NORMAL_MARKS], size):
            fits = capacity * sum(column.size for column in chosen) <= _MOST_COLUMNS
            if fits and all(_is_linear_in(total, chosen, marks) for total in sums):
                shapes = {name: np.shape(value) for name, value in point.items()}
                return LinearMarks(
                    chosen, _linear_variables(factors, sums, point), [*data.values()], sums, shapes, terms
                )
    return None


def _is_plain_sum(variable: Variable, factors: Factors) -> bool:
    """Over this scene's objects, without a window."""
    op = variable.owner_op
    is_sum = isinstance(op, Marker) and isinstance(op.meaning, ObjectSum) and op.meaning.axes == 0
    return is_sum and variable in factors.varying and factors.varying.isdisjoint(Marker.context(variable.owner))


def _free_normal_marks(marks: Marks, terms: Terms) -> list[Column]:
    """Those on which no other mark's prior depends, and no other term."""
    names = marks.layout.names
    read = set[str]()
    for formula in [marks.formula, *(node.op.meaning.formula for _, node in (*terms.singles, *terms.pairs))]:
        upstream = set(ancestors(formula.outputs))
        read |= {name for name, argument in zip(names * 2, formula.arguments, strict=False) if argument in upstream}
    priors = zip(marks.layout.columns, marks.formula.outputs, strict=True)
    return [column for column, prior in priors if type(prior.owner.op) is NormalRV and column.name not in read]


def _is_linear_in(total: Variable, chosen: Sequence[Column], marks: Marks) -> bool:
    formula = total.owner.op.meaning.formula
    arguments = Marked(zip(marks.layout.names, formula.arguments, strict=True))
    return is_linear(formula.outputs, [arguments[column.name] for column in chosen], allow_offset=False)


def _linear_variables(factors: Factors, sums: Sequence[Variable], point: Point) -> dict[Variable, SimpleVariable]:
    data = factors.data_on_scene
    means = [one.mean for one in data.values()]
    inside_sums = set(ancestors(sums))
    found: dict[Variable, SimpleVariable] = {}
    for rv, variable in factors.simple_variables.items():
        stored = [variable.stored, *(one.stored for one in found.values())]
        if (
            variable.is_normal
            and variable.stored not in inside_sums
            and sum(np.size(point[one.name]) for one in stored) <= _MOST_VARIABLES
            and factors.is_read_only_by_means(rv, data)
            and is_linear(means, [*sums, *stored], allow_offset=True)
        ):
            found[rv] = variable
    return found
