"""Reading a scene from PyMC's point, and writing it back."""

import math

from pmjump.distributions.scene.layout import (
    COUNT_ENTRY,
    FIRST_SUMMARY_ENTRY,
    GREATEST,
    HEADER_SIZE,
    LEAST,
    LOG_DENSITY_ENTRY,
    MEAN,
    SUMMARIES_PER_MARK,
)
from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.boxes import rebuild
from pmjump.steppers.jump_diffusion.loop.calls import FIXED_SHAPE, call, pick, request
from pmjump.steppers.jump_diffusion.loop.codes import (
    DATA_POWER,
    FINISHED,
    FOLLOWS_POINT,
    GROW_DYNAMIC,
    IMPOSSIBLE,
    JACOBIAN,
    JACOBIAN_POWER,
    OUTSIDE_PRIOR,
    PRIOR,
    PRIOR_POWER,
    ROWS,
    USED,
    WEIGHTED,
)
from pmjump.steppers.jump_diffusion.loop.density import (
    coordinates_of,
    fill_cache,
    log_count_prior,
    marks_of,
    remove_nothing,
    remove_only,
    score_pairs,
    score_whole,
    set_marks,
)
from pmjump.steppers.jump_diffusion.loop.signal import rebuild_signal, render
from pmjump.steppers.jump_diffusion.loop.state import Chain
from pmjump.steppers.jump_diffusion.loop.vectors import Floats, copy

# A mark that rounds to the end of its interval has an infinite coordinate.
_EDGE_COORDINATE = 36.0
# A summary that never changes would have no R-hat, and NumPy would warn of 0 / 0.
_DITHER = 1e-9
# A density below this holds an impossible term, whatever its power.
_NEARLY_IMPOSSIBLE = 1e-20 * IMPOSSIBLE


@compiled
def _slot(chain: Chain, slot: int) -> Floats:
    storage = chain.storage
    start = storage.offset + HEADER_SIZE if storage.is_scene else storage.offset
    return at(storage.point, start + slot * chain.space.width)


@compiled
def _is_empty(slot: Floats) -> bool:
    return math.isnan(slot[0])


@compiled
def _follow_other_variables(chain: Chain) -> None:
    target = chain.target
    point = at(chain.storage.point, 0)
    while chain.functions.prepare:
        room = len(target.dynamic)
        needed = call(chain, chain.functions.prepare, point, point, FIXED_SHAPE, at(target.dynamic, 0), room)
        if needed <= room or not request(chain, GROW_DYNAMIC, needed):
            break
    for index in range(len(chain.pools.table)):
        pool = at(chain.pools.table, index)
        if pool[FOLLOWS_POINT]:
            pool[USED] = pool[ROWS]


@compiled
def _read_object(chain: Chain, marks: Floats) -> None:
    member = chain.scene.count
    set_marks(chain, member, marks)
    coordinates = coordinates_of(chain, member)
    for coordinate in range(chain.space.continuous):
        if math.isinf(coordinates[coordinate]):
            coordinates[coordinate] = math.copysign(_EDGE_COORDINATE, coordinates[coordinate])
    fill_cache(chain, member)
    is_valid = math.isfinite(chain.scene.cache[member, PRIOR]) and (chain.functions.term == 0 or render(chain, member))
    if not is_valid and chain.status == FINISHED:
        chain.status = OUTSIDE_PRIOR
    chain.scene.count += 1


@compiled
def _joint_terms(chain: Chain) -> float:
    """Evaluate all that is not a term of one object."""
    scene = chain.scene
    removed = at(chain.proposal.removed, 0)
    total = 0.0
    if chain.functions.pair:
        rebuild(chain, scene.windows)
        for member in range(scene.count):
            remove_only(chain, member)
            total += 0.5 * score_pairs(chain, removed, 1)
    remove_nothing(chain)
    if chain.functions.term:
        rebuild(chain, chain.signal.spans)
        total += rebuild_signal(chain)
    if chain.functions.whole:
        scene.whole = score_whole(chain, removed, 0, 0)
    return total + scene.whole


@compiled
def load(chain: Chain) -> None:
    """Evaluate the whole scene afresh, since other variables may have changed."""
    scene = chain.scene
    _follow_other_variables(chain)
    for member in range(len(scene.order)):
        scene.order[member] = member
        scene.place[member] = member
    scene.count = 0
    for slot in range(chain.storage.capacity):
        marks = _slot(chain, slot)
        if chain.status == FINISHED and not _is_empty(marks):
            _read_object(chain, marks)
    if chain.status == FINISHED and not math.isfinite(log_count_prior(chain, scene.count)):
        chain.status = OUTSIDE_PRIOR
    if chain.status != FINISHED:
        return
    powers = chain.target.powers
    total = powers[DATA_POWER] * _joint_terms(chain)
    total += powers[PRIOR_POWER] * log_count_prior(chain, scene.count)
    for member in range(scene.count):
        total += scene.cache[member, WEIGHTED]
    scene.weighted_density = total
    scene.is_impossible = total < _NEARLY_IMPOSSIBLE


@compiled
def _recover_log_density(chain: Chain) -> None:
    """The model's own log density, from the running, weighted one."""
    scene = chain.scene
    powers = chain.target.powers
    prior = log_count_prior(chain, scene.count)
    jacobian = 0.0
    for position in range(scene.count):
        cache = at(scene.cache, scene.order[position])
        prior += cache[PRIOR] - cache[JACOBIAN]
        jacobian += cache[JACOBIAN]
    weighted_likelihood = scene.weighted_density - powers[PRIOR_POWER] * prior - powers[JACOBIAN_POWER] * jacobian
    scene.log_likelihood = weighted_likelihood / powers[DATA_POWER]
    scene.log_density = chain.target.dynamic[chain.target.constant_at] + prior + scene.log_likelihood
    if not chain.storage.is_scene:
        # PyMC stores ordinary variables in unconstrained space, and a scene as its marks.
        scene.log_density += jacobian


@compiled
def _write_header(chain: Chain) -> None:
    scene = chain.scene
    watched = chain.storage.watched
    header = at(chain.storage.point, chain.storage.offset)
    dither = _DITHER * chain.rng.random()
    header[COUNT_ENTRY] = scene.count + dither
    header[LOG_DENSITY_ENTRY] = scene.log_density + dither
    for entry in range(FIRST_SUMMARY_ENTRY, HEADER_SIZE):
        header[entry] = math.nan
    if scene.count == 0:
        return
    for number in range(len(watched)):
        summary = at(header, FIRST_SUMMARY_ENTRY + number * SUMMARIES_PER_MARK)
        summary[LEAST] = math.inf
        summary[MEAN] = 0.0
        summary[GREATEST] = -math.inf
        for position in range(scene.count):
            value = marks_of(chain, scene.order[position])[watched[number]]
            summary[LEAST] = min(summary[LEAST], value)
            summary[MEAN] += value / scene.count
            summary[GREATEST] = max(summary[GREATEST], value)


@compiled
def store(chain: Chain) -> None:
    """Write the objects to random slots, so that a slot says nothing about its object."""
    _recover_log_density(chain)
    capacity = chain.storage.capacity
    width = chain.space.width
    slots = _slot(chain, 0)
    for entry in range(capacity * width):
        slots[entry] = math.nan
    for position in range(chain.scene.count):
        slot = _slot(chain, pick(chain, capacity))
        while not _is_empty(slot):
            slot = _slot(chain, pick(chain, capacity))
        copy(slot, marks_of(chain, chain.scene.order[position]), width)
    if chain.storage.is_scene:
        _write_header(chain)
