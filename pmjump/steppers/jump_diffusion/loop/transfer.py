"""PyMC's point: following the other variables in it, and writing a scene to it."""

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
from pmjump.steppers.jump_diffusion.loop.calls import FIXED_SHAPE, call, pick, request
from pmjump.steppers.jump_diffusion.loop.codes import (
    CONSTANT_LIKELIHOOD,
    CONSTANT_PRIOR,
    FOLLOWS_POINT,
    GROW_DYNAMIC,
    MARKS,
    ROWS,
    USED,
)
from pmjump.steppers.jump_diffusion.loop.state import Chain
from pmjump.steppers.jump_diffusion.loop.vectors import Floats, copy

# A summary that never changes would have no R-hat, and NumPy would warn of 0 / 0.
_DITHER = 1e-9


@compiled
def slot_of(chain: Chain, slot: int) -> Floats:
    storage = chain.storage
    start = storage.offset + HEADER_SIZE if storage.is_scene else storage.offset
    return at(storage.point, start + slot * chain.space.width)


@compiled
def is_empty(slot: Floats) -> bool:
    return math.isnan(slot[0])


@compiled
def follow_other_variables(chain: Chain) -> None:
    target = chain.target
    point = at(chain.storage.point, 0)
    work = chain.effort.work
    while chain.functions.prepare:
        chain.effort.work = work
        room = len(target.dynamic)
        needed = call(chain, chain.functions.prepare, point, point, FIXED_SHAPE, at(target.dynamic, 0), room)
        if needed <= room or not request(chain, GROW_DYNAMIC, needed):
            break
    for index in range(len(chain.pools.table)):
        pool = at(chain.pools.table, index)
        if pool[FOLLOWS_POINT]:
            pool[USED] = pool[ROWS]


@compiled
def marks_of(chain: Chain, member: int) -> Floats:
    return at(at(chain.scene.cache, member), MARKS)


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
def store(chain: Chain, log_prior: float, log_likelihood: float) -> None:
    """Write the objects to random slots, so that a slot says nothing about its object. The densities are its own."""
    constants = at(chain.target.dynamic, chain.target.constants_at)
    chain.scene.log_likelihood = log_likelihood + constants[CONSTANT_LIKELIHOOD]
    chain.scene.log_density = log_prior + constants[CONSTANT_PRIOR] + chain.scene.log_likelihood
    capacity = chain.storage.capacity
    width = chain.space.width
    slots = slot_of(chain, 0)
    for entry in range(capacity * width):
        slots[entry] = math.nan
    for position in range(chain.scene.count):
        slot = slot_of(chain, pick(chain, capacity))
        while not is_empty(slot):
            slot = slot_of(chain, pick(chain, capacity))
        copy(slot, marks_of(chain, chain.scene.order[position]), width)
    if chain.storage.is_scene:
        _write_header(chain)
