"""The sorted places, and what replacing a run of them does to the cells."""

import math

from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.counts import log_count_weight
from pmjump.steppers.jump_diffusion.loop.levels import evidence_parts, log_evidence
from pmjump.steppers.jump_diffusion.loop.state import Cells, Chain
from pmjump.steppers.jump_diffusion.loop.vectors import Pointer, copy

# Of the places that a move adds or removes.
LONGEST_RUN = 24


@compiled
def low_end(cells: Cells) -> float:
    return cells.ends[0]


@compiled
def high_end(cells: Cells) -> float:
    return cells.ends[len(cells.ends) - 1]


@compiled
def last_gap(cells: Cells) -> int:
    """It is also the number of points."""
    return len(cells.ends) - 2


@compiled
def gap_of(cells: Cells, place: float) -> int:
    """For a place within the prior's range."""
    ends = at(cells.ends, 0)
    gap = at(cells.first_gaps, 0)[int((place - ends[0]) * cells.steps_per_unit)]
    while ends[gap + 1] < place:
        gap += 1
    return gap


@compiled
def places_before(chain: Chain, place: float) -> int:
    places = at(chain.cells.places, 0)
    first = 0
    remaining = chain.scene.count
    while remaining > 0:
        half = remaining // 2
        first += remaining - half if places[first + half] < place else 0
        remaining = half
    return first


@compiled
def lower_neighbour(chain: Chain, index: int) -> float:
    """The place before `index`, or the end of the line."""
    return chain.cells.places[index - 1] if index > 0 else low_end(chain.cells)


@compiled
def upper_neighbour(chain: Chain, index: int) -> float:
    """The place at `index`, or the end of the line."""
    return chain.cells.places[index] if index < chain.scene.count else high_end(chain.cells)


@compiled
def cell_count(chain: Chain) -> int:
    return chain.scene.count if chain.cells.is_nearest else chain.scene.count + 1


@compiled
def splice[T](array: Pointer[T], size: int, first: int, stop: int, added: int) -> None:
    """Make `added` entries' room in the place of those from `first` to before `stop`."""
    change = added - (stop - first)
    if change > 0:
        for index in range(size - 1, stop - 1, -1):
            array[index + change] = array[index]
    elif change < 0:
        for index in range(stop, size):
            array[index + change] = array[index]


@compiled
def _changed_cells(chain: Chain) -> tuple[int, int]:
    cells = chain.cells
    first = max(cells.first - 1, 0) if cells.is_nearest else cells.first
    return first, min(cells.stop + 1, cell_count(chain))


@compiled
def _lay_edges(chain: Chain, first_cell: int, stop_cell: int) -> None:
    """Those of the cells that take the place of these."""
    cells = chain.cells
    edges = at(cells.new_edges, 0)
    new = at(cells.new_places, 0)
    edges[0] = cells.edges[first_cell]
    size = 1
    if cells.is_nearest:
        previous = cells.places[first_cell] if first_cell < cells.first else math.nan
        for index in range(cells.added + stop_cell - cells.stop):
            place = new[index] if index < cells.added else cells.places[cells.stop]
            if not math.isnan(previous):
                edges[size] = gap_of(cells, 0.5 * (previous + place))
                size += 1
            previous = place
    else:
        for index in range(cells.added):
            edges[size] = gap_of(cells, new[index])
            size += 1
    edges[size] = cells.edges[stop_cell]


@compiled
def log_ratio_of(chain: Chain, first: int, stop: int, added: int, factor: float) -> float:
    """Propose `new_places[:added]` for `places[first:stop]`. Return the change in evidence and in the count's terms,
    plus the logarithm of `factor`, which holds the rest of the acceptance ratio."""
    cells = chain.cells
    cells.first = first
    cells.stop = stop
    cells.added = added
    change = added - (stop - first)
    first_cell, stop_cell = _changed_cells(chain)
    _lay_edges(chain, first_cell, stop_cell)
    edges = at(cells.new_edges, 0)
    total = 0.0
    product = factor * factor
    for index in range(stop_cell - first_cell + change):
        quadratic, part = evidence_parts(chain, first_cell + index, edges[index], edges[index + 1])
        total += quadratic
        product *= part
        if not 1e-100 < product < 1e100:
            total += 0.5 * math.log(product)
            product = 1.0
    for cell in range(first_cell, stop_cell):
        total -= at(cells.evidence, 0)[cell]
    if change:
        total += log_count_weight(chain, chain.scene.count + change) - log_count_weight(chain, chain.scene.count)
    return total + 0.5 * math.log(product)


@compiled
def commit(chain: Chain) -> None:
    cells = chain.cells
    change = cells.added - (cells.stop - cells.first)
    first_cell, stop_cell = _changed_cells(chain)
    new_cells = stop_cell - first_cell + change
    edges = at(cells.new_edges, 0)
    splice(at(cells.places, 0), chain.scene.count, cells.first, cells.stop, cells.added)
    splice(at(cells.edges, 0), cell_count(chain) + 1, first_cell, stop_cell, new_cells)
    splice(at(cells.evidence, 0), cell_count(chain), first_cell, stop_cell, new_cells)
    copy(at(cells.places, cells.first), at(cells.new_places, 0), cells.added)
    copy(at(cells.edges, first_cell), edges, new_cells)
    for index in range(new_cells):
        cells.evidence[first_cell + index] = log_evidence(chain, first_cell + index, edges[index], edges[index + 1])
    chain.scene.count += change
