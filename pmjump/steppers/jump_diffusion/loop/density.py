"""The model's log density, a few objects at a time.

A move lifts some objects out of the scene, and scores what might stand in their place. Two scores under
one lift differ by exactly the change in the model's log density.
"""

import math

from pmjump.steppers._numba.jit import compiled
from pmjump.steppers._numba.struct import at
from pmjump.steppers.jump_diffusion.loop.calls import Pointer, add_scaled, call, call_for_output, clear, copy
from pmjump.steppers.jump_diffusion.loop.field import differentiate_trial, keep_trial, render, try_field
from pmjump.steppers.jump_diffusion.loop.neighbours import boxes_meet, enter, is_lifted, leave, near
from pmjump.steppers.jump_diffusion.loop.state import BOX, DATA_WEIGHT, IMPOSSIBLE, MARKS, PRIOR_WEIGHT, WEIGHTED, Chain

_NOTHING_SCORED = -1


@compiled
def floored(log_density: float) -> float:
    return log_density if abs(log_density) < -IMPOSSIBLE else IMPOSSIBLE


@compiled
def log_count_prior(chain: Chain, count: int) -> float:
    return chain.dynamic[chain.constant_at + 1 + count]


@compiled
def marks_of(chain: Chain, member: int) -> Pointer:
    return at(at(chain.facts, member), MARKS)


@compiled
def spare(chain: Chain, position: int) -> int:
    return chain.order[chain.count + position]


@compiled
def describe(chain: Chain, member: int) -> None:
    """Evaluate what an object's coordinates imply on their own."""
    facts = at(chain.facts, member)
    weights = at(chain.weights, 0)
    call(chain, chain.single, at(chain.coordinates, member), weights, (0, 0), facts, chain.facts.shape[1])
    facts[WEIGHTED] = floored(facts[WEIGHTED])
    if chain.pair:
        copy(at(chain.grid.boxes, member), at(facts, BOX), 4)


@compiled
def build(chain: Chain, member: int) -> bool:
    """Make an object from the coordinates stored under its id; return whether it has any density."""
    chain.scored_size = _NOTHING_SCORED
    coordinates = at(chain.coordinates, member)
    for coordinate in range(chain.dimension):
        if not math.isfinite(coordinates[coordinate]):
            return False
    describe(chain, member)
    return chain.facts[member, WEIGHTED] > IMPOSSIBLE and (chain.field.term == 0 or render(chain, member))


@compiled
def build_displaced(chain: Chain, member: int, origin: int, displacement: Pointer) -> bool:
    coordinates = at(chain.coordinates, member)
    copy(coordinates, at(chain.coordinates, origin), chain.dimension)
    add_scaled(coordinates, 1.0, displacement, chain.free)
    for position in range(len(chain.periodic)):
        coordinate = chain.periodic[position]
        coordinates[coordinate] = (coordinates[coordinate] + math.pi) % (2 * math.pi) - math.pi
    return build(chain, member)


@compiled
def set_marks(chain: Chain, member: int, marks: Pointer) -> None:
    coordinates = at(chain.coordinates, member)
    if chain.unconstrain:
        call(chain, chain.unconstrain, marks, marks, (0, 0), coordinates, chain.dimension)
    else:
        copy(coordinates, marks, chain.dimension)


@compiled
def lift(chain: Chain, size: int) -> None:
    """Lift `chain.lifted[:size]`."""
    chain.lifted_size = size
    chain.scored_size = _NOTHING_SCORED


@compiled
def _interact(chain: Chain, one: int, other: int, gradient: Pointer) -> float:
    result = call_for_output(chain, chain.pair, marks_of(chain, one), marks_of(chain, other))
    add_scaled(gradient, 1.0, at(result, 1), chain.width)
    return floored(result[0])


@compiled
def score_pairs(chain: Chain, members: Pointer, size: int) -> float:
    grid = chain.grid
    total = 0.0
    for position in range(size):
        member = members[position]
        gradient = at(chain.mark_gradient, position)
        for neighbour in range(near(chain, grid, member)):
            total += _interact(chain, member, grid.found[neighbour], gradient)
        for other in range(size):
            if other != position and boxes_meet(at(grid.boxes, member), at(grid.boxes, members[other])):
                total += 0.5 * _interact(chain, member, members[other], gradient)
    return total


@compiled
def score_whole(chain: Chain, members: Pointer, size: int, movable: int) -> float:
    """Evaluate the terms that are not local, on all objects."""
    rows = 0
    for position in range(size + chain.count):
        member = members[position] if position < size else chain.order[position - size]
        if position < size or not is_lifted(chain, member):
            copy(at(chain.objects, rows), marks_of(chain, member), chain.width)
            rows += 1
    piece = chain.whole_gradient if movable else chain.whole
    objects = at(chain.objects, 0)
    output = at(chain.output, 0)
    call(chain, piece, objects, objects, (rows, 0), output, len(chain.output))
    add_scaled(at(chain.mark_gradient, 0), 1.0, at(output, 1), movable * chain.width)
    return floored(output[0])


@compiled
def _gather_gradient(chain: Chain, members: Pointer, movable: int) -> None:
    for position in range(movable):
        member = members[position]
        gradient = at(chain.gradient, position * chain.free)
        copy(gradient, at(marks_of(chain, member), chain.width), chain.free)
        by_marks = at(chain.mark_gradient, position)
        any_force = False
        for entry in range(chain.width if chain.pull else 0):
            any_force |= by_marks[entry] != 0
        if any_force:
            pulled = call_for_output(chain, chain.pull, at(chain.coordinates, member), by_marks)
            add_scaled(gradient, chain.weights[DATA_WEIGHT], pulled, chain.free)


@compiled
def _score_local(chain: Chain, members: Pointer, size: int) -> float:
    total = chain.weights[PRIOR_WEIGHT] * log_count_prior(chain, chain.count - chain.lifted_size + size)
    for position in range(size):
        total += chain.facts[members[position], WEIGHTED]
    if chain.pull:
        clear(at(chain.mark_gradient, 0), size * chain.width)
    if chain.pair:
        total += chain.weights[DATA_WEIGHT] * score_pairs(chain, members, size)
    return total


@compiled
def score_lifted(chain: Chain) -> float:
    """The score of leaving things as they are."""
    return _score_local(chain, at(chain.lifted, 0), chain.lifted_size) + chain.weights[DATA_WEIGHT] * chain.whole_now


@compiled
def score(chain: Chain, members: Pointer, size: int, movable: int) -> float:
    """The score of `members` in place of the lifted objects, with derivatives by the first `movable`."""
    total = _score_local(chain, members, size)
    data = 0.0
    if chain.whole:
        data = chain.whole_trial = score_whole(chain, members, size, movable)
    if chain.field.term:
        data += try_field(chain, members, size)
        if movable:
            differentiate_trial(chain, members, movable)
    _gather_gradient(chain, members, movable)
    for position in range(size):
        chain.scored[position] = members[position]
    chain.scored_size = size
    return total + chain.weights[DATA_WEIGHT] * data


@compiled
def _move_to(chain: Chain, member: int, position: int) -> None:
    displaced = chain.order[position]
    vacated = chain.place[member]
    chain.order[position] = member
    chain.order[vacated] = displaced
    chain.place[member] = position
    chain.place[displaced] = vacated


@compiled
def settle(chain: Chain) -> None:
    """Replace the lifted objects by the added ones."""
    field = chain.field
    added = at(chain.added, 0)
    scored_last = chain.scored_size == chain.added_size
    for position in range(chain.added_size):
        scored_last &= chain.scored[position] == added[position]
    if not scored_last:
        score(chain, added, chain.added_size, 0)
    if field.term:
        keep_trial(field)
    chain.whole_now = chain.whole_trial
    chain.weighted_density += chain.gain
    for position in range(chain.lifted_size):
        chain.count -= 1
        _move_to(chain, chain.lifted[position], chain.count)
        if chain.pair:
            leave(chain.grid, chain.lifted[position])
        if field.term:
            leave(field.grid, chain.lifted[position])
    for position in range(chain.added_size):
        _move_to(chain, added[position], chain.count)
        chain.count += 1
        if chain.pair:
            enter(chain.grid, added[position])
        if field.term:
            enter(field.grid, added[position])
