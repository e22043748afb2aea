"""Split and merge for any marks: the children lie opposite each other around the parent.

A child is parent + shift ± offset in unconstrained space. The shift halves a random choice of the positive
marks, in case they are weights. Both that choice and the offset's scale are drawn alike in the two directions.
"""

import math

from pmjump.steppers._numba.jit import compiled
from pmjump.steppers._numba.struct import at
from pmjump.steppers.jump_diffusion.loop.calls import Pointer, copy
from pmjump.steppers.jump_diffusion.loop.density import lift, spare
from pmjump.steppers.jump_diffusion.loop.moves.diffusion import NO_MOVE, REJECTED, judge_added, lift_one
from pmjump.steppers.jump_diffusion.loop.neighbours import is_lifted
from pmjump.steppers.jump_diffusion.loop.state import Chain

_LOG_TWO = math.log(2)


@compiled
def _draw_shift_and_scale(chain: Chain) -> tuple[Pointer, Pointer]:
    shift = at(chain.displacement, 0)
    scale = at(chain.extent, 0)
    for axis in range(chain.free):
        shift[axis] = -_LOG_TWO if chain.additive[axis] and chain.rng.random() < 0.5 else 0.0
        scale[axis] = chain.spread[axis] * 0.7 * math.exp(-3 * chain.rng.random() ** 2)
    return shift, scale


@compiled
def _separation(chain: Chain, one: int, other: int) -> float:
    first = at(chain.coordinates, one)
    second = at(chain.coordinates, other)
    total = 0.0
    for axis in range(chain.free):
        total += ((first[axis] - second[axis]) / chain.spread[axis]) ** 2
    for axis in range(chain.free, chain.dimension):
        if first[axis] != second[axis]:
            return math.inf
    return total


@compiled
def _nearest(chain: Chain, focus: int) -> tuple[int, float]:
    nearest = -1
    least = math.inf
    for position in range(chain.count):
        other = chain.order[position]
        separation = _separation(chain, focus, other)
        if separation < least and not is_lifted(chain, other):
            nearest = other
            least = separation
    return nearest, least


@compiled
def _log_split_factor(chain: Chain, children: Pointer, scale: Pointer, count: int) -> float:
    """The Jacobian over the offset's density, times the odds of the choices, from a scene of `count`."""
    first = at(chain.coordinates, children[0])
    second = at(chain.coordinates, children[1])
    total = math.log(count)
    for axis in range(chain.free):
        offset = 0.5 * (first[axis] - second[axis]) / scale[axis]
        total += 0.5 * offset**2 + math.log(2 * math.sqrt(2 * math.pi) * scale[axis])
    return total


@compiled
def split_in_halves(chain: Chain) -> float:
    parent = at(chain.coordinates, lift_one(chain))
    added = at(chain.added, 0)
    shift, scale = _draw_shift_and_scale(chain)
    added[0] = spare(chain, 0)
    added[1] = spare(chain, 1)
    first = at(chain.coordinates, added[0])
    second = at(chain.coordinates, added[1])
    copy(first, parent, chain.dimension)
    copy(second, parent, chain.dimension)
    for axis in range(chain.free):
        offset = scale[axis] * chain.rng.standard_normal()
        first[axis] += shift[axis] + offset
        second[axis] += shift[axis] - offset
    if _nearest(chain, added[0])[1] <= _separation(chain, added[0], added[1]):
        return REJECTED
    return judge_added(chain, 2) + _log_split_factor(chain, added, scale, chain.count)


@compiled
def merge_halves(chain: Chain) -> float:
    lifted = at(chain.lifted, 0)
    lifted[1] = _nearest(chain, lift_one(chain))[0]
    if lifted[1] < 0:
        return NO_MOVE
    lift(chain, 2)
    shift, scale = _draw_shift_and_scale(chain)
    chain.added[0] = spare(chain, 0)
    parent = at(chain.coordinates, chain.added[0])
    second = at(chain.coordinates, lifted[1])
    copy(parent, at(chain.coordinates, lifted[0]), chain.dimension)
    for axis in range(chain.free):
        parent[axis] = 0.5 * (parent[axis] + second[axis]) - shift[axis]
    return judge_added(chain, 1) - _log_split_factor(chain, lifted, scale, chain.count - 1)
