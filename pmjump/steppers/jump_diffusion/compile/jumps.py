"""The graph of a `Jump`, with its Jacobian derived."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pytensor.tensor as pt
from pytensor.gradient import grad
from pytensor.graph.basic import Variable

from pmjump.distributions.scene.jumps import Direction, Values, object_arguments
from pmjump.distributions.scene.layout import Layout, Marked
from pmjump.ops.linking import GraphFunction
from pmjump.steppers.jump_diffusion.compile.coordinates import Coordinates
from pmjump.steppers.jump_diffusion.compile.functions import float_vector


class Outcome(NamedTuple):
    made: list[Marked]
    undo: Marked
    log_jacobian: Variable | None


def typed_like(values: Values, layout: Layout, dtype: str | None = None) -> Marked:
    """In the layout's order and shapes, and its dtypes unless one is given."""
    return Marked(
        {
            c.name: pt.specify_shape(pt.as_tensor(values[c.name]).astype(dtype or c.dtype), c.shape)
            for c in layout.columns
        }
    )


def apply_direction(
    there: Direction, back: Direction, layout: Layout, objects: Sequence[Marked], draws: Marked
) -> Outcome:
    """Run a user's map, and check the form of what it returns."""
    names = object_arguments(there.function, draws)
    made, undo, *stated = there.function(**dict(zip(names, map(Marked, objects), strict=True)), **draws)
    if len(made) != back.takes or set(undo) != set(back.layout.names) or any(set(m) != set(layout.names) for m in made):
        raise ValueError(
            f"The jump must return {back.takes} objects, each with the marks {layout.names}, and the auxiliary "
            f"values {back.layout.names}, since its reverse takes those."
        )
    log_jacobian = pt.as_tensor(*stated) if stated else None
    return Outcome([typed_like(marks, layout) for marks in made], typed_like(undo, back.layout), log_jacobian)


def _continuous_entries(values: Mapping[str, Variable], layout: Layout) -> list[Variable]:
    return [values[c.name].ravel()[i] for c in layout.columns if not c.discrete for i in range(c.size)]


def _continuous_positions(layout: Layout, offset: int) -> list[int]:
    return [offset + index for c in layout.columns if not c.discrete for index in range(c.start, c.stop)]


def jump_function(there: Direction, back: Direction, coordinates: Coordinates) -> GraphFunction:
    """From the taken objects' coordinates and the draws, to the log correction and the new coordinates."""
    dimension = coordinates.dimension
    taken = float_vector("taken", max(1, there.takes * dimension))
    row = float_vector("auxiliary", max(1, there.layout.width))
    starts = range(0, there.takes * dimension, dimension)
    old = [coordinates.object_at(taken[start : start + dimension]) for start in starts]
    draws = there.layout.split(row)
    outcome = apply_direction(there, back, coordinates.marks.layout, [one.marks for one in old], draws)
    new = [coordinates.of_marks(marks) for marks in outcome.made]
    if outcome.log_jacobian is None:
        images = [entry for parts in new for entry in _continuous_entries(parts, coordinates.layout)]
        images += _continuous_entries(outcome.undo, back.layout)
        sources = [position for start in starts for position in _continuous_positions(coordinates.layout, start)]
        sources += _continuous_positions(there.layout, taken.type.shape[0])
        log_jacobian = _derived_log_jacobian(images, [taken, row], sources)
    else:
        # It is stated for the marks, but the loop's densities are those of the coordinates.
        vectors = [pt.concatenate([part.ravel() for part in parts.values()]) for parts in new]
        log_jacobian = outcome.log_jacobian + sum(one.log_jacobian for one in old)
        log_jacobian -= sum(coordinates.object_at(vector).log_jacobian for vector in vectors)
    log_correction = back.log_density(outcome.undo) - there.log_density(draws) + log_jacobian
    return GraphFunction([taken, row], [log_correction, *(part for parts in new for part in parts.values())])


def _derived_log_jacobian(images: Sequence[Variable], inputs: list[Variable], sources: list[int]) -> Variable:
    """Of the map to the scalars `images`, from the entries `sources` of the joined `inputs`."""
    if len(images) != len(sources):
        raise ValueError(
            f"The jump maps {len(sources)} continuous values to {len(images)}. Marks and auxiliary draws "
            "together must have the same dimension before and after."
        )
    if not images:
        return pt.zeros(())
    jacobian = [pt.concatenate(grad(image, inputs, disconnected_inputs="ignore")) for image in images]
    return pt.log(abs(pt.linalg.det(pt.stack(jacobian)[:, sources])))
