"""Drawing afresh all change points in a few neighbouring gaps, by summing over where the last one before each may be.

The draw is exact if places are a Poisson process of `Cells.intensity`, and is judged for the difference. It does in one
move what would otherwise take several, of which the first ones would be rejected.
"""

import math

from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.calls import pick
from pmjump.steppers.jump_diffusion.loop.cells.line import (
    LONGEST_RUN,
    high_end,
    last_gap,
    log_ratio_of,
    low_end,
    places_before,
)
from pmjump.steppers.jump_diffusion.loop.cells.moves import likely_gap
from pmjump.steppers.jump_diffusion.loop.counts import log_count_weight, may_have
from pmjump.steppers.jump_diffusion.loop.levels import log_evidence
from pmjump.steppers.jump_diffusion.loop.moves.proposing import NO_MOVE, REJECTED
from pmjump.steppers.jump_diffusion.loop.state import Chain

GAPS = 8
# A gap that is expected to hold more places than this cannot be filled within a move's longest run.
_MOST_EXPECTED = 4.0


@compiled
def _expected_in(chain: Chain, gap: int) -> float:
    return chain.cells.intensity * (chain.cells.ends[gap + 1] - chain.cells.ends[gap])


@compiled
def _sum_forward(chain: Chain, first_gap: int, gaps: int, first: int, stop: int) -> None:
    """Node 0 is the edge before the window, node n is its nth gap, and the last is the edge after it. A row of
    `chances` holds the running odds of the node before."""
    cells = chain.cells
    forward = at(cells.forward, 0)
    forward[0] = 0.0
    for node in range(1, gaps + 2):
        chances = at(cells.chances, node)
        end = first_gap + node - 1 if node <= gaps else cells.edges[stop + 1]
        best = -math.inf
        for before in range(node):
            start = first_gap + before - 1 if before else cells.edges[first]
            chances[before] = forward[before] + log_evidence(chain, first + before, start, end)
            best = max(best, chances[before])
        total = 0.0
        for before in range(node):
            total += math.exp(chances[before] - best)
            chances[before] = total
        occupied = math.expm1(_expected_in(chain, end)) if node <= gaps else 1.0
        forward[node] = best + math.log(total * occupied)


@compiled
def _fill_gap(chain: Chain, gap: int, added: int) -> int:
    """Add at least one place, in decreasing order; return how many there are now, or too many."""
    cells = chain.cells
    expected = _expected_in(chain, gap)
    # The first arrival, given that there is one, and then a Poisson process's waits.
    clock = -math.log1p(chain.rng.random() * math.expm1(-expected))
    while clock < expected and added <= LONGEST_RUN:
        cells.new_places[added] = cells.ends[gap + 1] - clock / cells.intensity
        added += 1
        clock += chain.rng.standard_exponential()
    return added


@compiled
def _draw_backward(chain: Chain, first_gap: int, gaps: int) -> int:
    cells = chain.cells
    added = 0
    node = gaps + 1
    while node:
        chances = at(cells.chances, node)
        choice = chances[node - 1] * chain.rng.random()
        node = 0
        while chances[node] <= choice:
            node += 1
        if node:
            added = _fill_gap(chain, first_gap + node - 1, added)
    for index in range(added // 2):
        mirrored = added - 1 - index
        cells.new_places[index], cells.new_places[mirrored] = cells.new_places[mirrored], cells.new_places[index]
    return added


@compiled
def redraw_window(chain: Chain) -> float:
    cells = chain.cells
    count = chain.scene.count
    gaps = min(GAPS, last_gap(cells) + 1)
    first_gap = min(max(likely_gap(chain) - pick(chain, gaps), 0), last_gap(cells) + 1 - gaps)
    first = places_before(chain, cells.ends[first_gap])
    stop = places_before(chain, cells.ends[first_gap + gaps])
    if cells.intensity * (cells.ends[first_gap + gaps] - cells.ends[first_gap]) > _MOST_EXPECTED * gaps:
        return NO_MOVE
    _sum_forward(chain, first_gap, gaps, first, stop)
    if not math.isfinite(cells.forward[gaps + 1]):
        return REJECTED
    added = _draw_backward(chain, first_gap, gaps)
    new_count = count + added - (stop - first)
    if max(added, stop - first) > LONGEST_RUN or not may_have(chain, new_count):
        return REJECTED
    log_ratio_of(chain, first, stop, added, 1.0)
    of_model = log_count_weight(chain, new_count) - log_count_weight(chain, count)
    of_orders = math.lgamma(new_count + 1) - math.lgamma(count + 1)
    return of_model + of_orders - (new_count - count) * math.log(cells.intensity * (high_end(cells) - low_end(cells)))
