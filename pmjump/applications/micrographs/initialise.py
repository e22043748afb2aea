"""First scenes for the chains: watersheds of the log likelihood ratios, cut at levels that differ between chains.

The constants here were chosen by hand. Lengths are in radii of a typical object.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.morphology import h_maxima
from skimage.segmentation import watershed

from pmjump.distributions.curves import are_simple, resampled_outline, trace_labels
from pmjump.distributions.textures import between_objects

# A basin is a speck below this many pixels, or this many squared radii.
_SPECK_PIXELS = 8
_SPECK_AREA = 0.15
# The log odds of a core that seed an object, at level 0, and their rise up to level 1.
_LEAST_CORE_LOG_ODDS = -1.3
_CORE_LOG_ODDS_RANGE = 3.0
_BLUR = 1 / 8
# Over all levels, the threshold moves by this many standard deviations of the log ratio.
_THRESHOLD_RANGE = 0.3
_DEPTH_BLUR_PIXELS = 0.7
# A strong log ratio raises the relief by this much.
_RATIO_RELIEF = 0.45
_STRONG_QUANTILE = 0.9
# The prominence of an object's peak at level 0, and its fall to level 1; by a factor, where dips count.
_PROMINENCE = 0.2
_PROMINENCE_FALL = 0.15
_DIP_PROMINENCE = 0.15
_DIP_PROMINENCE_FACTOR = 0.15
# As a share of an outline's vertices.
_OUTLINE_BLUR = 1 / 64


def basins(ratios: NDArray, radius: float, level: float = 0.5, *, trust_dips: bool = False) -> NDArray:
    """Labels from a texture's log ratios. A higher `level`, from 0 to 1, parts more objects and keeps fewer.

    With `trust_dips`, objects part where the log ratio dips too, which would shatter them if it were noisy.
    """
    labels = (
        _around_cores(*ratios, level=level)
        if len(ratios) > 1
        else _around_peaks(*ratios, radius=radius, level=level, trust_dips=trust_dips)
    )
    return without_specks(labels, radius)


def _around_cores(rim_to_background: NDArray, core_to_rim: NDArray, *, level: float) -> NDArray:
    core_log_odds = core_to_rim - np.logaddexp(0, -rim_to_background)
    inside = rim_to_background + np.logaddexp(0, core_to_rim) > 0
    seeds, _ = ndimage.label(core_log_odds > _LEAST_CORE_LOG_ODDS + _CORE_LOG_ODDS_RANGE * level)
    return watershed(-core_log_odds, seeds, mask=inside)


def _around_peaks(log_ratio: NDArray, *, radius: float, level: float, trust_dips: bool) -> NDArray:
    smooth = ndimage.gaussian_filter(log_ratio, _BLUR * radius)
    inside = ndimage.binary_fill_holes(smooth > (level - 0.5) * _THRESHOLD_RANGE * smooth.std())
    if not inside.any():
        return inside.astype(int)
    relief = ndimage.gaussian_filter(ndimage.distance_transform_edt(inside), _DEPTH_BLUR_PIXELS)
    if trust_dips:
        strong = max(np.quantile(smooth[inside], _STRONG_QUANTILE), 1e-9)
        relief += _RATIO_RELIEF * radius * np.maximum(smooth, 0) / strong
        prominence = _DIP_PROMINENCE * _DIP_PROMINENCE_FACTOR**level
    else:
        prominence = _PROMINENCE - _PROMINENCE_FALL * level
    return hills(relief, radius * prominence, inside)


def hills(relief: NDArray, prominence: float, inside: NDArray) -> NDArray:
    """A label for each peak of a finite relief that rises this far above its saddles."""
    peaks, _ = ndimage.label(h_maxima(relief, prominence), np.ones((3, 3)))
    return watershed(-relief, peaks, mask=inside)


def without_specks(labels: NDArray, radius: float) -> NDArray:
    return np.where(np.bincount(labels.ravel())[labels] >= max(_SPECK_PIXELS, _SPECK_AREA * radius**2), labels, 0)


def seams(labels: NDArray) -> NDArray:
    """The pixels on either side of a border between two objects."""
    return (labels > 0) & between_objects(labels, 3)


def nearest_object_radius(labels: NDArray, default: float) -> NDArray:
    """For each pixel. A small object that the frame cuts is taken for larger."""
    if not labels.any():
        return np.full(labels.shape, default)
    radii = np.sqrt(np.bincount(labels.ravel()) / np.pi)
    cut_off = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    radii[cut_off] = np.maximum(radii[cut_off], np.sqrt(default * radii[cut_off]))
    nearest = ndimage.distance_transform_edt(labels == 0, return_distances=False, return_indices=True)
    return radii[labels[tuple(nearest)]]


def outlines_of(labels: NDArray, vertices: int) -> NDArray:
    outlines = np.reshape([resampled_outline(outline, vertices) for outline in trace_labels(labels)], (-1, vertices, 2))
    outlines = ndimage.gaussian_filter1d(outlines, _OUTLINE_BLUR * vertices, axis=1, mode="wrap")
    return outlines[are_simple(outlines)]
