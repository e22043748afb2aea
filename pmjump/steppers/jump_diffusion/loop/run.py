"""The loop itself: choose a move, let it propose, and accept or reject."""

import math

from pmjump.steppers._numba.jit import compiled, entry
from pmjump.steppers.jump_diffusion.loop.density import settle
from pmjump.steppers.jump_diffusion.loop.moves.birth import birth, death, may_have
from pmjump.steppers.jump_diffusion.loop.moves.custom import custom_jump
from pmjump.steppers.jump_diffusion.loop.moves.cutting import merge_at_seam, split_by_cut
from pmjump.steppers.jump_diffusion.loop.moves.diffusion import NO_MOVE, langevin, walk
from pmjump.steppers.jump_diffusion.loop.moves.halving import merge_halves, split_in_halves
from pmjump.steppers.jump_diffusion.loop.moves.refit import merge_and_refit, retype, split_and_refit
from pmjump.steppers.jump_diffusion.loop.state import (
    BIRTH,
    CUSTOM,
    DEATH,
    FINISHED,
    FULL,
    GROUP_LANGEVIN,
    MERGE,
    NUDGE,
    RETYPE,
    SPLIT,
    Chain,
)
from pmjump.steppers.jump_diffusion.loop.transfer import account, load, store


@compiled
def _propose(chain: Chain, move: int) -> float:
    if move >= CUSTOM:
        return custom_jump(chain, move - CUSTOM)
    if move == BIRTH:
        return birth(chain)
    if chain.count == 0:
        return NO_MOVE
    if move <= GROUP_LANGEVIN:
        return langevin(chain, move == GROUP_LANGEVIN)
    if move <= NUDGE:
        return walk(chain, move == NUDGE)
    if move == RETYPE:
        return retype(chain)
    if move == DEATH:
        return death(chain)
    if not may_have(chain, chain.count + (1 if move == SPLIT else -1)):
        return NO_MOVE
    if chain.divide:
        return split_by_cut(chain) if move == SPLIT else merge_at_seam(chain)
    if chain.largest_group > 1:
        return split_and_refit(chain) if move == SPLIT else merge_and_refit(chain)
    return split_in_halves(chain) if move == SPLIT else merge_halves(chain)


@compiled
def _learn(chain: Chain, move: int, log_ratio: float, accepted: bool) -> None:
    step = chain.tuned_step
    if step >= 0 and chain.step_targets[step]:
        chain.step_updates[step] += 1
        chance = math.exp(min(log_ratio, 0.0)) if log_ratio > -math.inf else 0.0
        chain.log_steps[step] += (chance - chain.step_targets[step]) / (2 + chain.step_updates[step]) ** 0.6
        if step <= GROUP_LANGEVIN:
            chain.log_steps[step] = min(chain.log_steps[step], 0.0)
    if accepted and BIRTH <= move <= DEATH:
        chain.born.written += 1
    if accepted and SPLIT <= move <= MERGE and chain.largest_group > 1:
        chain.split_off.written += 1


@compiled
def _attempt(chain: Chain, first: int, stop: int) -> None:
    """Make one of the moves `first` to `stop`, chosen by their odds."""
    odds = chain.cumulative_odds
    move = first
    choice = odds[first] + (odds[stop] - odds[first]) * chain.rng.random()
    while move < stop and odds[move + 1] <= choice:
        move += 1
    chain.tuned_step = -1
    log_ratio = _propose(chain, move) if move < stop else NO_MOVE
    if log_ratio == NO_MOVE or chain.status != FINISHED:
        return
    log_ratio += chain.log_bias[move]
    accepted = log_ratio >= 0 or -chain.rng.standard_exponential() < log_ratio
    if not chain.adjusted and move <= GROUP_LANGEVIN:
        accepted = log_ratio > -1e20
    if accepted and chain.count - chain.lifted_size + chain.added_size > chain.capacity:
        accepted = False
        chain.status = FULL if chain.stop_when_full else FINISHED
    chain.proposed[move] += 1
    chain.accepted[move] += accepted
    if chain.tuning:
        _learn(chain, move, log_ratio, accepted)
    if accepted:
        settle(chain)


@entry
def visit(chain: Chain, moves: int) -> int:
    """Read the scene from the point, make `moves` moves, and write it back. Returns the status.

    With `jumps_per_sweep`, a move is a sweep of diffusion and then the jumps that a Poisson clock of that
    rate calls for meanwhile. The count is fixed within a sweep, so its length may follow the count.
    """
    chain.status = FINISHED
    kinds = len(chain.proposed)
    load(chain)
    for _ in range(moves):
        diffusions = 0
        jumps = 1
        first_jump = 0
        if chain.jumps_per_sweep:
            diffusions = chain.count
            jumps = 0
            first_jump = RETYPE
            clock = chain.rng.standard_exponential()
            while clock < chain.jumps_per_sweep:
                jumps = jumps + 1
                clock = clock + chain.rng.standard_exponential()
        for attempt in range(diffusions + jumps):
            if chain.status != FINISHED:
                return chain.status
            _attempt(chain, 0 if attempt < diffusions else first_jump, RETYPE if attempt < diffusions else kinds)
    if chain.status == FINISHED:
        account(chain)
        store(chain)
    return chain.status
