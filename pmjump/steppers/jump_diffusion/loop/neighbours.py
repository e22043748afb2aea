"""Finding the objects whose boxes meet a box, at a cost that does not grow with the scene."""

import math

from pmjump.steppers._numba.jit import compiled
from pmjump.steppers._numba.struct import at
from pmjump.steppers.jump_diffusion.loop.calls import Pointer
from pmjump.steppers.jump_diffusion.loop.state import Chain, Grid

_NONE = -1
_FARTHEST_CELL = 1e9


@compiled
def _cell(grid: Grid, position: float, axis: int) -> int:
    cell = position / grid.cell_size[axis]
    return math.floor(min(cell, _FARTHEST_CELL) if cell > -_FARTHEST_CELL else -_FARTHEST_CELL)


@compiled
def _bucket(grid: Grid, row: int, column: int) -> int:
    return (row * 7919 + column) & (len(grid.heads) - 1)


@compiled
def boxes_meet(one: Pointer, other: Pointer) -> bool:
    return (one[0] <= other[1]) & (other[0] <= one[1]) & (one[2] <= other[3]) & (other[2] <= one[3])


@compiled
def enter(grid: Grid, member: int) -> None:
    box = at(grid.boxes, member)
    cell = at(grid.cells, member)
    for axis in range(2):
        cell[axis] = _cell(grid, box[2 * axis], axis)
        grid.reach[axis] = max(grid.reach[axis], box[2 * axis + 1] - box[2 * axis])
    bucket = _bucket(grid, cell[0], cell[1])
    grid.following[member] = grid.heads[bucket]
    grid.heads[bucket] = member


@compiled
def leave(grid: Grid, member: int) -> None:
    cell = at(grid.cells, member)
    link = at(grid.heads, _bucket(grid, cell[0], cell[1]))
    while link[0] != member:
        link = at(grid.following, link[0])
    link[0] = grid.following[member]


@compiled
def rebuild(chain: Chain, grid: Grid) -> None:
    for axis in range(2):
        extent = 0.0
        for position in range(chain.count):
            box = at(grid.boxes, chain.order[position])
            extent += (box[2 * axis + 1] - box[2 * axis]) / chain.count
        grid.cell_size[axis] = 2 * extent if 0 < extent < math.inf else 1.0
        grid.reach[axis] = 0.0
    for bucket in range(len(grid.heads)):
        grid.heads[bucket] = _NONE
    for position in range(chain.count):
        enter(grid, chain.order[position])


@compiled
def is_lifted(chain: Chain, member: int) -> bool:
    for position in range(chain.lifted_size):  # noqa: SIM110
        if chain.lifted[position] == member:
            return True
    return False


@compiled
def near(chain: Chain, grid: Grid, focus: int) -> int:
    """Put in `grid.found` the objects that meet `focus` and are not lifted; return how many."""
    box = at(grid.boxes, focus)
    size = 0
    top = _cell(grid, box[0] - grid.reach[0], 0)
    bottom = _cell(grid, box[1], 0)
    left = _cell(grid, box[2] - grid.reach[1], 1)
    right = _cell(grid, box[3], 1)
    if (bottom - top + 1) * (right - left + 1) >= chain.count:
        for position in range(chain.count):
            other = chain.order[position]
            if boxes_meet(box, at(grid.boxes, other)) and not is_lifted(chain, other):
                grid.found[size] = other
                size += 1
        return size
    for row in range(top, bottom + 1):
        for column in range(left, right + 1):
            other = grid.heads[_bucket(grid, row, column)]
            while other != _NONE:
                cell = at(grid.cells, other)
                in_cell = cell[0] == row and cell[1] == column
                if in_cell and boxes_meet(box, at(grid.boxes, other)) and not is_lifted(chain, other):
                    grid.found[size] = other
                    size += 1
                other = grid.following[other]
    return size
