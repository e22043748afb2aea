"""ImageJ regions of interest, to and from the pixels that ImageJ takes them to hold."""

import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

import matplotlib.path
import numpy as np
import roifile
from numpy.typing import NDArray
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi
from scipy import interpolate, ndimage
from skimage import draw
from skimage.measure import find_contours

ROI_SUFFIXES = (".zip", ".roi")
_AREAS = (ROI_TYPE.RECT, ROI_TYPE.OVAL, ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED)
_CAPTIONS = (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.ARROW, ROI_SUBTYPE.IMAGE)
_POINTS_ON_A_CURVE = 400
# A pixel whose centre lies on an outline is inside at the right and the bottom. This is (x, y).
_TIE_BREAK = np.array([1e-4, 1e-7])
# The ROI Manager names a region of a stack after its slice, row and column.
_NAME_WITH_SLICE = re.compile(r"(\d{4,6})-\d{4,6}-\d{4,6}")
_CURVES = matplotlib.path.Path
# Java's kinds of path segment: Matplotlib's code for each, and its number of points.
_SEGMENTS = {
    0: (_CURVES.MOVETO, 1),
    1: (_CURVES.LINETO, 1),
    2: (_CURVES.CURVE3, 2),
    3: (_CURVES.CURVE4, 3),
    4: (_CURVES.CLOSEPOLY, 0),
}
# Matplotlib flattens curves to within a fraction of a unit, so they are enlarged meanwhile.
_MAGNIFICATION = 100


@dataclass(frozen=True)
class StackPlace:
    """A plane's depth and time, counted from 0, and the stack's size."""

    depth: int = 0
    time: int = 0
    depths: int = 1
    times: int = 1
    channels: int = 1

    @property
    def plane(self) -> int:
        """In ImageJ's order."""
        return self.time * self.depths + self.depth


ONLY_PLANE = StackPlace()


def pixel_borders(labels: NDArray) -> list[NDArray]:
    """For each label from 1, a (row, column) polygon around its pixels. Labels must be in one piece, without holes."""
    borders = []
    for label, box in enumerate(ndimage.find_objects(labels), start=1):
        contours = find_contours(np.pad(labels[box] == label, 1), 0.5, fully_connected="high")
        borders.append(max(contours, key=len)[:-1] + np.array([box[0].start - 1, box[1].start - 1]))
    return borders


def write_rois(path: Path, labels: NDArray) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for label, border in enumerate(pixel_borders(labels), start=1):
            # ImageJ puts a pixel's corner, not its centre, at the integers.
            roi = roifile.ImagejRoi.frompoints(border[:, ::-1] + 0.5, name=str(label))
            roi.roitype = roifile.ROI_TYPE.POLYGON
            archive.writestr(f"{label}.roi", roi.tobytes())


def _spline(nodes: NDArray) -> NDArray:
    """ImageJ's periodic cubic, whose parameter grows by the root of the distance between nodes."""
    closed = np.vstack([nodes, nodes[:1]])
    steps = np.maximum(np.sqrt(np.linalg.norm(np.diff(closed, axis=0), axis=1)), 1e-3)
    knots = np.append(0, np.cumsum(steps))
    places = np.linspace(0, knots[-1], max(_POINTS_ON_A_CURVE, 4 * len(nodes)))
    return interpolate.CubicSpline(knots, closed, bc_type="periodic")(places)


def _rounded_box(roi: ImagejRoi, corner_diameters: NDArray) -> NDArray:
    low = np.array([roi.left, roi.top])
    high = np.array([roi.right, roi.bottom])
    radii = np.minimum(corner_diameters, high - low) / 2
    angles = (np.arange(_POINTS_ON_A_CURVE) + 0.5) * 2 * np.pi / _POINTS_ON_A_CURVE
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    return np.where(directions > 0, high - radii, low + radii) + radii * directions


def _composite(numbers: NDArray) -> list[NDArray]:
    """From a Java path, in which each segment's kind is followed by its points. roifile reads straight ones only."""
    points = []
    codes = []
    start = 0
    while start < len(numbers):
        code, count = _SEGMENTS[int(numbers[start])]
        end = start + 1 + 2 * count
        points.append(numbers[start + 1 : end].reshape(-1, 2) if count else np.zeros((1, 2)))
        codes += [code] * len(points[-1])
        start = end
    path = _CURVES(_MAGNIFICATION * np.vstack(points).astype(float), codes)
    path.should_simplify = False
    return [np.divide(polygon, _MAGNIFICATION) for polygon in path.to_polygons()]


def _polygons(roi: ImagejRoi) -> list[NDArray]:
    """Of (x, y). A pixel is inside if an odd number of them surround its centre."""
    if roi.multi_coordinates is not None:
        return _composite(roi.multi_coordinates)
    if roi.roitype == ROI_TYPE.OVAL:
        return [_rounded_box(roi, np.full(2, np.inf))]
    if roi.roitype == ROI_TYPE.RECT:
        return [_rounded_box(roi, np.full(2, roi.rounded_rect_arc_size))]
    nodes = np.asarray(roi.coordinates(), dtype=float)
    return [_spline(nodes) if roi.options & ROI_OPTIONS.SPLINE_FIT else nodes]


def _pixels(roi: ImagejRoi, shape: tuple[int, ...]) -> NDArray:
    """Flat indices."""
    inside = [np.empty(0, int)]
    for polygon in _polygons(roi):
        columns, rows = (polygon - 0.5 + _TIE_BREAK).T
        inside.append(np.ravel_multi_index(draw.polygon(rows, columns, shape), shape))
    pixels, times = np.unique(np.concatenate(inside), return_counts=True)
    return pixels[times % 2 == 1]


def _slice_number(roi: ImagejRoi) -> int:
    """Counted from 1 through channels, depths and times; 0 for a region of every slice."""
    named = _NAME_WITH_SLICE.match(roi.name)
    return max(roi.position, 0) or (int(named[1]) if named else 0)


def _lies_on(roi: ImagejRoi, place: StackPlace) -> bool:
    if not (roi.z_position or roi.t_position or roi.c_position):
        return _slice_number(roi) == 0 or (_slice_number(roi) - 1) // place.channels == place.plane
    if place.depths > 1 and place.times > 1:
        return roi.z_position in (0, place.depth + 1) and roi.t_position in (0, place.time + 1)
    # ImageJ and the file need not agree on whether a plain stack runs through depth or time.
    return max(roi.z_position, roi.t_position) in (0, place.plane + 1)


def _on_plane(path: Path, regions: list[ImagejRoi], place: StackPlace) -> list[ImagejRoi]:
    if place.depths * place.times > 1:
        if not (chosen := [roi for roi in regions if _lies_on(roi, place)]):
            raise ValueError(f"{path} has no region on slice {place.plane + 1}. Choose a --plane that has, from 0.")
        return chosen
    planes = {
        (max(roi.z_position, 1), max(roi.t_position, 1))
        if roi.z_position or roi.t_position
        else (1 + (_slice_number(roi) - 1) // place.channels, 1)
        for roi in regions
        if roi.z_position or roi.t_position or _slice_number(roi)
    }
    if len(planes) > 1:
        raise ValueError(
            f"{path} holds regions of {len(planes)} slices, but its image has one. Save that slice's regions alone."
        )
    return regions


def read_rois(path: Path, shape: tuple[int, ...], place: StackPlace = ONLY_PLANE) -> NDArray:
    """Labels from 1, in the order of the regions on this plane. Text and arrows are passed over."""
    try:
        found = roifile.roiread(path)
    except Exception as error:
        raise ValueError(f"{path} cannot be read as ImageJ regions: {error}") from error
    regions = [roi for roi in (found if isinstance(found, list) else [found]) if roi.subtype not in _CAPTIONS]
    if not regions:
        raise ValueError(f"{path} holds no ImageJ regions. Save them from the ROI Manager.")
    labels = np.zeros(shape, np.int64)
    for label, roi in enumerate(_on_plane(path, regions, place), start=1):
        if roi.roitype not in _AREAS:
            raise ValueError(f"{path} holds {roi.name!r}, a line or points. Remove it, or outline the object instead.")
        labels.flat[_pixels(roi, shape)] = label
    return labels
