"""The model's log density, a few objects at a time.

A move names the objects that it removes, and scores what might stand in their place. Two scores under one
removal differ by exactly the change in the model's log density. Nothing changes until `commit`.
"""

import math

from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.batch import count_in, score_counts
from pmjump.steppers.jump_diffusion.loop.boxes import boxes_meet, enter, is_removed, leave, list_meeting
from pmjump.steppers.jump_diffusion.loop.calls import FIXED_SHAPE, call, result_of
from pmjump.steppers.jump_diffusion.loop.codes import (
    BOX,
    BOX_SIZE,
    DATA_POWER,
    GRADIENT,
    IMPOSSIBLE,
    PRIOR_POWER,
    VALUE,
    WEIGHTED,
)
from pmjump.steppers.jump_diffusion.loop.counts import log_count_weight
from pmjump.steppers.jump_diffusion.loop.state import Chain, Scene
from pmjump.steppers.jump_diffusion.loop.terms.kinds import differentiate_trial, keep_trial, make_term, try_terms
from pmjump.steppers.jump_diffusion.loop.transfer import marks_of
from pmjump.steppers.jump_diffusion.loop.vectors import Floats, Ids, add_scaled, clear, copy

_NOTHING_SCORED = -1
# What a graph of all objects does cannot be seen from here. This guess at its work for each object and number of data
# was fitted to change points and mixtures.
_WORK_OF_AN_OBJECT = 25.0
_WORK_OF_A_DATUM = 0.1
_WORK_OF_A_PAIR = 3.0


@compiled
def _floored(log_density: float) -> float:
    return log_density if abs(log_density) < -IMPOSSIBLE else IMPOSSIBLE


@compiled
def coordinates_of(chain: Chain, member: int) -> Floats:
    return at(chain.scene.coordinates, member)


@compiled
def copy_coordinates(chain: Chain, member: int, source: int) -> None:
    copy(coordinates_of(chain, member), coordinates_of(chain, source), chain.space.dimension)


@compiled
def spare(chain: Chain, number: int) -> int:
    """One of the `SPARE_IDS` ids that are not in the scene."""
    return chain.scene.order[chain.scene.count + number]


@compiled
def fill_cache(chain: Chain, member: int) -> None:
    """Evaluate what an object's coordinates imply on their own."""
    cache = at(chain.scene.cache, member)
    _, room = chain.scene.cache.shape
    call(
        chain,
        chain.functions.single,
        coordinates_of(chain, member),
        at(chain.target.powers, 0),
        FIXED_SHAPE,
        cache,
        room,
    )
    cache[WEIGHTED] = _floored(cache[WEIGHTED])
    if chain.functions.pair:
        copy(at(chain.scene.windows.boxes, member), at(cache, BOX), BOX_SIZE)


@compiled
def build(chain: Chain, member: int) -> bool:
    """Make an object from the coordinates stored under its id; return whether it has any density."""
    chain.scored.size = _NOTHING_SCORED
    coordinates = coordinates_of(chain, member)
    for coordinate in range(chain.space.dimension):
        if not math.isfinite(coordinates[coordinate]):
            return False
    fill_cache(chain, member)
    return chain.scene.cache[member, WEIGHTED] > IMPOSSIBLE and (chain.functions.term == 0 or make_term(chain, member))


@compiled
def build_displaced(chain: Chain, member: int, origin: int, displacement: Floats) -> bool:
    space = chain.space
    coordinates = coordinates_of(chain, member)
    copy_coordinates(chain, member, origin)
    add_scaled(coordinates, 1.0, displacement, space.continuous)
    for position in range(len(space.periodic)):
        coordinate = space.periodic[position]
        coordinates[coordinate] = (coordinates[coordinate] + math.pi) % (2 * math.pi) - math.pi
    return build(chain, member)


@compiled
def set_marks(chain: Chain, member: int, marks: Floats) -> None:
    """Store under an id the coordinates of these marks."""
    coordinates = coordinates_of(chain, member)
    if chain.functions.unconstrain:
        # A mark on an atom of its prior does not say how far past it its coordinate lay.
        excesses = at(chain.scratch.excesses, 0)
        for coordinate in range(len(chain.scratch.excesses)):
            excesses[coordinate] = chain.rng.standard_exponential()
        call(chain, chain.functions.unconstrain, marks, excesses, FIXED_SHAPE, coordinates, chain.space.dimension)
    else:
        copy(coordinates, marks, chain.space.dimension)


@compiled
def remove_nothing(chain: Chain) -> None:
    chain.proposal.removed_size = 0
    chain.scored.size = _NOTHING_SCORED


@compiled
def remove_also(chain: Chain, member: int) -> None:
    proposal = chain.proposal
    proposal.removed[proposal.removed_size] = member
    proposal.removed_size += 1
    chain.scored.size = _NOTHING_SCORED


@compiled
def remove_only(chain: Chain, member: int) -> None:
    remove_nothing(chain)
    remove_also(chain, member)


@compiled
def _interact(chain: Chain, one: int, other: int, gradient: Floats) -> float:
    result = result_of(chain, chain.functions.pair, marks_of(chain, one), marks_of(chain, other))
    add_scaled(gradient, 1.0, at(result, GRADIENT), chain.space.width)
    return _floored(result[VALUE])


@compiled
def _gather_kept_marks(chain: Chain, rows: int) -> int:
    """Put those of the objects that are not removed after so many rows of `all_marks`; return its rows then."""
    width = chain.space.width
    for position in range(chain.scene.count):
        member = chain.scene.order[position]
        if not is_removed(chain, member):
            copy(at(chain.scratch.all_marks, rows), marks_of(chain, member), width)
            rows += 1
    return rows


@compiled
def _interact_with_all(chain: Chain, member: int) -> float:
    rows = _gather_kept_marks(chain, 0)
    others = at(chain.scratch.all_marks, 0)
    result = at(chain.scratch.result, 0)
    call(chain, chain.functions.pairs_at_once, others, marks_of(chain, member), (rows, 0), result, 1)
    chain.effort.work += rows * _WORK_OF_A_PAIR
    return _floored(result[VALUE])


@compiled
def score_pairs(chain: Chain, members: Ids, size: int) -> float:
    windows = chain.scene.windows
    total = 0.0
    for position in range(size):
        member = members[position]
        gradient = at(chain.scored.mark_gradient, position)
        if chain.functions.pairs_at_once:
            total += _interact_with_all(chain, member)
        else:
            for neighbour in range(list_meeting(chain, windows, member)):
                total += _interact(chain, member, chain.scratch.neighbours[neighbour], gradient)
        for other in range(size):
            if other != position and boxes_meet(at(windows.boxes, member), at(windows.boxes, members[other])):
                total += 0.5 * _interact(chain, member, members[other], gradient)
    return total


@compiled
def score_whole(chain: Chain, members: Ids, size: int, movable: int) -> float:
    """Evaluate the terms that are not local, on all objects."""
    scratch = chain.scratch
    width = chain.space.width
    for position in range(size):
        copy(at(scratch.all_marks, position), marks_of(chain, members[position]), width)
    rows = _gather_kept_marks(chain, size)
    function = chain.functions.whole_gradient if movable else chain.functions.whole
    marks = at(scratch.all_marks, 0)
    result = at(scratch.result, 0)
    call(chain, function, marks, marks, (rows, 0), result, len(scratch.result))
    chain.effort.work += (rows + 4) * (_WORK_OF_AN_OBJECT + _WORK_OF_A_DATUM * len(chain.target.static))
    add_scaled(at(chain.scored.mark_gradient, 0), 1.0, at(result, GRADIENT), movable * width)
    return _floored(result[VALUE])


@compiled
def _is_zero(vector: Floats, size: int) -> bool:
    for entry in range(size):  # noqa: SIM110
        if vector[entry] != 0:
            return False
    return True


@compiled
def _gather_gradient(chain: Chain, members: Ids, movable: int) -> None:
    """Each object's own gradient, plus that of the terms that were differentiated by its marks."""
    space = chain.space
    for position in range(movable):
        member = members[position]
        gradient = at(chain.scored.gradient, position * space.continuous)
        copy(gradient, at(marks_of(chain, member), space.width), space.continuous)
        by_marks = at(chain.scored.mark_gradient, position)
        if chain.functions.coordinate_gradient and not _is_zero(by_marks, space.width):
            by_coordinates = result_of(
                chain, chain.functions.coordinate_gradient, coordinates_of(chain, member), by_marks
            )
            add_scaled(gradient, chain.target.powers[DATA_POWER], by_coordinates, space.continuous)


@compiled
def _score_local(chain: Chain, members: Ids, size: int) -> float:
    powers = chain.target.powers
    total = log_count_weight(chain, chain.scene.count - chain.proposal.removed_size + size)
    for position in range(size):
        total += chain.scene.cache[members[position], WEIGHTED]
    if len(chain.batch.counts):
        total += powers[PRIOR_POWER] * score_counts(chain, at(chain.proposal.removed, 0), members, size)
    if chain.functions.coordinate_gradient:
        clear(at(chain.scored.mark_gradient, 0), size * chain.space.width)
    if chain.functions.pair:
        total += powers[DATA_POWER] * score_pairs(chain, members, size)
    return total


@compiled
def score_unchanged(chain: Chain) -> float:
    """The score of leaving the removed objects where they are."""
    local = _score_local(chain, at(chain.proposal.removed, 0), chain.proposal.removed_size)
    return local + chain.target.powers[DATA_POWER] * chain.scene.whole


@compiled
def score(chain: Chain, members: Ids, size: int, movable: int) -> float:
    """The score of `members` in place of the removed objects, with derivatives by the first `movable`."""
    scored = chain.scored
    local = _score_local(chain, members, size)
    log_likelihood = 0.0
    if chain.functions.whole:
        scored.whole = score_whole(chain, members, size, movable)
        log_likelihood += scored.whole
    if chain.functions.term:
        chain.signal.wants_slopes = movable
        log_likelihood += try_terms(chain, members, size)
        if movable:
            differentiate_trial(chain, members, movable)
    _gather_gradient(chain, members, movable)
    copy(at(scored.members, 0), members, size)
    scored.size = size
    return local + chain.target.powers[DATA_POWER] * log_likelihood


@compiled
def _was_scored_last(chain: Chain, members: Ids, size: int) -> bool:
    if chain.scored.size != size:
        return False
    for position in range(size):  # noqa: SIM110
        if chain.scored.members[position] != members[position]:
            return False
    return True


@compiled
def _move_to(scene: Scene, member: int, position: int) -> None:
    displaced = scene.order[position]
    vacated = scene.place[member]
    scene.order[position] = member
    scene.order[vacated] = displaced
    scene.place[member] = position
    scene.place[displaced] = vacated


@compiled
def commit(chain: Chain) -> None:
    """Replace the removed objects by the added ones."""
    scene = chain.scene
    proposal = chain.proposal
    has_pairs = chain.functions.pair != 0
    has_signal = chain.functions.term != 0
    added = at(proposal.added, 0)
    if not _was_scored_last(chain, added, proposal.added_size):
        score(chain, added, proposal.added_size, 0)
    if has_signal:
        keep_trial(chain)
    scene.whole = chain.scored.whole
    scene.weighted_density += proposal.gain
    if len(chain.batch.counts):
        count_in(chain, at(proposal.removed, 0), proposal.removed_size, -1)
        count_in(chain, added, proposal.added_size, 1)
    for position in range(proposal.removed_size):
        member = proposal.removed[position]
        scene.count -= 1
        _move_to(scene, member, scene.count)
        if has_pairs:
            leave(scene.windows, member)
        if has_signal:
            leave(chain.signal.spans, member)
    for position in range(proposal.added_size):
        member = added[position]
        _move_to(scene, member, scene.count)
        scene.count += 1
        if has_pairs:
            enter(scene.windows, member)
        if has_signal:
            enter(chain.signal.spans, member)
