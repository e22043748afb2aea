"""Choosing an object's neighbours at random, with a probability that the reverse move can work out.

Where the model has windows, the neighbours are those whose windows meet, all alike. Otherwise every object is
one, and the nearer its coordinates, the likelier it is chosen.
"""

import math

from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.boxes import boxes_meet, is_removed, list_meeting
from pmjump.steppers.jump_diffusion.loop.codes import AXES, NOBODY
from pmjump.steppers.jump_diffusion.loop.density import coordinates_of
from pmjump.steppers.jump_diffusion.loop.state import BoxIndex, Chain
from pmjump.steppers.jump_diffusion.loop.vectors import Ids

# In squared prior deviations. It keeps the weight of an object's exact copy finite.
_LEAST_SEPARATION = 1e-12


@compiled
def separation(chain: Chain, one: int, other: int, coordinates: int) -> float:
    """The squared distance in the first so many coordinates, in units of the prior's spread."""
    first = coordinates_of(chain, one)
    second = coordinates_of(chain, other)
    total = 0.0
    for axis in range(coordinates):
        total += ((first[axis] - second[axis]) / chain.space.spread[axis]) ** 2
    return total


@compiled
def _windows(chain: Chain) -> BoxIndex:
    """Those of the pair terms if there are any, or else those of the signal."""
    return chain.scene.windows if chain.scene.windows.first_axis < AXES else chain.signal.spans


@compiled
def _weight(chain: Chain, focus: int, other: int) -> float:
    windows = _windows(chain)
    if windows.first_axis < AXES:
        return 1.0 if boxes_meet(at(windows.boxes, focus), at(windows.boxes, other)) else 0.0
    return (separation(chain, focus, other, chain.space.dimension) + _LEAST_SEPARATION) ** -2


@compiled
def _weigh_neighbours(chain: Chain, focus: int) -> float:
    """List in the scratch arrays the neighbours that are not removed, and their weights; return the sum."""
    scene = chain.scene
    scratch = chain.scratch
    size = 0
    if _windows(chain).first_axis < AXES:
        size = list_meeting(chain, _windows(chain), focus)
    else:
        for position in range(scene.count):
            if not is_removed(chain, scene.order[position]):
                scratch.neighbours[size] = scene.order[position]
                size += 1
    total = 0.0
    for position in range(size):
        scratch.neighbour_weights[position] = _weight(chain, focus, scratch.neighbours[position])
        total += scratch.neighbour_weights[position]
    scratch.neighbours[size] = NOBODY
    return total


@compiled
def draw_neighbour(chain: Chain, focus: int) -> int:
    """One that is not removed, or NOBODY."""
    total = _weigh_neighbours(chain, focus)
    if not total > 0:
        return NOBODY
    neighbours = at(chain.scratch.neighbours, 0)
    weights = at(chain.scratch.neighbour_weights, 0)
    rest = total * chain.rng.random()
    position = 0
    while rest >= weights[position] and neighbours[position + 1] != NOBODY:
        rest -= weights[position]
        position += 1
    return neighbours[position]


@compiled
def log_choice_odds(chain: Chain, members: Ids, size: int) -> float:
    """In the scene with `members` in place of the removed: the log probability of drawing them in this order as
    neighbours of the first, less that of drawing them uniformly."""
    if size < 2:
        return 0.0
    focus = members[0]
    total = _weigh_neighbours(chain, focus)
    others = chain.scene.count - chain.proposal.removed_size
    log_odds = 0.0
    for position in range(size - 1, 0, -1):
        weight = _weight(chain, focus, members[position])
        if weight == 0:
            return -math.inf
        total += weight
        others += 1
        log_odds += math.log(others * weight / total)
    return log_odds
