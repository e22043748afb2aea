"""Cutting a polygon in two along a line, and joining two into one.

These only centre proposals, so a crude result costs acceptance and never correctness. A cut is two
numbers of order one: the line's angle and offset from the polygon's waist, which is where gaps
between abutting objects meet.
"""

import math

import numpy as np
from numpy.typing import NDArray

from pmjump.distributions.curves.kernels.polygons import require_polygon
from pmjump.ops.kernel import GeneralisedOp, helper, kernel

# Entries of a cut.
_ANGLE = 0
_OFFSET = 1
# All chosen by hand. In radians.
_ANGLE_UNIT = 0.35
# As a share of the waist's width.
_OFFSET_UNIT = 0.16
# Vertices this near the other polygon, as a share of the smaller radius, are its contact with it.
_CONTACT = 0.25
# The other polygon is read at about this many vertices when contact is judged.
_CONTACT_VERTICES = 32
# A waist parts off at least one in this many vertices.
_SMALLEST_PART = 5


@helper
def _spread_evenly(path: NDArray, size: int, start: float, result: NDArray) -> None:
    """Place points at equal steps along the closed `path[:size]`, from the share `start` of its length."""
    lengths = np.empty(size)
    perimeter = 0.0
    for edge in range(size):
        end = edge + 1 if edge + 1 < size else 0
        lengths[edge] = math.sqrt((path[end, 0] - path[edge, 0]) ** 2 + (path[end, 1] - path[edge, 1]) ** 2)
        perimeter += lengths[edge]
    edge = 0
    ahead = start % 1.0 * perimeter
    for point in range(len(result)):
        while ahead > lengths[edge] and perimeter < np.inf:
            ahead -= lengths[edge]
            edge = edge + 1 if edge + 1 < size else 0
        share = ahead / (lengths[edge] + 1e-300)
        end = edge + 1 if edge + 1 < size else 0
        for axis in range(2):
            result[point, axis] = path[edge, axis] + share * (path[end, axis] - path[edge, axis])
        ahead += perimeter / len(result)


@helper
def _resample(path: NDArray, size: int, vertices: int) -> NDArray:
    require_polygon(path)
    result = np.empty((vertices, 2))
    _spread_evenly(path, size, 0.0, result)
    first_harmonic = 0j
    phase = 1 + 0j
    turn = complex(math.cos(2 * math.pi / vertices), -math.sin(2 * math.pi / vertices))
    for vertex in range(vertices):
        first_harmonic += complex(result[vertex, 1], result[vertex, 0]) * phase
        phase *= turn
    _spread_evenly(path, size, -math.atan2(first_harmonic.imag, first_harmonic.real) / (2 * math.pi), result)
    return result


@kernel
def resample(path: NDArray, vertices: int) -> NDArray:
    """A closed path at equal arc lengths, starting where the circular template starts: to the right."""
    return _resample(path, len(path), vertices)


@kernel
def _resample_like(path: NDArray, like: NDArray) -> NDArray:
    return _resample(path, len(path), len(like))


class Resample(GeneralisedOp):
    """`resample`, to as many vertices as the second polygon has."""

    run = _resample_like
    gufunc_signature = "(m,d),(n,d)->(n,d)"


@helper
def _mean_squared_radius(polygon: NDArray) -> float:
    size = len(polygon)
    row = 0.0
    column = 0.0
    squared = 0.0
    for vertex in range(size):
        row += polygon[vertex, 0] / size
        column += polygon[vertex, 1] / size
    for vertex in range(size):
        squared += (polygon[vertex, 0] - row) ** 2 + (polygon[vertex, 1] - column) ** 2
    return squared / size


@helper
def _waist(polygon: NDArray) -> tuple[float, float, float, float]:
    """The chord that is shortest for the arcs that it parts: its middle, its normal's angle, and an offset's unit."""
    size = len(polygon)
    least = np.inf
    one = 0
    other = 0
    for first in range(size):
        for apart in range(size // _SMALLEST_PART, size // 2 + 1):
            second = (first + apart) % size
            squared = (polygon[first, 0] - polygon[second, 0]) ** 2 + (polygon[first, 1] - polygon[second, 1]) ** 2
            narrowness = squared / apart**2
            if narrowness < least:
                least = narrowness
                one = first
                other = second
    down = polygon[one, 0] - polygon[other, 0]
    across = polygon[other, 1] - polygon[one, 1]
    row = (polygon[one, 0] + polygon[other, 0]) / 2
    column = (polygon[one, 1] + polygon[other, 1]) / 2
    return row, column, math.atan2(across, down), _OFFSET_UNIT * math.hypot(down, across)


@helper
def _longest_run(heights: NDArray) -> tuple[int, int]:
    """The start and length of the longest cyclic run of positive heights."""
    size = len(heights)
    best = 0
    best_length = 0
    length = 0
    for position in range(-size, size):
        length = length + 1 if heights[position] > 0 else 0
        if best_length < length <= size:
            best = (position - length + 1) % size
            best_length = length
    return best, best_length


@helper
def _copy_run(polygon: NDArray, start: int, length: int, path: NDArray, at: int) -> None:
    for step in range(length):
        for axis in range(2):
            path[at + step, axis] = polygon[(start + step) % len(polygon), axis]


@helper
def _part(polygon: NDArray, heights: NDArray, start: int, length: int) -> NDArray:
    """A run of vertices, closed between the two points at which `heights` changes sign."""
    size = len(polygon)
    path = np.empty((length + 2, 2))
    _copy_run(polygon, start, length, path, 0)
    for at, before in ((length, (start + length - 1) % size), (length + 1, (start - 1) % size)):
        after = (before + 1) % size
        share = heights[before] / (heights[before] - heights[after])
        for axis in range(2):
            path[at, axis] = polygon[before, axis] + share * (polygon[after, axis] - polygon[before, axis])
    return _resample(path, length + 2, size)


@kernel
def _divide(polygon: NDArray, cut: NDArray) -> tuple[NDArray, NDArray]:
    row, column, axis, unit = _waist(polygon)
    angle = _ANGLE_UNIT * cut[_ANGLE]
    offset = unit * cut[_OFFSET]
    size = len(polygon)
    sine = math.sin(axis + angle)
    cosine = math.cos(axis + angle)
    heights = np.empty(size)
    for vertex in range(size):
        heights[vertex] = (polygon[vertex, 0] - row) * sine + (polygon[vertex, 1] - column) * cosine - offset
    start, length = _longest_run(heights)
    if not 0 < length < size:
        return np.zeros((size, 2)), np.zeros((size, 2))
    return _part(polygon, heights, start, length), _part(polygon, heights, start + length, size - length)


class Divide(GeneralisedOp):
    """The two sides of a polygon at a cut, or zeros if the line misses it."""

    run = _divide
    gufunc_signature = "(n,d),(c)->(n,d),(n,d)"


@helper
def _free_run(polygon: NDArray, other: NDArray, contact: float) -> tuple[int, int]:
    """The run of vertices that is not in contact with `other`."""
    gaps = np.empty(len(polygon))
    least = np.inf
    for vertex in range(len(polygon)):
        nearest = np.inf
        for across in range(0, len(other), max(1, len(other) // _CONTACT_VERTICES)):
            gap = (polygon[vertex, 0] - other[across, 0]) ** 2 + (polygon[vertex, 1] - other[across, 1]) ** 2
            nearest = gap if gap < nearest else nearest
        gaps[vertex] = math.sqrt(nearest)
        least = min(least, gaps[vertex])
    for vertex in range(len(polygon)):
        gaps[vertex] -= least + contact
    start, length = _longest_run(gaps)
    return start - 1, min(length + 2, len(polygon))


@kernel
def _unite(one: NDArray, other: NDArray) -> tuple[NDArray, NDArray]:
    contact = _CONTACT * math.sqrt(min(_mean_squared_radius(one), _mean_squared_radius(other)))
    start, length = _free_run(one, other, contact)
    other_start, other_length = _free_run(other, one, contact)
    path = np.empty((length + other_length, 2))
    seam = np.empty((2, 2))
    _copy_run(one, start, length, path, 0)
    _copy_run(other, other_start, other_length, path, length)
    for axis in range(2):
        seam[0, axis] = (path[length - 1, axis] + path[length, axis]) / 2
        seam[1, axis] = (path[-1, axis] + path[0, axis]) / 2
    return _resample(path, len(path), len(one)), seam


class Unite(GeneralisedOp):
    """One polygon around two that abut, and the ends of the seam between them."""

    run = _unite
    gufunc_signature = "(n,d),(n,d)->(n,d),(d,d)"


@kernel
def _cut_along(polygon: NDArray, seam: NDArray) -> NDArray:
    row, column, axis, unit = _waist(polygon)
    normal = math.atan2(seam[0, 1] - seam[1, 1], seam[1, 0] - seam[0, 0])
    angle = (normal - axis + math.pi / 2) % math.pi - math.pi / 2
    offset = (seam[0, 0] - row) * math.sin(axis + angle) + (seam[0, 1] - column) * math.cos(axis + angle)
    cut = np.empty(2)
    cut[_ANGLE] = angle / _ANGLE_UNIT
    cut[_OFFSET] = offset / unit
    return cut


class CutAlong(GeneralisedOp):
    """The cut of a polygon whose line passes through the two points of a seam."""

    run = _cut_along
    gufunc_signature = "(n,d),(d,d)->(d)"
