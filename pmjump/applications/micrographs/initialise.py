"""First scenes for the chains: watersheds of the evidence, cut at levels that differ from chain to chain."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.morphology import h_maxima
from skimage.segmentation import watershed

from pmjump.distributions.curves.kernels.polygons import are_simple
from pmjump.distributions.curves.template import trace_labels, traced
from pmjump.distributions.textures.log_ratios import between_objects

_LEAST_AREA = 8


def basins(ratios: NDArray, radius: float, level: float = 0.5, *, trust_dips: bool = False) -> NDArray:
    """Labels from a texture's log ratios. A higher `level`, from 0 to 1, parts more objects and keeps fewer.

    With `trust_dips`, objects part where the evidence dips too, which would shatter them under noisy evidence.
    """
    if len(ratios) > 1:
        core = ratios[1] - np.logaddexp(0, -ratios[0])
        inside = ratios[0] + np.logaddexp(0, ratios[1]) > 0
        labels = watershed(-core, ndimage.label(core > 3 * level - 1.3)[0], mask=inside)
    else:
        evidence = ndimage.gaussian_filter(ratios[0], radius / 8)
        inside = ndimage.binary_fill_holes(evidence > (level - 0.5) * 0.3 * evidence.std())
        depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(inside), 0.7)
        if not inside.any():
            return inside.astype(int)
        if trust_dips:
            depth += 0.45 * radius * np.maximum(evidence, 0) / max(np.quantile(evidence[inside], 0.9), 1e-9)
        peaks = h_maxima(depth, radius * (0.15 * 0.15**level if trust_dips else 0.2 - 0.15 * level))
        labels = watershed(-depth, ndimage.label(peaks, np.ones((3, 3)))[0], mask=inside)
    return without_specks(labels, radius)


def without_specks(labels: NDArray, radius: float) -> NDArray:
    return np.where(np.bincount(labels.ravel())[labels] >= max(_LEAST_AREA, 0.15 * radius**2), labels, 0)


def seams(labels: NDArray) -> NDArray:
    """The pixels on either side of a border between two objects."""
    return (labels > 0) & between_objects(labels, 3)


def on_frame(labels: NDArray) -> NDArray:
    return np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])


def local_radius(labels: NDArray, otherwise: float) -> NDArray:
    """For each pixel, the radius of the nearest object. A small one that the frame cuts is taken for larger."""
    if not labels.any():
        return np.full(labels.shape, otherwise)
    radii = np.sqrt(np.bincount(labels.ravel()) / np.pi)
    cut_off = on_frame(labels)
    radii[cut_off] = np.maximum(radii[cut_off], np.sqrt(otherwise * radii[cut_off]))
    nearest = ndimage.distance_transform_edt(labels == 0, return_distances=False, return_indices=True)
    return radii[labels[tuple(nearest)]]


def outlines_of(labels: NDArray, vertices: int) -> NDArray:
    outlines = np.reshape([traced(outline, vertices) for outline in trace_labels(labels)], (-1, vertices, 2))
    outlines = ndimage.gaussian_filter1d(outlines, vertices / 64, axis=1, mode="wrap")
    return outlines[are_simple(outlines)]
