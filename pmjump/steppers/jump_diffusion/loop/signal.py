"""The running total of a signal, image or volume: a move touches only the points under its objects.

A span is a box of indices, whose high ends are not part of it. An array on a span is stored flat, columns last.
"""

import math

from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.boxes import extend, high, low
from pmjump.steppers.jump_diffusion.loop.calls import FIXED_SHAPE, call, request
from pmjump.steppers.jump_diffusion.loop.codes import (
    BOX_SIZE,
    COLUMN,
    CURVATURE,
    DATA_POWER,
    FIRST_DERIVATIVE,
    GROW_DESIGN,
    GROW_PATCHES,
    IMPOSSIBLE,
    PLANE,
    ROW,
    SLOPE,
    TERM,
)
from pmjump.steppers.jump_diffusion.loop.state import Chain, Signal
from pmjump.steppers.jump_diffusion.loop.vectors import Floats, Ids, add_scaled, clear, copy, dot


@compiled
def length(span: Floats, axis: int) -> int:
    return int(high(span, axis) - low(span, axis))


@compiled
def points_in(span: Floats) -> int:
    return length(span, PLANE) * length(span, ROW) * length(span, COLUMN)


@compiled
def index_in(span: Floats, plane: float, row: float, column: float) -> int:
    """Where a point of the frame stands in an array on `span`."""
    line = int(plane - low(span, PLANE)) * length(span, ROW) + int(row - low(span, ROW))
    return line * length(span, COLUMN) + int(column - low(span, COLUMN))


@compiled
def _corner(span: Floats, plane: int, outer: Floats) -> int:
    """Where one of the planes of `span` starts in an array on `outer`."""
    return index_in(outer, low(span, PLANE) + plane, low(span, ROW), low(span, COLUMN))


@compiled
def span_of(signal: Signal, member: int) -> Floats:
    return at(signal.spans.boxes, member)


@compiled
def layer_of(signal: Signal, member: int, layer: int) -> Floats:
    """An object's term, or one of its derivatives."""
    return at(signal.patches, signal.patch_start[member] + BOX_SIZE + layer * points_in(span_of(signal, member)))


@compiled
def render(chain: Chain, member: int) -> bool:
    """Evaluate an object's patch; return whether it is finite."""
    signal = chain.signal
    coordinates = at(chain.scene.coordinates, member)
    while True:
        patch = at(signal.patches, signal.patch_start[member])
        room = signal.patch_room[member]
        needed = call(chain, chain.functions.term, coordinates, coordinates, FIXED_SHAPE, patch, room)
        if needed <= room:
            break
        room = needed + needed // 2
        if signal.patches_used + room > len(signal.patches) and not request(chain, GROW_PATCHES, room):
            return False
        signal.patch_start[member] = signal.patches_used
        signal.patch_room[member] = room
        signal.patches_used += room
    if needed == 0 or math.isnan(low(patch, COLUMN)):
        return False
    copy(span_of(signal, member), patch, BOX_SIZE)
    term = at(patch, BOX_SIZE)
    return math.isfinite(dot(term, term, points_in(patch)))


@compiled
def _stamp(target: Floats, outer: Floats, factor: float, source: Floats, span: Floats) -> None:
    """Add `factor` times `source`, which is on `span`, to `target`, which is on `outer`."""
    rows = length(span, ROW)
    columns = length(span, COLUMN)
    stride = length(outer, COLUMN)
    for plane in range(length(span, PLANE)):
        corner = _corner(span, plane, outer)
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
def _respond(chain: Chain) -> float:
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
    call(chain, chain.functions.likelihood, at(signal.trial, 0), span, shape, response, len(signal.response))
    gain = 0.0
    for plane in range(planes):
        corner = _corner(span, plane, frame)
        for row in range(rows):
            new = at(response, (plane * rows + row) * columns)
            old = at(signal.log_likelihood, corner + row * stride)
            for column in range(columns):
                value = new[column] if abs(new[column]) < -IMPOSSIBLE else IMPOSSIBLE
                new[column] = value
                gain += value - old[column]
    return gain


@compiled
def try_signal(chain: Chain, members: Ids, size: int) -> float:
    """The change in log likelihood if `members` replaced the removed objects."""
    signal = chain.signal
    removed = at(chain.proposal.removed, 0)
    span = at(signal.trial_span, 0)
    frame = at(signal.frame, 0)
    clear(span, BOX_SIZE)
    _cover(signal, removed, chain.proposal.removed_size)
    _cover(signal, members, size)
    if points_in(span) == 0:
        return 0.0
    rows = length(span, ROW)
    columns = length(span, COLUMN)
    stride = length(frame, COLUMN)
    for plane in range(length(span, PLANE)):
        corner = _corner(span, plane, frame)
        for row in range(rows):
            copy(at(signal.trial, (plane * rows + row) * columns), at(signal.total, corner + row * stride), columns)
    _stamp_terms(signal, removed, chain.proposal.removed_size, -1.0)
    _stamp_terms(signal, members, size, 1.0)
    return _respond(chain)


@compiled
def keep_trial(signal: Signal) -> None:
    span = at(signal.trial_span, 0)
    frame = at(signal.frame, 0)
    rows = length(span, ROW)
    columns = length(span, COLUMN)
    stride = length(frame, COLUMN)
    for plane in range(length(span, PLANE)):
        corner = _corner(span, plane, frame)
        for row in range(rows):
            in_frame = corner + row * stride
            in_span = (plane * rows + row) * columns
            copy(at(signal.total, in_frame), at(signal.trial, in_span), columns)
            copy(at(signal.log_likelihood, in_frame), at(signal.response, in_span), columns)


@compiled
def rebuild_signal(chain: Chain) -> float:
    """Add up the total afresh, which also sheds rounding error; return the log likelihood."""
    signal = chain.signal
    copy(at(signal.trial_span, 0), at(signal.frame, 0), BOX_SIZE)
    clear(at(signal.trial, 0), len(signal.total))
    clear(at(signal.log_likelihood, 0), len(signal.total))
    _stamp_terms(signal, at(chain.scene.order, 0), chain.scene.count, 1.0)
    log_likelihood = _respond(chain)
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
    """How far each coordinate must move to change the object's term by as much as the term itself."""
    signal = chain.signal
    extents = at(chain.scratch.extent, 0)
    points = points_in(span_of(signal, member))
    term = layer_of(signal, member, TERM)
    energy = dot(term, term, points)
    for coordinate in range(chain.space.continuous):
        derivative = layer_of(signal, member, FIRST_DERIVATIVE + coordinate)
        extent = math.sqrt(energy / dot(derivative, derivative, points))
        spread = chain.space.spread[coordinate]
        extents[coordinate] = extent if 0 < extent < spread else spread
    return extents
