"""Sums over a scene's objects and over its pairs."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import or_

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.raise_op import Assert
from pytensor.tensor import TensorLike
from pytensor.tensor.elemwise import CAReduce

from pmjump.distributions.scene.layout import Layout, Marked
from pmjump.distributions.scene.markers import Count, Marker, ObjectSum, PairSum
from pmjump.distributions.scene.marks import call_by_name
from pmjump.ops.graphs import Formula, dependents
from pmjump.ops.objects import MeetingPairs, Spans, WindowPoints

MOST_AXES = 3

type Interval = tuple[TensorLike, TensorLike]
type Window = Callable[..., Interval | Sequence[Interval]]
type Summand = Callable[..., TensorLike]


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
) -> Variable:
    marks = stand_ins(layout)
    over = over or {}
    if len(over) > MOST_AXES or (window is not None and not over):
        raise ValueError("over= takes one to three named axes of coordinates, and a window needs them.")
    if shared := marks.keys() & over.keys():
        raise ValueError(f"{sorted(shared)} names both a mark and a coordinate. Rename the coordinate in over=.")
    axes = [_axis(name, values, must_be_sorted=window is not None) for name, values in over.items()]
    if window is None:
        grid = open_grid(axes)
        term = _term(function, marks | dict(zip(over, grid, strict=True)))
        if axes:
            term = pt.broadcast_arrays(term, *grid)[0] if term.ndim < len(axes) or any(term.broadcastable) else term
        formula, outside = Formula.enclose(list(marks.values()), [term])
        [terms] = formula(list(layout.split(objects).values()), outside)
        total = terms.sum(axis=0) if terms.ndim > term.ndim else terms * objects.shape[0]
        return Marker(ObjectSum(formula, 0))(total, objects, *outside)

    point = {name: pt.dscalar(name) for name in over}
    term = _term(function, marks | point)
    _require_pointwise(term, list(point.values()))
    ends = _window_ends(window, marks)
    if len(ends) != 2 * len(axes):
        raise ValueError(f"window must return one (low, high) for each of the {len(axes)} axes in over=.")
    formula, outside = Formula.enclose([*marks.values(), *point.values()], [term, *ends])
    total = _windowed_total(layout, objects, formula, axes, outside)
    return Marker(ObjectSum(formula, len(axes)))(total, objects, *axes, *outside)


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


def _axis(name: str, values: TensorLike, must_be_sorted: bool) -> Variable:
    axis = pt.as_tensor(values if isinstance(values, Variable) else np.asarray(values, dtype=float))
    if axis.ndim != 1:
        raise ValueError(f"Coordinate {name!r} has {axis.ndim} axes. Give one vector of coordinates for each axis.")
    if not must_be_sorted:
        return axis.astype("float64")
    message = f"Coordinate {name!r} must be finite and in increasing order for a window. Sort the data by it."
    if isinstance(axis, Constant | SharedVariable):
        known = axis.data if isinstance(axis, Constant) else axis.get_value()
        if not (np.isfinite(known).all() and (known[1:] >= known[:-1]).all()):
            raise ValueError(message)
    axis = axis.astype("float64")
    return axis if isinstance(axis, Constant) else Assert(message)(axis, pt.all(axis[1:] >= axis[:-1]))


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


def _window_ends(window: Window, marks: Marked) -> list[Variable]:
    returned = call_by_name(window, marks, "The window")
    intervals: Sequence = returned if isinstance(returned[0], tuple | list) else [returned]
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
    spans = [Spans()(axis, _boxes(ends[2 * i : 2 * i + 2], objects)) for i, axis in enumerate(axes)]
    owners, indices = WindowPoints()(pt.stack(spans, axis=1))
    position = tuple(indices[axis] for axis in range(len(axes)))
    points = [axis[index] for axis, index in zip(axes, position, strict=True)]
    terms = formula([mark[owners] for mark in marks] + points, outside)[0]
    return unless_nan(ends, pt.zeros([axis.shape[0] for axis in axes])[position].inc(terms))
