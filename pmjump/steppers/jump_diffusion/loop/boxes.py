"""Boxes, and finding the objects whose boxes meet one, at a cost that does not grow with the scene."""

import math

from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.codes import AXES, COLUMN, NOBODY, PLANE, ROW
from pmjump.steppers.jump_diffusion.loop.state import BoxIndex, Chain
from pmjump.steppers.jump_diffusion.loop.vectors import Floats, holds

_FARTHEST_CELL = 1e9
# Primes, which scatter the planes and rows of cells over the buckets.
_PLANE_STRIDE = 104_729
_ROW_STRIDE = 7919


@compiled
def low(box: Floats, axis: int) -> float:
    return box[2 * axis]


@compiled
def high(box: Floats, axis: int) -> float:
    return box[2 * axis + 1]


@compiled
def extend(box: Floats, other: Floats) -> None:
    """Widen `box` to hold `other`."""
    for axis in range(AXES):
        box[2 * axis] = min(low(box, axis), low(other, axis))
        box[2 * axis + 1] = max(high(box, axis), high(other, axis))


@compiled
def _meet_on(one: Floats, other: Floats, axis: int) -> bool:
    return (low(one, axis) <= high(other, axis)) & (low(other, axis) <= high(one, axis))


@compiled
def boxes_meet(one: Floats, other: Floats) -> bool:
    return _meet_on(one, other, COLUMN) and _meet_on(one, other, ROW) and _meet_on(one, other, PLANE)


@compiled
def is_removed(chain: Chain, member: int) -> bool:
    return holds(at(chain.proposal.removed, 0), chain.proposal.removed_size, member)


@compiled
def _cell(index: BoxIndex, position: float, axis: int) -> int:
    if axis < index.first_axis:
        return 0
    cell = position / index.cell_size[axis]
    return math.floor(min(cell, _FARTHEST_CELL) if cell > -_FARTHEST_CELL else -_FARTHEST_CELL)


@compiled
def _bucket(index: BoxIndex, plane: int, row: int, column: int) -> int:
    return (plane * _PLANE_STRIDE + row * _ROW_STRIDE + column) & (len(index.heads) - 1)


@compiled
def enter(index: BoxIndex, member: int) -> None:
    box = at(index.boxes, member)
    cell = at(index.cells, member)
    for axis in range(index.first_axis, AXES):
        cell[axis] = _cell(index, low(box, axis), axis)
        index.reach[axis] = max(index.reach[axis], high(box, axis) - low(box, axis))
    bucket = _bucket(index, cell[PLANE], cell[ROW], cell[COLUMN])
    index.following[member] = index.heads[bucket]
    index.heads[bucket] = member


@compiled
def leave(index: BoxIndex, member: int) -> None:
    cell = at(index.cells, member)
    bucket = _bucket(index, cell[PLANE], cell[ROW], cell[COLUMN])
    previous = index.heads[bucket]
    if previous == member:
        index.heads[bucket] = index.following[member]
        return
    while index.following[previous] != member:
        previous = index.following[previous]
    index.following[previous] = index.following[member]


@compiled
def rebuild(chain: Chain, index: BoxIndex) -> None:
    scene = chain.scene
    for axis in range(index.first_axis, AXES):
        mean_extent = 0.0
        for position in range(scene.count):
            box = at(index.boxes, scene.order[position])
            mean_extent += (high(box, axis) - low(box, axis)) / scene.count
        index.cell_size[axis] = 2 * mean_extent if 0 < mean_extent < math.inf else 1.0
        index.reach[axis] = 0.0
    for bucket in range(len(index.heads)):
        index.heads[bucket] = NOBODY
    for position in range(scene.count):
        enter(index, scene.order[position])


@compiled
def _cells_in_reach(index: BoxIndex, box: Floats, axis: int) -> tuple[int, int]:
    """The start and stop of the cells in which a box that meets this one may have its low corner."""
    return _cell(index, low(box, axis) - index.reach[axis], axis), _cell(index, high(box, axis), axis) + 1


@compiled
def _list_if_meeting(chain: Chain, index: BoxIndex, box: Floats, other: int, size: int) -> int:
    if not boxes_meet(box, at(index.boxes, other)) or is_removed(chain, other):
        return size
    chain.scratch.neighbours[size] = other
    return size + 1


@compiled
def list_meeting(chain: Chain, index: BoxIndex, focus: int) -> int:
    """Put in `scratch.neighbours` the objects that meet `focus` and are not removed; return how many."""
    scene = chain.scene
    box = at(index.boxes, focus)
    first_plane, stop_plane = _cells_in_reach(index, box, PLANE)
    first_row, stop_row = _cells_in_reach(index, box, ROW)
    first_column, stop_column = _cells_in_reach(index, box, COLUMN)
    size = 0
    if float(stop_plane - first_plane) * float(stop_row - first_row) * float(stop_column - first_column) >= scene.count:
        for position in range(scene.count):
            size = _list_if_meeting(chain, index, box, scene.order[position], size)
        return size
    for plane in range(first_plane, stop_plane):
        for row in range(first_row, stop_row):
            for column in range(first_column, stop_column):
                other = index.heads[_bucket(index, plane, row, column)]
                while other != NOBODY:
                    cell = at(index.cells, other)
                    if cell[PLANE] == plane and cell[ROW] == row and cell[COLUMN] == column:
                        size = _list_if_meeting(chain, index, box, other, size)
                    other = index.following[other]
    return size
