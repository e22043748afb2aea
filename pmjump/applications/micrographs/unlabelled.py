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

import pmjump as pj
from pmjump.applications.micrographs.calibration import Coefficients, DetectionCalibration
from pmjump.applications.micrographs.initialise import hills, without_specks
from pmjump.applications.micrographs.intensity import without_hot_pixels, zoomed
from pmjump.applications.micrographs.observation import LikelihoodWeights
from pmjump.applications.micrographs.sampling import SceneSampler
from pmjump.applications.micrographs.trained import MicrographModel
from pmjump.distributions.textures import RIM, with_gaps
from pmjump.steppers import Backend

# Fitted to labelled fluorescent nuclei of the 2018 Data Science Bowl.
NUCLEI_CALIBRATION = DetectionCalibration(
    Coefficients(
        intercept=1.33,
        logit_posterior_share=0.29,
        mean_pixel_probability=3.55,
        log_ratio_strength=0.33,
        log_relative_area=1.42,
        touches_frame=0.57,
        crowding=-0.64,
        raggedness=-0.96,
    ),
    least_probability=0.41,
    dispersion=2.0,
)

# The rest were chosen by hand. Lengths are in radii of a typical object, unless they are named for pixels.
_ROUNDS = 3
# Larger objects are shrunk to the second radius.
_LEAST_RADIUS_PIXELS = 3.0
_LARGEST_RADIUS_PIXELS = 10.0

# The bands in which size is sought: the two blurs of each octave, and the radius that the finest stands for.
_BAND_BLURS_PIXELS = (1.0, 1.73)
_FINEST_RADIUS_PIXELS = 1.7
_LEAST_BAND_SIDE_PIXELS = 16

# The background.
_BLUR = 0.1
_LEAST_BLUR_PIXELS = 0.7
_OPENING_REACH = 5
_BACKGROUND_REACH = 3
_FIRST_BACKGROUND_QUANTILE = 0.2

# An object stands this many of the background's standard deviations above it, and this share of a typical height.
_SIGNIFICANCE = 3.5
_LEAST_OF_TYPICAL = 0.22
_LEAST_HEIGHT = 1e-6
# Its edge lies at this share of the height of the nearest peak.
_EDGE = 0.4
_PEAK_BLUR = 0.2
_PEAK_REACH = 0.6
_EDGE_BLUR = 0.25
# Its peak is at least this many times as high as its edge.
_LEAST_PEAK = 1.6

# Parting objects: how the log brightness is blurred, floored and weighed against depth, and the least dip that parts.
_DIP_BLUR = 0.25
_DIMMEST_OF_TYPICAL = 0.1
_DIP_WEIGHT = 0.6
_LEAST_DIP = 0.02
# Keeps the relief inside above the 0 outside.
_PLATEAU = 2

# From a labelling to log odds. Heights are relative to the edge's.
_LEAST_HEIGHT_INSIDE = 1.2
_HEIGHTS_OUTSIDE = (0.1, 0.9)
_LOG_ODDS_PER_LOG_HEIGHT = 4.0
_MOST_LOG_ODDS = 6
_MOST_CORE_LOG_ODDS = 3
_BORDER_DEPTH_PIXELS = 0.7

# The model.
_RADIUS_SPREAD = 0.35
_GAP_REACH = 0.5
_SQUARED_RADII_PER_TEMPERATURE = 20
_SIZE_POWER = 1.5
_BOUNDARY_SHIFT = 0.03
_BOUNDARY_ERROR = 0.09


@dataclass(frozen=True, eq=False)
class ContrastTexture(pj.Texture):
    """Observes a pixel's log odds of lying in an object and, if it does, of lying in the core."""

    gap_reach: int
    rim: float = RIM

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
    while min(level.shape) >= _LEAST_BAND_SIDE_PIXELS:
        narrow, middle = (ndimage.gaussian_filter(level, sigma) for sigma in _BAND_BLURS_PIXELS)
        skews += [np.mean((level - narrow) ** 3), np.mean((narrow - middle) ** 3)]
        level = middle[::2, ::2]
    sign = 1.0 if sum(skews) >= 0 else -1.0
    return sign, _FINEST_RADIUS_PIXELS * 2 ** (np.argmax(sign * np.array([*skews, 0.0])) / 2)


def _heights(grey: NDArray, radius: float, inside: NDArray | None) -> NDArray:
    """The smoothed image above its background, which is first taken as what a wide opening leaves."""
    smooth = ndimage.gaussian_filter(grey, max(_LEAST_BLUR_PIXELS, _BLUR * radius))
    side = 2 * round(_OPENING_REACH * radius) + 1
    heights = smooth - ndimage.uniform_filter(ndimage.grey_opening(smooth, side), side)
    if inside is None or inside.all():
        return heights - np.quantile(heights, _FIRST_BACKGROUND_QUANTILE)
    outside = (~inside).astype(float)
    level = np.median(heights[~inside])
    return heights - level - _local_mean(heights - level, outside, _BACKGROUND_REACH * radius)


def _local_mean(values: NDArray, weights: NDArray, reach: float) -> NDArray:
    def blurred(image: NDArray) -> NDArray:
        return ndimage.uniform_filter(ndimage.uniform_filter(image, 2 * round(reach) + 1), 2 * round(reach) + 1)

    return blurred(values * weights) / (blurred(weights) + 1e-3)


def _edge_level(heights: NDArray, radius: float, inside: NDArray) -> NDArray:
    """The height at which an object begins: a share of the nearest peak, and well clear of the background."""
    # The noise is measured one standard deviation below the median, where objects do not reach.
    low, middle = np.quantile(heights[~inside] if not inside.all() else heights, [0.16, 0.5])
    typical = np.median(heights[inside]) if inside.any() else 0.0
    least = max(middle + _SIGNIFICANCE * (middle - low), _LEAST_OF_TYPICAL * typical, _LEAST_HEIGHT)
    smooth = ndimage.gaussian_filter(heights, _PEAK_BLUR * radius)
    peaks = ndimage.maximum_filter(smooth, 2 * round(_PEAK_REACH * radius) + 1)
    return np.maximum(_EDGE * ndimage.gaussian_filter(peaks, _EDGE_BLUR * radius), least)


def _parted(heights: NDArray, inside: NDArray, radius: float) -> NDArray:
    """Labels, with objects parted where the mask narrows or the brightness dips."""
    if not inside.any():
        return inside.astype(int)
    depth = (
        ndimage.gaussian_filter(ndimage.distance_transform_edt(inside), max(_LEAST_BLUR_PIXELS, _BLUR * radius))
        / radius
    )
    # A filled hole may lie below the background, and h_maxima crashes or hangs on the NaN of such a logarithm.
    dimmest = _DIMMEST_OF_TYPICAL * max(np.median(heights[inside]), _LEAST_HEIGHT)
    brightness = np.log(np.maximum(ndimage.gaussian_filter(heights, _DIP_BLUR * radius), dimmest))
    # A dip counts in full only in small objects: a large one may have markings of its own.
    dips = _DIP_WEIGHT * np.exp(-depth) * (brightness - brightness[inside].min())
    return without_specks(hills(np.where(inside, _PLATEAU + depth + dips, 0), _LEAST_DIP, inside), radius)


def _labelled(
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
        labels[~np.isin(labels, labels[relative > _LEAST_PEAK])] = 0
        if not is_known and labels[is_seen].any():
            areas = np.bincount(labels[is_seen])[1:]
            # LikelihoodWeights by radius keeps specks from setting the size.
            typical = np.quantile(areas, 0.5, weights=np.sqrt(areas), method="inverted_cdf")
            radius = max(_LEAST_RADIUS_PIXELS, float(np.sqrt(typical / np.pi)))
    return relative, labels, radius


def _log_odds(relative: NDArray, labels: NDArray) -> NDArray:
    """What `ContrastTexture` observes."""
    inside = labels > 0
    height = np.where(inside, np.maximum(relative, _LEAST_HEIGHT_INSIDE), np.clip(relative, *_HEIGHTS_OUTSIDE))
    of_inside = np.clip(_LOG_ODDS_PER_LOG_HEIGHT * np.log(height), -_MOST_LOG_ODDS, _MOST_LOG_ODDS)
    border = ndimage.maximum_filter(labels, 3) != ndimage.minimum_filter(labels, 3)
    depth = np.where(inside, ndimage.distance_transform_edt(~border & inside) + _BORDER_DEPTH_PIXELS, 0)
    rim_width = RIM * np.sqrt(np.bincount(labels.ravel()) / np.pi)[labels]
    return np.dstack([of_inside, _MOST_CORE_LOG_ODDS * np.tanh(depth / rim_width - 1)])


def _grey(pixels: NDArray) -> NDArray:
    grey = np.atleast_3d(without_hot_pixels(pixels)).mean(axis=2)
    return (grey - grey.min()) / max(np.ptp(grey), 1e-300)


def polarity(pixels: NDArray) -> float:
    """+1 if objects are bright, or -1 if dark."""
    sign, _ = _blob_scale(_grey(pixels))
    return sign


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
        step = min(1 / zoom, _LARGEST_RADIUS_PIXELS / radius)
        zoom = zoom * step
        radius = max(radius * step, _LEAST_RADIUS_PIXELS)
        is_seen = ~zoomed(outside, zoom, is_labels=True)
        relative, labels, radius = _labelled(zoomed(sign * grey, zoom), is_seen, radius, diameter is not None, rounds)
    template = pj.Template.smooth(radius, radius_spread=_RADIUS_SPREAD)
    density = max(1, len(np.unique(labels)) - 1) / labels.size
    calibration = replace(
        NUCLEI_CALIBRATION, boundary_shift=_BOUNDARY_SHIFT * radius, boundary_error=_BOUNDARY_ERROR * radius
    )
    weights = LikelihoodWeights(radius**2 / _SQUARED_RADII_PER_TEMPERATURE, size_power=_SIZE_POWER)
    model = _InferredModel(ContrastTexture(round(_GAP_REACH * radius)), template, weights, density, calibration)
    return model, _log_odds(relative, labels)
