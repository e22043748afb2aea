"""Jumps after which the neighbours are fitted again, for objects that add to a signal or image.

Where the data are precise, no object can come or go unless those that overlap it make up the
difference. A split is a birth whose neighbours are redrawn around their Gauss-Newton fit in the larger
scene; a merge is the reverse. The fits are deterministic, so both densities are known exactly.
"""

import math

from pmjump.steppers._numba.jit import compiled
from pmjump.steppers._numba.struct import at
from pmjump.steppers.jump_diffusion.loop.calls import Pointer, add_scaled, clear, copy, pick
from pmjump.steppers.jump_diffusion.loop.density import build, build_displaced, lift, score, score_lifted, spare
from pmjump.steppers.jump_diffusion.loop.field import measure_extent, most_alike, still_partners
from pmjump.steppers.jump_diffusion.loop.gaussian import distance_back, draw, log_way_back
from pmjump.steppers.jump_diffusion.loop.moves.birth import log_add, note_jump
from pmjump.steppers.jump_diffusion.loop.moves.diffusion import NO_MOVE, REJECTED, add_displaced, fit_trusted, lift_one
from pmjump.steppers.jump_diffusion.loop.state import LARGEST_GROUP, Chain, Gaussian
from pmjump.steppers.jump_diffusion.loop.tree import base_density, base_quantile, draw_from_tree, log_tree_density

_NO_CHILD = -1
_MOST_ITERATIONS = 8
# The share of children proposed beside a parent, and how far from it, in the parent's extents.
_BESIDE_SHARE = 0.3
_BESIDE_SCALE = 0.35


@compiled
def _fit_beside(chain: Chain, start: Pointer, size: int, child: int, gaussian: Gaussian) -> None:
    """Fit `start` by Gauss-Newton with `child` held; `gaussian.mean` is the displacement found."""
    members = at(chain.trial_ids, 0)
    mean = at(gaussian.mean, 0)
    for position in range(size):
        members[position] = start[position]
    members[size] = child
    clear(mean, size * chain.free)
    for iteration in range(_MOST_ITERATIONS):
        score(chain, members, size + (child != _NO_CHILD), size)
        previous = gaussian.decrement if iteration else math.inf
        fit_trusted(chain, members, size, gaussian)
        add_scaled(mean, 1.0, at(gaussian.newton, 0), gaussian.size)
        if gaussian.decrement < 5 * gaussian.size or gaussian.decrement > previous:
            return
        for position in range(size):
            members[position] = spare(chain, LARGEST_GROUP + position)
            if not build_displaced(chain, members[position], start[position], at(mean, position * chain.free)):
                return


@compiled
def _redraw(chain: Chain, start: Pointer, size: int, child: int) -> float:
    """Propose `start` refitted beside `child`; return the draw's squared whitened distance, or NaN."""
    _fit_beside(chain, start, size, child, chain.forward)
    there = draw(chain, chain.forward, at(chain.forward.mean, 0), 1.0, 1.0)
    if not add_displaced(chain, start, size):
        return math.nan
    if child != _NO_CHILD:
        chain.added[size] = child
        chain.added_size = size + 1
    current = score_lifted(chain)
    chain.gain = score(chain, at(chain.added, 0), chain.added_size, 0) - current
    return there


@compiled
def _log_way_back(chain: Chain, start: Pointer, size: int, child: int, there: float) -> float:
    _fit_beside(chain, start, size, child, chain.reverse)
    return log_way_back(chain, there, distance_back(chain, chain.reverse, at(chain.reverse.mean, 0), 1.0, 1.0))


@compiled
def _log_child_density(chain: Chain, child: int, parents: Pointer, size: int, count: int) -> float:
    """The density of proposing `child` in the smaller scene, of `count` objects."""
    coordinates = at(chain.coordinates, child)
    beside = 0.0
    for position in range(size):
        parent = at(chain.coordinates, parents[position])
        density = _BESIDE_SHARE / count
        extent = measure_extent(chain, parents[position])
        for axis in range(chain.free):
            scale = _BESIDE_SCALE * extent[axis]
            density *= base_density((coordinates[axis] - parent[axis]) / scale) / scale
        for axis in range(chain.free, chain.dimension):
            density *= coordinates[axis] == parent[axis]
        beside += density
    learned = math.log(1 - _BESIDE_SHARE) + log_tree_density(chain, chain.splits, coordinates)
    return log_add(learned, math.log(beside))


@compiled
def _group_size(chain: Chain) -> int:
    return 1 + pick(chain, chain.largest_group - 1)


@compiled
def split_and_refit(chain: Chain) -> float:
    child = spare(chain, 2 * LARGEST_GROUP)
    parent = _NO_CHILD
    wanted = _group_size(chain)
    coordinates = at(chain.coordinates, child)
    lifted = at(chain.lifted, 0)
    if chain.rng.random() < _BESIDE_SHARE:
        parent = chain.order[pick(chain, chain.count)]
        copy(coordinates, at(chain.coordinates, parent), chain.dimension)
        extent = measure_extent(chain, parent)
        for axis in range(chain.free):
            coordinates[axis] += _BESIDE_SCALE * extent[axis] * base_quantile(chain.rng.random())
    else:
        draw_from_tree(chain, chain.splits, coordinates)
    if not build(chain, child):
        return REJECTED
    lift(chain, 0)
    size = most_alike(chain, child, lifted, 0, wanted)
    has_parent = parent == _NO_CHILD
    for position in range(size):
        lifted[position] = chain.partners[position]
        has_parent |= lifted[position] == parent
    if size == 0 or not has_parent:
        return REJECTED
    lift(chain, size)
    there = _redraw(chain, lifted, size, child)
    if math.isnan(there) or not still_partners(chain, child, at(chain.added, 0), size, wanted):
        return REJECTED
    log_ratio = chain.gain - _log_child_density(chain, child, lifted, size, chain.count)
    log_ratio += _log_way_back(chain, at(chain.added, 0), size, _NO_CHILD, there)
    note_jump(chain, chain.split_off, child)
    return log_ratio


@compiled
def merge_and_refit(chain: Chain) -> float:
    child = lift_one(chain)
    lifted = at(chain.lifted, 0)
    wanted = _group_size(chain)
    size = most_alike(chain, child, lifted, 0, wanted)
    if size == 0:
        return NO_MOVE
    for position in range(size):
        lifted[position] = chain.partners[position]
    lifted[size] = child
    lift(chain, size + 1)
    there = _redraw(chain, lifted, size, _NO_CHILD)
    if math.isnan(there) or not still_partners(chain, child, at(chain.added, 0), size, wanted):
        return REJECTED
    log_ratio = chain.gain + _log_child_density(chain, child, at(chain.added, 0), size, chain.count - 1)
    log_ratio += _log_way_back(chain, at(chain.added, 0), size, child, there)
    note_jump(chain, chain.split_off, child)
    return log_ratio


@compiled
def _copy_with_types(chain: Chain, position: int, continuous: int, discrete: int) -> bool:
    member = chain.partners[0] = spare(chain, position)
    coordinates = at(chain.coordinates, member)
    copy(coordinates, at(chain.coordinates, discrete), chain.dimension)
    copy(coordinates, at(chain.coordinates, continuous), chain.free)
    return build(chain, member)


@compiled
def retype(chain: Chain) -> float:
    """Step one discrete mark symmetrically; half of the time, refit the continuous ones where that is possible."""
    old = lift_one(chain)
    new = spare(chain, 2 * LARGEST_GROUP)
    rng = chain.rng
    axis = chain.free + pick(chain, chain.dimension - chain.free)
    copy(at(chain.coordinates, new), at(chain.coordinates, old), chain.dimension)
    stride = rng.standard_normal() * chain.spread[axis] * (1.0 if rng.random() < 0.5 else rng.random() ** 2)
    chain.coordinates[new, axis] += math.copysign(1 + abs(stride) // 1, stride)
    if not build(chain, new):
        return REJECTED
    start = at(chain.partners, 0)
    start[0] = new
    if chain.largest_group == 1 or rng.random() < 0.5:
        chain.added[0], chain.added_size, current = new, 1, score_lifted(chain)
        chain.gain = score(chain, start, 1, 0) - current
        return chain.gain
    there = _redraw(chain, start, 1, _NO_CHILD)
    if math.isnan(there) or not _copy_with_types(chain, 2 * LARGEST_GROUP, chain.added[0], old):
        return REJECTED
    return chain.gain + _log_way_back(chain, start, 1, _NO_CHILD, there)
