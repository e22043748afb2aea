"""A running total whose likelihood acts point by point: a move touches only the points under its objects."""

import math

from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.boxes import extend, high, is_removed, low
from pmjump.steppers.jump_diffusion.loop.calls import call, request
from pmjump.steppers.jump_diffusion.loop.codes import (
    AXES,
    BOX_SIZE,
    COLUMN,
    CURVATURE,
    DATA_POWER,
    FIRST_DERIVATIVE,
    GROW_DESIGN,
    IMPOSSIBLE,
    PLANE,
    ROW,
    SLOPE,
    TERM,
)
from pmjump.steppers.jump_diffusion.loop.state import Chain, Signal
from pmjump.steppers.jump_diffusion.loop.terms.patches import (
    corner_of,
    extent_of,
    index_in,
    layer_of,
    length,
    points_in,
    render,
    span_of,
)
from pmjump.steppers.jump_diffusion.loop.vectors import WORK_OF_A_PRODUCT, Floats, Ids, add_scaled, clear, copy, dot

# So few terms without windows are added afresh, since subtracting one would leave rounding error in a density's tails.
_FEW_TERMS = 12


@compiled
def make_term(chain: Chain, member: int, with_derivatives: bool) -> bool:
    chain.signal.has_derivatives[member] = with_derivatives
    function = chain.functions.term_gradient if with_derivatives else chain.functions.term
    return render(chain, function, at(chain.scene.coordinates, member), member)


@compiled
def _require_derivatives(chain: Chain, member: int) -> None:
    if not chain.signal.has_derivatives[member]:
        make_term(chain, member, True)


@compiled
def _stamp(target: Floats, outer: Floats, factor: float, source: Floats, span: Floats) -> None:
    """Add `factor` times `source`, which is on `span`, to `target`, which is on `outer`."""
    rows = length(span, ROW)
    columns = length(span, COLUMN)
    stride = length(outer, COLUMN)
    for plane in range(length(span, PLANE)):
        corner = corner_of(span, plane, outer)
        for row in range(rows):
            add_scaled(at(target, corner + row * stride), factor, at(source, (plane * rows + row) * columns), columns)


@compiled
def _cover(signal: Signal, members: Ids, size: int) -> None:
    """Widen the trial's span to hold these objects."""
    trial_span = at(signal.trial_span, 0)
    for position in range(size):
        span = span_of(signal, members[position])
        if points_in(span) == 0:
            continue
        if points_in(trial_span) == 0:
            copy(trial_span, span, BOX_SIZE)
        else:
            extend(trial_span, span)


@compiled
def _stamp_terms(signal: Signal, members: Ids, size: int, sign: float) -> None:
    for position in range(size):
        member = members[position]
        term = layer_of(signal, member, TERM)
        _stamp(at(signal.trial, 0), at(signal.trial_span, 0), sign, term, span_of(signal, member))


@compiled
def respond(chain: Chain) -> float:
    """Evaluate the likelihood of the trial total; return how far it exceeds that of the present one."""
    signal = chain.signal
    span = at(signal.trial_span, 0)
    frame = at(signal.frame, 0)
    response = at(signal.response, 0)
    planes = length(span, PLANE)
    rows = length(span, ROW)
    columns = length(span, COLUMN)
    stride = length(frame, COLUMN)
    shape = (planes * rows, columns)
    functions = chain.functions
    is_split = signal.wants_slopes and functions.likelihood_gradient
    function = functions.likelihood_gradient if is_split else functions.likelihood
    call(chain, function, at(signal.trial, 0), span, shape, response, len(signal.response))
    gain = 0.0
    for plane in range(planes):
        corner = corner_of(span, plane, frame)
        for row in range(rows):
            new = at(response, (plane * rows + row) * columns)
            old = at(signal.log_likelihood, corner + row * stride)
            for column in range(columns):
                value = new[column] if abs(new[column]) < -IMPOSSIBLE else IMPOSSIBLE
                new[column] = value
                gain += value - old[column]
    return gain


@compiled
def _copy_total(signal: Signal) -> None:
    span = at(signal.trial_span, 0)
    frame = at(signal.frame, 0)
    rows = length(span, ROW)
    columns = length(span, COLUMN)
    stride = length(frame, COLUMN)
    for plane in range(length(span, PLANE)):
        corner = corner_of(span, plane, frame)
        for row in range(rows):
            copy(at(signal.trial, (plane * rows + row) * columns), at(signal.total, corner + row * stride), columns)


@compiled
def _add_kept_terms(chain: Chain) -> None:
    signal = chain.signal
    clear(at(signal.trial, 0), len(signal.total))
    for position in range(chain.scene.count):
        member = chain.scene.order[position]
        if not is_removed(chain, member):
            add_scaled(at(signal.trial, 0), 1.0, layer_of(signal, member, TERM), len(signal.total))


@compiled
def try_terms(chain: Chain, members: Ids, size: int) -> float:
    """The change in log likelihood if `members` replaced the removed objects."""
    signal = chain.signal
    removed = at(chain.proposal.removed, 0)
    span = at(signal.trial_span, 0)
    clear(span, BOX_SIZE)
    _cover(signal, removed, chain.proposal.removed_size)
    _cover(signal, members, size)
    if points_in(span) == 0:
        return 0.0
    if signal.spans.first_axis == AXES and chain.scene.count <= _FEW_TERMS:
        _add_kept_terms(chain)
    else:
        _copy_total(signal)
        _stamp_terms(signal, removed, chain.proposal.removed_size, -1.0)
    _stamp_terms(signal, members, size, 1.0)
    return respond(chain)


@compiled
def keep_trial(signal: Signal) -> None:
    span = at(signal.trial_span, 0)
    frame = at(signal.frame, 0)
    rows = length(span, ROW)
    columns = length(span, COLUMN)
    stride = length(frame, COLUMN)
    for plane in range(length(span, PLANE)):
        corner = corner_of(span, plane, frame)
        for row in range(rows):
            in_frame = corner + row * stride
            in_span = (plane * rows + row) * columns
            copy(at(signal.total, in_frame), at(signal.trial, in_span), columns)
            copy(at(signal.log_likelihood, in_frame), at(signal.response, in_span), columns)


@compiled
def rebuild(chain: Chain) -> float:
    """Add up the total afresh, which also sheds rounding error; return the log likelihood."""
    signal = chain.signal
    copy(at(signal.trial_span, 0), at(signal.frame, 0), BOX_SIZE)
    clear(at(signal.trial, 0), len(signal.total))
    clear(at(signal.log_likelihood, 0), len(signal.total))
    _stamp_terms(signal, at(chain.scene.order, 0), chain.scene.count, 1.0)
    log_likelihood = respond(chain)
    keep_trial(signal)
    return log_likelihood


@compiled
def differentiate_trial(chain: Chain, members: Ids, size: int) -> None:
    """The gradient of the trial's log likelihood by `members`, and its Gauss-Newton curvature."""
    signal = chain.signal
    continuous = chain.space.continuous
    span = at(signal.trial_span, 0)
    points = points_in(span)
    unknowns = size * continuous
    power = chain.target.powers[DATA_POWER]
    for position in range(size):
        _require_derivatives(chain, members[position])
    chain.effort.work += WORK_OF_A_PRODUCT * points * unknowns * (unknowns + 8)
    needed = (unknowns + 1) * points
    if needed > len(signal.design) and not request(chain, GROW_DESIGN, needed):
        return
    slope = at(signal.response, SLOPE * points)
    curvature = at(signal.response, CURVATURE * points)
    # The design's last row holds one of the others times the curvature.
    weighted = at(signal.design, unknowns * points)
    if size == 1 and points_in(span_of(signal, members[0])) == points:
        # The derivatives of one object that fills the span already lie as they are needed.
        design = layer_of(signal, members[0], FIRST_DERIVATIVE)
    else:
        design = at(signal.design, 0)
        clear(design, unknowns * points)
        for unknown in range(unknowns):
            member = members[unknown // continuous]
            derivative = layer_of(signal, member, FIRST_DERIVATIVE + unknown % continuous)
            _stamp(at(design, unknown * points), span, 1.0, derivative, span_of(signal, member))
    for unknown in range(unknowns):
        derivative = at(design, unknown * points)
        row = at(signal.curvature, unknown)
        for point in range(points):
            weighted[point] = derivative[point] * (curvature[point] if curvature[point] > 0 else 0.0)
        signal.gradient[unknown] = power * dot(slope, derivative, points)
        for other in range(unknown + 1):
            row[other] = power * dot(weighted, at(design, other * points), points)


@compiled
def measure_extent(chain: Chain, member: int) -> Floats:
    signal = chain.signal
    _require_derivatives(chain, member)
    extents = at(chain.scratch.extent, 0)
    points = points_in(span_of(signal, member))
    for coordinate in range(chain.space.continuous):
        derivative = layer_of(signal, member, FIRST_DERIVATIVE + coordinate)
        extents[coordinate] = extent_of(chain, layer_of(signal, member, TERM), derivative, points, coordinate)
    return extents


@compiled
def _shared(one: Floats, other: Floats, axis: int) -> tuple[float, int]:
    """The start and length of what two spans share on an axis."""
    start = max(low(one, axis), low(other, axis))
    return start, int(min(high(one, axis), high(other, axis)) - start)


@compiled
def likeness_of(signal: Signal, one: int, other: int) -> float:
    """The absolute cosine between two objects' terms."""
    first = span_of(signal, one)
    second = span_of(signal, other)
    first_term = layer_of(signal, one, TERM)
    second_term = layer_of(signal, other, TERM)
    front, planes = _shared(first, second, PLANE)
    top, rows = _shared(first, second, ROW)
    left, columns = _shared(first, second, COLUMN)
    product = 0.0
    for plane in range(planes):
        in_first = index_in(first, front + plane, top, left)
        in_second = index_in(second, front + plane, top, left)
        for _ in range(rows):
            product += dot(at(first_term, in_first), at(second_term, in_second), columns)
            in_first += length(first, COLUMN)
            in_second += length(second, COLUMN)
    if product == 0:
        return 0.0
    first_norm = math.sqrt(dot(first_term, first_term, points_in(first)))
    second_norm = math.sqrt(dot(second_term, second_term, points_in(second)))
    return abs(product) / (first_norm * second_norm)
