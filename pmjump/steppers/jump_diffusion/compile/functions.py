"""The graphs of what one object, one pair or one region contributes to a model's log density."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pytensor.gradient import NullTypeGradError, grad, pushforward
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.rewriting.utils import rewrite_graph

from pmjump.distributions.scene.births import Births
from pmjump.ops.graphs import substitute
from pmjump.ops.objects import Spans
from pmjump.steppers._numba.linking import Piece
from pmjump.steppers.jump_diffusion.compile.coordinates import Chart, Placed
from pmjump.steppers.jump_diffusion.compile.terms import Terms, on_region
from pmjump.steppers.jump_diffusion.loop.state import CUT_SIZE

NO_GRADIENT = (NullTypeGradError, NotImplementedError)
_EVERYWHERE = [-np.inf, np.inf, -np.inf, np.inf]


def gradients(cost: Variable | None, variables: Sequence[Variable], wanted: bool, **kwargs: Any) -> list[Variable]:
    if not (wanted and variables):
        return [pt.zeros(variable.type.shape) for variable in variables]
    return grad(cost, list(variables), disconnected_inputs="ignore", **kwargs)


def own_facts(
    coordinates: Variable,
    free: Sequence[Variable],
    densities: tuple[Variable, Variable, Variable],
    box: Sequence[Any],
    marks: Sequence[Variable],
    differentiate: bool,
) -> Piece:
    """The piece that fills a row of the loop's `facts`, from the log prior, log Jacobian and log likelihood."""
    weights = pt.tensor("weights", shape=(3,), dtype="float64")
    (prior, jacobian, data) = densities
    weighted = weights[0] * prior + (weights[1] - weights[0]) * jacobian + weights[2] * data
    outputs = [weighted, prior, jacobian, *box, *marks, *gradients(weighted, free, differentiate)]
    return Piece([coordinates, weights], [pt.as_tensor(output) for output in outputs])


@dataclass
class ScenePieces:
    chart: Chart
    terms: Terms
    differentiate: bool
    coordinates: Variable = field(init=False)
    placed: Placed = field(init=False)

    def __post_init__(self) -> None:
        self.coordinates = pt.tensor("coordinates", shape=(self.chart.dimension,), dtype="float64")
        self.placed = self.chart.place(self.coordinates)

    def all(self) -> dict[str, Piece]:
        pieces = {"unconstrain": self._unconstrain(), "single": self._single()}
        if self.terms.pairs:
            pieces["pair"] = self._pair()
        if self.terms.whole:
            pieces["whole"] = self._whole(differentiate=False)
            if self.differentiate:
                pieces["whole_gradient"] = self._whole(differentiate=True)
        if (self.terms.pairs or self.terms.whole) and self.differentiate:
            pieces["pull"] = self._pull()
        if self.terms.total is not None:
            pieces |= {"term": self._term(), "likelihood": self._likelihood()}
        return pieces | self._cutting()

    def guide(self, births: Births) -> Piece:
        shapes = {column.name: column.shape for column in self.chart.layout.columns}
        instead = dict(zip(births.names, births.formula.outputs, strict=True))
        for name, rv in instead.items():
            if name not in shapes:
                raise ValueError(f"Births names {name!r}, but there is no such mark; the marks are {list(shapes)}.")
            if rv.ndim != len(shapes[name]):
                raise ValueError(f"Births names {name!r} with {rv.ndim} axes, but the marks' shapes are {shapes}.")
            if rv.dtype.startswith("float") == self.chart.columns[name].discrete:
                raise ValueError(f"The birth proposal and prior of {name!r} must be both discrete or both continuous.")
        bound = dict(zip(births.formula.captured, births.outside, strict=True))
        return Piece([self.coordinates], [self.chart.log_density(self.placed, instead, bound)])

    def _cutting(self) -> dict[str, Piece]:
        """A mark's own way to split and merge, if it has one. The other marks are copied, or averaged."""
        layout = self.chart.layout
        priors = self.chart.marks.formula.outputs
        laws = [getattr(prior.owner.op, "law", None) for prior in priors]
        at = next((position for position, law in enumerate(laws) if hasattr(law, "divide")), None)
        if at is None:
            return {}
        law: Any = laws[at]
        (row, parent) = self._row("parent")
        cut = pt.tensor("cut", shape=(CUT_SIZE,), dtype="float64")
        rows = pt.tensor("children", shape=(2, layout.width), dtype="float64")
        one, other = (list(layout.split(rows[side]).values()) for side in range(2))
        sides = [mark for side in law.divide(parent[at], cut) for mark in (*parent[:at], side, *parent[at + 1 :])]
        union = [
            pt.switch(pt.eq(a, b), a, np.nan) if column.discrete else (a + b) / 2
            for column, a, b in zip(layout.columns, one, other, strict=True)
        ]
        union[at] = law.unite(one[at], other[at])
        return {
            "divide": Piece([row, cut], sides),
            "unite": Piece([rows], union),
            "seam": Piece([row, rows], [law.cut_between(parent[at], one[at], other[at])]),
        }

    def _row(self, name: str) -> tuple[Variable, list[Variable]]:
        row = pt.tensor(name, shape=(self.chart.layout.width,), dtype="float64")
        return row, list(self.chart.layout.split(row).values())

    def _unconstrain(self) -> Piece:
        row, marks = self._row("marks")
        return Piece([row], self.chart.locate(dict(zip(self.chart.layout.names, marks, strict=True))))

    def _safe_marks(self, prior: Variable) -> list[Variable]:
        """The marks, with impossible discrete ones replaced: compiled code would index with them unchecked."""
        formula = self.chart.marks.formula
        marks = list[Variable]()
        for column, rv in zip(self.chart.layout.columns, formula.outputs, strict=True):
            mark = self.placed.marks[column.name]
            if column.discrete:
                bound = dict(
                    zip(
                        (*formula.arguments, *formula.captured),
                        (*marks, *formula.arguments[len(marks) :], *self.chart.parameters),
                        strict=True,
                    )
                )
                [typical] = substitute([support_point(rv)], {old: new for old, new in bound.items() if old is not new})
                mark = pt.switch(pt.isfinite(prior), mark, typical)
            marks.append(mark)
        return marks

    def _single(self) -> Piece:
        prior = self.chart.log_density(self.placed)
        marks = self._safe_marks(prior) if self.terms.singles or self.terms.pairs else []
        data = [
            factor * node.op.meaning.formula(marks, node.inputs[2:])[0].sum() for factor, node in self.terms.singles
        ]
        boxes = [self._box(node, marks) for _, node in self.terms.pairs] or [_EVERYWHERE]
        hull = [
            ends[0] if len(ends) == 1 else (pt.max if side % 2 else pt.min)(pt.stack(ends))
            for side, ends in enumerate(zip(*boxes, strict=True))
        ]
        densities = (prior, self.placed.log_jacobian, pt.add(0.0, *data))
        placed = self.placed
        return own_facts(
            self.coordinates, placed.free, densities, hull, list(placed.marks.values()), self.differentiate
        )

    @staticmethod
    def _box(node: Any, marks: list[Variable]) -> list[Any]:
        ends = node.op.meaning.formula(marks + marks, node.inputs[2:])[1:]
        return ends + _EVERYWHERE[len(ends) :]

    def _pair(self) -> Piece:
        (first, one) = self._row("one")
        (second, other) = self._row("other")
        total = []
        for factor, node in self.terms.pairs:
            term = factor * node.op.meaning.formula(one + other, node.inputs[2:])[0]
            # The loop tests the hull of all windows, which is the window itself only if there is one.
            if len(self.terms.pairs) > 1:
                mine = self._box(node, one)
                theirs = self._box(node, other)
                meet = [pt.le(a[low], b[low + 1]) for a, b in ((mine, theirs), (theirs, mine)) for low in (0, 2)]
                term = pt.switch(pt.all(meet), term, 0.0)
            total.append(term)
        value = pt.add(*total)
        return Piece([first, second], [value, *gradients(value, [first], self.differentiate)])

    def _whole(self, differentiate: bool) -> Piece:
        objects = pt.tensor("objects", shape=(None, self.chart.layout.width), dtype="float64")
        [value] = substitute([pt.add(*self.terms.whole)], dict.fromkeys(self.terms.objects, objects))
        return Piece([objects], [value, *(gradients(value, [objects], True) if differentiate else [])])

    def _pull(self) -> Piece:
        row, parts = self._row("gradient")
        work = [(mark * part).sum() for mark, part in zip(self.placed.marks.values(), parts, strict=True)]
        return Piece([self.coordinates, row], gradients(pt.add(*work), self.placed.free, True))

    def _term(self) -> Piece:
        assert self.terms.total is not None
        node = self.terms.total.owner
        marks = list(self.placed.marks.values())
        formula = node.op.meaning.formula
        axes = node.op.meaning.axes
        if axes:
            point = formula.arguments[len(marks) :]
            term, *ends = formula([*marks, *point], node.inputs[2 + axes :])
            layers = [term, *gradients(term, self.placed.free, self.differentiate)]
            layers = rewrite_graph(layers, include=("canonicalize",), clone=True)
            spans = []
            grid = {}
            for index, axis in enumerate(node.inputs[2 : 2 + axes]):
                span = Spans()(axis, pt.stack(ends[2 * index : 2 * index + 2])[None])[0]
                spans += [span[0], span[1]]
                values = axis[span[0] : span[1]]
                grid[point[index]] = values if axes == 1 else pt.expand_dims(values, 1 - index)
            layers = vectorize_graph(layers, grid)
            shape = [values.shape[index] for index, values in enumerate(grid.values())]
        else:
            [term] = formula(marks, node.inputs[2:])
            layers = [term, *(self._derivative(term, variable) for variable in self.placed.free)]
            shape = list(term.shape)
            spans = [end for length in shape for end in (0, length)]
        filled = [
            layer if layer.ndim == len(shape) and not any(layer.broadcastable) else pt.broadcast_to(layer, shape)
            for layer in layers[: None if self.differentiate else 1]
        ]
        return Piece([self.coordinates], [pt.as_tensor(end) for end in [0, 1, *spans][-4:]] + filled)

    def _derivative(self, term: Variable, variable: Variable) -> Variable:
        if not self.differentiate:
            return term
        # Differentiating a stand-in stops the derivative at this coordinate.
        stand_in = variable.type()
        one = pt.ones((), dtype="float64")
        [detached] = substitute([term], {variable: stand_in})
        try:
            derivative = pushforward(detached, stand_in, one, disconnected_outputs="ignore", use_op_pushforward=True)
        except (*NO_GRADIENT, ValueError):
            derivative = pushforward(detached, stand_in, one, disconnected_outputs="ignore")
        return substitute([derivative], {stand_in: variable})[0]

    def _likelihood(self) -> Piece:
        total = self.terms.total
        assert total is not None
        matrix = pt.dmatrix("total")
        bounds = pt.tensor("region", shape=(4,), dtype="float64")
        ends = [bounds[side].astype("int64") for side in range(4)]
        region = (slice(*ends[:2]), slice(*ends[2:]))[-total.ndim :] if total.owner.op.meaning.axes else ()
        part = matrix if total.ndim == 2 else matrix[0]
        terms = on_region(self.terms.pointwise, total, part, region)
        value = pt.add(*(term.sum(axis=range(term.ndim - total.ndim)) for term in terms))
        if not self.differentiate:
            return Piece([matrix, bounds], [value])
        [slope] = gradients(None, [part], True, known_grads={value: pt.ones_like(part)})
        try:
            [curvature] = gradients(None, [part], True, known_grads={slope: -pt.ones_like(part)})
        except NO_GRADIENT:
            curvature = slope**2
        return Piece([matrix, bounds], [value, slope, curvature])
