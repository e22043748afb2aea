"""The loop itself: choose a move, let it propose, and accept or reject."""

import math

from pmjump.ops._numba.jit import compiled, entry
from pmjump.steppers.jump_diffusion.loop.codes import (
    BIRTH,
    CUSTOM,
    DEATH,
    FINISHED,
    FULL,
    GROUP_LANGEVIN,
    IMPOSSIBLE,
    LANGEVIN,
    MERGE,
    NO_STEP,
    NUDGE,
    RETYPE,
    SPLIT,
    WALK,
)
from pmjump.steppers.jump_diffusion.loop.density import commit, may_have
from pmjump.steppers.jump_diffusion.loop.moves.birth import birth, death
from pmjump.steppers.jump_diffusion.loop.moves.custom import custom_jump
from pmjump.steppers.jump_diffusion.loop.moves.cutting import merge_across_cut, split_by_cut
from pmjump.steppers.jump_diffusion.loop.moves.diffusion import langevin, nudge, walk
from pmjump.steppers.jump_diffusion.loop.moves.halving import merge_halves, split_in_halves
from pmjump.steppers.jump_diffusion.loop.moves.proposing import NO_MOVE
from pmjump.steppers.jump_diffusion.loop.moves.refit import merge_and_refit, split_and_refit
from pmjump.steppers.jump_diffusion.loop.moves.retype import retype
from pmjump.steppers.jump_diffusion.loop.state import Chain
from pmjump.steppers.jump_diffusion.loop.transfer import load, store

# Robbins and Monro's steps shrink as this power of their number.
_ADAPTATION_DECAY = 0.6
# Unadjusted Langevin accepts any log ratio above this, and so every proposal that has any density.
_LEAST_UNADJUSTED = 1e-80 * IMPOSSIBLE


@compiled
def _propose(chain: Chain, move: int) -> float:
    count = chain.scene.count
    if move >= CUSTOM:
        return custom_jump(chain, move - CUSTOM)
    if move == BIRTH:
        return birth(chain)
    if count == 0:
        return NO_MOVE
    if move in (LANGEVIN, GROUP_LANGEVIN):
        return langevin(chain, move == GROUP_LANGEVIN)
    if move == WALK:
        return walk(chain)
    if move == NUDGE:
        return nudge(chain)
    if move == RETYPE:
        return retype(chain)
    if move == DEATH:
        return death(chain)
    if not may_have(chain, count + 1 if move == SPLIT else count - 1):
        return NO_MOVE
    if chain.functions.divide:
        return split_by_cut(chain) if move == SPLIT else merge_across_cut(chain)
    if chain.moves.largest_group > 1:
        return split_and_refit(chain) if move == SPLIT else merge_and_refit(chain)
    return split_in_halves(chain) if move == SPLIT else merge_halves(chain)


@compiled
def _adapt_step(chain: Chain, log_ratio: float) -> None:
    adaptation = chain.adaptation
    log_steps = chain.moves.log_steps
    step = chain.proposal.step
    if step == NO_STEP or adaptation.target_acceptance[step] == 0:
        return
    adaptation.step_updates[step] += 1
    chance = math.exp(min(log_ratio, 0.0)) if log_ratio > -math.inf else 0.0
    rate = (2 + adaptation.step_updates[step]) ** -_ADAPTATION_DECAY
    log_steps[step] += rate * (chance - adaptation.target_acceptance[step])
    if step in (LANGEVIN, GROUP_LANGEVIN):
        log_steps[step] = min(log_steps[step], 0.0)


@compiled
def _keep_drafted_row(chain: Chain, move: int) -> None:
    if move in (BIRTH, DEATH):
        chain.adaptation.born.written += 1
    if move in (SPLIT, MERGE) and chain.moves.largest_group > 1 and not chain.functions.divide:
        chain.adaptation.split_off.written += 1


@compiled
def _is_accepted(chain: Chain, move: int, log_ratio: float) -> bool:
    proposal = chain.proposal
    is_accepted = log_ratio >= 0 or -chain.rng.standard_exponential() < log_ratio
    if not chain.moves.is_adjusted and move in (LANGEVIN, GROUP_LANGEVIN):
        return log_ratio > _LEAST_UNADJUSTED
    if is_accepted and chain.scene.count - proposal.removed_size + proposal.added_size > chain.storage.capacity:
        if chain.adaptation.stops_when_full:
            chain.status = FULL
        return False
    return is_accepted


@compiled
def _attempt(chain: Chain, first: int, stop: int) -> None:
    """Make one of the moves from `first` to before `stop`, chosen by their odds."""
    odds = chain.moves.cumulative_odds
    choice = odds[first] + (odds[stop] - odds[first]) * chain.rng.random()
    move = first
    while move < stop and odds[move + 1] <= choice:
        move += 1
    if move == stop:
        return
    chain.proposal.step = NO_STEP
    log_ratio = _propose(chain, move)
    if log_ratio == NO_MOVE or chain.status != FINISHED:
        return
    log_ratio += chain.moves.ratio_errors[move]
    chain.tally.proposed[move] += 1
    if chain.adaptation.is_tuning:
        _adapt_step(chain, log_ratio)
    if _is_accepted(chain, move, log_ratio):
        chain.tally.accepted[move] += 1
        chain.tally.imbalance[move] += log_ratio / (1 + abs(log_ratio))
        if chain.adaptation.is_tuning:
            _keep_drafted_row(chain, move)
        commit(chain)


@compiled
def _poisson(chain: Chain, mean: float) -> int:
    events = 0
    clock = chain.rng.standard_exponential()
    while clock < mean:
        events += 1
        clock += chain.rng.standard_exponential()
    return events


@compiled
def _attempt_several(chain: Chain, attempts: int, first: int, stop: int) -> None:
    for _ in range(attempts):
        if chain.status != FINISHED:
            return
        _attempt(chain, first, stop)


@entry
def run_moves(chain: Chain, moves: int) -> int:
    """Read the scene from the point, make `moves` moves, and write it back. Returns the status.

    With `jumps_per_sweep`, a move is a sweep of diffusion and then the jumps that a Poisson clock of that
    rate calls for meanwhile. The count is fixed within a sweep, so its length may follow the count.
    """
    chain.status = FINISHED
    kinds = len(chain.tally.proposed)
    load(chain)
    if chain.moves.jumps_per_sweep:
        for _ in range(moves):
            jumps = _poisson(chain, chain.moves.jumps_per_sweep)
            _attempt_several(chain, chain.scene.count, LANGEVIN, RETYPE)
            _attempt_several(chain, jumps, RETYPE, kinds)
    else:
        _attempt_several(chain, moves, LANGEVIN, kinds)
    if chain.status == FINISHED:
        store(chain)
    return chain.status
