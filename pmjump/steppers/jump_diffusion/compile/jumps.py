"""The graph of a `Jump`, with its Jacobian derived."""

from collections.abc import Mapping, Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.gradient import grad
from pytensor.graph.basic import Variable

from pmjump.distributions.scene.jumps import Direction, object_arguments
from pmjump.distributions.scene.layout import Column, Layout
from pmjump.distributions.scene.sums import Marked
from pmjump.steppers._numba.linking import Piece
from pmjump.steppers.jump_diffusion.compile.coordinates import Chart


def apply_direction(
    there: Direction,
    back: Direction,
    layout: Layout,
    objects: Sequence[Mapping[str, Variable]],
    draws: Mapping[str, Any],
) -> tuple[list[dict[str, Variable]], dict[str, Variable], list[Variable]]:
    """Run a user's map, and check the form of what it returns."""
    names = object_arguments(there.function, draws)
    made, undo, *log_jacobian = there.function(
        **{name: Marked(marks) for name, marks in zip(names, objects, strict=True)}, **draws
    )
    if len(made) != back.takes or set(undo) != set(back.layout.names) or any(set(m) != set(layout.names) for m in made):
        raise ValueError(
            f"The jump must return {back.takes} objects, each with the marks {layout.names}, and the auxiliary "
            f"values {back.layout.names}, since its reverse takes those."
        )

    def typed(values: Mapping[str, Any], columns: Sequence[Column]) -> dict[str, Variable]:
        return {c.name: pt.specify_shape(pt.as_tensor(values[c.name]).astype(c.dtype), c.shape) for c in columns}

    return [typed(marks, layout.columns) for marks in made], typed(undo, back.layout.columns), log_jacobian


def _continuous(values: Mapping[str, Variable], columns: Sequence[Column]) -> list[Variable]:
    return [values[c.name].ravel()[i] for c in columns if not c.discrete for i in range(c.stop - c.start)]


def jump_piece(there: Direction, back: Direction, chart: Chart, model: Any) -> Piece:
    """From the taken objects' coordinates and the draws, to the log correction and the new coordinates."""
    taken = pt.tensor("taken", shape=(max(1, there.takes * chart.dimension),), dtype="float64")
    row = pt.tensor("auxiliary", shape=(max(1, there.layout.width),), dtype="float64")
    starts = range(0, there.takes * chart.dimension, chart.dimension)
    placed = [chart.place(taken[start : start + chart.dimension]) for start in starts]
    draws = there.layout.split(row)
    made, undo, stated = apply_direction(there, back, chart.layout, [one.marks for one in placed], draws)
    located = [dict(zip(chart.columns, chart.locate(marks), strict=True)) for marks in made]
    correction = back.log_density(undo) - there.log_density(draws)
    if stated:
        # It is stated for the marks, but the loop's densities are those of the coordinates.
        vectors = [pt.concatenate([part.ravel() for part in parts.values()]) for parts in located]
        correction += stated[0] + sum(one.log_jacobian for one in placed)
        correction -= sum(chart.place(vector).log_jacobian for vector in vectors)
    else:
        correction += _log_jacobian(there, back, chart, (taken, row), located, undo)
    outputs = [correction, *(part for parts in located for part in parts.values())]
    return Piece([taken, row], model.replace_rvs_by_values(outputs))


def _log_jacobian(
    there: Direction,
    back: Direction,
    chart: Chart,
    inputs: tuple[Variable, Variable],
    located: Sequence[Mapping[str, Variable]],
    undo: Mapping[str, Variable],
) -> Variable:
    (taken, row) = inputs
    starts = range(0, there.takes * chart.dimension, chart.dimension)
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
    if not images:
        return pt.zeros(())
    jacobian = [pt.concatenate(grad(image, [taken, row], disconnected_inputs="ignore")) for image in images]
    return pt.log(abs(pt.linalg.det(pt.stack(jacobian)[:, sources])))
