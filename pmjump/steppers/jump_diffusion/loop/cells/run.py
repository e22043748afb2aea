"""The loop for cells: read the places, move them, draw the levels, and write the scene back."""

import math

from pmjump.ops._numba.jit import compiled, entry
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.calls import FIXED_SHAPE, call, pick
from pmjump.steppers.jump_diffusion.loop.cells.line import (
    LONGEST_RUN,
    cell_count,
    commit,
    gap_of,
    high_end,
    last_gap,
    low_end,
    places_before,
    splice,
)
from pmjump.steppers.jump_diffusion.loop.cells.moves import birth, birth_of_pair, death, death_of_pair, shift
from pmjump.steppers.jump_diffusion.loop.cells.window import GAPS, redraw_window
from pmjump.steppers.jump_diffusion.loop.codes import (
    AT_CENTRE,
    BIRTH,
    CENTRE,
    CUSTOM,
    DEATH,
    FINISHED,
    FIRST_LEVEL_PRIOR,
    LANGEVIN,
    MERGE,
    NOBODY,
    NUDGE,
    OUTSIDE_PRIOR,
    RELOCATE,
    SPLIT,
    UNIFORM_LEVEL,
    WALK,
)
from pmjump.steppers.jump_diffusion.loop.counts import log_count_likelihood, log_count_prior, log_count_weight
from pmjump.steppers.jump_diffusion.loop.judging import choose_move, is_accepted, is_learning
from pmjump.steppers.jump_diffusion.loop.levels import draw_level, log_evidence
from pmjump.steppers.jump_diffusion.loop.moves.proposing import NO_MOVE
from pmjump.steppers.jump_diffusion.loop.state import Chain
from pmjump.steppers.jump_diffusion.loop.transfer import follow_other_variables, is_empty, marks_of, slot_of, store

# From timings on a well log and on a nearest-nucleus regression.
_WORK_OF_A_MOVE = 70.0
_WORK_OF_A_WINDOW = 20.0 * GAPS * GAPS
_WORK_OF_LOADING_A_CELL = 150.0


@compiled
def _read_places(chain: Chain) -> None:
    cells = chain.cells
    scene = chain.scene
    scene.count = 0
    for slot in range(chain.storage.capacity):
        marks = slot_of(chain, slot)
        if is_empty(marks):
            continue
        place = marks[cells.place_mark]
        if not low_end(cells) <= place <= high_end(cells):
            chain.status = OUTSIDE_PRIOR
        index = places_before(chain, place)
        splice(at(cells.places, 0), scene.count, index, index, 1)
        cells.places[index] = place
        scene.count += 1


@compiled
def _load(chain: Chain) -> None:
    cells = chain.cells
    follow_other_variables(chain)
    sums = at(cells.sums, 0)
    call(chain, chain.functions.shared, sums, sums, FIXED_SHAPE, sums, len(cells.sums))
    _read_places(chain)
    size = cell_count(chain)
    if chain.status == FINISHED and (size == 0 or not math.isfinite(log_count_weight(chain, chain.scene.count))):
        chain.status = OUTSIDE_PRIOR
    if chain.status != FINISHED:
        return
    cells.edges[0] = 0
    cells.edges[size] = last_gap(cells)
    for cell in range(1, size):
        before = cells.places[cell - 1]
        cells.edges[cell] = gap_of(cells, 0.5 * (before + cells.places[cell]) if cells.is_nearest else before)
    total = sums[AT_CENTRE]
    for cell in range(size):
        cells.evidence[cell] = log_evidence(chain, cell, cells.edges[cell], cells.edges[cell + 1])
        total += cells.evidence[cell]
    chain.effort.work += _WORK_OF_LOADING_A_CELL * size
    if not math.isfinite(total):
        chain.status = OUTSIDE_PRIOR


@compiled
def _write_first_level(chain: Chain, level: float) -> float:
    """Return the log Jacobian of the transform under which PyMC stores it."""
    cells = chain.cells
    if cells.first_level_prior != UNIFORM_LEVEL:
        chain.storage.point[cells.first_level_at] = level
        return 0.0
    above_low = level - cells.sums[CENTRE] - cells.sums[FIRST_LEVEL_PRIOR]
    below_high = cells.sums[FIRST_LEVEL_PRIOR + 1] + cells.sums[CENTRE] - level
    chain.storage.point[cells.first_level_at] = math.log(above_low / below_high)
    return math.log(above_low * below_high / (above_low + below_high))


@compiled
def _unload(chain: Chain) -> None:
    cells = chain.cells
    count = chain.scene.count
    log_prior = log_count_prior(chain, count) - count * math.log(high_end(cells) - low_end(cells))
    log_likelihood = log_count_likelihood(chain, count) + cells.sums[AT_CENTRE]
    for cell in range(cell_count(chain)):
        level, of_prior, of_likelihood = draw_level(chain, cell, cells.edges[cell], cells.edges[cell + 1])
        log_prior += of_prior
        log_likelihood += of_likelihood
        member = cell if cells.is_nearest else cell - 1
        if member != NOBODY:
            chain.scene.order[member] = member
            marks_of(chain, member)[cells.place_mark] = cells.places[member]
            marks_of(chain, member)[cells.level_mark] = level
        elif cells.first_level_at != NOBODY:
            log_prior += _write_first_level(chain, level)
    store(chain, log_prior, log_likelihood)


@compiled
def _propose(chain: Chain, move: int) -> float:
    if move == BIRTH:
        return birth(chain)
    if move == DEATH:
        return death(chain)
    if move == NUDGE:
        return shift(chain, 1)
    if move == WALK:
        return shift(chain, 2 + pick(chain, min(chain.scene.count, LONGEST_RUN) - 1))
    if move == SPLIT:
        return birth_of_pair(chain)
    if move == MERGE:
        return death_of_pair(chain)
    chain.effort.work += _WORK_OF_A_WINDOW
    return redraw_window(chain)


@compiled
def _note_changes(chain: Chain) -> None:
    """Of the gaps in which places come and go."""
    cells = chain.cells
    for index in range(cells.added):
        cells.changes[gap_of(cells, cells.new_places[index])] += 1
    for index in range(cells.first, cells.stop):
        cells.changes[gap_of(cells, cells.places[index])] += 1


@entry
def run_cells(chain: Chain, moves: int) -> int:
    """Returns the status."""
    cells = chain.cells
    effort = chain.effort
    chain.status = FINISHED
    before = effort.work
    _load(chain)
    effort.overhead += effort.work - before
    effort.runs += 1
    effort.moves += moves
    effort.work += _WORK_OF_A_MOVE * moves
    for _ in range(moves):
        if chain.status != FINISHED:
            break
        move = choose_move(chain, LANGEVIN, CUSTOM)
        log_ratio = _propose(chain, move) if move < CUSTOM else NO_MOVE
        new_count = chain.scene.count + cells.added - (cells.stop - cells.first)
        if log_ratio != NO_MOVE and is_accepted(chain, move, log_ratio, new_count):
            if move > RELOCATE and is_learning(chain):
                _note_changes(chain)
            commit(chain)
    if chain.status == FINISHED:
        _unload(chain)
    return chain.status
