"""The loop itself: choose a move, let it propose, and accept or reject."""

import math

from pmjump.ops._numba.jit import compiled, entry
from pmjump.steppers.jump_diffusion.loop.codes import (
    BIRTH,
    CUSTOM,
    DEATH,
    FINISHED,
    GROUP_LANGEVIN,
    LANGEVIN,
    MAKE_MOVES,
    MERGE,
    NO_STEP,
    NOBODY,
    NUDGE,
    RELOCATE,
    RESCALE,
    RETYPE,
    SPLIT,
    SURVEY,
    WALK,
)
from pmjump.steppers.jump_diffusion.loop.counts import may_have
from pmjump.steppers.jump_diffusion.loop.density import commit
from pmjump.steppers.jump_diffusion.loop.judging import choose_move, is_accepted, is_learning
from pmjump.steppers.jump_diffusion.loop.loading import load, unload
from pmjump.steppers.jump_diffusion.loop.moves.birth import birth, death
from pmjump.steppers.jump_diffusion.loop.moves.custom import custom_jump
from pmjump.steppers.jump_diffusion.loop.moves.cutting import merge_across_cut, split_by_cut
from pmjump.steppers.jump_diffusion.loop.moves.diffusion import langevin, nudge, walk
from pmjump.steppers.jump_diffusion.loop.moves.halving import merge_halves, split_in_halves
from pmjump.steppers.jump_diffusion.loop.moves.proposing import NO_MOVE
from pmjump.steppers.jump_diffusion.loop.moves.refit import merge_and_refit, split_and_refit
from pmjump.steppers.jump_diffusion.loop.moves.relocation import relocate
from pmjump.steppers.jump_diffusion.loop.moves.rescaling import rescale, undo_rescaling
from pmjump.steppers.jump_diffusion.loop.moves.retype import retype
from pmjump.steppers.jump_diffusion.loop.moves.sharing import merge_weights, split_weight
from pmjump.steppers.jump_diffusion.loop.state import Chain
from pmjump.steppers.jump_diffusion.loop.survey import climb, survey

# Robbins and Monro's steps shrink as this power of their number.
_ADAPTATION_DECAY = 0.6
# What any move costs, and more for each coordinate, besides the calls and products that are counted where they happen.
_WORK_OF_A_MOVE = 120.0
_WORK_OF_A_COORDINATE = 50.0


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
    if move == RESCALE:
        return rescale(chain)
    if move == RELOCATE:
        return relocate(chain)
    if move == RETYPE:
        return retype(chain)
    if move == DEATH:
        return death(chain)
    if not may_have(chain, count + 1 if move == SPLIT else count - 1):
        return NO_MOVE
    if chain.functions.divide:
        return split_by_cut(chain) if move == SPLIT else merge_across_cut(chain)
    if chain.space.weight != NOBODY:
        return split_weight(chain) if move == SPLIT else merge_weights(chain)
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
def _refits(chain: Chain, move: int) -> bool:
    has_own_split = chain.functions.divide != 0 or chain.space.weight != NOBODY
    return move in (SPLIT, MERGE) and chain.moves.largest_group > 1 and not has_own_split


@compiled
def _keep_drafted_row(chain: Chain, move: int) -> None:
    if move in (BIRTH, DEATH):
        chain.adaptation.born.written += 1
    if _refits(chain, move):
        chain.adaptation.split_off.written += 1


@compiled
def _make(chain: Chain, move: int) -> bool:
    """Return whether it was accepted."""
    proposal = chain.proposal
    proposal.step = NO_STEP
    chain.signal.wants_derivatives = move in (LANGEVIN, GROUP_LANGEVIN) or _refits(chain, move)
    log_ratio = _propose(chain, move)
    if log_ratio == NO_MOVE or chain.status != FINISHED:
        return False
    if is_learning(chain):
        _adapt_step(chain, log_ratio)
    accepted = is_accepted(chain, move, log_ratio, chain.scene.count - proposal.removed_size + proposal.added_size)
    if move == RESCALE:
        if not accepted:
            undo_rescaling(chain)
    elif accepted:
        if is_learning(chain):
            _keep_drafted_row(chain, move)
        commit(chain)
    return accepted


@compiled
def _attempt(chain: Chain, first: int, stop: int) -> None:
    """Make one of the moves from `first` to before `stop`."""
    effort = chain.effort
    before = effort.work
    effort.moves += 1
    effort.work += _WORK_OF_A_MOVE + _WORK_OF_A_COORDINATE * chain.space.dimension
    move = choose_move(chain, first, stop)
    if move == stop:
        return
    accepted = _make(chain, move)
    if is_learning(chain):
        chain.adaptation.chosen[move] += 1
        chain.adaptation.accepted[move] += 1 if accepted else 0
        chain.adaptation.work[move] += effort.work - before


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


@compiled
def _make_moves(chain: Chain, moves: int) -> None:
    """With `jumps_per_sweep`, a move is a sweep of diffusion and then the jumps that a Poisson clock of that rate calls
    for meanwhile. The count is fixed within a sweep, so its length may follow the count."""
    kinds = len(chain.tally.proposed)
    if not chain.moves.jumps_per_sweep:
        _attempt_several(chain, moves, LANGEVIN, kinds)
        return
    for _ in range(moves):
        jumps = _poisson(chain, chain.moves.jumps_per_sweep)
        _attempt_several(chain, chain.scene.count, LANGEVIN, RETYPE)
        _attempt_several(chain, jumps, RETYPE, kinds)


@entry
def run_loop(chain: Chain, task: int, amount: int) -> int:
    """Read the scene from the point, do a task, and write the scene back. Returns the status.

    `amount` is the number of moves, or whether a climb may change the scene. The tasks share one entry, so that what
    they share is compiled once.
    """
    effort = chain.effort
    chain.status = FINISHED
    before = effort.work
    load(chain)
    effort.overhead += effort.work - before
    effort.runs += 1
    if chain.status != FINISHED:
        return chain.status
    if task == MAKE_MOVES:
        _make_moves(chain, amount)
    elif task == SURVEY:
        survey(chain)
    else:
        climb(chain, amount != 0)
    if chain.status == FINISHED:
        unload(chain)
    return chain.status
