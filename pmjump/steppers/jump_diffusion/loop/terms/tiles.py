"""Normal data that each take the level of their nearest object, in any space, with the levels integrated out.

An object's patch is its distance from every point. A move lists the points whose owner it changes, and weighs again
only the cells that gain or lose any. The levels are drawn exactly when the loop stops.
"""

import math

from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.boxes import is_removed
from pmjump.steppers.jump_diffusion.loop.calls import FIXED_SHAPE, call
from pmjump.steppers.jump_diffusion.loop.codes import AT_CENTRE, DATA_POWER, IMPOSSIBLE, NOBODY, RUNNING_SUMS, TERM
from pmjump.steppers.jump_diffusion.loop.levels import draw_level_given, log_evidence_given
from pmjump.steppers.jump_diffusion.loop.state import Chain, Tiles
from pmjump.steppers.jump_diffusion.loop.terms.patches import layer_of
from pmjump.steppers.jump_diffusion.loop.transfer import marks_of
from pmjump.steppers.jump_diffusion.loop.vectors import Ids, holds

# Any cell but the first of a line has the levels' prior.
_A_CELL = 1
_WEIGHT, _SCORE, _EVIDENCE = range(3)
_WORK_OF_A_POINT = 0.6
_WORK_OF_A_DISTANCE = 0.7
_WORK_OF_A_CELL = 40.0


@compiled
def _touch(tiles: Tiles, member: int, is_new: bool) -> None:
    """List a cell among the trial's, with the sums that it starts from."""
    if not holds(at(tiles.touched, 0), tiles.touched_size, member):
        tiles.touched[tiles.touched_size] = member
        tiles.touched_size += 1
        for entry in (_WEIGHT, _SCORE):
            tiles.trial_sums[member, entry] = 0.0 if is_new else tiles.sums[member, entry]


@compiled
def _list_changed_points(chain: Chain, members: Ids, size: int) -> None:
    tiles = chain.tiles
    points = len(chain.lookup.owner)
    owner = at(chain.lookup.owner, 0)
    nearest = at(chain.lookup.distance, 0)
    changed = at(tiles.changed, 0)
    for point in range(points):
        changed[point] = 0
    for position in range(chain.proposal.removed_size):
        member = chain.proposal.removed[position]
        for point in range(points):
            changed[point] |= owner[point] == member
    for position in range(size):
        distances = layer_of(chain.signal, members[position], TERM)
        for point in range(points):
            changed[point] |= distances[point] < nearest[point]
    # The flags become a list in place, without a branch.
    listed = 0
    for point in range(points):
        is_changed = changed[point]
        changed[listed] = point
        listed += is_changed
    tiles.changed_size = listed
    chain.effort.work += _WORK_OF_A_POINT * points


@compiled
def _claim(chain: Chain, member: int) -> None:
    """Give an object the changed points to which it is nearest so far."""
    distances = layer_of(chain.signal, member, TERM)
    changed = at(chain.tiles.changed, 0)
    nearest = at(chain.lookup.trial_distance, 0)
    owner = at(chain.lookup.trial_owner, 0)
    for entry in range(chain.tiles.changed_size):
        distance = distances[changed[entry]]
        owner[entry] = member if distance < nearest[entry] else owner[entry]
        nearest[entry] = min(distance, nearest[entry])
    chain.effort.work += _WORK_OF_A_DISTANCE * chain.tiles.changed_size


@compiled
def _reassign(chain: Chain, members: Ids, size: int, asks_others: bool) -> None:
    for entry in range(chain.tiles.changed_size):
        chain.lookup.trial_distance[entry] = math.inf
        chain.lookup.trial_owner[entry] = members[0] if size else NOBODY
    for position in range(size):
        _claim(chain, members[position])
    for position in range(chain.scene.count if asks_others else 0):
        if not is_removed(chain, chain.scene.order[position]):
            _claim(chain, chain.scene.order[position])


@compiled
def _add_point(chain: Chain, member: int, point: int, sign: float) -> None:
    for entry in (_WEIGHT, _SCORE):
        chain.tiles.trial_sums[member, entry] += sign * chain.cells.sums[RUNNING_SUMS + 2 * point + entry]


@compiled
def _weigh(chain: Chain, member: int) -> float:
    sums = at(chain.tiles.trial_sums, member)
    if sums[_WEIGHT] < chain.tiles.least_weight:
        # What is left when all points have gone is rounding.
        sums[_WEIGHT] = 0.0
        sums[_SCORE] = 0.0
    sums[_EVIDENCE] = log_evidence_given(chain, _A_CELL, sums[_WEIGHT], sums[_SCORE])
    chain.effort.work += _WORK_OF_A_CELL
    return sums[_EVIDENCE]


@compiled
def try_terms(chain: Chain, members: Ids, size: int) -> float:
    tiles = chain.tiles
    _list_changed_points(chain, members, size)
    _reassign(chain, members, size, chain.proposal.removed_size > 0)
    tiles.touched_size = 0
    for position in range(size):
        _touch(tiles, members[position], True)
    for entry in range(tiles.changed_size):
        point = tiles.changed[entry]
        before = chain.lookup.owner[point]
        after = chain.lookup.trial_owner[entry]
        if after == NOBODY:
            return IMPOSSIBLE
        if not is_removed(chain, before):
            _touch(tiles, before, False)
            _add_point(chain, before, point, -1.0)
        _touch(tiles, after, False)
        _add_point(chain, after, point, 1.0)
    gain = 0.0
    for position in range(chain.proposal.removed_size):
        gain -= tiles.sums[chain.proposal.removed[position], _EVIDENCE]
    for position in range(tiles.touched_size):
        member = tiles.touched[position]
        gain += _weigh(chain, member) - (0.0 if position < size else tiles.sums[member, _EVIDENCE])
    # The power acts inside the integral, and the caller applies it again.
    return gain / chain.target.powers[DATA_POWER]


@compiled
def keep_trial(chain: Chain) -> None:
    tiles = chain.tiles
    for entry in range(tiles.changed_size):
        chain.lookup.owner[tiles.changed[entry]] = chain.lookup.trial_owner[entry]
        chain.lookup.distance[tiles.changed[entry]] = chain.lookup.trial_distance[entry]
    for position in range(tiles.touched_size):
        for entry in (_WEIGHT, _SCORE, _EVIDENCE):
            tiles.sums[tiles.touched[position], entry] = tiles.trial_sums[tiles.touched[position], entry]


@compiled
def rebuild(chain: Chain) -> float:
    tiles = chain.tiles
    scene = chain.scene
    of_points = at(chain.cells.sums, 0)
    call(chain, chain.functions.shared, of_points, of_points, FIXED_SHAPE, of_points, len(chain.cells.sums))
    if scene.count == 0:
        return IMPOSSIBLE
    tiles.changed_size = len(chain.lookup.owner)
    tiles.least_weight = math.inf
    for point in range(tiles.changed_size):
        tiles.changed[point] = point
        weight = of_points[RUNNING_SUMS + 2 * point + _WEIGHT]
        tiles.least_weight = min(tiles.least_weight, 0.5 * weight if weight > 0 else math.inf)
    _reassign(chain, at(scene.order, 0), scene.count, False)
    tiles.touched_size = 0
    for position in range(scene.count):
        _touch(tiles, scene.order[position], True)
    for point in range(tiles.changed_size):
        _add_point(chain, chain.lookup.trial_owner[point], point, 1.0)
    total = 0.0
    for position in range(scene.count):
        total += _weigh(chain, scene.order[position])
    keep_trial(chain)
    return total / chain.target.powers[DATA_POWER] if math.isfinite(total + of_points[AT_CENTRE]) else IMPOSSIBLE


@compiled
def draw_levels(chain: Chain) -> tuple[float, float]:
    """Return their log prior, and what the running log likelihood lacks at them."""
    log_prior = 0.0
    log_likelihood = chain.cells.sums[AT_CENTRE]
    for position in range(chain.scene.count):
        member = chain.scene.order[position]
        sums = at(chain.tiles.sums, member)
        level, of_prior, of_likelihood = draw_level_given(chain, _A_CELL, sums[_WEIGHT], sums[_SCORE])
        marks_of(chain, member)[chain.cells.level_mark] = level
        log_prior += of_prior
        log_likelihood += of_likelihood - sums[_EVIDENCE] / chain.target.powers[DATA_POWER]
    return log_prior, log_likelihood
