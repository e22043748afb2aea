"""Telling a constant border that was added to an image from a background that is truly constant.

Padding ends abruptly, along straight lines or around one convex field, and beyond it lies a picture in which its value
is rare. A constant background ends at the outlines of objects. All thresholds here were chosen by hand.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, spatial
from skimage.measure import approximate_polygon, find_contours

type Box = tuple[slice, slice]

# Larger images are judged on evenly spaced pixels.
_MOST_SAMPLES_IN_A_LINE = 512
_MOST_PIXELS_ACROSS = 2048
# Lossy compression ripples padding by up to this share of its typical distance from the picture.
_RIPPLE = 0.25
# Shares of pixels that have the padding's value: in a line of it, in a strip with text, and in the picture.
_CONSTANT_LINE = 0.97
_LEAST_IN_PADDING = 0.4
_MOST_IN_PICTURE = 0.4
# Noise that is clipped at the padding's value has it in runs no longer than this, on average.
_LONGEST_CLIPPED_RUN = 4
# Lengths in pixels.
_LEAST_PICTURE_SIDE = 16
_LEAST_TILE_SIDE = 48
_LEAST_SLIVER = 12
_COMPRESSED_BLOCK = 8
_STRAIGHT_WITHIN = 1.5
_WIDEST_BLEND = 2
# A line of pixels is blended with the padding if it is this much nearer to its value than the next line is.
_BLENDED = 0.93
# The share of a border that must be straight or convex, and of a slanted wedge's outline that must be the frame.
_REGULAR_SHARE = 0.8
_WEDGE_ON_FRAME = 0.3
# A round field of view covers more of the image than this, and a lone round object less.
_LEAST_ROUND_FIELD = 0.55
# Text and scale bars cover at most these shares of the picture's area, and of their padding's.
_MARKS_TO_PICTURE = 0.15
_MARKS_TO_PADDING = 0.5
# The share of pixels along a regular border that differ from most of their neighbours.
_MOST_OUTVOTED = 0.05
_MOST_VALUES_TRIED = 3
_MOST_REGIONS_TRIED = 16


def without_strips(image: NDArray) -> Box:
    """What is left of a (rows, columns, channels) image without the constant strips along its sides."""
    low = [0, 0]
    high = list(image.shape[:2])
    previous = None
    while (box := (slice(low[0], high[0]), slice(low[1], high[1]))) != previous:
        previous = box
        for axis in range(2):
            lines = image[low[0] : high[0], low[1] : high[1]].swapaxes(0, axis)
            lines = lines[:, :: -(-lines.shape[1] // _MOST_SAMPLES_IN_A_LINE)]
            depth = _strip_depth(lines)
            low[axis] += depth
            high[axis] -= _strip_depth(lines[depth:][::-1])
    return box


def _distances(pixels: NDArray, value: NDArray) -> NDArray:
    """From the value, in the channel that is furthest. NaN counts as the value."""
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(abs(pixels.astype(float) - value).max(axis=-1), posinf=0)


def _tolerance(distances: NDArray) -> float:
    return _RIPPLE * float(np.median(distances[distances > 0]))


def _strip_depth(lines: NDArray) -> int:
    """How many of the first lines are padding, with any text on it."""
    value = np.median(lines[0].astype(float), axis=0)
    if not np.isfinite(value).all() or np.mean(_distances(lines[0], value) == 0) < _LEAST_IN_PADDING:
        return 0
    distances = _distances(lines, value)
    if not distances.any():
        return 0
    share_so_far = np.cumsum((distances == 0).mean(axis=1)) / np.arange(1, len(lines) + 1)
    for tolerance in (_tolerance(distances), 0):
        is_value = distances <= tolerance
        is_constant = is_value.mean(axis=1) >= _CONSTANT_LINE
        ends = is_constant[:-1] & ~is_constant[1:] & (share_so_far[:-1] >= _LEAST_IN_PADDING)
        for depth in 1 + np.flatnonzero(ends)[::-1]:
            rest = np.flatnonzero(~is_constant[depth:]) + depth
            is_bare = not tolerance and share_so_far[depth - 1] == 1
            has_few_marks = np.sum(~is_value[:depth]) <= _MARKS_TO_PICTURE * np.sum(~is_value[depth:])
            if has_few_marks and _is_picture(is_value[rest], distances[rest], may_be_clipped=is_bare):
                return int(depth)
    return 0


def _is_picture(is_value: NDArray, distances: NDArray, may_be_clipped: bool) -> bool:
    """Whether these lines hold a picture that begins in full on the first."""
    # The other sides may be padded too.
    used = np.flatnonzero(is_value.mean(axis=0) < _CONSTANT_LINE)
    if min(len(is_value), len(used)) < _LEAST_PICTURE_SIDE or np.ptp(distances[~is_value]) == 0:
        return False
    is_value = is_value[:, used[0] : used[-1] + 1]
    first = is_value[0]
    if max(first.mean(), is_value.mean()) < _MOST_IN_PICTURE:
        return True
    _, runs = ndimage.label(first)
    return may_be_clipped and bool(first.sum() <= _LONGEST_CLIPPED_RUN * runs)


def irregular_padding(image: NDArray) -> NDArray:
    """Which pixels of a (rows, columns, channels) image are the corners of a rotation, gaps in a mosaic or an inset."""
    stride = -(-max(image.shape[:2]) // _MOST_PIXELS_ACROSS)
    sample = np.array(image[::stride, ::stride], dtype=float)
    padding = np.zeros(image.shape[:2], bool)
    for value in _flat_values(sample):
        distances = _distances(sample, value)
        if not distances.any():
            break
        # Compression leaves whole blocks exact, if it leaves any.
        may_be_rippled = ndimage.minimum_filter(distances == 0, _COMPRESSED_BLOCK).any()
        for tolerance in (0, _tolerance(distances)) if may_be_rippled else (0,):
            found, is_slanted = _padding_of_value(distances, tolerance)
            if found.any():
                found = found if stride == 1 else _enlarged(found, stride, image, value, tolerance)
                padding |= _with_blended_edge(found, image, value) if is_slanted else found
                break
    return padding


def _with_blended_edge(padding: NDArray, image: NDArray, value: NDArray) -> NDArray:
    """Some programs interpolate between the picture and its padding."""
    for _ in range(_WIDEST_BLEND):
        wider = ndimage.binary_dilation(padding)
        rings = wider & ~padding, ndimage.binary_dilation(wider) & ~wider
        first, second = (np.quantile(_distances(image[ring], value), 0.25) for ring in rings)
        if first >= _BLENDED * second:
            break
        padding = wider
    return padding


def _enlarged(found: NDArray, stride: int, image: NDArray, value: NDArray, tolerance: float) -> NDArray:
    """Along the border of padding that was found on spaced pixels, each pixel is judged by its own value."""
    columns = np.arange(image.shape[1]) // stride
    certain = ndimage.minimum_filter(found, 3)
    possible = ndimage.maximum_filter(found, 3)
    # The tips of a wedge are too thin for the sample.
    possible[[0, -1]] = possible[:, [0, -1]] = True
    padding = np.empty(image.shape[:2], bool)
    for row, line in enumerate(image):
        is_value = _distances(line, value) <= tolerance
        padding[row] = certain[row // stride, columns] | (possible[row // stride, columns] & is_value)
    return padding


def _flat_values(image: NDArray) -> Iterator[NDArray]:
    """The commonest values among pixels that equal their neighbours."""
    inner = image[:-1, :-1]
    is_flat = (
        (inner == image[1:, 1:]) & (inner == image[1:, :-1]) & (inner == image[:-1, 1:]) & np.isfinite(inner)
    ).all(axis=2)
    flat = inner[is_flat]
    _, places, counts = np.unique(flat.sum(axis=1), return_index=True, return_counts=True)
    for index in np.argsort(-counts)[:_MOST_VALUES_TRIED]:
        if counts[index] >= _LEAST_SLIVER:
            yield flat[places[index]]


def _padding_of_value(distances: NDArray, tolerance: float) -> tuple[NDArray, bool]:
    """The padding that has one value, with its marks; and whether any of its border is slanted or curved."""
    is_value = distances <= tolerance
    shapes = (3, 3), (1, _LEAST_SLIVER), (_LEAST_SLIVER, 1)
    is_flat = np.any([ndimage.grey_opening(is_value, shape) for shape in shapes], axis=0)
    regions, _ = ndimage.label(is_flat)
    areas = np.bincount(regions.ravel())[1:]
    boxes = ndimage.find_objects(regions)
    padding = np.zeros_like(is_flat)
    is_slanted = False
    for index in np.argsort(-areas)[:_MOST_REGIONS_TRIED]:
        if max(side.stop - side.start for side in boxes[index]) < _LEAST_PICTURE_SIDE:
            continue
        region = regions == index + 1
        if not (_length_on_frame(region) or _is_framed(region[boxes[index]])):
            continue
        if tolerance and not _is_rippled_padding(region, distances, tolerance):
            continue
        if (marked := _with_marks(region)) is None or _is_ragged(marked):
            continue
        sides = _sides(marked)
        if _is_cut_along_axes(marked, sides, has_marks=marked.sum() > areas[index]):
            padding |= marked
        elif _is_wedge(marked, sides) or _surrounds_convex_field(marked):
            padding |= marked
            is_slanted = True
    if not padding.any():
        return padding, False
    picture = ~padding
    has_body = ndimage.minimum_filter(picture & ~is_flat, _LEAST_PICTURE_SIDE).any()
    is_background = np.bincount(regions[picture & is_flat]).max(initial=0) > padding.sum()
    if is_background or not has_body or np.ptp(distances[picture]) == 0:
        padding[:] = False
    return padding, is_slanted


def _is_framed(part: NDArray) -> bool:
    """Whether a region runs all round its own box, as a rectangle does."""
    return _length_on_frame(part) >= _REGULAR_SHARE * 2 * sum(part.shape)


def _is_rippled_padding(region: NDArray, distances: NDArray, tolerance: float) -> bool:
    """Whether much of the region is exactly constant, and it ends abruptly as shading would not."""
    if np.mean(distances[region] == 0) < _LEAST_IN_PADDING:
        return False
    beside = ndimage.maximum_filter(region, 7) & ~region
    return bool(beside.any() and np.median(distances[beside]) > 2 * tolerance)


def _with_marks(region: NDArray) -> NDArray | None:
    """The region with any text on it. None if what it encloses looks like objects, and not like a picture."""
    pieces, count = ndimage.label(~region)
    if not count:
        return None
    areas = np.bincount(pieces.ravel())[1:]
    is_picture = areas >= _MARKS_TO_PICTURE * areas.max()
    marks = areas[~is_picture].sum()
    if areas[is_picture].min() < _LEAST_TILE_SIDE**2:
        return None
    if marks > _MARKS_TO_PICTURE * areas[is_picture].sum() or marks > _MARKS_TO_PADDING * region.sum():
        return None
    return ~np.append(False, is_picture)[pieces]


def _is_ragged(region: NDArray) -> bool:
    """A quick test that spares tracing the many flat patches of an image with little noise."""
    neighbours = ndimage.uniform_filter(region.astype(np.float32), 3)
    on_border = np.sum((neighbours > 0.05) & (neighbours < 0.95))
    return bool(np.sum((neighbours > 0.5) != region) > _MOST_OUTVOTED * on_border + _LEAST_SLIVER)


def _sides(region: NDArray) -> NDArray:
    """The extents in rows and columns of the straight sides that make up the region's border with the picture."""
    polygons = (approximate_polygon(contour, _STRAIGHT_WITHIN) for contour in find_contours(region, 0.5))
    return abs(np.vstack([np.diff(polygon, axis=0) for polygon in polygons]))


def _are_mostly_long(sides: NDArray, region: NDArray) -> bool:
    """Long sides are those that a disc as large as the picture could not have."""
    radius = np.sqrt(np.sum(~region) / np.pi)
    lengths = np.linalg.norm(sides, axis=1)
    is_long = lengths >= np.sqrt(10 * _STRAIGHT_WITHIN * radius)
    return bool(lengths[is_long].sum() >= _REGULAR_SHARE * lengths.sum())


def _length_on_frame(region: NDArray) -> int:
    return int(region[[0, -1]].sum() + region[:, [0, -1]].sum())


def _is_cut_along_axes(region: NDArray, sides: NDArray, has_marks: bool) -> bool:
    lengths = sides.max(axis=1)
    is_along_axis = sides.min(axis=1) <= 1
    if lengths[is_along_axis].sum() < _CONSTANT_LINE * lengths.sum():
        return False
    # A saturated object may be a rectangle too, but a small one.
    is_tile = min(int(region.any(axis=axis).sum()) for axis in range(2)) >= _LEAST_TILE_SIDE
    if _length_on_frame(region):
        return has_marks or _are_mostly_long(sides, region) or (is_tile and len(sides) <= 3)
    return (has_marks or is_tile) and len(sides) <= 5


def _is_wedge(region: NDArray, sides: NDArray) -> bool:
    on_frame = _length_on_frame(region)
    outline = on_frame + np.linalg.norm(sides, axis=1).sum()
    return on_frame >= _WEDGE_ON_FRAME * outline and _are_mostly_long(sides, region)


def _surrounds_convex_field(region: NDArray) -> bool:
    """Whether the region holds a corner of the image, and lies outside the convex hull of the rest."""
    field = ~region
    if not region[np.ix_([0, -1], [0, -1])].any() or field.mean() < _LEAST_ROUND_FIELD:
        return False
    hull = spatial.ConvexHull(np.argwhere(field & ~ndimage.binary_erosion(field)))
    border = np.argwhere(field & ndimage.binary_dilation(region))
    normals, offsets = np.split(hull.equations, [2], axis=1)
    depths = -(normals @ border.T + offsets).max(axis=0)
    return bool(np.mean(depths <= _STRAIGHT_WITHIN) >= _REGULAR_SHARE)
