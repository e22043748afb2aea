"""Simplicity and overlap of polygons.

A polygon is an (n, 2) array of (row, column) vertices. With x the column and y the row, it is positively
oriented if its shoelace area is positive.
"""

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.gradient import DisconnectedType
from pytensor.tensor import TensorLike, TensorType, TensorVariable

from pmjump.ops.kernel import GeneralisedOp, IndexOp, Shapes, Tensors, helper, kernel

# Moves one polygon of a pair off any edge that the two share exactly.
_NUDGE_ROW = 1.4142e-10
_NUDGE_COLUMN = 1.7321e-10
NUDGE = (_NUDGE_ROW, _NUDGE_COLUMN)
# Wider than the nudge.
_BOX_MARGIN = 1e-8
# Columns of a table with a row for each edge. They are what the crossings on that edge add to the other polygon's
# winding number at its end, to that number's mean along it, and to its mean times the share of the way.
_WINDING = 0
_SHARE = 1
_MOMENT = 2

type Box = tuple[float, float, float, float]
type Interval = tuple[TensorVariable, TensorVariable]


@helper
def require_polygon(polygon: NDArray) -> None:
    if len(polygon) == 0 or polygon.shape[1] != 2:
        raise ValueError("An outline must have shape (vertices, 2), with at least one vertex.")


@helper
def _turn(y0: float, x0: float, y1: float, x1: float, y: float, x: float) -> float:
    """Positive if (y, x) is on the inner side of a positively oriented polygon's edge from 0 to 1."""
    return (x1 - x0) * (y - y0) - (y1 - y0) * (x - x0)


@helper
def _without_repeats(polygon: NDArray) -> NDArray:
    """The edges on either side of a repeated vertex touch, but do not cross."""
    kept = np.empty((len(polygon), 2))
    size = 0
    for vertex in range(len(polygon)):
        kept[size, 0] = polygon[vertex, 0]
        kept[size, 1] = polygon[vertex, 1]
        if polygon[vertex, 0] != polygon[vertex - 1, 0] or polygon[vertex, 1] != polygon[vertex - 1, 1]:
            size += 1
    return kept[:size]


@helper
def _edges_cross(polygon: NDArray) -> bool:
    size = len(polygon)
    for one in range(2, size):
        after = one + 1 if one + 1 < size else 0
        y0 = polygon[one, 0]
        x0 = polygon[one, 1]
        y1 = polygon[after, 0]
        x1 = polygon[after, 1]
        first = 0 if after else 1
        side = _turn(y0, x0, y1, x1, polygon[first, 0], polygon[first, 1]) > 0
        for other in range(first, one - 1):
            v1 = polygon[other + 1, 0]
            u1 = polygon[other + 1, 1]
            if (_turn(y0, x0, y1, x1, v1, u1) > 0) != side:
                side = not side
                v0 = polygon[other, 0]
                u0 = polygon[other, 1]
                if _turn(v0, u0, v1, u1, y0, x0) * _turn(v0, u0, v1, u1, y1, x1) <= 0:
                    return True
    return False


@helper
def _is_simple(polygon: NDArray) -> bool:
    require_polygon(polygon)
    size = len(polygon)
    row = 0.0
    column = 0.0
    for vertex in range(size):
        row += polygon[vertex, 0] / size
        column += polygon[vertex, 1] / size
    area = 0.0
    backward = 0
    laps = 0
    y0 = polygon[size - 1, 0] - row
    x0 = polygon[size - 1, 1] - column
    for vertex in range(size):
        y1 = polygon[vertex, 0] - row
        x1 = polygon[vertex, 1] - column
        swept = x0 * y1 - x1 * y0
        area += swept
        backward += 1 if swept <= 0 else 0
        laps += 1 if (y0 < 0) & (y1 >= 0) else 0
        y0 = y1
        x0 = x1
    # Most outlines go once around their centre without turning back, and need no search.
    return 0 < area < np.inf and ((backward == 0 and laps == 1) or not _edges_cross(_without_repeats(polygon)))


@kernel
def are_simple(polygons: NDArray) -> NDArray:
    """Whether each polygon of a stack is simple and positively oriented."""
    result = np.empty(len(polygons), np.bool_)
    for index in range(len(polygons)):
        result[index] = _is_simple(polygons[index])
    return result


@kernel
def _simple(polygon: NDArray) -> NDArray:
    return np.asarray(_is_simple(polygon))


class IsSimple(GeneralisedOp, IndexOp):
    run = _simple
    gufunc_signature = "(n,d)->()"

    def output_types(self, *inputs: TensorVariable) -> list[TensorType]:
        return [TensorType("bool", ())]


@helper
def _box(polygon: NDArray) -> Box:
    require_polygon(polygon)
    top = polygon[0, 0]
    bottom = top
    left = polygon[0, 1]
    right = left
    for vertex in range(1, len(polygon)):
        row = polygon[vertex, 0]
        column = polygon[vertex, 1]
        top = row if row < top else top
        bottom = row if row > bottom else bottom
        left = column if column < left else left
        right = column if column > right else right
    return top, bottom, left, right


@kernel
def _bounds(polygon: NDArray) -> NDArray:
    bounds = np.empty(4)
    for position, side in enumerate(_box(polygon)):
        bounds[position] = side
    return bounds


class Bounds(GeneralisedOp, IndexOp):
    """Top, bottom, left and right."""

    run = _bounds
    gufunc_signature = "(n,d)->(b)"

    def _output_shapes(self, shapes: Shapes) -> Shapes:
        return [(4,)]


@helper
def _winding(polygon: NDArray, y: float, x: float) -> int:
    winding = 0
    y0 = polygon[-1, 0]
    x0 = polygon[-1, 1]
    for vertex in range(len(polygon)):
        y1 = polygon[vertex, 0]
        x1 = polygon[vertex, 1]
        if (y0 <= y) != (y1 <= y) and (_turn(y0, x0, y1, x1, y, x) > 0) == (y1 > y0):
            winding += 1 if y1 > y0 else -1
        y0 = y1
        x0 = x1
    return winding


@helper
def _edges_near(polygon: NDArray, box: Box, found: NDArray) -> int:
    """List the edges that may enter `box`, by the vertex at which they end."""
    top, bottom, left, right = box
    top -= _BOX_MARGIN
    bottom += _BOX_MARGIN
    left -= _BOX_MARGIN
    right += _BOX_MARGIN
    size = 0
    y0 = polygon[-1, 0]
    x0 = polygon[-1, 1]
    for vertex in range(len(polygon)):
        y1 = polygon[vertex, 0]
        x1 = polygon[vertex, 1]
        # Without branches, which a processor would often mispredict here.
        meets_rows = ((y0 > top) | (y1 > top)) & ((y0 < bottom) | (y1 < bottom))
        meets_columns = ((x0 > left) | (x1 > left)) & ((x0 < right) | (x1 < right))
        found[size] = vertex
        size += 1 if meets_rows & meets_columns else 0
        y0 = y1
        x0 = x1
    return size


@helper
def _note_crossing(crossings: NDArray, edge: int, before: float, after: float) -> None:
    """From here to the edge's end, the other polygon's winding number is one more or one less."""
    at = before / (before - after)
    sign = 1.0 if after > 0 else -1.0
    crossings[edge, _WINDING] += sign
    crossings[edge, _SHARE] += sign * (1 - at)
    crossings[edge, _MOMENT] += sign * (1 - at * at) / 2


@helper
def _covered_part(
    polygon: NDArray, crossings: NDArray, winding: float, origin: tuple[float, float], gradient: NDArray
) -> float:
    """The shoelace sum over the parts of the edges that the other polygon covers, and its gradient."""
    area = 0.0
    for end in range(len(polygon)):
        share = winding + crossings[end, _SHARE]
        moment = winding / 2 + crossings[end, _MOMENT]
        winding += crossings[end, _WINDING]
        if share != 0:
            y0 = polygon[end - 1, 0]
            x0 = polygon[end - 1, 1]
            y1 = polygon[end, 0]
            x1 = polygon[end, 1]
            area += share * _turn(y0, x0, y1, x1, *origin) / 2
            gradient[end - 1, 0] -= (x1 - x0) * (share - moment)
            gradient[end - 1, 1] += (y1 - y0) * (share - moment)
            gradient[end, 0] -= (x1 - x0) * moment
            gradient[end, 1] += (y1 - y0) * moment
    return area


@kernel
def _overlap(one: NDArray, other: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    require_polygon(one)
    require_polygon(other)
    by_one = np.zeros(one.shape)
    by_other = np.zeros(other.shape)
    near = np.empty(len(one) + len(other), np.int64)
    mine = _edges_near(one, _box(other), near)
    theirs = _edges_near(other, _box(one), near[mine:])
    crossings = np.zeros((len(near), 3))
    for position in range(mine):
        edge = near[position]
        y0 = one[edge - 1, 0] + _NUDGE_ROW
        x0 = one[edge - 1, 1] + _NUDGE_COLUMN
        y1 = one[edge, 0] + _NUDGE_ROW
        x1 = one[edge, 1] + _NUDGE_COLUMN
        for candidate in range(mine, mine + theirs):
            end = near[candidate]
            v0 = other[end - 1, 0]
            u0 = other[end - 1, 1]
            v1 = other[end, 0]
            u1 = other[end, 1]
            before = _turn(y0, x0, y1, x1, v0, u0)
            after = _turn(y0, x0, y1, x1, v1, u1)
            if (before > 0) != (after > 0):
                own_before = _turn(v0, u0, v1, u1, y0, x0)
                own_after = _turn(v0, u0, v1, u1, y1, x1)
                if (own_before > 0) != (own_after > 0):
                    _note_crossing(crossings, edge, own_before, own_after)
                    _note_crossing(crossings, len(one) + end, before, after)
    area = 0.0
    origin = (one[0, 0], one[0, 1])
    if mine:
        winding = _winding(other, one[-1, 0] + _NUDGE_ROW, one[-1, 1] + _NUDGE_COLUMN)
        area += _covered_part(one, crossings, float(winding), origin, by_one)
    if theirs:
        winding = _winding(one, other[-1, 0] - _NUDGE_ROW, other[-1, 1] - _NUDGE_COLUMN)
        area += _covered_part(other, crossings[len(one) :], float(winding), origin, by_other)
    return np.asarray(area), by_one, by_other


class Overlap(GeneralisedOp):
    """The area that two simple polygons share, and its gradient by each."""

    run = _overlap
    gufunc_signature = "(n,d),(m,d)->(),(n,d),(m,d)"

    def pullback(self, inputs: Tensors, outputs: Tensors, cotangents: Tensors) -> Tensors:
        if not all(isinstance(cotangent.type, DisconnectedType) for cotangent in cotangents[1:]):
            raise NotImplementedError("The overlap has no second derivative.")
        _, by_one, by_other = outputs
        return [cotangents[0] * by_one, cotangents[0] * by_other]


def overlap_area(one: TensorLike, other: TensorLike) -> TensorVariable:
    """The area shared by two simple, positively oriented outlines, each a tensor of (row, column) vertices.

    Examples
    --------
    >>> shared = cells.sum_pairs(lambda a, b: pj.overlap_area(a.outline, b.outline), window=pj.outline_window)
    """
    area, _, _ = Overlap()(one, other)
    return area


def outline_window(outline: TensorLike, margin: float = 0.0) -> tuple[Interval, Interval]:
    """An outline's bounding box, in the form of a scene's window: ((top, bottom), (left, right))."""
    top, bottom, left, right = Bounds()(outline)
    return (top - margin, bottom + margin), (left - margin, right + margin)


def inset(outline: TensorVariable, share: TensorLike) -> TensorVariable:
    """An outline, smoothed and moved inwards by `share` of twice the area over the perimeter.

    Unsmoothed, a spike would turn inside out, and count what it covers with the wrong sign.
    """
    size = outline.type.shape[0]
    reach = max(1, size // 16)
    ahead = outline[(np.arange(size) + reach) % size]
    behind = outline[np.arange(size) - reach]
    chords = ahead - behind
    lengths = pt.sqrt(chords[:, 0] ** 2 + chords[:, 1] ** 2)
    # Area and perimeter are both measured along the chords, so their factors cancel.
    radius = (outline[:, 1] * chords[:, 0] - outline[:, 0] * chords[:, 1]).sum() / lengths.sum()
    # Smoothing has already taken a circle part of the way. Short chords, whose direction is unsure, move less.
    scales = (share - 2 / 3 * (1 - np.cos(2 * np.pi * reach / size))) * radius / lengths.mean()
    return (ahead + outline + behind) / 3 + scales * pt.stack([chords[:, 1], -chords[:, 0]], axis=1)


def shifted_outwards(outlines: NDArray, distances: NDArray | float) -> NDArray:
    """Each outline moved outwards along its normals, or inwards by at most half of its radius."""
    radii = np.linalg.norm(outlines - outlines.mean(axis=1, keepdims=True), axis=-1).mean(axis=1)
    chords = np.roll(outlines, -1, axis=1) - np.roll(outlines, 1, axis=1)
    normals = chords[..., ::-1] * [-1, 1] / np.linalg.norm(chords, axis=-1, keepdims=True)
    return outlines + np.maximum(distances, -0.5 * radii)[:, None, None] * normals


def outline_area[T: (NDArray, TensorVariable)](outline: T) -> T:
    """The signed area of an array or tensor whose last two axes are vertices and (row, column)."""
    rows = outline[..., 0]
    columns = outline[..., 1]
    closing = columns[..., -1] * rows[..., 0] - columns[..., 0] * rows[..., -1]
    return ((columns[..., :-1] * rows[..., 1:] - columns[..., 1:] * rows[..., :-1]).sum(axis=-1) + closing) / 2
