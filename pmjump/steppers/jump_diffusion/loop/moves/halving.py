"""Split and merge for any marks: the children lie opposite each other around the parent.

A child is parent + shift ± offset in unconstrained space. The shift halves a random choice of the positive
marks, in case they are weights. Both that choice and the offset's scale are drawn alike in the two directions.
A merge takes an object and its nearest, so a split that would not be undone so is rejected.
"""

import math

from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.boxes import is_removed
from pmjump.steppers.jump_diffusion.loop.codes import NOBODY
from pmjump.steppers.jump_diffusion.loop.density import coordinates_of, copy_coordinates, remove_also
from pmjump.steppers.jump_diffusion.loop.moves.proposing import (
    NO_MOVE,
    REJECTED,
    add_nothing,
    add_spare,
    build_and_score_added,
    remove_random,
)
from pmjump.steppers.jump_diffusion.loop.neighbours import separation
from pmjump.steppers.jump_diffusion.loop.state import Chain
from pmjump.steppers.jump_diffusion.loop.vectors import Floats

_LOG_TWO = math.log(2)
# The offset's scale, as a share of the prior's spread: at most the first, and at least the second in logs below it.
_WIDEST_OFFSET = 0.7
_LOG_OFFSET_RANGE = 3


@compiled
def _draw_shift_and_scale(chain: Chain) -> tuple[Floats, Floats]:
    space = chain.space
    shift = at(chain.scratch.shift, 0)
    scale = at(chain.scratch.offset_scale, 0)
    for axis in range(space.continuous):
        shift[axis] = -_LOG_TWO if space.is_logarithm[axis] and chain.rng.random() < 0.5 else 0.0
        scale[axis] = space.spread[axis] * _WIDEST_OFFSET * math.exp(-_LOG_OFFSET_RANGE * chain.rng.random() ** 2)
    return shift, scale


@compiled
def _separation_within_type(chain: Chain, one: int, other: int) -> float:
    first = coordinates_of(chain, one)
    second = coordinates_of(chain, other)
    for axis in range(chain.space.continuous, chain.space.dimension):
        if first[axis] != second[axis]:
            return math.inf
    return separation(chain, one, other, chain.space.continuous)


@compiled
def _nearest(chain: Chain, focus: int) -> tuple[int, float]:
    nearest = NOBODY
    least = math.inf
    for position in range(chain.scene.count):
        other = chain.scene.order[position]
        apart = _separation_within_type(chain, focus, other)
        if apart < least and not is_removed(chain, other):
            nearest = other
            least = apart
    return nearest, least


@compiled
def _log_split_factor(chain: Chain, one: int, other: int, scale: Floats, count: int) -> float:
    """The Jacobian over the offset's density, times the odds of the choices, for a split in a scene of `count`."""
    first = coordinates_of(chain, one)
    second = coordinates_of(chain, other)
    total = math.log(count)
    for axis in range(chain.space.continuous):
        offset = 0.5 * (first[axis] - second[axis]) / scale[axis]
        total += 0.5 * offset**2 + math.log(2 * math.sqrt(2 * math.pi) * scale[axis])
    return total


@compiled
def split_in_halves(chain: Chain) -> float:
    parent = remove_random(chain)
    shift, scale = _draw_shift_and_scale(chain)
    add_nothing(chain)
    one = add_spare(chain)
    other = add_spare(chain)
    copy_coordinates(chain, one, parent)
    copy_coordinates(chain, other, parent)
    for axis in range(chain.space.continuous):
        offset = scale[axis] * chain.rng.standard_normal()
        coordinates_of(chain, one)[axis] += shift[axis] + offset
        coordinates_of(chain, other)[axis] += shift[axis] - offset
    _, to_nearest = _nearest(chain, one)
    if to_nearest <= _separation_within_type(chain, one, other):
        return REJECTED
    return build_and_score_added(chain) + _log_split_factor(chain, one, other, scale, chain.scene.count)


@compiled
def merge_halves(chain: Chain) -> float:
    one = remove_random(chain)
    other, _ = _nearest(chain, one)
    if other == NOBODY:
        return NO_MOVE
    remove_also(chain, other)
    shift, scale = _draw_shift_and_scale(chain)
    add_nothing(chain)
    parent = add_spare(chain)
    copy_coordinates(chain, parent, one)
    coordinates = coordinates_of(chain, parent)
    for axis in range(chain.space.continuous):
        coordinates[axis] = 0.5 * (coordinates[axis] + coordinates_of(chain, other)[axis]) - shift[axis]
    return build_and_score_added(chain) - _log_split_factor(chain, one, other, scale, chain.scene.count - 1)
