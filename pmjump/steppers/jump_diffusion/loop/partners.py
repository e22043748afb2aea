"""The objects whose terms in a signal are most alike, and which must therefore move together."""

import math

from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.boxes import high, list_meeting, low
from pmjump.steppers.jump_diffusion.loop.codes import COLUMN, NOBODY, PLANE, ROW, TERM
from pmjump.steppers.jump_diffusion.loop.signal import index_in, layer_of, length, points_in, span_of
from pmjump.steppers.jump_diffusion.loop.state import Chain, Signal
from pmjump.steppers.jump_diffusion.loop.vectors import Floats, Ids, copy, dot, holds

# Objects whose terms are less alike than this do not move together.
_LEAST_LIKENESS = 0.02


@compiled
def _shared(one: Floats, other: Floats, axis: int) -> tuple[float, int]:
    """The start and length of what two spans share on an axis."""
    start = max(low(one, axis), low(other, axis))
    return start, int(min(high(one, axis), high(other, axis)) - start)


@compiled
def _likeness(signal: Signal, one: int, other: int) -> float:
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


@compiled
def most_alike(chain: Chain, focus: int, extra: Ids, extra_size: int, wanted: int) -> int:
    """Put in `scratch.partners` up to `wanted` objects most like `focus`, from those not removed and `extra`."""
    candidates = at(chain.scratch.neighbours, 0)
    likeness = at(chain.scratch.likeness, 0)
    count = list_meeting(chain, chain.signal.spans, focus)
    copy(at(candidates, count), extra, extra_size)
    count += extra_size
    for position in range(count):
        other = candidates[position]
        likeness[position] = 0.0 if other == focus else _likeness(chain.signal, focus, other)
    for size in range(wanted):
        best = NOBODY
        best_likeness = _LEAST_LIKENESS
        for position in range(count):
            if likeness[position] > best_likeness:
                best = position
                best_likeness = likeness[position]
        if best == NOBODY:
            return size
        chain.scratch.partners[size] = candidates[best]
        likeness[best] = 0.0
    return wanted


@compiled
def still_partners(chain: Chain, focus: int, members: Ids, size: int, wanted: int) -> bool:
    """Whether `most_alike` picks `members` in the proposed scene, as the reverse move needs it to."""
    if most_alike(chain, focus, members, size, wanted) != size:
        return False
    for position in range(size):  # noqa: SIM110
        if not holds(at(chain.scratch.partners, 0), size, members[position]):
            return False
    return True
