"""Moves that keep the count. Each returns its log acceptance ratio, or NO_MOVE."""

import math

from pmjump.steppers._numba.jit import compiled
from pmjump.steppers._numba.struct import at
from pmjump.steppers.jump_diffusion.loop.calls import Pointer, clear, copy, pick
from pmjump.steppers.jump_diffusion.loop.density import build, build_displaced, lift, score, score_lifted, spare
from pmjump.steppers.jump_diffusion.loop.field import measure_extent, most_alike, still_partners
from pmjump.steppers.jump_diffusion.loop.gaussian import distance_back, draw, fit, learned_precision, log_way_back
from pmjump.steppers.jump_diffusion.loop.state import (
    DATA_WEIGHT,
    FIRST_NUDGE_STEP,
    GROUP_LANGEVIN,
    LANGEVIN,
    WALK,
    Chain,
    Gaussian,
)

NO_MOVE = math.inf
REJECTED = -math.inf


@compiled
def lift_one(chain: Chain) -> int:
    """Lift a uniformly chosen object."""
    chain.lifted[0] = chain.order[pick(chain, chain.count)]
    lift(chain, 1)
    return chain.lifted[0]


@compiled
def add_displaced(chain: Chain, origins: Pointer, size: int) -> bool:
    """Propose copies of `origins`, moved by `chain.displacement`."""
    chain.added_size = size
    for position in range(size):
        chain.added[position] = spare(chain, position)
        displacement = at(chain.displacement, position * chain.free)
        if not build_displaced(chain, chain.added[position], origins[position], displacement):
            return False
    return True


@compiled
def judge_added(chain: Chain, size: int) -> float:
    """Build `chain.added[:size]` from their coordinates, and return what they gain over the lifted objects."""
    chain.added_size = size
    for position in range(size):
        if not build(chain, chain.added[position]):
            return REJECTED
    current = score_lifted(chain)
    chain.gain = score(chain, at(chain.added, 0), size, 0) - current
    return chain.gain


@compiled
def fit_trusted(chain: Chain, members: Pointer, size: int, gaussian: Gaussian) -> None:
    """`fit`, with the Newton step shortened to the range in which the objects' terms are nearly linear."""
    fit(chain, members, size, gaussian)
    if not gaussian.dense or gaussian.decrement < 10 * gaussian.size:
        return
    excess = 1.0
    newton = at(gaussian.newton, 0)
    for position in range(size):
        extent = measure_extent(chain, members[position])
        for coordinate in range(chain.free):
            excess = max(excess, 1.5 * abs(newton[position * chain.free + coordinate]) / extent[coordinate])
    for row in range(gaussian.size):
        newton[row] /= excess


@compiled
def draw_step(chain: Chain, kind: int) -> float:
    """The share of the Newton step to take: jittered, so that objects unlike the rest move too."""
    step = math.exp(chain.log_steps[kind])
    if chain.adjusted:
        jitter = chain.rng.random()
        step *= 1.0 if jitter > 0.2 else (5 * jitter) ** 3 + 1e-9
    return min(step, 1.0)


@compiled
def langevin_step(chain: Chain, members: Pointer, size: int, step: float) -> float:
    """Propose from `chain.forward`, fitted at `members`; return log q(back) - log q(there).

    This is equation 30 preconditioned, with the variance that is exact for a Gaussian target. The
    proposal's score is left in `chain.gain`.
    """
    variance = step * (2 - step)
    there = draw(chain, chain.forward, at(chain.forward.newton, 0), step, variance)
    if not add_displaced(chain, members, size):
        return REJECTED
    chain.gain = score(chain, at(chain.added, 0), size, size)
    fit_trusted(chain, at(chain.added, 0), size, chain.reverse)
    return log_way_back(chain, there, distance_back(chain, chain.reverse, at(chain.reverse.newton, 0), step, variance))


@compiled
def _note_standing(chain: Chain, member: int) -> None:
    if chain.tuning:
        log = chain.standing
        row = at(log.rows, log.written % len(log.rows))
        log.written += 1
        copy(row, at(chain.coordinates, member), chain.dimension)
        copy(at(row, chain.dimension), at(chain.gradient, 0), chain.free)


@compiled
def langevin(chain: Chain, in_group: bool) -> float:
    """Diffuse one object, alone or together with those that overlap it most."""
    focus = lift_one(chain)
    lifted = at(chain.lifted, 0)
    size = 1
    wanted = 0
    if in_group:
        wanted = 1 + pick(chain, chain.largest_group - 1)
        size += most_alike(chain, focus, lifted, 0, wanted)
        if size == 1:
            return NO_MOVE
        for position in range(1, size):
            lifted[position] = chain.partners[position - 1]
        lift(chain, size)
    current = score(chain, lifted, size, size)
    _note_standing(chain, focus)
    fit_trusted(chain, lifted, size, chain.forward)
    chain.tuned_step = GROUP_LANGEVIN if in_group else LANGEVIN
    log_proposal_ratio = langevin_step(chain, lifted, size, draw_step(chain, chain.tuned_step))
    if log_proposal_ratio == REJECTED:
        return REJECTED
    if in_group and not still_partners(chain, chain.added[0], at(chain.added, 1), size - 1, wanted):
        chain.tuned_step = -1
        return REJECTED
    chain.gain -= current
    return chain.gain + log_proposal_ratio


@compiled
def walk(chain: Chain, one_coordinate: bool) -> float:
    """A symmetric random walk of one object, in all its continuous coordinates or in one."""
    member = lift_one(chain)
    rng = chain.rng
    displacement = at(chain.displacement, 0)
    if one_coordinate:
        coordinate = pick(chain, chain.free)
        chain.tuned_step = FIRST_NUDGE_STEP + coordinate
        clear(displacement, chain.free)
        # A random scale serves objects that are known to very different precision.
        scale = math.exp(chain.log_steps[chain.tuned_step] + rng.standard_normal())
        displacement[coordinate] = scale * rng.standard_normal() / math.sqrt(chain.weights[DATA_WEIGHT])
    else:
        chain.tuned_step = WALK
        learned_precision(chain, member, displacement)
        for coordinate in range(chain.free):
            displacement[coordinate] = rng.standard_normal() / math.sqrt(displacement[coordinate])
            displacement[coordinate] *= math.exp(chain.log_steps[WALK])
        _note_standing(chain, member)
    if not add_displaced(chain, at(chain.lifted, 0), 1):
        return REJECTED
    current = score_lifted(chain)
    chain.gain = score(chain, at(chain.added, 0), 1, 0) - current
    return chain.gain
