"""A model of an image that has no labels: objects that are brighter, or darker, than what surrounds them.

A labelling gives the local brightness of objects and of background, and the objects' size; those give the
next labelling. The last round's levels are the texture that the sampler is run with.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.filters import threshold_otsu
from skimage.morphology import h_maxima
from skimage.segmentation import watershed

import pmjump as pj
from pmjump.applications.micrographs.calibration import DetectionCalibration
from pmjump.applications.micrographs.initialise import without_specks
from pmjump.applications.micrographs.intensity import without_hot_pixels, zoomed
from pmjump.applications.micrographs.sampling import LikelihoodWeights, SceneSampler
from pmjump.applications.micrographs.trained import MicrographModel
from pmjump.distributions.textures.log_ratios import with_gaps
from pmjump.steppers.backends import Backend

_ROUNDS = 3
# Larger objects are shrunk to the second radius.
_LEAST_RADIUS = 3.0
_LARGEST_RADIUS = 10.0
# An object stands this many of the background's standard deviations above it.
_SIGNIFICANCE = 3.5
# Its edge lies at this share of its height.
_EDGE = 0.4
# Its peak is at least this many times as high as its edge.
_LEAST_PEAK = 1.6
_LEAST_DIP = 0.02
_LEAST_HEIGHT = 1e-6
_CERTAINTY = 4.0
_RIM = 0.35
_RADIUS_SPREAD = 0.35
# Fitted to fluorescent nuclei.
CALIBRATION = DetectionCalibration((1.33, 0.29, 3.55, 0.33, 1.42, 0.57, -0.64, -0.96), 0.41, dispersion=2.0)


@dataclass(frozen=True, eq=False)
class ContrastTexture(pj.Texture):
    """Observes a pixel's log odds of lying in an object and, if it does, of lying in the core."""

    gap_reach: int
    rim: float = _RIM

    @property
    def channels(self) -> int:
        return 2

    def log_densities(self, image: NDArray) -> NDArray:
        inside, core = np.moveaxis(1 / (1 + np.exp(-image)), -1, 0)
        return with_gaps(np.array([1 - inside, inside * (1 - core), inside * core]), self.gap_reach)

    def simulate(self, rng: np.random.Generator, inside: NDArray) -> NDArray:
        raise NotImplementedError("A contrast texture cannot simulate images.")


@cache
def _sampler(gap_reach: int, backend: Backend) -> SceneSampler:
    return SceneSampler(ContrastTexture(gap_reach), pj.Template.smooth(radius_spread=_RADIUS_SPREAD), backend)


class _InferredModel(MicrographModel):
    """Those of different images differ in their objects' size, which is data, so they share a few samplers."""

    texture: ContrastTexture

    def sampler(self, backend: Backend) -> SceneSampler:
        return _sampler(self.texture.gap_reach, backend)


def _blob_scale(grey: NDArray) -> tuple[float, float]:
    """+1 for bright objects or -1 for dark ones, and their rough radius, from the skew of band-passed images."""
    skews = []
    level = ndimage.gaussian_filter(grey, 1)
    while min(level.shape) >= 16:
        narrow, middle = (ndimage.gaussian_filter(level, sigma) for sigma in (1.0, 1.73))
        skews += [np.mean((level - narrow) ** 3), np.mean((narrow - middle) ** 3)]
        level = middle[::2, ::2]
    sign = 1.0 if sum(skews) >= 0 else -1.0
    return sign, 1.7 * 2 ** (np.argmax(sign * np.array([*skews, 0.0])) / 2)


def _heights(grey: NDArray, radius: float, inside: NDArray | None) -> NDArray:
    """The smoothed image above its background, which is first taken as what a wide opening leaves."""
    smooth = ndimage.gaussian_filter(grey, max(0.7, radius / 10))
    side = 2 * round(5 * radius) + 1
    heights = smooth - ndimage.uniform_filter(ndimage.grey_opening(smooth, side), side)
    if inside is None or inside.all():
        return heights - np.quantile(heights, 0.2)
    outside = (~inside).astype(float)
    level = np.median(heights[~inside])
    return heights - level - _local_mean(heights - level, outside, 3 * radius)


def _local_mean(values: NDArray, weights: NDArray, reach: float) -> NDArray:
    def blurred(image: NDArray) -> NDArray:
        return ndimage.uniform_filter(ndimage.uniform_filter(image, 2 * round(reach) + 1), 2 * round(reach) + 1)

    return blurred(values * weights) / (blurred(weights) + 1e-3)


def _edge_level(heights: NDArray, radius: float, inside: NDArray) -> NDArray:
    """The height at which an object begins: a share of the nearest peak, and well clear of the background."""
    low, middle = np.quantile(heights[~inside] if not inside.all() else heights, [0.16, 0.5])
    typical = np.median(heights[inside]) if inside.any() else 0.0
    least = max(middle + _SIGNIFICANCE * (middle - low), 0.22 * typical, _LEAST_HEIGHT)
    peaks = ndimage.maximum_filter(ndimage.gaussian_filter(heights, radius / 5), 2 * round(0.6 * radius) + 1)
    return np.maximum(_EDGE * ndimage.gaussian_filter(peaks, radius / 4), least)


def _parted(heights: NDArray, inside: NDArray, radius: float) -> NDArray:
    """Labels, with objects parted where the mask narrows or the brightness dips."""
    if not inside.any():
        return inside.astype(int)
    depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(inside), max(0.7, radius / 10)) / radius
    # A filled hole may lie below the background, and h_maxima crashes or hangs on the NaN of such a logarithm.
    dimmest = 0.1 * max(np.median(heights[inside]), _LEAST_HEIGHT)
    brightness = np.log(np.maximum(ndimage.gaussian_filter(heights, radius / 4), dimmest))
    # A dip counts in full only in small objects: a large one may have markings of its own.
    relief = np.where(inside, 2 + depth + 0.6 * np.exp(-depth) * (brightness - brightness[inside].min()), 0)
    labels = watershed(-relief, ndimage.label(h_maxima(relief, _LEAST_DIP), np.ones((3, 3)))[0], mask=inside)
    return without_specks(labels, radius)


def _survey(
    grey: NDArray, is_seen: NDArray, radius: float, is_known: bool, rounds: int
) -> tuple[NDArray, NDArray, float]:
    """Each pixel's height over the level of an edge, a labelling, and the radius that it implies."""
    heights = _heights(grey, radius, None)
    roots = np.sqrt(np.maximum(heights, 0))
    inside = roots > threshold_otsu(roots)
    for _ in range(rounds):
        heights = _heights(grey, radius, inside)
        relative = heights / _edge_level(heights, radius, inside)
        inside = ndimage.binary_fill_holes(relative > 1)
        labels = _parted(heights, inside, radius)
        labels *= np.isin(labels, labels[relative > _LEAST_PEAK])
        if not is_known and labels[is_seen].any():
            areas = np.bincount(labels[is_seen])[1:]
            # LikelihoodWeights by radius keeps specks from setting the size.
            typical = np.quantile(areas, 0.5, weights=np.sqrt(areas), method="inverted_cdf")
            radius = max(_LEAST_RADIUS, float(np.sqrt(typical / np.pi)))
    return relative, labels, radius


def _log_odds(relative: NDArray, labels: NDArray) -> NDArray:
    inside = np.where(labels > 0, np.maximum(relative, 1.2), np.minimum(relative, 0.9))
    border = ndimage.maximum_filter(labels, 3) != ndimage.minimum_filter(labels, 3)
    depth = ndimage.distance_transform_edt(~border & (labels > 0)) + 0.7 * (labels > 0)
    width = _RIM * np.sqrt(np.bincount(labels.ravel()) / np.pi)[labels]
    return np.dstack([np.clip(_CERTAINTY * np.log(np.maximum(inside, 0.1)), -6, 6), 3 * np.tanh(depth / width - 1)])


def _grey(pixels: NDArray) -> NDArray:
    grey = np.atleast_3d(without_hot_pixels(pixels)).mean(axis=2)
    return (grey - grey.min()) / max(np.ptp(grey), 1e-300)


def polarity(pixels: NDArray) -> float:
    return _blob_scale(_grey(pixels))[0]


def infer_model(
    pixels: NDArray, outside: NDArray, diameter: float | None, sign: float | None = None
) -> tuple[MicrographModel, NDArray]:
    """The model, and what its texture observes. `sign` is +1 if objects are known to be bright, or -1 if dark."""
    grey = _grey(pixels)
    own_sign, own_radius = (sign, 0.0) if sign and diameter else _blob_scale(grey)
    sign = sign or own_sign
    zoom = 1.0
    radius = diameter / 2 if diameter else own_radius
    for rounds in (_ROUNDS + 1, _ROUNDS):
        step = min(1 / zoom, _LARGEST_RADIUS / radius)
        zoom = zoom * step
        radius = max(radius * step, _LEAST_RADIUS)
        is_seen = ~zoomed(outside, zoom, is_labels=True)
        relative, labels, radius = _survey(zoomed(sign * grey, zoom), is_seen, radius, diameter is not None, rounds)
    template = pj.Template.smooth(radius, radius_spread=_RADIUS_SPREAD)
    density = max(1, len(np.unique(labels)) - 1) / labels.size
    calibration = replace(CALIBRATION, boundary_shift=0.03 * radius, boundary_error=0.09 * radius)
    model = _InferredModel(
        ContrastTexture(round(radius / 2)),
        template,
        LikelihoodWeights(radius**2 / 20, size_power=1.5),
        density,
        calibration,
    )
    return model, _log_odds(relative, labels)
