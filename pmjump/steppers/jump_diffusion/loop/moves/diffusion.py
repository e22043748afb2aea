"""Moves of continuous coordinates, each its own reverse."""

import math

from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.calls import pick
from pmjump.steppers.jump_diffusion.loop.codes import (
    DATA_POWER,
    FIRST_NUDGE_STEP,
    GROUP_LANGEVIN,
    LANGEVIN,
    NO_STEP,
    WALK,
)
from pmjump.steppers.jump_diffusion.loop.density import remove_also, score
from pmjump.steppers.jump_diffusion.loop.gaussian import draw_displacement, fit, learned_precision, log_way_back
from pmjump.steppers.jump_diffusion.loop.judging import is_learning
from pmjump.steppers.jump_diffusion.loop.moves.proposing import (
    NO_MOVE,
    REJECTED,
    add_displaced,
    draft_row,
    remove_random,
    score_added,
)
from pmjump.steppers.jump_diffusion.loop.partners import most_alike, still_partners
from pmjump.steppers.jump_diffusion.loop.state import Chain
from pmjump.steppers.jump_diffusion.loop.vectors import Ids, clear, copy

# The share of Langevin steps that are shortened at random, so that objects unlike the rest move too.
_SHORTENED_SHARE = 0.2


@compiled
def draw_step(chain: Chain, kind: int) -> float:
    """The share of the Newton step to take."""
    step = math.exp(chain.moves.log_steps[kind])
    if chain.adaptation.is_heated_copy:
        # The step was tuned on the cold rung, and may be far too short here.
        step **= min(1.0, 2 * chain.rng.random())
    if chain.moves.is_adjusted:
        jitter = chain.rng.random()
        if jitter <= _SHORTENED_SHARE:
            step *= (jitter / _SHORTENED_SHARE) ** 3 + 1e-9
    return min(step, 1.0)


@compiled
def draw_partner_count(chain: Chain) -> int:
    return 1 + pick(chain, chain.moves.largest_group - 1)


@compiled
def langevin_step(chain: Chain, members: Ids, size: int, step: float) -> tuple[float, float]:
    """Propose from `forward`, fitted at `members`; return the proposal's score, and log q(back) - log q(there).

    This is equation 30 preconditioned, with the variance that is exact for a Gaussian target.
    """
    proposal = chain.proposal
    variance = step * (2 - step)
    distance = draw_displacement(chain, proposal.forward, at(proposal.forward.newton, 0), step, variance)
    if not add_displaced(chain, members, size):
        return REJECTED, REJECTED
    added = at(proposal.added, 0)
    proposed = score(chain, added, size, size)
    fit(chain, added, size, proposal.reverse)
    return proposed, log_way_back(chain, distance, at(proposal.reverse.newton, 0), step, variance)


@compiled
def _note_diffused(chain: Chain, member: int) -> None:
    if is_learning(chain):
        history = chain.adaptation.diffused
        row = draft_row(chain, history, member)
        copy(at(row, chain.space.dimension), at(chain.scored.gradient, 0), chain.space.continuous)
        history.written += 1


@compiled
def langevin(chain: Chain, in_group: bool) -> float:
    """Diffuse one object, alone or together with those that overlap it most."""
    proposal = chain.proposal
    focus = remove_random(chain)
    removed = at(proposal.removed, 0)
    wanted = 0
    partners = 0
    if in_group:
        wanted = draw_partner_count(chain)
        partners = most_alike(chain, focus, removed, 0, wanted)
        if partners == 0:
            return NO_MOVE
        for position in range(partners):
            remove_also(chain, chain.scratch.partners[position])
    size = proposal.removed_size
    unchanged = score(chain, removed, size, size)
    _note_diffused(chain, focus)
    fit(chain, removed, size, proposal.forward)
    proposal.step = GROUP_LANGEVIN if in_group else LANGEVIN
    proposed, log_proposal_ratio = langevin_step(chain, removed, size, draw_step(chain, proposal.step))
    if log_proposal_ratio == REJECTED:
        return REJECTED
    if in_group and not still_partners(chain, proposal.added[0], at(proposal.added, 1), partners, wanted):
        # That is no fault of the step's size.
        proposal.step = NO_STEP
        return REJECTED
    proposal.gain = proposed - unchanged
    return proposal.gain + log_proposal_ratio


@compiled
def _judge_displaced(chain: Chain) -> float:
    return score_added(chain) if add_displaced(chain, at(chain.proposal.removed, 0), 1) else REJECTED


@compiled
def walk(chain: Chain) -> float:
    """A symmetric random walk of one object. Its metric is constant, since it is learned without gradients."""
    member = remove_random(chain)
    displacement = at(chain.proposal.displacement, 0)
    precision = at(chain.scratch.precision, 0)
    chain.proposal.step = WALK
    step = math.exp(chain.moves.log_steps[WALK])
    learned_precision(chain, member, precision)
    for coordinate in range(chain.space.continuous):
        displacement[coordinate] = chain.rng.standard_normal() / math.sqrt(precision[coordinate]) * step
    _note_diffused(chain, member)
    return _judge_displaced(chain)


@compiled
def nudge(chain: Chain) -> float:
    """A symmetric random walk of one coordinate of one object."""
    remove_random(chain)
    proposal = chain.proposal
    coordinate = pick(chain, chain.space.continuous)
    proposal.step = FIRST_NUDGE_STEP + coordinate
    # A random scale serves objects that are known to very different precision.
    cold = math.exp(chain.moves.log_steps[proposal.step])
    heated = min(cold / math.sqrt(chain.target.powers[DATA_POWER]), max(cold, chain.space.spread[coordinate]))
    scale = heated * math.exp(chain.rng.standard_normal())
    clear(at(proposal.displacement, 0), chain.space.continuous)
    proposal.displacement[coordinate] = scale * chain.rng.standard_normal()
    return _judge_displaced(chain)
