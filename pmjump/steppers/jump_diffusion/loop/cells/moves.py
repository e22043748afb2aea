"""Moves of places, which are uniform under the prior. Each returns its log acceptance ratio.

A sorted list of k places has the density k! p(k) over the range to the power k.
"""

import math

from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.calls import pick
from pmjump.steppers.jump_diffusion.loop.cells.line import (
    LONGEST_RUN,
    gap_of,
    high_end,
    log_ratio_of,
    low_end,
    lower_neighbour,
    places_before,
    upper_neighbour,
)
from pmjump.steppers.jump_diffusion.loop.counts import may_have
from pmjump.steppers.jump_diffusion.loop.moves.proposing import NO_MOVE, REJECTED
from pmjump.steppers.jump_diffusion.loop.state import Chain


@compiled
def likely_gap(chain: Chain) -> int:
    return chain.cells.likely_gaps[pick(chain, len(chain.cells.likely_gaps))]


@compiled
def place_in(chain: Chain, gap: int) -> float:
    ends = at(chain.cells.ends, gap)
    return ends[0] + (ends[1] - ends[0]) * chain.rng.random()


@compiled
def _birth_factor(chain: Chain, place: float) -> float:
    """The prior's density over the proposal's."""
    cells = chain.cells
    return 1 / ((high_end(cells) - low_end(cells)) * cells.birth_density[gap_of(cells, place)])


@compiled
def _draw_distance(chain: Chain) -> float:
    """Evenly in its logarithm."""
    return chain.cells.least_distance * math.exp(chain.cells.log_distance_range * chain.rng.random())


@compiled
def _pair_factor(chain: Chain, lower: float, upper: float, count: int) -> float:
    """Of the birth of a pair beside `count` places."""
    cells = chain.cells
    of_width = (upper - lower) * cells.log_distance_range / (high_end(cells) - low_end(cells))
    return (count + 1) * _birth_factor(chain, lower) * of_width


@compiled
def birth(chain: Chain) -> float:
    if not may_have(chain, chain.scene.count + 1):
        return NO_MOVE
    place = place_in(chain, likely_gap(chain))
    index = places_before(chain, place)
    chain.cells.new_places[0] = place
    return log_ratio_of(chain, index, index, 1, _birth_factor(chain, place))


@compiled
def death(chain: Chain) -> float:
    if not may_have(chain, chain.scene.count - 1):
        return NO_MOVE
    index = pick(chain, chain.scene.count)
    return log_ratio_of(chain, index, index + 1, 0, 1 / _birth_factor(chain, chain.cells.places[index]))


@compiled
def birth_of_pair(chain: Chain) -> float:
    """Two neighbours at once, as a short excursion needs."""
    if not may_have(chain, chain.scene.count + 2):
        return NO_MOVE
    lower = place_in(chain, likely_gap(chain))
    upper = lower + _draw_distance(chain)
    index = places_before(chain, lower)
    if upper >= upper_neighbour(chain, index):
        return REJECTED
    chain.cells.new_places[0] = lower
    chain.cells.new_places[1] = upper
    return log_ratio_of(chain, index, index, 2, _pair_factor(chain, lower, upper, chain.scene.count))


@compiled
def death_of_pair(chain: Chain) -> float:
    cells = chain.cells
    count = chain.scene.count
    if not may_have(chain, count - 2):
        return NO_MOVE
    index = pick(chain, count)
    if index == count - 1:
        return REJECTED
    lower = cells.places[index]
    upper = cells.places[index + 1]
    if not 0 <= math.log((upper - lower) / cells.least_distance) <= cells.log_distance_range:
        return REJECTED
    return log_ratio_of(chain, index, index + 2, 0, 1 / _pair_factor(chain, lower, upper, count - 2))


@compiled
def shift(chain: Chain, size: int) -> float:
    """Move a run of places in alternate directions, which leaves the midpoints between them where they are."""
    cells = chain.cells
    if size > min(chain.scene.count, LONGEST_RUN):
        return NO_MOVE
    first = pick(chain, chain.scene.count - size + 1)
    step = math.copysign(_draw_distance(chain), chain.rng.random() - 0.5)
    previous = lower_neighbour(chain, first)
    for index in range(size):
        place = cells.places[first + index] + step
        if place <= previous:
            return REJECTED
        cells.new_places[index] = place
        previous = place
        step = -step
    return (
        log_ratio_of(chain, first, first + size, size, 1.0)
        if previous < upper_neighbour(chain, first + size)
        else REJECTED
    )
