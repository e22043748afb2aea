"""Births and deaths.

With w(y) the change in density on adding y, over the density of proposing y, a birth is accepted with
min(1, w) and a death with min(1, 1 / w). Multiple tries and refinement replace w by an estimate of its
mean, in both directions alike.
"""

import math

from pmjump.steppers._numba.jit import compiled
from pmjump.steppers._numba.struct import at
from pmjump.steppers.jump_diffusion.loop.calls import call_for_output, copy, take_from_pool
from pmjump.steppers.jump_diffusion.loop.density import (
    build,
    lift,
    log_count_prior,
    score,
    score_lifted,
    set_marks,
    spare,
)
from pmjump.steppers.jump_diffusion.loop.moves.diffusion import (
    NO_MOVE,
    REJECTED,
    draw_step,
    fit_trusted,
    langevin_step,
    lift_one,
)
from pmjump.steppers.jump_diffusion.loop.state import GUIDE_POOL, LANGEVIN, PRIOR, PRIOR_POOL, Chain, Log
from pmjump.steppers.jump_diffusion.loop.tree import draw_from_tree, log_tree_density


@compiled
def log_add(one: float, other: float) -> float:
    larger = max(one, other)
    smaller = min(one, other)
    return larger + math.log1p(math.exp(smaller - larger)) if smaller > -math.inf else larger


@compiled
def may_have(chain: Chain, count: int) -> bool:
    return 0 <= count <= chain.capacity + 1 and log_count_prior(chain, count) > -math.inf


@compiled
def note_jump(chain: Chain, log: Log, member: int) -> None:
    """Write the log's next row, which counts only if the loop accepts the jump."""
    if chain.tuning:
        copy(at(log.rows, log.written % len(log.rows)), at(chain.coordinates, member), chain.dimension)


@compiled
def _draw_newborn(chain: Chain, member: int) -> bool:
    source = chain.rng.random()
    if source < chain.tree_share:
        draw_from_tree(chain, chain.births, at(chain.coordinates, member))
    else:
        pool = GUIDE_POOL if source < chain.tree_share + chain.guide_share else PRIOR_POOL
        set_marks(chain, member, take_from_pool(chain, pool))
    return build(chain, member)


@compiled
def _log_birth_density(chain: Chain, member: int) -> float:
    coordinates = at(chain.coordinates, member)
    total = -math.inf
    if chain.tree_share:
        total = math.log(chain.tree_share) + log_tree_density(chain, chain.births, coordinates)
    if chain.prior_share:
        total = log_add(total, math.log(chain.prior_share) + chain.facts[member, PRIOR])
    if chain.guide_share:
        guided = call_for_output(chain, chain.guide, coordinates, coordinates)[0]
        total = log_add(total, math.log(chain.guide_share) + guided) if guided > -math.inf else total
    return total


@compiled
def _score_alone(chain: Chain, member: int, movable: int) -> float:
    chain.trial_ids[0] = member
    return score(chain, at(chain.trial_ids, 0), 1, movable)


@compiled
def _add_tries(chain: Chain, log_total: float, without: float, tries: int) -> float:
    """Add the weights of fresh candidates to `log_total`, keeping one in proportion to its weight."""
    kept = 0
    for _ in range(tries):
        candidate = spare(chain, 1 - kept)
        if _draw_newborn(chain, candidate):
            gain = _score_alone(chain, candidate, 0) - without
            log_weight = gain - _log_birth_density(chain, candidate)
            is_first = log_total == -math.inf
            log_total = log_add(log_total, log_weight)
            if is_first or chain.rng.random() < math.exp(log_weight - log_total):
                kept = 1 - kept
                chain.added[0] = candidate
                chain.gain = gain
    return log_total


@compiled
def _refine(chain: Chain, start: int, without: float, upwards: bool) -> float:
    """Mumford's refinement as annealed importance sampling between q and the target; return log W.

    The object where the walk ends is left in `chain.added`, and its gain in `chain.gain`.
    """
    walker = at(chain.trial_ids, 0)
    stages = chain.refinements + 1
    walker[0] = spare(chain, 2)
    copy(at(chain.coordinates, walker[0]), at(chain.coordinates, start), chain.dimension)
    build(chain, walker[0])
    gain = score(chain, walker, 1, 1) - without
    fit_trusted(chain, walker, 1, chain.forward)
    log_proposal = _log_birth_density(chain, walker[0])
    log_weight = (gain - log_proposal) / stages
    for stage in range(1, stages):
        power = (stage if upwards else stages - stage) / stages
        log_way_back = langevin_step(chain, walker, 1, draw_step(chain, LANGEVIN))
        if log_way_back > REJECTED:
            new_gain = chain.gain - without
            new_proposal = _log_birth_density(chain, chain.added[0])
            log_ratio = power * (new_gain - gain) + (1 - power) * (new_proposal - log_proposal) + log_way_back
            if -chain.rng.standard_exponential() < log_ratio:
                copy(at(chain.coordinates, walker[0]), at(chain.coordinates, chain.added[0]), chain.dimension)
                build(chain, walker[0])
                gain = new_gain
                log_proposal = new_proposal
                chain.forward, chain.reverse = chain.reverse, chain.forward
        log_weight += (gain - log_proposal) / stages
    chain.added[0] = walker[0]
    chain.gain = gain
    return log_weight


@compiled
def birth(chain: Chain) -> float:
    if not may_have(chain, chain.count + 1):
        return NO_MOVE
    lift(chain, 0)
    without = score_lifted(chain)
    log_ratio = _add_tries(chain, -math.inf, without, chain.tries)
    if log_ratio == REJECTED:
        return REJECTED
    if chain.refinements:
        log_ratio = _refine(chain, chain.added[0], without, True)
    chain.added_size = 1
    log_ratio -= math.log(chain.tries)
    note_jump(chain, chain.born, chain.added[0])
    return log_ratio


@compiled
def death(chain: Chain) -> float:
    if not may_have(chain, chain.count - 1):
        return NO_MOVE
    victim = lift_one(chain)
    current = score_lifted(chain)
    without = score(chain, at(chain.added, 0), 0, 0)
    if chain.refinements:
        log_weight = _refine(chain, victim, without, False)
    else:
        log_weight = _add_tries(chain, current - without - _log_birth_density(chain, victim), without, chain.tries - 1)
    chain.added_size = 0
    chain.gain = without - current
    log_ratio = log_weight - math.log(chain.tries)
    note_jump(chain, chain.born, victim)
    return -log_ratio
