"""The split and merge of a `SplitMerge`.

A split draws a standard normal cut, and then each child from a Gaussian around its side of the parent. A merge
draws the parent around the union, and then the cut around the one between the children. No Jacobian is needed.
"""

import math

from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.calls import pick, result_of
from pmjump.steppers.jump_diffusion.loop.codes import NOBODY
from pmjump.steppers.jump_diffusion.loop.density import (
    coordinates_of,
    copy_coordinates,
    remove_also,
    set_marks,
    spare,
)
from pmjump.steppers.jump_diffusion.loop.gaussian import learned_precision
from pmjump.steppers.jump_diffusion.loop.moves.proposing import (
    NO_MOVE,
    REJECTED,
    add_nothing,
    add_spare,
    build_and_score_added,
    remove_random,
)
from pmjump.steppers.jump_diffusion.loop.neighbours import draw_neighbour, log_choice_odds
from pmjump.steppers.jump_diffusion.loop.state import Chain
from pmjump.steppers.jump_diffusion.loop.transfer import marks_of
from pmjump.steppers.jump_diffusion.loop.vectors import Floats, Ids, copy, log_add, log_product

# The learned precision is that of one coordinate given the rest, which overstates how well it is known.
_TRUST = 0.3
_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
# Spare ids of the guesses, after the two that may be added.
_FIRST_SIDE, _SECOND_SIDE, _UNION = range(2, 5)


@compiled
def _log_density_around(chain: Chain, guess: int, member: int, draw: bool) -> float:
    """The log density of `member`, drawn first if asked, under the prior updated by the noisy `guess`."""
    space = chain.space
    guessed = coordinates_of(chain, guess)
    coordinates = coordinates_of(chain, member)
    for axis in range(space.dimension):
        if not math.isfinite(guessed[axis]):
            return REJECTED
    if draw:
        copy_coordinates(chain, member, guess)
    for axis in range(space.continuous, space.dimension):
        if coordinates[axis] != guessed[axis]:
            return REJECTED
    precision = at(chain.scratch.precision, 0)
    learned_precision(chain, guess, precision)
    total = 0.0
    for axis in range(space.continuous):
        from_prior = space.spread[axis] ** -2
        from_guess = _TRUST * max(precision[axis] - from_prior, 0.0)
        precision[axis] = from_guess + from_prior
        mean = (from_guess * guessed[axis] + from_prior * space.centre[axis]) / precision[axis]
        if draw:
            coordinates[axis] = mean + chain.rng.standard_normal() / math.sqrt(precision[axis])
        total -= _HALF_LOG_TWO_PI + 0.5 * precision[axis] * (coordinates[axis] - mean) ** 2
    return total + 0.5 * log_product(precision, space.continuous)


@compiled
def _guess_children(chain: Chain, parent: int) -> tuple[int, int]:
    sides = result_of(chain, chain.functions.divide, marks_of(chain, parent), at(chain.scratch.cut, 0))
    first = spare(chain, _FIRST_SIDE)
    second = spare(chain, _SECOND_SIDE)
    set_marks(chain, first, sides)
    set_marks(chain, second, at(sides, chain.space.width))
    return first, second


@compiled
def _side_by_side(chain: Chain, children: Ids) -> Floats:
    for side in range(2):
        copy(at(chain.scratch.children, side), marks_of(chain, children[side]), chain.space.width)
    return at(chain.scratch.children, 0)


@compiled
def _guess_parent(chain: Chain, children: Ids) -> int:
    marks = _side_by_side(chain, children)
    union = spare(chain, _UNION)
    set_marks(chain, union, result_of(chain, chain.functions.unite, marks, marks))
    return union


@compiled
def _guess_cut(chain: Chain, parent: int, children: Ids) -> Floats:
    return result_of(chain, chain.functions.cut_between, marks_of(chain, parent), _side_by_side(chain, children))


@compiled
def _log_cut_odds(chain: Chain, guessed: Floats) -> float:
    """The cut's log density in a merge, less that in a split."""
    cut = chain.scratch.cut
    deviation = chain.moves.cut_deviation
    total = 0.0
    for axis in range(len(cut)):
        total += 0.5 * (cut[axis] ** 2 - ((cut[axis] - guessed[axis]) / deviation) ** 2) - math.log(deviation)
    return total


@compiled
def _log_children_density(chain: Chain, children: Ids, first: int, second: int) -> float:
    """Either child may have been drawn around either side."""
    one = children[0]
    other = children[1]
    straight = _log_density_around(chain, first, one, False) + _log_density_around(chain, second, other, False)
    crossed = _log_density_around(chain, second, one, False) + _log_density_around(chain, first, other, False)
    return log_add(straight, crossed) - math.log(2)


@compiled
def split_by_cut(chain: Chain) -> float:
    parent = remove_random(chain)
    for axis in range(len(chain.scratch.cut)):
        chain.scratch.cut[axis] = chain.rng.standard_normal()
    first, second = _guess_children(chain, parent)
    if pick(chain, 2):
        first, second = second, first
    add_nothing(chain)
    for guess in (first, second):
        if _log_density_around(chain, guess, add_spare(chain), True) == REJECTED:
            return REJECTED
    log_target_ratio = build_and_score_added(chain)
    if log_target_ratio == REJECTED:
        return REJECTED
    children = at(chain.proposal.added, 0)
    log_choice = log_choice_odds(chain, children, 2)
    if log_choice == REJECTED:
        return REJECTED
    log_forward = _log_children_density(chain, children, first, second)
    log_reverse = log_choice + _log_density_around(chain, _guess_parent(chain, children), parent, False)
    return log_target_ratio + log_reverse - log_forward + _log_cut_odds(chain, _guess_cut(chain, parent, children))


@compiled
def merge_across_cut(chain: Chain) -> float:
    neighbour = draw_neighbour(chain, remove_random(chain))
    if neighbour == NOBODY:
        return NO_MOVE
    remove_also(chain, neighbour)
    children = at(chain.proposal.removed, 0)
    add_nothing(chain)
    parent = add_spare(chain)
    log_parent_density = _log_density_around(chain, _guess_parent(chain, children), parent, True)
    if log_parent_density == REJECTED:
        return REJECTED
    log_target_ratio = build_and_score_added(chain)
    if log_target_ratio == REJECTED:
        return REJECTED
    guessed = _guess_cut(chain, parent, children)
    for axis in range(len(chain.scratch.cut)):
        chain.scratch.cut[axis] = guessed[axis] + chain.moves.cut_deviation * chain.rng.standard_normal()
    log_cut_odds = _log_cut_odds(chain, guessed)
    first, second = _guess_children(chain, parent)
    log_forward = log_choice_odds(chain, children, 2) + log_parent_density
    log_reverse = _log_children_density(chain, children, first, second)
    return log_target_ratio + log_reverse - log_forward - log_cut_odds
