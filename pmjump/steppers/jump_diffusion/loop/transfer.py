"""Reading a scene from PyMC's point, and writing it back."""

import math

from pmjump.distributions.scene.layout import HEADER_SIZE
from pmjump.steppers._numba.jit import compiled
from pmjump.steppers._numba.struct import at
from pmjump.steppers.jump_diffusion.loop.calls import Pointer, call, copy, pick, request
from pmjump.steppers.jump_diffusion.loop.density import (
    describe,
    lift,
    log_count_prior,
    marks_of,
    score_pairs,
    score_whole,
    set_marks,
)
from pmjump.steppers.jump_diffusion.loop.field import rebuild_field, render
from pmjump.steppers.jump_diffusion.loop.neighbours import rebuild
from pmjump.steppers.jump_diffusion.loop.state import (
    DATA_WEIGHT,
    FINISHED,
    GROW_DYNAMIC,
    IMPOSSIBLE,
    JACOBIAN,
    JACOBIAN_WEIGHT,
    OUTSIDE_PRIOR,
    PRIOR,
    PRIOR_WEIGHT,
    WEIGHTED,
    Chain,
)

# A mark that rounds to the end of its interval has an infinite coordinate.
_EDGE_COORDINATE = 36.0
# A summary that never changes would have no R-hat, and NumPy would warn of 0 / 0.
_DITHER = 1e-9


@compiled
def _slots(chain: Chain) -> Pointer:
    return at(chain.point, chain.offset + (HEADER_SIZE if chain.is_scene else 0))


@compiled
def _follow_other_variables(chain: Chain) -> None:
    while chain.prepare:
        point = at(chain.point, 0)
        room = len(chain.dynamic)
        length = call(chain, chain.prepare, point, point, (0, 0), at(chain.dynamic, 0), room)
        if length <= room or not request(chain, GROW_DYNAMIC, length):
            break
    for pool in range(len(chain.pools)):
        if chain.pools[pool, 4]:
            chain.pools[pool, 3] = chain.pools[pool, 2]


@compiled
def _read_object(chain: Chain, marks: Pointer) -> None:
    member = chain.count
    set_marks(chain, member, marks)
    coordinates = at(chain.coordinates, member)
    for coordinate in range(chain.free):
        if math.isinf(coordinates[coordinate]):
            coordinates[coordinate] = math.copysign(_EDGE_COORDINATE, coordinates[coordinate])
    describe(chain, member)
    valid = math.isfinite(chain.facts[member, PRIOR]) and (chain.field.term == 0 or render(chain, member))
    if not valid and chain.status == FINISHED:
        chain.status = OUTSIDE_PRIOR
    chain.count += 1


@compiled
def load(chain: Chain) -> None:
    """Evaluate the whole scene afresh, since other variables may have changed."""
    _follow_other_variables(chain)
    for member in range(len(chain.order)):
        chain.order[member] = chain.place[member] = member
    chain.count = 0
    for slot in range(chain.capacity):
        marks = at(_slots(chain), slot * chain.width)
        if chain.status == FINISHED and not math.isnan(marks[0]):
            _read_object(chain, marks)
    if chain.status == FINISHED and not math.isfinite(log_count_prior(chain, chain.count)):
        chain.status = OUTSIDE_PRIOR
    if chain.status != FINISHED:
        return
    data = 0.0
    if chain.pair:
        rebuild(chain, chain.grid)
        lift(chain, 1)
        for member in range(chain.count):
            chain.lifted[0] = member
            data += 0.5 * score_pairs(chain, at(chain.lifted, 0), 1)
    lift(chain, 0)
    if chain.field.term:
        rebuild(chain, chain.field.grid)
        data += rebuild_field(chain)
    if chain.whole:
        chain.whole_now = score_whole(chain, at(chain.lifted, 0), 0, 0)
    total = chain.weights[DATA_WEIGHT] * (data + chain.whole_now)
    total += chain.weights[PRIOR_WEIGHT] * log_count_prior(chain, chain.count)
    for member in range(chain.count):
        total += chain.facts[member, WEIGHTED]
    chain.weighted_density = total
    chain.impossible = total < 1e-20 * IMPOSSIBLE


@compiled
def account(chain: Chain) -> None:
    """Recover the model's own log density from the running, weighted one."""
    prior = log_count_prior(chain, chain.count)
    jacobian = 0.0
    weights = chain.weights
    for position in range(chain.count):
        facts = at(chain.facts, chain.order[position])
        prior += facts[PRIOR] - facts[JACOBIAN]
        jacobian += facts[JACOBIAN]
    weighted_data = chain.weighted_density - weights[PRIOR_WEIGHT] * prior - weights[JACOBIAN_WEIGHT] * jacobian
    chain.log_data = weighted_data / weights[DATA_WEIGHT]
    chain.log_density = (
        chain.dynamic[chain.constant_at] + prior + chain.log_data + (0.0 if chain.is_scene else jacobian)
    )


@compiled
def _write_header(chain: Chain) -> None:
    header = at(chain.point, chain.offset)
    dither = _DITHER * chain.rng.random()
    header[0] = chain.count + dither
    header[1] = chain.log_density + dither
    for entry in range(2, HEADER_SIZE):
        header[entry] = math.nan
    for watched in range(len(chain.watched) if chain.count else 0):
        least = math.inf
        mean = 0.0
        greatest = -math.inf
        for position in range(chain.count):
            value = marks_of(chain, chain.order[position])[chain.watched[watched]]
            least = min(least, value)
            mean = mean + value / chain.count
            greatest = max(greatest, value)
        header[2 + 3 * watched] = least
        header[3 + 3 * watched] = mean
        header[4 + 3 * watched] = greatest


@compiled
def store(chain: Chain) -> None:
    """Write the objects to random slots, so that a slot says nothing about its object."""
    slots = _slots(chain)
    for entry in range(chain.capacity * chain.width):
        slots[entry] = math.nan
    for position in range(chain.count):
        slot = at(slots, pick(chain, chain.capacity) * chain.width)
        while not math.isnan(slot[0]):
            slot = at(slots, pick(chain, chain.capacity) * chain.width)
        copy(slot, marks_of(chain, chain.order[position]), chain.width)
    if chain.is_scene:
        _write_header(chain)
