"""What each object's term is stored in.

A span is a box of indices, whose high ends are not part of it. An array on a span is stored flat, columns last. A patch
is a span and then one or more such arrays, its layers.
"""

import math

from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.boxes import high, low
from pmjump.steppers.jump_diffusion.loop.calls import FIXED_SHAPE, call, request
from pmjump.steppers.jump_diffusion.loop.codes import BOX_SIZE, CACHE_LINE, COLUMN, GROW_PATCHES, PLANE, ROW
from pmjump.steppers.jump_diffusion.loop.state import Chain, Signal
from pmjump.steppers.jump_diffusion.loop.vectors import Floats, copy, dot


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
def corner_of(span: Floats, plane: int, outer: Floats) -> int:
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
def render(chain: Chain, function: int, coordinates: Floats, member: int) -> bool:
    """Evaluate a patch under this id; return whether its first layer is finite. Other patches may move meanwhile."""
    signal = chain.signal
    work = chain.effort.work
    while True:
        # A second try is not counted, or the pace would depend on how memory happens to be laid out.
        chain.effort.work = work
        patch = at(signal.patches, signal.patch_start[member])
        room = signal.patch_room[member]
        needed = call(chain, function, coordinates, coordinates, FIXED_SHAPE, patch, room)
        if needed <= room:
            break
        room = (3 * needed // (2 * CACHE_LINE) + 1) * CACHE_LINE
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
def extent_of(chain: Chain, term: Floats, derivative: Floats, points: int, coordinate: int) -> float:
    """How far a coordinate must move to change a term by as much as the term itself."""
    extent = math.sqrt(dot(term, term, points) / dot(derivative, derivative, points))
    spread = chain.space.spread[coordinate]
    return extent if 0 < extent < spread else spread
