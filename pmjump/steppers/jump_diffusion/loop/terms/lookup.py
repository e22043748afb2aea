"""Points that each take the value of their nearest object, under a likelihood that acts point by point.

An object's patch is its distance from every point, and then its value. A move compares those distances with the nearest
so far, and asks the likelihood only about the stretch of points whose owner changes.
"""

import math

from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.boxes import high, is_removed, low
from pmjump.steppers.jump_diffusion.loop.calls import result_of
from pmjump.steppers.jump_diffusion.loop.codes import BOX_SIZE, COLUMN, NOBODY, OUT_OF_REACH, TERM, VALUE
from pmjump.steppers.jump_diffusion.loop.state import Chain
from pmjump.steppers.jump_diffusion.loop.terms.patches import layer_of
from pmjump.steppers.jump_diffusion.loop.terms.pointwise import keep_trial, respond
from pmjump.steppers.jump_diffusion.loop.vectors import Ids, clear, copy


@compiled
def _claim(chain: Chain, member: int, start: int, stop: int) -> None:
    """Give an object the trial's points in this stretch to which it is nearest."""
    distances = at(layer_of(chain.signal, member, TERM), start)
    nearest = at(chain.lookup.trial_distance, start)
    owner = at(chain.lookup.trial_owner, start)
    for point in range(stop - start):
        is_nearer = distances[point] < nearest[point]
        nearest[point] = distances[point] if is_nearer else nearest[point]
        owner[point] = member if is_nearer else owner[point]


@compiled
def _reassign(chain: Chain, start: int, stop: int) -> None:
    """Give the trial's points in this stretch to the objects that stay."""
    for point in range(start, stop):
        chain.lookup.trial_distance[point] = OUT_OF_REACH
        chain.lookup.trial_owner[point] = NOBODY
    for position in range(chain.scene.count):
        if not is_removed(chain, chain.scene.order[position]):
            _claim(chain, chain.scene.order[position], start, stop)


@compiled
def _reassign_orphans(chain: Chain, start: int, stop: int) -> None:
    """Each run of points whose owner is removed."""
    point = start
    while point < stop:
        first = point
        while point < stop and is_removed(chain, chain.lookup.owner[point]):
            point += 1
        if point > first:
            _reassign(chain, first, point)
        point += 1


@compiled
def _changed_stretch(chain: Chain, members: Ids, size: int) -> tuple[int, int]:
    points = len(chain.lookup.owner)
    owner = at(chain.lookup.owner, 0)
    nearest = at(chain.lookup.distance, 0)
    start = points
    last = -1
    for position in range(chain.proposal.removed_size):
        member = chain.proposal.removed[position]
        for point in range(points):
            start = min(start, point if owner[point] == member else points)
            last = max(last, point if owner[point] == member else -1)
    for position in range(size):
        distances = layer_of(chain.signal, members[position], TERM)
        for point in range(points):
            start = min(start, point if distances[point] < nearest[point] else points)
            last = max(last, point if distances[point] < nearest[point] else -1)
    return start, max(start, last + 1)


@compiled
def _judge_stretch(chain: Chain, start: int, stop: int) -> float:
    signal = chain.signal
    copy(at(signal.trial_span, 0), at(signal.frame, 0), BOX_SIZE)
    signal.trial_span[2 * COLUMN] = start
    signal.trial_span[2 * COLUMN + 1] = stop
    for point in range(start, stop):
        owner = chain.lookup.trial_owner[point]
        value = chain.lookup.default if owner == NOBODY else layer_of(signal, owner, TERM + 1)[VALUE]
        signal.trial[point - start] = value
    return respond(chain) if stop > start else 0.0


@compiled
def try_terms(chain: Chain, members: Ids, size: int) -> float:
    lookup = chain.lookup
    start, stop = _changed_stretch(chain, members, size)
    copy(at(lookup.trial_owner, start), at(lookup.owner, start), stop - start)
    copy(at(lookup.trial_distance, start), at(lookup.distance, start), stop - start)
    _reassign_orphans(chain, start, stop)
    for position in range(size):
        _claim(chain, members[position], start, stop)
    return _judge_stretch(chain, start, stop)


@compiled
def keep_owners(chain: Chain) -> None:
    lookup = chain.lookup
    span = at(chain.signal.trial_span, 0)
    start = int(low(span, COLUMN))
    points = int(high(span, COLUMN)) - start
    copy(at(lookup.owner, start), at(lookup.trial_owner, start), points)
    copy(at(lookup.distance, start), at(lookup.trial_distance, start), points)


@compiled
def rebuild(chain: Chain) -> float:
    signal = chain.signal
    points = len(signal.total)
    nothing = at(signal.frame, 0)
    has_default = chain.functions.shared != 0
    chain.lookup.default = (
        result_of(chain, chain.functions.shared, nothing, nothing)[VALUE] if has_default else math.nan
    )
    clear(at(signal.log_likelihood, 0), points)
    _reassign(chain, 0, points)
    log_likelihood = _judge_stretch(chain, 0, points)
    keep_owners(chain)
    keep_trial(signal)
    return log_likelihood
