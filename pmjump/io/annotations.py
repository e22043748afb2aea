"""Labels, classes and probability maps, laid onto the image that they describe.

Where a file stores its image turned or mirrored, viewers turn it back and array libraries do not. What was drawn on it
may then lie either way and says nothing of that, so the image itself is asked.
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pmjump.io.formats.orientation import UPRIGHT, as_shown, as_stored
from pmjump.io.images import Image, read_classes, read_labels, read_probability
from pmjump.io.rois import ROI_SUFFIXES, read_rois

# The less usual way must correlate with the image by this much more. Chosen by hand.
_CLEARLY_BETTER = 0.1
_MOST_PIXELS_ACROSS = 1024


def labels_for(image: Image, path: Path, plane: int | None) -> NDArray:
    if path.suffix.lower() not in ROI_SUFFIXES:
        return _laid_onto(image, read_labels(path, plane))
    other = UPRIGHT if image.imagej_orientation == image.orientation else image.orientation
    ways = [
        as_shown(read_rois(path, as_stored(image.pixels, orientation).shape[:2], image.place), orientation)
        for orientation in dict.fromkeys([image.imagej_orientation, other])
    ]
    labels = ways[0] if len(ways) == 1 else _better_fit(image.pixels, *ways)
    if not labels.any():
        raise ValueError(f"The regions in {path} all lie outside their image. Check that they were drawn on it.")
    return labels


def classes_for(image: Image, path: Path, plane: int | None) -> NDArray:
    return _laid_onto(image, read_classes(path, plane))


def probability_for(image: Image, path: Path, plane: int | None) -> NDArray:
    return _laid_onto(image, read_probability(path, plane))


def _laid_onto(image: Image, values: NDArray) -> NDArray:
    turned = as_shown(values, image.orientation)
    shape = image.pixels.shape[:2]
    if image.orientation == UPRIGHT or turned.shape != shape:
        return values
    return _better_fit(image.pixels, values, turned) if values.shape == shape else turned


def _better_fit(pixels: NDArray, usual: NDArray, other: NDArray) -> NDArray:
    return other if _agreement(pixels, other) > _agreement(pixels, usual) + _CLEARLY_BETTER else usual


def _agreement(pixels: NDArray, values: NDArray) -> float:
    """How well the marked pixels correlate with the image, in brightness or in where the edges are."""
    stride = -(-max(values.shape) // _MOST_PIXELS_ACROSS)
    grey = np.atleast_3d(pixels[::stride, ::stride]).mean(axis=2, dtype=float)
    marked = np.clip(values[::stride, ::stride].astype(float), 0, 1)
    pair = np.nan_to_num([grey, marked], posinf=0, neginf=0)
    brightness = ndimage.gaussian_filter(pair, 1, axes=(1, 2))
    edges = np.array([ndimage.gaussian_gradient_magnitude(one, 1.5) for one in pair])
    with np.errstate(invalid="ignore"):
        correlations = [np.corrcoef(maps.reshape(2, -1))[0, 1] for maps in (brightness, edges)]
    return float(np.nan_to_num(np.abs(correlations)).max())
