"""The graphs of what one object adds to a signal, and of the likelihood of a part of the signal."""

from collections.abc import Sequence
from math import prod

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import grad, pushforward
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.tensor import TensorLike

from pmjump.distributions.scene.markers import BatchSum, Marker
from pmjump.distributions.scene.sums import open_grid, unless_nan
from pmjump.ops.graphs import substitute
from pmjump.ops.linking import GraphFunction
from pmjump.ops.objects import Spans
from pmjump.ops.unrolling import unrolled
from pmjump.steppers.jump_diffusion.compile.coordinates import Coordinates, SymbolicObject
from pmjump.steppers.jump_diffusion.compile.functions import NO_GRADIENT, float_vector, gradients
from pmjump.steppers.jump_diffusion.compile.terms import Terms, on_span
from pmjump.steppers.jump_diffusion.loop.codes import AXES, BOX_SIZE

type Span = list[tuple[Variable, Variable]]


def signal_functions(coordinates: Coordinates, terms: Terms, differentiate: bool) -> dict[str, GraphFunction]:
    assert terms.signal is not None
    functions = {
        "term": _term(coordinates, terms.signal, differentiate=False),
        "likelihood": likelihood_function(terms.pointwise, terms.signal, window_axes(terms.signal) > 0, differentiate),
    }
    return functions | (
        {"term_gradient": _term(coordinates, terms.signal, differentiate=True)} if differentiate else {}
    )


def flat_span(points: TensorLike) -> list[Variable]:
    """The start of a patch that covers all of so many points, on one axis."""
    return [pt.as_tensor(end) for end in (*(0, 1) * (AXES - 1), 0, points)]


def term_of(one: SymbolicObject, total: Variable) -> Variable:
    """What an object adds to a sum without a window."""
    terms = total.owner.op.meaning.formula(list(one.marks.values()), Marker.context(total.owner))
    return unrolled(terms, one.continuous)[0]


def window_axes(signal: Variable) -> int:
    """0 if its objects have no windows."""
    meaning = signal.owner.op.meaning
    return signal.ndim if isinstance(meaning, BatchSum) else meaning.axes


def signal_shape(signal: Variable) -> list[Variable]:
    meaning = signal.owner.op.meaning
    context = Marker.context(signal.owner)
    is_batch = isinstance(meaning, BatchSum)
    if not is_batch and meaning.axes:
        return [axis.shape[0] for axis in context[: meaning.axes]]
    marks = meaning.formula.arguments
    if meaning.example is None:
        values = [_harmless_value(mark) for mark in marks]
    else:
        parts = np.split(meaning.example, np.cumsum([prod(mark.type.shape) for mark in marks])[:-1])
        values = [
            pt.constant(x.reshape(mark.type.shape).astype(mark.dtype)) for x, mark in zip(parts, marks, strict=True)
        ]
    [term] = meaning.formula(values, context)
    lengths = [term.shape[axis] if length is None else length for axis, length in enumerate(term.type.shape)]
    return [pt.as_tensor(length).astype("int64") for length in ([meaning.size] if is_batch else []) + lengths]


def _harmless_value(mark: Variable) -> Variable:
    """A valid index, or a matrix that can be inverted."""
    shape = mark.type.shape
    return pt.constant(np.eye(*shape) if len(shape) == 2 else np.zeros(shape), dtype=mark.dtype)


def _term(coordinates: Coordinates, signal: Variable, differentiate: bool) -> GraphFunction:
    """From coordinates to a patch, as the loop's `Signal` describes it."""
    vector = float_vector("coordinates", coordinates.dimension)
    is_batch = isinstance(signal.owner.op.meaning, BatchSum)
    layers_of = _row_layers if is_batch else _windowed_layers if window_axes(signal) else _whole_layers
    layers, span, window = layers_of(coordinates.object_at(vector), signal, differentiate)
    shape = [stop - start for start, stop in span]
    filled = [
        layer if layer.ndim == len(shape) and not any(layer.broadcastable) else pt.broadcast_to(layer, shape)
        for layer in layers
    ]
    box: Span = [(0, 1)] * (AXES - len(span)) + span
    *leading, (first_column, stop_column) = box
    ends = [*(end for axis in leading for end in axis), unless_nan(window, first_column), stop_column]
    return GraphFunction([vector], [*map(pt.as_tensor, ends), *filled])


def _windowed_layers(
    one: SymbolicObject, signal: Variable, differentiate: bool
) -> tuple[list[Variable], Span, list[Variable]]:
    """The term and its derivatives, their span, and the ends of the window."""
    formula = signal.owner.op.meaning.formula
    context = Marker.context(signal.owner)
    axes = context[: window_axes(signal)]
    point = formula.arguments[len(one.marks) :]
    term, *window = formula([*one.marks.values(), *point], context[len(axes) :])
    layers = [term, *gradients(term, one.continuous, True)] if differentiate else [term]
    layers = rewrite_graph(layers, include=("canonicalize",), clone=True)
    span = []
    for axis, low, high in zip(axes, window[::2], window[1::2], strict=True):
        start, stop = (Spans()(axis, pt.stack([low, high])[None])[0, end] for end in range(2))
        span.append((start, stop))
    grid = open_grid([axis[start:stop] for axis, (start, stop) in zip(axes, span, strict=True)])
    return vectorize_graph(layers, dict(zip(point, grid, strict=True))), span, window


def _whole_layers(
    one: SymbolicObject, signal: Variable, differentiate: bool
) -> tuple[list[Variable], Span, list[Variable]]:
    term = term_of(one, signal)
    derivatives = [derivative_of(term, coordinate) for coordinate in one.continuous] if differentiate else []
    return [term, *derivatives], [(0, length) for length in term.shape], []


def _row_layers(
    one: SymbolicObject, signal: Variable, differentiate: bool
) -> tuple[list[Variable], Span, list[Variable]]:
    layers, span, window = _whole_layers(one, signal, differentiate)
    scene = next(iter(one.marks.values()))
    return layers, [(scene, scene + 1), *span], window


def derivative_of(term: Variable, coordinate: Variable) -> Variable:
    # Differentiating a stand-in stops the derivative at this coordinate.
    stand_in = coordinate.type()
    one = pt.ones((), dtype="float64")
    [detached] = substitute([term], {coordinate: stand_in})
    try:
        derivative = pushforward(detached, stand_in, one, disconnected_outputs="ignore", use_op_pushforward=True)
    except (*NO_GRADIENT, TypeError, ValueError):
        derivative = pushforward(detached, stand_in, one, disconnected_outputs="ignore")
    return substitute([derivative], {stand_in: coordinate})[0]


def likelihood_function(
    pointwise: Sequence[Variable], signal: Variable, is_local: bool, differentiate: bool
) -> GraphFunction:
    """From the total on a span, with planes and rows as one axis, to the likelihood's response at each point."""
    matrix = pt.dmatrix("total")
    box = float_vector("span", BOX_SIZE)
    ends = [box[end].astype("int64") for end in range(BOX_SIZE - 2 * signal.ndim, BOX_SIZE)]
    span = tuple(slice(start, stop) for start, stop in zip(ends[::2], ends[1::2], strict=True))
    if signal.ndim == AXES:
        part = matrix.reshape([axis.stop - axis.start for axis in span])
    else:
        part = matrix if signal.ndim == matrix.ndim else matrix[0]
    terms = on_span(pointwise, signal, part, span if is_local else ())
    value = pt.add(*(term.sum(axis=range(term.ndim - signal.ndim)) for term in terms))
    if not differentiate:
        return GraphFunction([matrix, box], [value])
    return GraphFunction([matrix, box], [value, *slope_and_curvature(value, part)])


def slope_and_curvature(log_likelihood: Variable, part: Variable) -> tuple[Variable, Variable]:
    """By each entry of `part`. The curvature is a row's sum in the Hessian, and its diagonal if terms are apart."""
    ones = {log_likelihood: pt.ones_like(log_likelihood)}
    slope = grad(None, part, known_grads=ones, disconnected_inputs="ignore")
    try:
        return slope, grad(None, part, known_grads={slope: -pt.ones_like(part)}, disconnected_inputs="ignore")
    except NO_GRADIENT:
        return slope, slope**2
