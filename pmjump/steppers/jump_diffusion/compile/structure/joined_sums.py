"""Several sums as one signal, end to end, under any likelihood of them."""

from collections.abc import Sequence

import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pmjump.ops.graphs import substitute
from pmjump.ops.linking import GraphFunction
from pmjump.steppers.jump_diffusion.compile.coordinates import Coordinates, SymbolicObject
from pmjump.steppers.jump_diffusion.compile.functions import float_vector
from pmjump.steppers.jump_diffusion.compile.program import SignalShape
from pmjump.steppers.jump_diffusion.compile.signal import (
    derivative_of,
    flat_span,
    signal_shape,
    slope_and_curvature,
    term_of,
)
from pmjump.steppers.jump_diffusion.compile.terms import Terms
from pmjump.steppers.jump_diffusion.loop.codes import BOX_SIZE, POINTWISE


def joined_shape(terms: Terms) -> SignalShape:
    return SignalShape(POINTWISE, [_points(terms.sums)], is_joined=True)


def joined_functions(coordinates: Coordinates, terms: Terms, differentiate: bool) -> dict[str, GraphFunction]:
    vector = float_vector("coordinates", coordinates.dimension)
    one = coordinates.object_at(vector)
    pieces = [_piece(one, total, terms) for total in terms.sums]
    patch = [*flat_span(_points(terms.sums)), *pieces]
    functions = {"term": GraphFunction([vector], patch), "likelihood": _likelihood(terms, differentiate=False)}
    if differentiate:
        derivatives = [derivative_of(piece, coordinate) for coordinate in one.continuous for piece in pieces]
        functions["term_gradient"] = GraphFunction([vector], [*patch, *derivatives])
        functions["likelihood_gradient"] = _likelihood(terms, differentiate=True)
    return functions


def _size(total: Variable) -> Variable | int:
    return pt.prod(pt.stack(signal_shape(total))) if total.ndim else 1


def _points(sums: Sequence[Variable]) -> Variable:
    return pt.as_tensor(sum(map(_size, sums)))


def _piece(one: SymbolicObject, total: Variable, terms: Terms) -> Variable:
    return pt.ones(()) if total in terms.counts else term_of(one, total)


def _likelihood(terms: Terms, differentiate: bool) -> GraphFunction:
    """The first point bears the whole log likelihood."""
    matrix = pt.dmatrix("total")
    parts = []
    start: Variable | int = 0
    for total in terms.sums:
        stop = start + _size(total)
        entries = matrix[0][start:stop] if total.ndim else matrix[0, start]
        shaped = entries.reshape(signal_shape(total)) if total.ndim > 1 else entries
        parts.append(pt.specify_shape(shaped, total.type.shape))
        start = stop
    as_read = {total: part.astype(total.dtype) for total, part in zip(terms.sums, parts, strict=True)}
    [value] = substitute([pt.add(*terms.of_sums)], as_read)
    outputs = [value, pt.zeros([_points(terms.sums) - 1])]
    if differentiate:
        slopes, curvatures = zip(*(slope_and_curvature(value, part) for part in parts), strict=True)
        outputs += [*slopes, *curvatures]
    return GraphFunction([matrix, float_vector("span", BOX_SIZE)], outputs)
