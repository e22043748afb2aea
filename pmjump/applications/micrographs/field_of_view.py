"""The part of an array that is image: all but its padding and its NaN. The edge of that part counts as the frame."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pmjump.applications.micrographs.intensity import LEAST_SIDE
from pmjump.applications.micrographs.padding import Box, irregular_padding, without_strips

# Patches of NaN that are thinner than this are dead pixels, over which an object goes on.
_LEAST_HOLE = 3
_MOST_REFLECTIONS = 8


@dataclass(frozen=True)
class FieldOfView:
    """In an array of this `shape`, the least `box` that holds the image, and which of its pixels are `outside`."""

    shape: tuple[int, ...]
    box: Box
    outside: NDArray

    @classmethod
    def of(cls, image: NDArray, probability: NDArray | None = None, name: str = "The image") -> Self:
        """Where a probability map is NaN, the image is not used either."""
        is_missing = _is_missing(image) if probability is None else _is_missing(image) | _is_missing(probability)
        box = _box_around(~is_missing)
        if min(is_missing[box].shape) < LEAST_SIDE:
            raise ValueError(
                f"{name} has {is_missing.sum()} NaN or infinite pixels, and no picture is left. Check how it was saved."
            )
        pixels = np.atleast_3d(image)
        box = _within(box, without_strips(pixels[box]))
        outside = irregular_padding(pixels[box])
        if is_missing[box].any():
            outside |= ndimage.grey_opening(is_missing[box], _LEAST_HOLE)
        inner = _box_around(~outside) if outside.any() else np.s_[0 : outside.shape[0], 0 : outside.shape[1]]
        if min(outside[inner].shape) < LEAST_SIDE:
            raise ValueError(f"{name} is all padding and NaN. Check how it was saved.")
        return cls(image.shape[:2], _within(box, inner), outside[inner])

    @property
    def corner(self) -> NDArray:
        """The box's first row and column."""
        return np.array([side.start for side in self.box])

    @property
    def is_whole(self) -> bool:
        return self.outside.shape == self.shape and not self.outside.any()

    def cut_out(self, values: NDArray) -> NDArray:
        """The box as floats, `filled` where there is no image."""
        return filled(values[self.box], self.outside)

    def put_back(self, values: NDArray, elsewhere: float = 0) -> NDArray:
        """Values on the box, in an array of the whole shape."""
        if self.is_whole:
            return values
        whole = np.full(self.shape + values.shape[2:], elsewhere, values.dtype)
        whole[self.box] = values
        whole[self.box][self.outside] = elsewhere
        return whole


@dataclass(frozen=True)
class ImagePart:
    """Pixels, any probability map of them, and which are outside the field of view."""

    pixels: NDArray
    probability: NDArray | None
    outside: NDArray

    def within(self, window: tuple[slice, ...] | tuple[NDArray, ...]) -> "ImagePart":
        probability = None if self.probability is None else np.array(self.probability[window])
        return ImagePart(np.array(self.pixels[window]), probability, self.outside[window])


def _is_missing(values: NDArray) -> NDArray:
    if values.dtype.kind != "f":
        return np.zeros(values.shape[:2], bool)
    return ~np.isfinite(np.atleast_3d(values)).all(axis=2)


def _box_around(mask: NDArray) -> Box:
    rows, columns = (np.flatnonzero(mask.any(axis=axis)) for axis in (1, 0))
    return np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] if len(rows) else np.s_[0:0, 0:0]


def _within(outer: Box, inner: Box) -> Box:
    rows, columns = (slice(a.start + b.start, a.start + b.stop) for a, b in zip(outer, inner, strict=True))
    return rows, columns


def _nearest_inside(outside: NDArray) -> NDArray:
    return ndimage.distance_transform_edt(outside, return_distances=False, return_indices=True)


def filled(values: NDArray, outside: NDArray) -> NDArray:
    """As floats, with the image mirrored into `outside` and any NaN, as filters mirror it at the frame.

    The result has the brightness, noise and objects' size of the image alone, and no edge for a texture to see.
    """
    result = np.array(values, dtype=float)
    is_empty = outside | _is_missing(result)
    if is_empty.all():
        return np.zeros_like(result)
    last_pixel = np.subtract(is_empty.shape, 1)[:, None]
    for reflection in range(_MOST_REFLECTIONS + 1):
        if not is_empty.any():
            break
        places = np.array(np.nonzero(is_empty))
        nearest = _nearest_inside(is_empty)[:, *places]
        mirrored = 2 * nearest - places - np.sign(nearest - places)
        sources = mirrored if reflection < _MOST_REFLECTIONS else nearest
        within = sources.clip(0, last_pixel)
        is_usable = (sources == within).all(axis=0) & ~is_empty[*within]
        result[*places[:, is_usable]] = result[*within[:, is_usable]]
        is_empty[*places[:, is_usable]] = False
    return result


def edge_of(outside: NDArray) -> NDArray:
    """The pixels along the frame, and those beside any that are `outside`."""
    edge = ndimage.maximum_filter(outside, 3) if outside.any() else np.zeros_like(outside)
    edge[[0, -1]] = edge[:, [0, -1]] = True
    return edge


def kept_inside(outlines: NDArray, outside: NDArray) -> NDArray:
    """The outlines, with the vertices that lie `outside` or beyond the frame moved onto the edge."""
    outlines = np.clip(outlines, -0.5, np.subtract(outside.shape, 0.5))
    if not outside.any():
        return outlines
    pixels = np.rint(outlines).astype(int).clip(0, np.subtract(outside.shape, 1))
    rows, columns = np.moveaxis(pixels, -1, 0)
    nearest = np.moveaxis(_nearest_inside(outside)[:, rows, columns], 0, -1)
    on_edge = nearest + np.clip(outlines - nearest, -0.5, 0.5)
    return np.where(outside[rows, columns, None], on_edge, outlines)
