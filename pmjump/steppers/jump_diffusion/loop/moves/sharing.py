"""Split and merge for a mixture: two children share their parent's weight, and have it as their weighted mean.

Their terms then add up to the parent's to first order, whatever the other marks mean. With share u and offset d, they
lie at parent + (1 - u) d and parent - u d. By the logit of u and the log of weights, the Jacobian is 1. The offset is
normal, with the parent's extents. A merge takes an object and the one most like it, so a split that would not be undone
so is rejected.
"""

import math

from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.density import build, coordinates_of, copy_coordinates, remove_also
from pmjump.steppers.jump_diffusion.loop.moves.proposing import (
    NO_MOVE,
    REJECTED,
    add_nothing,
    add_spare,
    remove_random,
    score_added,
)
from pmjump.steppers.jump_diffusion.loop.partners import most_alike, still_partners
from pmjump.steppers.jump_diffusion.loop.state import Chain
from pmjump.steppers.jump_diffusion.loop.terms.kinds import measure_extent
from pmjump.steppers.jump_diffusion.loop.vectors import log_add

_ROOT_TWO_PI = math.sqrt(2 * math.pi)


@compiled
def _log_density_of_split(chain: Chain, parent: int, one: int, other: int, share: float) -> float:
    """Of the logit of the share, and of the offset."""
    extent = measure_extent(chain, parent)
    first = coordinates_of(chain, one)
    second = coordinates_of(chain, other)
    squares = 0.0
    density = share * (1 - share)
    for axis in range(chain.space.continuous):
        if axis != chain.space.weight:
            squares += ((first[axis] - second[axis]) / extent[axis]) ** 2
            density /= _ROOT_TWO_PI * extent[axis]
    return math.log(density) - 0.5 * squares


@compiled
def split_weight(chain: Chain) -> float:
    parent = remove_random(chain)
    extent = measure_extent(chain, parent)
    add_nothing(chain)
    one = add_spare(chain)
    other = add_spare(chain)
    copy_coordinates(chain, one, parent)
    copy_coordinates(chain, other, parent)
    first = coordinates_of(chain, one)
    second = coordinates_of(chain, other)
    share = chain.rng.random()
    for axis in range(chain.space.continuous):
        if axis == chain.space.weight:
            first[axis] += math.log(share)
            second[axis] += math.log(1 - share)
        else:
            offset = extent[axis] * chain.rng.standard_normal()
            first[axis] += (1 - share) * offset
            second[axis] -= share * offset
    if not (
        build(chain, one) and build(chain, other) and still_partners(chain, one, at(chain.proposal.added, 1), 1, 1)
    ):
        return REJECTED
    log_forward = _log_density_of_split(chain, parent, one, other, share)
    return score_added(chain) + math.log(chain.scene.count) - log_forward


@compiled
def merge_weights(chain: Chain) -> float:
    space = chain.space
    one = remove_random(chain)
    if most_alike(chain, one, at(chain.proposal.removed, 0), 0, 1) == 0:
        return NO_MOVE
    other = chain.scratch.partners[0]
    first = coordinates_of(chain, one)
    second = coordinates_of(chain, other)
    for axis in range(space.continuous, space.dimension):
        if first[axis] != second[axis]:
            return NO_MOVE
    remove_also(chain, other)
    add_nothing(chain)
    parent = add_spare(chain)
    copy_coordinates(chain, parent, one)
    coordinates = coordinates_of(chain, parent)
    log_weight = log_add(first[space.weight], second[space.weight])
    share = math.exp(first[space.weight] - log_weight)
    for axis in range(space.continuous):
        coordinates[axis] = share * first[axis] + (1 - share) * second[axis]
    coordinates[space.weight] = log_weight
    if not build(chain, parent):
        return REJECTED
    log_reverse = _log_density_of_split(chain, parent, one, other, share)
    return score_added(chain) - math.log(chain.scene.count - 1) + log_reverse
