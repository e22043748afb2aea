"""`Jump`: a user's own reversible jump, with its Jacobian derived."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import grad
from pytensor.graph.basic import Variable

from pmjump.distributions.births import IndependentDraws
from pmjump.distributions.layout import Column, Layout
from pmjump.distributions.marks import static_shape
from pmjump.distributions.sums import Marked
from pmjump.ops.graphs import substitute
from pmjump.steppers.chart import Chart
from pmjump.steppers.linking import Piece
from pmjump.steppers.loop.state import LARGEST_GROUP

type Mapped = Callable[..., tuple[Sequence[Mapping[str, Any]], Mapping[str, Any]]]


@dataclass
class Direction:
    """One half of a jump: the map, the draws that it starts from, and how many objects it takes."""

    function: Mapped
    auxiliary: IndependentDraws
    takes: int
    layout: Layout

    @classmethod
    def trace(cls, function: Mapped, auxiliary: Mapping[str, Any]) -> "Direction":
        draws = IndependentDraws(auxiliary, "Auxiliary draw")
        columns: list[Column] = []
        for name, rv in auxiliary.items():
            columns.append(Column(name, columns[-1].stop if columns else 0, static_shape(rv, name), rv.dtype))
        takes = sum(name not in auxiliary for name in inspect.signature(function).parameters)
        if takes > LARGEST_GROUP:
            raise ValueError(f"A jump may take at most {LARGEST_GROUP} objects, but this one takes {takes}.")
        return cls(function, draws, takes, Layout(tuple(columns)))

    def log_density(self, values: Mapping[str, Variable]) -> Variable:
        draws = self.auxiliary
        densities = [
            pm.logp(rv, values[name]).sum() for name, rv in zip(draws.names, draws.formula.outputs, strict=True)
        ]
        total = pt.add(pt.zeros(()), *densities)
        return substitute([total], dict(zip(draws.formula.captured, draws.outside, strict=True)))[0]


class Jump:
    r"""A reversible jump, given as auxiliary draws and a map that its reverse undoes (Green, 1995).

    The objects to replace are chosen uniformly, in order. The jump from :math:`(x, u)` to :math:`(x', u')`
    is accepted with :math:`\min(1, \pi(x') q'(u') |J| / (\pi(x) q(u)))`, and the Jacobian :math:`J` is
    derived by PyTensor. `check_jump` tests that the two maps undo each other, and so does the step method.

    Parameters
    ----------
    forward
        Takes one argument for each object that it replaces, with marks ``a.name``, and the auxiliary draws
        by name. Returns the list of new objects, each a dict of all marks, and the dict of auxiliary
        values with which `backward` would undo the jump.
    auxiliary
        The distributions of the draws of `forward`, made with ``.dist()``.
    backward, backward_auxiliary
        The same for the reverse. Leave them out if `forward` is an involution, its own reverse.

    Examples
    --------
    >>> split = pj.Jump(
    ...     lambda parent, u: ([{"x": parent.x - u}, {"x": parent.x + u}], {}),
    ...     auxiliary={"u": pm.Uniform.dist(-0.5, 0.5)},
    ...     backward=lambda a, b: ([{"x": (a.x + b.x) / 2}], {"u": (b.x - a.x) / 2}),
    ... )
    """

    def __init__(
        self,
        forward: Mapped,
        *,
        auxiliary: Mapping[str, Any] | None = None,
        backward: Mapped | None = None,
        backward_auxiliary: Mapping[str, Any] | None = None,
    ) -> None:
        there = Direction.trace(forward, auxiliary or {})
        back = there if backward is None else Direction.trace(backward, backward_auxiliary or {})
        self.directions = ((there, back), (back, there))


def apply_direction(
    there: Direction,
    back: Direction,
    layout: Layout,
    objects: Sequence[Mapping[str, Variable]],
    draws: Mapping[str, Any],
) -> tuple[list[dict[str, Variable]], dict[str, Variable]]:
    """Run a user's map, and check the form of what it returns."""
    names = [name for name in inspect.signature(there.function).parameters if name not in draws]
    made, undo = there.function(**{name: Marked(marks) for name, marks in zip(names, objects, strict=True)}, **draws)
    if len(made) != back.takes or set(undo) != set(back.layout.names) or any(set(m) != set(layout.names) for m in made):
        raise ValueError(
            f"The jump must return {back.takes} objects, each with the marks {layout.names}, and the auxiliary "
            f"values {back.layout.names}, since its reverse takes those."
        )

    def typed(values: Mapping[str, Any], columns: Sequence[Column]) -> dict[str, Variable]:
        return {c.name: pt.specify_shape(pt.as_tensor(values[c.name]).astype(c.dtype), c.shape) for c in columns}

    return [typed(marks, layout.columns) for marks in made], typed(undo, back.layout.columns)


def _continuous(values: Mapping[str, Variable], columns: Sequence[Column]) -> list[Variable]:
    return [values[c.name].ravel()[i] for c in columns if not c.discrete for i in range(c.stop - c.start)]


def jump_piece(there: Direction, back: Direction, chart: Chart, model: Any) -> Piece:
    """From the taken objects' coordinates and the draws, to the log correction and the new coordinates."""
    taken = pt.tensor("taken", shape=(max(1, there.takes * chart.dimension),), dtype="float64")
    row = pt.tensor("auxiliary", shape=(max(1, there.layout.width),), dtype="float64")
    starts = range(0, there.takes * chart.dimension, chart.dimension)
    objects = [chart.place(taken[start : start + chart.dimension]).marks for start in starts]
    draws = there.layout.split(row)
    made, undo = apply_direction(there, back, chart.layout, objects, draws)
    located = [dict(zip(chart.columns, chart.locate(marks), strict=True)) for marks in made]

    images = [entry for parts in located for entry in _continuous(parts, list(chart.columns.values()))]
    images += _continuous(undo, back.layout.columns)
    sources = [start + index for start in starts for index in range(chart.free)]
    sources += [
        taken.type.shape[0] + index
        for column in there.layout.columns
        if not column.discrete
        for index in range(column.start, column.stop)
    ]
    if len(images) != len(sources):
        raise ValueError(
            f"The jump maps {len(sources)} continuous values to {len(images)}. Marks and auxiliary draws "
            "together must have the same dimension before and after."
        )
    correction = back.log_density(undo) - there.log_density(draws)
    if images:
        jacobian = [pt.concatenate(grad(image, [taken, row], disconnected_inputs="ignore")) for image in images]
        correction += pt.log(abs(pt.linalg.det(pt.stack(jacobian)[:, sources])))
    outputs = [correction, *(part for parts in located for part in parts.values())]
    return Piece([taken, row], model.replace_rvs_by_values(outputs))
