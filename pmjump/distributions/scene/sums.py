"""Sums over a scene's objects and over its pairs."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.raise_op import Assert
from pytensor.tensor import TensorLike
from pytensor.tensor.elemwise import CAReduce

from pmjump.distributions.scene.layout import Layout, Marked
from pmjump.distributions.scene.markers import Count, Marker, ObjectSum, PairSum
from pmjump.distributions.scene.marks import call_by_name
from pmjump.ops.black_boxes import holds_black_box
from pmjump.ops.graphs import Formula, dependents
from pmjump.ops.objects import MeetingPairs, SortingOrder, Spans, WindowPoints

MOST_AXES = 3

type Interval = tuple[TensorLike, TensorLike]
type Window = Callable[..., Interval | Sequence[Interval]]
type Summand = Callable[..., TensorLike]


class WholeTerms(NamedTuple):
    """A black box is never called on no objects, so an empty scene has the `example` as one row, with no term."""

    formula: Formula
    outside: list[Variable]
    rows: Variable
    terms: Variable
    example: NDArray | None


def stand_ins(layout: Layout) -> Marked:
    return Marked({c.name: pt.tensor(c.name, dtype=c.dtype, shape=c.shape) for c in layout.columns})


def count_objects(objects: Variable) -> Variable:
    return Marker(Count())(objects.shape[0], objects)


def sum_objects(
    layout: Layout,
    objects: Variable,
    function: Summand,
    over: Mapping[str, TensorLike] | None = None,
    window: Window | None = None,
    example: Callable[[], NDArray] | None = None,
) -> Variable:
    """`example` gives one object's row, for a black box to tell the shape of its result from."""
    marks = stand_ins(layout)
    over = over or {}
    if window is None:
        formula, outside, _, terms, row = whole_terms(layout, objects, function, over, example)
        return Marker(ObjectSum(formula, 0, row))(terms.sum(axis=0), objects, *outside)

    if not over:
        raise ValueError("A window needs the coordinates that it is on, in over=.")
    axes = _axes(marks, over)
    point = {name: pt.dscalar(name) for name in over}
    term = _term(function, marks | point)
    _require_pointwise(term, list(point.values()))
    ends = _window_ends(window, marks)
    if len(ends) != 2 * len(axes):
        raise ValueError(f"window must return one (low, high) for each of the {len(axes)} axes in over=.")
    formula, outside = Formula.enclose([*marks.values(), *point.values()], [term, *ends])
    total = _windowed_total(layout, objects, formula, axes, outside)
    ordered = [_in_order(name, axis) for name, axis in zip(over, axes, strict=True)]
    return Marker(ObjectSum(formula, len(axes)))(total, objects, *ordered, *outside)


def whole_terms(
    layout: Layout,
    objects: Variable,
    function: Summand,
    over: Mapping[str, TensorLike],
    example: Callable[[], NDArray] | None,
) -> WholeTerms:
    marks = stand_ins(layout)
    grid = open_grid(_axes(marks, over))
    term = _term(function, marks | dict(zip(over, grid, strict=True)))
    if grid and (term.ndim < len(grid) or any(term.broadcastable)):
        term = pt.broadcast_arrays(term, *grid)[0]
    formula, outside = Formula.enclose(list(marks.values()), [term])
    row = example() if example and holds_black_box(formula.outputs) else None
    count = objects.shape[0]
    rows = objects if row is None else pt.concatenate([objects, row[None]])[: pt.maximum(count, 1)]
    [terms] = formula(list(layout.split(rows).values()), outside)
    if terms.ndim == term.ndim:
        terms = pt.broadcast_to(terms, (rows.shape[0], *(terms.shape[axis] for axis in range(terms.ndim))))
    return WholeTerms(formula, outside, rows, terms if row is None else pt.switch(count > 0, terms, 0.0), row)


def sum_pairs(layout: Layout, objects: Variable, function: Summand, window: Window | None = None) -> Variable:
    formula, outside = pair_formula(layout, function, window)
    return pair_total(layout, objects, formula, outside)


def pair_formula(layout: Layout, function: Summand, window: Window | None) -> tuple[Formula, list[Variable]]:
    one = stand_ins(layout)
    other = stand_ins(layout)
    term = pt.as_tensor(function(one, other)).astype("float64")
    if term.ndim:
        raise ValueError(f"The function of a pair must return a scalar, but it has {term.ndim} axes.")
    ends = [] if window is None else _window_ends(window, one)
    return Formula.enclose([*one.values(), *other.values()], [term, *ends])


def pair_total(layout: Layout, objects: Variable, formula: Formula, outside: Sequence[Variable]) -> Variable:
    marks = list(layout.split(objects).values())
    _, *ends = formula(marks + marks, outside)
    first, second = MeetingPairs()(_boxes(ends, objects))
    terms = formula([mark[first] for mark in marks] + [mark[second] for mark in marks], outside)[0]
    total = pt.broadcast_to(terms, first.shape).sum()
    return Marker(PairSum(formula))(unless_nan(ends, total), objects, *outside)


def open_grid(axes: Sequence[Variable]) -> list[Variable]:
    """Each vector along an axis of its own, so that they broadcast against each other."""
    positions = range(len(axes))
    return (
        [axis.dimshuffle([0 if other == own else "x" for other in positions]) for own, axis in enumerate(axes)]
        if len(axes) > 1
        else list(axes)
    )


def unless_nan(ends: Sequence[Variable], result: Variable) -> Variable:
    """NaN if any end of a window is. Such a window holds nothing, so the data would be ignored in silence."""
    if not ends:
        return result
    return pt.switch(reduce(or_, (pt.isnan(end).any() if end.ndim else pt.isnan(end) for end in ends)), np.nan, result)


def _term(function: Summand, values: Mapping[str, Variable]) -> Variable:
    try:
        return pt.as_tensor(call_by_name(function, values, "The summed function")).astype("float64")
    except ValueError as error:
        if "array element with a sequence" in str(error):
            error.add_note("pandas and xarray cannot compute with marks. Convert their arrays with .to_numpy() first.")
        raise


def _axes(marks: Marked, over: Mapping[str, TensorLike]) -> list[Variable]:
    if len(over) > MOST_AXES:
        raise ValueError("over= takes up to three named axes of coordinates, of which a batch's scenes are one.")
    if shared := marks.keys() & over.keys():
        raise ValueError(f"{sorted(shared)} names both a mark and a coordinate. Rename the coordinate in over=.")
    return [coordinate_axis(name, values) for name, values in over.items()]


def coordinate_axis(name: str, values: TensorLike) -> Variable:
    axis = pt.as_tensor(values if isinstance(values, Variable) else np.asarray(values, dtype=float))
    if axis.ndim != 1:
        raise ValueError(f"Coordinate {name!r} has {axis.ndim} axes. Give one vector of coordinates for each axis.")
    return axis.astype("float64")


def _is_known_to_be_sorted(axis: Variable) -> bool:
    return isinstance(axis, Constant) and bool(np.all(axis.data[1:] >= axis.data[:-1]))


def _in_order(name: str, axis: Variable) -> Variable:
    """The loop needs that of a likelihood's coordinates. The sum's own graph takes any, as predictions may have."""
    message = f"Coordinate {name!r} must be finite and in increasing order for a window. Sort the data by it."
    return axis if _is_known_to_be_sorted(axis) else Assert(message)(axis, pt.all(axis[1:] >= axis[:-1]))


def _require_pointwise(term: Variable, point: Sequence[Variable]) -> None:
    varying = dependents([term], point)
    reduces_over_points = any(
        isinstance(node.op, CAReduce) and node.inputs[0] in varying and node.inputs[0].ndim == 0
        for node in toposort([term])
    )
    if term.ndim or reduces_over_points:
        raise ValueError(
            "With a window, the summed function is evaluated point by point and must return a scalar. "
            "Take coordinates as arguments through over=, and do not sum or average over them."
        )


def intervals_of(window: Window, marks: Marked) -> Sequence[Interval]:
    returned: Sequence = call_by_name(window, marks, "The window")
    return returned if isinstance(returned[0], tuple | list) else [(*returned,)]


def _window_ends(window: Window, marks: Marked) -> list[Variable]:
    intervals = intervals_of(window, marks)
    ends = [pt.as_tensor(end).astype("float64") for interval in intervals for end in interval]
    if len(intervals) > MOST_AXES or len(ends) != 2 * len(intervals) or any(end.ndim for end in ends):
        raise ValueError("window must return scalars (low, high), or one such pair for each of up to three axes.")
    # Either way round, as on an axis that is drawn in descending order.
    return [end(*pair) for pair in zip(ends[::2], ends[1::2], strict=True) for end in (pt.minimum, pt.maximum)]


def _boxes(ends: Sequence[Variable], objects: Variable) -> Variable:
    if not ends:
        return pt.zeros((objects.shape[0], 0))
    return pt.stack([end if end.ndim else pt.full((objects.shape[0],), end) for end in ends], axis=1)


def _windowed_total(
    layout: Layout, objects: Variable, formula: Formula, axes: Sequence[Variable], outside: Sequence[Variable]
) -> Variable:
    marks = list(layout.split(objects).values())
    _, *ends = formula([*marks, *formula.arguments[len(marks) :]], outside)
    orders = [None if _is_known_to_be_sorted(axis) else SortingOrder()(axis) for axis in axes]
    ordered = [axis if order is None else axis[order] for axis, order in zip(axes, orders, strict=True)]
    spans = [Spans()(axis, _boxes(ends[2 * i : 2 * i + 2], objects)) for i, axis in enumerate(ordered)]
    owners, indices = WindowPoints()(pt.stack(spans, axis=1))
    position = tuple(indices[axis] if order is None else order[indices[axis]] for axis, order in enumerate(orders))
    points = [axis[index] for axis, index in zip(axes, position, strict=True)]
    terms = formula([mark[owners] for mark in marks] + points, outside)[0]
    return unless_nan([*ends, *axes], pt.zeros([axis.shape[0] for axis in axes])[position].inc(terms))
