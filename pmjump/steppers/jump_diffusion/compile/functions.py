"""The graphs of what one object, one pair or the whole scene contributes to a model's log density."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pytensor.gradient import NullTypeGradError, grad
from pytensor.graph import Apply
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorLike

from pmjump.distributions.scene.layout import Layout, Marked
from pmjump.distributions.scene.markers import Marker
from pmjump.distributions.scene.sums import unless_nan
from pmjump.ops.graphs import substitute
from pmjump.ops.linking import GraphFunction
from pmjump.steppers.jump_diffusion.compile.coordinates import Coordinates, SymbolicObject
from pmjump.steppers.jump_diffusion.compile.terms import Terms
from pmjump.steppers.jump_diffusion.loop.codes import BOX_SIZE, DATA_POWER, JACOBIAN_POWER, POWERS, PRIOR_POWER

NO_GRADIENT = (NullTypeGradError, NotImplementedError)


def gradients(cost: Variable, variables: Sequence[Variable], wanted: bool) -> list[Variable]:
    if not (wanted and variables):
        return [pt.zeros(variable.type.shape) for variable in variables]
    return grad(cost, list(variables), disconnected_inputs="ignore")


def float_vector(name: str, size: int) -> Variable:
    return pt.tensor(name, shape=(size,), dtype="float64")


def row_of_marks(name: str, layout: Layout) -> tuple[Variable, Marked]:
    row = float_vector(name, layout.width)
    return row, layout.split(row)


def cache_function(
    vector: Variable,
    continuous: Sequence[Variable],
    *,
    log_prior: Variable,
    log_jacobian: Variable,
    log_likelihood: Variable,
    window: Sequence[Variable],
    marks: Sequence[Variable],
    differentiate: bool,
) -> GraphFunction:
    """What fills a row of the loop's `Scene.cache`. `log_prior` includes the Jacobian."""
    powers = float_vector("powers", POWERS)
    weighted = (
        powers[PRIOR_POWER] * log_prior
        + (powers[JACOBIAN_POWER] - powers[PRIOR_POWER]) * log_jacobian
        + powers[DATA_POWER] * log_likelihood
    )
    box: list[TensorLike] = [*[0.0] * (BOX_SIZE - len(window)), *window]
    outputs = [weighted, log_prior, log_jacobian, *box, *marks, *gradients(weighted, continuous, differentiate)]
    return GraphFunction([vector, powers], [pt.as_tensor(output) for output in outputs])


def _evaluated(node: Apply, *objects: Marked) -> list[Variable]:
    """A marker's term for one object or pair, and then the ends of the first object's window."""
    return node.op.meaning.formula([mark for marks in objects for mark in marks.values()], Marker.context(node))


@dataclass
class DensityFunctions:
    """Each method makes the graph of the field of `Functions` that has its name."""

    coordinates: Coordinates
    terms: Terms
    differentiate: bool
    # A black box is not shown a mark that has rounded to the end of its range.
    needs_inner_marks: bool = False

    def all(self) -> dict[str, GraphFunction]:
        functions = {"unconstrain": self.unconstrain(), "single": self.single()}
        if self.terms.pairs:
            functions["pair"] = self.pair()
            if not self.differentiate and not any(node.op.meaning.axes for _, node in self.terms.pairs):
                functions["pairs_at_once"] = self.pairs_at_once()
        if self.terms.whole:
            functions["whole"] = self.whole(differentiate=False)
        if self.terms.whole and self.differentiate:
            functions["whole_gradient"] = self.whole(differentiate=True)
        if (self.terms.pairs or self.terms.whole) and self.differentiate:
            functions["coordinate_gradient"] = self.coordinate_gradient()
        return functions

    @property
    def _layout(self) -> Layout:
        return self.coordinates.marks.layout

    @cached_property
    def _vector(self) -> Variable:
        return float_vector("coordinates", self.coordinates.dimension)

    @cached_property
    def _object(self) -> SymbolicObject:
        return self.coordinates.object_at(self._vector)

    def unconstrain(self) -> GraphFunction:
        row, marks = row_of_marks("marks", self._layout)
        excesses = float_vector("excesses", self.coordinates.dimension)
        return GraphFunction([row, excesses], self.coordinates.past_atoms(marks, excesses))

    def _safe_marks(self, log_prior: Variable) -> Marked:
        """The marks, with impossible discrete ones replaced, since the model may use them as indices."""
        marks = Marked()
        for column in self._layout.columns:
            mark = self._object.marks[column.name]
            if column.discrete:
                typical = self.coordinates.bind(support_point(self.coordinates.priors[column.name]), marks, {})
                mark = pt.switch(pt.isfinite(log_prior), mark, typical)
            marks[column.name] = mark
        return marks

    def single(self) -> GraphFunction:
        log_prior = self.coordinates.log_density(self._object)
        if self.needs_inner_marks:
            # The minimum keeps PyTensor from cancelling the transform against its inverse.
            marks = {name: pt.minimum(mark, np.finfo(float).max) for name, mark in self._object.marks.items()}
            parts = [*self.coordinates.of_marks(marks).values(), *self._object.marks.values()]
            finite = [pt.isfinite(part).all() for part in parts]
            log_prior = pt.switch(pt.all(finite), log_prior, -np.inf)
        marks = self._safe_marks(log_prior) if self.terms.singles or self.terms.pairs else self._object.marks
        own_terms = [factor * _evaluated(node, marks)[0].sum() for factor, node in self.terms.singles]
        windows = [self._window(node, marks) for _, node in self.terms.pairs]
        return cache_function(
            self._vector,
            self._object.continuous,
            log_prior=log_prior,
            log_jacobian=self._object.log_jacobian,
            log_likelihood=pt.add(unless_nan([end for window in windows for end in window], pt.zeros(())), *own_terms),
            window=_hull(windows),
            marks=list(self._object.marks.values()),
            differentiate=self.differentiate,
        )

    @staticmethod
    def _window(node: Apply, marks: Marked) -> list[Variable]:
        _, *ends = _evaluated(node, marks, marks)
        return ends

    def pair(self) -> GraphFunction:
        first, one = row_of_marks("one", self._layout)
        second, other = row_of_marks("other", self._layout)
        total = []
        for factor, node in self.terms.pairs:
            term = factor * _evaluated(node, one, other)[0]
            mine = self._window(node, one)
            # The loop tests the hull of all windows, which is the window itself only if there is one.
            if mine and len(self.terms.pairs) > 1:
                theirs = self._window(node, other)
                sides = ((mine, theirs), (theirs, mine))
                meet = [a[low] <= b[low + 1] for a, b in sides for low in range(0, len(mine), 2)]
                term = pt.switch(pt.all(meet), term, 0.0)
            total.append(term)
        value = pt.add(*total)
        return GraphFunction([first, second], [value, *gradients(value, [first], self.differentiate)])

    def pairs_at_once(self) -> GraphFunction:
        others = pt.tensor("others", shape=(None, self._layout.width), dtype="float64")
        row, one = row_of_marks("one", self._layout)
        terms = [factor * _evaluated(node, one, self._layout.split(others))[0] for factor, node in self.terms.pairs]
        return GraphFunction([others, row], [pt.broadcast_to(pt.add(*terms), others.shape[:1]).sum()])

    def whole(self, differentiate: bool) -> GraphFunction:
        objects = pt.tensor("objects", shape=(None, self._layout.width), dtype="float64")
        [value] = substitute([pt.add(*self.terms.whole)], dict.fromkeys(self.terms.objects, objects))
        return GraphFunction([objects], [value, *gradients(value, [objects], True)] if differentiate else [value])

    def coordinate_gradient(self) -> GraphFunction:
        """The vector-Jacobian product of the map from coordinates to marks."""
        row, by_marks = row_of_marks("gradient", self._layout)
        products = [(mark * by_marks[name]).sum() for name, mark in self._object.marks.items()]
        return GraphFunction([self._vector, row], gradients(pt.add(*products), self._object.continuous, True))


def _hull(windows: Sequence[Sequence[Variable]]) -> list[Variable]:
    """The ends of the box around these, on the axes that all of them have."""
    if len(windows) == 1:
        return list(windows[0])
    ends = [pt.stack(same_end) for same_end in zip(*windows, strict=False)]
    return [end for lows, highs in zip(ends[::2], ends[1::2], strict=True) for end in (lows.min(), highs.max())]
