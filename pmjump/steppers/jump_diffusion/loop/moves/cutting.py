"""Split and merge where a mark's distribution knows how to cut an object in two and to unite two.

A split draws a standard normal cut, and then each child from a Gaussian around its side of the parent. A
merge draws the parent around the union, and then the cut around the seam. No Jacobian is needed.
"""

import math

from pmjump.steppers._numba.jit import compiled
from pmjump.steppers._numba.struct import at
from pmjump.steppers.jump_diffusion.loop.calls import Pointer, call_for_output, copy, log_product, pick
from pmjump.steppers.jump_diffusion.loop.density import lift, marks_of, set_marks, spare
from pmjump.steppers.jump_diffusion.loop.gaussian import learned_precision
from pmjump.steppers.jump_diffusion.loop.moves.birth import log_add
from pmjump.steppers.jump_diffusion.loop.moves.diffusion import NO_MOVE, REJECTED, judge_added, lift_one
from pmjump.steppers.jump_diffusion.loop.neighbours import boxes_meet, near
from pmjump.steppers.jump_diffusion.loop.state import CUT_SIZE, Chain

_SEAM_DEVIATION = 0.3
# The learned precision is that of one coordinate given the rest, which overstates how well it is known.
_TRUST = 0.3
_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


@compiled
def _around(chain: Chain, guess: int, member: int, draw: bool) -> float:
    """The log density of `member`, drawn first if asked, under the prior updated by the noisy `guess`."""
    precision = at(chain.extent, 0)
    middle = at(chain.coordinates, guess)
    coordinates = at(chain.coordinates, member)
    total = 0.0
    for axis in range(chain.dimension):
        if not math.isfinite(middle[axis]) or (axis >= chain.free and not draw and coordinates[axis] != middle[axis]):
            return REJECTED
    if draw:
        copy(coordinates, middle, chain.dimension)
    learned_precision(chain, guess, precision)
    for axis in range(chain.free):
        prior = chain.spread[axis] ** -2
        evidence = _TRUST * max(precision[axis] - prior, 0.0)
        mean = (evidence * middle[axis] + prior * chain.centre[axis]) / (evidence + prior)
        root = math.sqrt(evidence + prior)
        if draw:
            coordinates[axis] = mean + chain.rng.standard_normal() / root
        total -= _HALF_LOG_TWO_PI + 0.5 * (root * (coordinates[axis] - mean)) ** 2
        precision[axis] = root
    return total + log_product(precision, chain.free)


@compiled
def _guess_children(chain: Chain, parent: int, cut: Pointer) -> None:
    """Leave the two guesses in spares 2 and 3."""
    sides = call_for_output(chain, chain.divide, marks_of(chain, parent), cut)
    for side in range(2):
        set_marks(chain, spare(chain, 2 + side), at(sides, side * chain.width))


@compiled
def _guess_parent(chain: Chain, children: Pointer) -> int:
    """Leave the children's marks side by side in `chain.objects`; return the id of their union."""
    for side in range(2):
        copy(at(chain.objects, side), marks_of(chain, children[side]), chain.width)
    union = call_for_output(chain, chain.unite, at(chain.objects, 0), at(chain.objects, 0))
    set_marks(chain, spare(chain, 4), union)
    return spare(chain, 4)


@compiled
def _seam(chain: Chain, parent: int) -> Pointer:
    return call_for_output(chain, chain.seam, marks_of(chain, parent), at(chain.objects, 0))


@compiled
def _log_cut_odds(cut: Pointer, seam: Pointer) -> float:
    """The cut's log density in a merge, less that in a split."""
    total = 0.0
    for axis in range(CUT_SIZE):
        total += 0.5 * (cut[axis] ** 2 - ((cut[axis] - seam[axis]) / _SEAM_DEVIATION) ** 2) - math.log(_SEAM_DEVIATION)
    return total


@compiled
def _neighbours(chain: Chain, member: int) -> int:
    return near(chain, chain.grid, member) if chain.pair else chain.count - chain.lifted_size


@compiled
def _log_pair_odds(chain: Chain, children: Pointer, count: int) -> float:
    """The odds of choosing to merge the children, in this order, against a split among `count`."""
    if chain.pair and not boxes_meet(at(chain.grid.boxes, children[0]), at(chain.grid.boxes, children[1])):
        return REJECTED
    first = spare(chain, 2)
    second = spare(chain, 3)
    one = children[0]
    other = children[1]
    straight = _around(chain, first, one, False) + _around(chain, second, other, False)
    crossed = _around(chain, second, one, False) + _around(chain, first, other, False)
    return math.log(2 * count / (1 + _neighbours(chain, one))) - log_add(straight, crossed)


@compiled
def split_by_cut(chain: Chain) -> float:
    parent = lift_one(chain)
    added = at(chain.added, 0)
    cut = at(chain.whitened, 0)
    for axis in range(CUT_SIZE):
        cut[axis] = chain.rng.standard_normal()
    _guess_children(chain, parent, cut)
    first = pick(chain, 2)
    for side in range(2):
        added[side] = spare(chain, side)
        if _around(chain, spare(chain, 2 + (first + side) % 2), added[side], True) == REJECTED:
            return REJECTED
    if judge_added(chain, 2) == REJECTED:
        return REJECTED
    log_ratio = chain.gain + _log_pair_odds(chain, added, chain.count)
    if not log_ratio > REJECTED:
        return REJECTED
    back = _around(chain, _guess_parent(chain, added), parent, False)
    return log_ratio + back + _log_cut_odds(cut, _seam(chain, parent))


@compiled
def merge_at_seam(chain: Chain) -> float:
    lifted = at(chain.lifted, 0)
    cut = at(chain.whitened, 0)
    choices = _neighbours(chain, lift_one(chain))
    if choices == 0:
        return NO_MOVE
    chosen = pick(chain, choices)
    lifted[1] = chain.grid.found[chosen] if chain.pair else chain.order[chosen + (chosen >= chain.place[lifted[0]])]
    lift(chain, 2)
    parent = chain.added[0] = spare(chain, 0)
    there = _around(chain, _guess_parent(chain, lifted), parent, True)
    if there == REJECTED or judge_added(chain, 1) == REJECTED:
        return REJECTED
    for side in range(2):
        copy(at(chain.objects, side), marks_of(chain, lifted[side]), chain.width)
    seam = _seam(chain, parent)
    for axis in range(CUT_SIZE):
        cut[axis] = seam[axis] + _SEAM_DEVIATION * chain.rng.standard_normal()
    log_ratio = chain.gain - there - _log_cut_odds(cut, seam)
    _guess_children(chain, parent, cut)
    return log_ratio - _log_pair_odds(chain, lifted, chain.count - 1)
