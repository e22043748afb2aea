"""Jumps after which the neighbours are fitted again, for objects that add to a signal or image.

Where the data are precise, no object can come or go unless those that overlap it make up the
difference. A split is a birth whose neighbours are redrawn around their Gauss-Newton fit in the larger
scene; a merge is the reverse. The fits are deterministic, so both densities are known exactly.
"""

import math

from pmjump.distributions.scene.jumps import LARGEST_GROUP
from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.calls import random_member
from pmjump.steppers.jump_diffusion.loop.codes import NOBODY
from pmjump.steppers.jump_diffusion.loop.density import (
    build,
    build_displaced,
    coordinates_of,
    copy_coordinates,
    remove_also,
    remove_nothing,
    score,
    spare,
)
from pmjump.steppers.jump_diffusion.loop.gaussian import draw_displacement, fit, log_way_back
from pmjump.steppers.jump_diffusion.loop.judging import is_learning
from pmjump.steppers.jump_diffusion.loop.moves.diffusion import draw_partner_count
from pmjump.steppers.jump_diffusion.loop.moves.proposing import (
    NO_MOVE,
    REJECTED,
    add_also,
    add_displaced,
    draft_row,
    remove_random,
    score_added,
)
from pmjump.steppers.jump_diffusion.loop.partition import (
    base_density,
    base_quantile,
    draw_from_partition,
    log_partition_density,
)
from pmjump.steppers.jump_diffusion.loop.partners import most_alike, still_partners
from pmjump.steppers.jump_diffusion.loop.state import Chain, Gaussian
from pmjump.steppers.jump_diffusion.loop.terms.kinds import measure_extent
from pmjump.steppers.jump_diffusion.loop.vectors import Ids, add_scaled, clear, copy, holds, log_add

# Spare ids, after those that may be added: the objects in the course of a fit, and one that waits meanwhile.
_FIRST_FITTED = LARGEST_GROUP
HELD = 2 * LARGEST_GROUP
_MOST_ITERATIONS = 8
# A fit has converged when its step's squared length is under this for each unknown.
_CONVERGED = 5
# The share of children proposed beside a parent, and how far from it, in the parent's extents.
_BESIDE_SHARE = 0.3
_BESIDE_SCALE = 0.35
# The second fit seldom changes a log ratio by more than this for each unknown.
_SURPRISE = 1.5


@compiled
def fit_beside(chain: Chain, start: Ids, size: int, child: int, gaussian: Gaussian) -> None:
    """Fit `start` by Gauss-Newton with `child`, if any, held; `gaussian.mean` is the displacement found."""
    continuous = chain.space.continuous
    members = at(chain.scratch.refitted, 0)
    mean = at(gaussian.mean, 0)
    copy(members, start, size)
    members[size] = child
    scored = size if child == NOBODY else size + 1
    clear(mean, size * continuous)
    previous = math.inf
    for _ in range(_MOST_ITERATIONS):
        score(chain, members, scored, size)
        fit(chain, members, size, gaussian)
        add_scaled(mean, 1.0, at(gaussian.newton, 0), gaussian.size)
        if gaussian.decrement < _CONVERGED * gaussian.size or gaussian.decrement > previous:
            return
        previous = gaussian.decrement
        for position in range(size):
            members[position] = spare(chain, _FIRST_FITTED + position)
            if not build_displaced(chain, members[position], start[position], at(mean, position * continuous)):
                return


@compiled
def add_refitted(chain: Chain, start: Ids, size: int, child: int) -> float:
    """Propose `start` refitted beside `child`; return the draw's squared whitened distance, or NaN."""
    forward = chain.proposal.forward
    fit_beside(chain, start, size, child, forward)
    distance = draw_displacement(chain, forward, at(forward.mean, 0), 1.0, 1.0)
    if not add_displaced(chain, start, size):
        return math.nan
    if child != NOBODY:
        add_also(chain, child)
    score_added(chain)
    return distance


@compiled
def log_refit_ratio(chain: Chain, start: Ids, size: int, child: int, distance: float) -> float:
    """log q(back) - log q(there), where the way back refits `start` beside `child`."""
    reverse = chain.proposal.reverse
    fit_beside(chain, start, size, child, reverse)
    return log_way_back(chain, distance, at(reverse.mean, 0), 1.0, 1.0)


@compiled
def _delayed_ratio(chain: Chain, rough: float, start: Ids, size: int, child: int, distance: float) -> float:
    """The log ratio, which is `rough` and the refit's part, by delayed acceptance: a hopeless jump needs no second fit.

    The first stage judges what exceeds a margin. That changes sign with the jump's direction, as `rough` does.
    """
    first_stage = math.copysign(max(abs(rough) - _SURPRISE * (size * chain.space.continuous + 2), 0.0), rough)
    if not -chain.rng.standard_exponential() < first_stage:
        return REJECTED
    return rough - first_stage + log_refit_ratio(chain, start, size, child, distance)


@compiled
def _draw_child(chain: Chain, child: int) -> int:
    """Return the parent that it was drawn beside, or NOBODY."""
    coordinates = coordinates_of(chain, child)
    if chain.rng.random() >= _BESIDE_SHARE:
        draw_from_partition(chain, chain.moves.splits, coordinates)
        return NOBODY
    parent = random_member(chain)
    copy_coordinates(chain, child, parent)
    extent = measure_extent(chain, parent)
    for axis in range(chain.space.continuous):
        coordinates[axis] += _BESIDE_SCALE * extent[axis] * base_quantile(chain.rng.random())
    return parent


@compiled
def _log_child_density(chain: Chain, child: int, parents: Ids, size: int, count: int) -> float:
    """The density of proposing `child` in the smaller scene, of `count` objects."""
    space = chain.space
    coordinates = coordinates_of(chain, child)
    beside = 0.0
    for position in range(size):
        parent = coordinates_of(chain, parents[position])
        density = _BESIDE_SHARE / count
        extent = measure_extent(chain, parents[position])
        for axis in range(space.continuous):
            scale = _BESIDE_SCALE * extent[axis]
            density *= base_density((coordinates[axis] - parent[axis]) / scale) / scale
        for axis in range(space.continuous, space.dimension):
            if coordinates[axis] != parent[axis]:
                density = 0.0
        beside += density
    learned = math.log(1 - _BESIDE_SHARE) + log_partition_density(chain, chain.moves.splits, coordinates)
    return log_add(learned, math.log(beside))


@compiled
def _remove_partners(chain: Chain, size: int) -> None:
    remove_nothing(chain)
    for position in range(size):
        remove_also(chain, chain.scratch.partners[position])


@compiled
def split_and_refit(chain: Chain) -> float:
    removed = at(chain.proposal.removed, 0)
    added = at(chain.proposal.added, 0)
    child = spare(chain, HELD)
    wanted = draw_partner_count(chain)
    parent = _draw_child(chain, child)
    if not build(chain, child):
        return REJECTED
    remove_nothing(chain)
    size = most_alike(chain, child, removed, 0, wanted)
    _remove_partners(chain, size)
    if size == 0 or not (parent == NOBODY or holds(removed, size, parent)):
        return REJECTED
    distance = add_refitted(chain, removed, size, child)
    if math.isnan(distance) or not still_partners(chain, child, added, size, wanted):
        return REJECTED
    if is_learning(chain):
        draft_row(chain, chain.adaptation.split_off, child)
    log_child_density = _log_child_density(chain, child, removed, size, chain.scene.count)
    return _delayed_ratio(chain, chain.proposal.gain - log_child_density, added, size, NOBODY, distance)


@compiled
def merge_and_refit(chain: Chain) -> float:
    removed = at(chain.proposal.removed, 0)
    added = at(chain.proposal.added, 0)
    child = remove_random(chain)
    wanted = draw_partner_count(chain)
    size = most_alike(chain, child, removed, 0, wanted)
    if size == 0:
        return NO_MOVE
    _remove_partners(chain, size)
    remove_also(chain, child)
    distance = add_refitted(chain, removed, size, NOBODY)
    if math.isnan(distance) or not still_partners(chain, child, added, size, wanted):
        return REJECTED
    if is_learning(chain):
        draft_row(chain, chain.adaptation.split_off, child)
    log_child_density = _log_child_density(chain, child, added, size, chain.scene.count - 1)
    return _delayed_ratio(chain, chain.proposal.gain + log_child_density, added, size, child, distance)
