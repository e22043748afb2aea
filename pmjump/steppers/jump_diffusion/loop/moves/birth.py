"""Births and deaths.

With w(y) the change in density on adding y, over the density of proposing y, a birth is accepted with
min(1, w) and a death with min(1, 1 / w). Multiple tries and refinement replace w by an estimate of its
mean, in both directions alike.
"""

import math

from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.calls import result_of, take_from_pool
from pmjump.steppers.jump_diffusion.loop.codes import GUIDE_POOL, LANGEVIN, PRIOR, PRIOR_POOL, VALUE
from pmjump.steppers.jump_diffusion.loop.counts import may_have
from pmjump.steppers.jump_diffusion.loop.density import (
    build,
    coordinates_of,
    copy_coordinates,
    remove_nothing,
    score,
    score_unchanged,
    set_marks,
    spare,
)
from pmjump.steppers.jump_diffusion.loop.gaussian import fit
from pmjump.steppers.jump_diffusion.loop.judging import is_learning
from pmjump.steppers.jump_diffusion.loop.moves.diffusion import draw_step, langevin_step
from pmjump.steppers.jump_diffusion.loop.moves.proposing import (
    NO_MOVE,
    REJECTED,
    add_nothing,
    add_only,
    draft_row,
    remove_random,
)
from pmjump.steppers.jump_diffusion.loop.partition import draw_from_partition, log_partition_density
from pmjump.steppers.jump_diffusion.loop.state import Chain
from pmjump.steppers.jump_diffusion.loop.vectors import log_add

# Spare ids: two that take turns as the candidate that is kept and the next one, and the one that is refined.
_KEPT, _NEXT, _REFINED = range(3)


@compiled
def _draw_newborn(chain: Chain, member: int) -> bool:
    mixture = chain.moves.birth_mixture
    source = chain.rng.random()
    if source < mixture.learned:
        draw_from_partition(chain, chain.moves.births, coordinates_of(chain, member))
    else:
        pool = GUIDE_POOL if source < mixture.learned + mixture.guide else PRIOR_POOL
        set_marks(chain, member, take_from_pool(chain, pool))
    return build(chain, member)


@compiled
def _log_birth_density(chain: Chain, member: int) -> float:
    mixture = chain.moves.birth_mixture
    coordinates = coordinates_of(chain, member)
    total = -math.inf
    if mixture.learned:
        total = math.log(mixture.learned) + log_partition_density(chain, chain.moves.births, coordinates)
    if mixture.prior:
        total = log_add(total, math.log(mixture.prior) + chain.scene.cache[member, PRIOR])
    if mixture.guide:
        guided = result_of(chain, chain.functions.guide, coordinates, coordinates)[VALUE]
        if guided > -math.inf:
            total = log_add(total, math.log(mixture.guide) + guided)
    return total


@compiled
def _score_alone(chain: Chain, member: int, movable: int) -> float:
    chain.scratch.candidate[0] = member
    return score(chain, at(chain.scratch.candidate, 0), 1, movable)


@compiled
def _add_tries(chain: Chain, log_total: float, without: float, tries: int) -> float:
    """Add the weights of fresh candidates to `log_total`, and propose one in proportion to its weight."""
    kept = spare(chain, _KEPT)
    candidate = spare(chain, _NEXT)
    for _ in range(tries):
        if not _draw_newborn(chain, candidate):
            continue
        gain = _score_alone(chain, candidate, 0) - without
        log_weight = gain - _log_birth_density(chain, candidate)
        is_first = log_total == -math.inf
        log_total = log_add(log_total, log_weight)
        if is_first or chain.rng.random() < math.exp(log_weight - log_total):
            add_only(chain, candidate)
            chain.proposal.gain = gain
            kept, candidate = candidate, kept
    return log_total


@compiled
def _refine(chain: Chain, start: int, without: float, is_birth: bool) -> float:
    """Mumford's refinement as annealed importance sampling between q and the target; return log W.

    It proposes the object where the walk ends.
    """
    proposal = chain.proposal
    stages = chain.moves.refinements + 1
    refined = spare(chain, _REFINED)
    copy_coordinates(chain, refined, start)
    build(chain, refined)
    gain = _score_alone(chain, refined, 1) - without
    alone = at(chain.scratch.candidate, 0)
    fit(chain, alone, 1, proposal.forward)
    log_density = _log_birth_density(chain, refined)
    log_weight = (gain - log_density) / stages
    for stage in range(1, stages):
        power = (stage if is_birth else stages - stage) / stages
        proposed, log_proposal_ratio = langevin_step(chain, alone, 1, draw_step(chain, LANGEVIN))
        if log_proposal_ratio > REJECTED:
            moved = proposal.added[0]
            new_gain = proposed - without
            new_log_density = _log_birth_density(chain, moved)
            log_target_ratio = power * (new_gain - gain) + (1 - power) * (new_log_density - log_density)
            if -chain.rng.standard_exponential() < log_target_ratio + log_proposal_ratio:
                copy_coordinates(chain, refined, moved)
                build(chain, refined)
                gain = new_gain
                log_density = new_log_density
                proposal.forward, proposal.reverse = proposal.reverse, proposal.forward
        log_weight += (gain - log_density) / stages
    add_only(chain, refined)
    proposal.gain = gain
    return log_weight


@compiled
def birth(chain: Chain) -> float:
    if not may_have(chain, chain.scene.count + 1):
        return NO_MOVE
    remove_nothing(chain)
    without = score_unchanged(chain)
    log_total = _add_tries(chain, -math.inf, without, chain.moves.tries)
    if log_total == REJECTED:
        return REJECTED
    if chain.moves.refinements:
        log_total = _refine(chain, chain.proposal.added[0], without, True)
    if is_learning(chain):
        draft_row(chain, chain.adaptation.born, chain.proposal.added[0])
    return log_total - math.log(chain.moves.tries)


@compiled
def death(chain: Chain) -> float:
    if not may_have(chain, chain.scene.count - 1):
        return NO_MOVE
    victim = remove_random(chain)
    unchanged = score_unchanged(chain)
    without = score(chain, at(chain.proposal.added, 0), 0, 0)
    if chain.moves.refinements:
        log_total = _refine(chain, victim, without, False)
    else:
        log_weight = unchanged - without - _log_birth_density(chain, victim)
        log_total = _add_tries(chain, log_weight, without, chain.moves.tries - 1)
    add_nothing(chain)
    chain.proposal.gain = without - unchanged
    if is_learning(chain):
        draft_row(chain, chain.adaptation.born, victim)
    return math.log(chain.moves.tries) - log_total
