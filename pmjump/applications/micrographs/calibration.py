"""Turning posterior shares into error bars that hold against a user's labels.

The posterior assumes that the texture is right. Held-back images show how often an object of a given support is in the
labels, how far the outlines stray from theirs, and how far the counts do. The constants here were chosen by hand.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, optimize, sparse, special, stats

import pmjump as pj
from pmjump.analysis import f1_score, matched_labels
from pmjump.applications.micrographs.field_of_view import edge_of, kept_inside
from pmjump.distributions.curves import covered_pixels, shifted_outwards

INTERVAL = 0.9
# Outlines that cover fewer pixels of the image are not counted.
_LEAST_AREA = 6


class Coefficients(NamedTuple):
    """Of the logistic regression for whether a candidate is a labelled object."""

    intercept: float = 0.0
    logit_posterior_share: float = 0.0
    mean_pixel_probability: float = 0.0
    log_ratio_strength: float = 0.0
    log_relative_area: float = 0.0
    touches_frame: float = 0.0
    crowding: float = 0.0
    raggedness: float = 0.0


_POSTERIOR_ALONE = Coefficients(logit_posterior_share=1.0)
_PRIOR_MEANS = Coefficients(
    intercept=0.0,
    logit_posterior_share=0.45,
    mean_pixel_probability=1.7,
    log_ratio_strength=1.5,
    log_relative_area=-0.1,
    touches_frame=-0.6,
    crowding=-1.0,
    raggedness=-0.1,
)
_PRIOR_DEVIATIONS = Coefficients(
    intercept=2.0,
    logit_posterior_share=0.4,
    mean_pixel_probability=2.0,
    log_ratio_strength=1.0,
    log_relative_area=1.0,
    touches_frame=1.0,
    crowding=0.7,
    raggedness=0.7,
)
# Features are centred on typical values, and stretched to a spread of about 1. Stored coefficients depend on these.
_TYPICAL_PIXEL_PROBABILITY = 0.8
_TYPICAL_STRENGTH = 0.5
_STRONG_LOG_RATIO = 4.0
_SHARE_STRETCH = 4.0
_RAGGEDNESS_STRETCH = 8.0
_MOST_RAGGEDNESS = 0.5
# Neighbours are sought this many radii outside an outline, and at least this many pixels.
_NEIGHBOUR_RADII = 0.25
_NEIGHBOUR_PIXELS = 2.0
_THINNING = 3
_PILOT_THRESHOLD = 0.3
_LEAST_THRESHOLD = 0.15
_LEAST_COUNT_VARIANCE = 0.25
# The defaults below count as this many images, and this many objects.
_PRIOR_IMAGES = 3
_PRIOR_OBJECTS = 10
_PRIOR_COUNT = 100
_BOUNDARY_ERROR = 0.4
_DISPERSION = 1.3


@dataclass(frozen=True)
class Candidates:
    """The objects that recur in an image's draws, and what they are judged by.

    `log_ratio` is each pixel's gain from being covered, `radius` a typical object's, and `outside` the padding.
    """

    found: pj.Consensus
    log_ratio: NDArray
    radius: float
    outside: NDArray

    def features(self) -> NDArray:
        """A row for each candidate, and a column for each of the `Coefficients`."""
        found = self.found
        area = found.cover.sum(axis=1)
        log_ratio = self.log_ratio.ravel()
        pixel_probability = found.cover @ special.expit(log_ratio) / area
        strength = found.cover @ np.tanh(np.maximum(log_ratio, 0) / _STRONG_LOG_RATIO) / area
        crowding, raggedness = self._crowding_and_raggedness()
        columns = {
            "intercept": np.ones(len(area)),
            "logit_posterior_share": special.logit((found.probability * found.draws + 0.5) / (found.draws + 1)),
            "mean_pixel_probability": _SHARE_STRETCH * (pixel_probability - _TYPICAL_PIXEL_PROBABILITY),
            "log_ratio_strength": _SHARE_STRETCH * (strength - _TYPICAL_STRENGTH),
            "log_relative_area": np.minimum(np.log(area / (np.pi * self.radius**2)), 0),
            "touches_frame": np.minimum(found.cover @ edge_of(self.outside).ravel().astype(float), 1),
            "crowding": _SHARE_STRETCH * crowding,
            "raggedness": _RAGGEDNESS_STRETCH * raggedness,
        }
        return np.column_stack([columns[name] for name in Coefficients._fields])

    def _crowding_and_raggedness(self) -> list[NDArray]:
        """The share of a candidate's border that abuts other objects, and its excess of perimeter over a disc's."""
        found = self.found
        owned = np.flatnonzero(found.candidate >= 0)[::_THINNING]
        outlines = found.outlines[owned]
        owner = found.candidate[owned]
        around = shifted_outwards(outlines, max(_NEIGHBOUR_PIXELS, _NEIGHBOUR_RADII * self.radius))
        crowding = ndimage.map_coordinates(found.pixel_probability, np.moveaxis(around, -1, 0), order=0).mean(axis=1)
        disc_perimeter_squared = 4 * np.pi * np.maximum(pj.outline_area(outlines), 1)
        raggedness = np.clip(np.log(perimeters(outlines) ** 2 / disc_perimeter_squared), 0, _MOST_RAGGEDNESS)
        sizes = np.maximum(np.bincount(owner, minlength=len(found.probability)), 1)
        return [np.bincount(owner, values, len(sizes)) / sizes for values in (crowding, raggedness)]


def consensus_in_view(draws: list[NDArray], outside: NDArray) -> pj.Consensus:
    """Of the parts of outlines that lie in the field of view."""
    if not outside.any():
        return pj.consensus(draws, outside.shape, least_area=_LEAST_AREA)
    inside = (~outside).astype(np.float32)
    outlines = np.concatenate(draws)
    is_seen = covered_pixels(outlines, outside.shape) @ inside.ravel() >= _LEAST_AREA
    visible = np.where(is_seen[:, None, None], kept_inside(outlines, outside), np.nan)
    ends = np.cumsum([len(draw) for draw in draws])
    found = pj.consensus(np.split(visible, ends[:-1]), outside.shape, least_area=_LEAST_AREA)
    cover = (found.cover @ sparse.diags_array(inside.ravel())).tocsr()
    return replace(
        found, outlines=outlines[found.position], cover=cover, pixel_probability=found.pixel_probability * inside
    )


def perimeters(outlines: NDArray) -> NDArray:
    return np.linalg.norm(outlines - np.roll(outlines, 1, axis=1), axis=-1).sum(axis=1)


@dataclass(frozen=True)
class Detections:
    """One labelling, the candidates that are `listed` in it, and every candidate's probability."""

    labels: NDArray
    listed: NDArray
    probability: NDArray
    count_variance: float


@dataclass(frozen=True)
class Example:
    candidates: Candidates
    truth: NDArray


@dataclass(frozen=True)
class DetectionCalibration:
    """The default leaves the posterior as it is.

    Attributes
    ----------
    coefficients
        A logistic regression for whether a candidate is a labelled object.
    least_probability
        Objects are listed from this probability on.
    boundary_shift
        How far, in pixels, outlines are moved outwards to agree with the labels.
    boundary_error
        The standard deviation, in pixels, of a shift of a whole outline inwards or outwards.
    dispersion
        Multiplies the standard deviation of the count that the probabilities imply; 0 keeps the posterior's.
    count_ratio
        Labelled objects for each one that is listed. The interval is centred there.
    """

    coefficients: Coefficients = _POSTERIOR_ALONE
    least_probability: float = 0.5
    boundary_shift: float = 0.0
    boundary_error: float = 0.0
    dispersion: float = 0.0
    count_ratio: float = 1.0

    def detect(self, candidates: Candidates) -> Detections:
        probability = special.expit(candidates.features() @ self.coefficients)
        order = np.argsort(-probability, kind="stable")
        labels, listed = candidates.found.labelling(order[probability[order] >= self.least_probability])
        return Detections(labels, listed, probability, float(probability @ (1 - probability)))

    def count_interval(self, count: int, variance: float, drawn_counts: NDArray) -> tuple[int, int]:
        if self.dispersion:
            reach = stats.norm.ppf((1 + INTERVAL) / 2) * self.dispersion * np.sqrt(variance)
            centre = count * self.count_ratio
            return int(np.clip(round(centre - reach), 0, count)), max(count, round(centre + reach))
        low, high = np.quantile(drawn_counts, [(1 - INTERVAL) / 2, (1 + INTERVAL) / 2], method="inverted_cdf")
        return min(count, int(low)), max(count, int(high))

    def f1_score(self, examples: Sequence[Example]) -> float:
        return f1_score((example.truth, self.detect(example.candidates).labels) for example in examples)


def calibrate(examples: Sequence[Example], radius: float) -> DetectionCalibration:
    """Fit to segmentations of labelled images, whose typical object has this radius."""
    features, is_real = zip(*map(_labelled_candidates, examples), strict=True)
    coefficients = _fit_coefficients(np.vstack(features), np.concatenate(is_real))
    best_f1 = DetectionCalibration(coefficients, _PILOT_THRESHOLD).f1_score(examples)
    # For calibrated probabilities, the cut that maximises F1 is half of that maximum.
    calibration = DetectionCalibration(coefficients, max(_LEAST_THRESHOLD, best_f1 / 2))
    compared = [(example.truth, calibration.detect(example.candidates)) for example in examples]
    true, found = np.hstack([_matched_radii(truth, detections.labels) for truth, detections in compared])
    shift = float((true**2 - found**2).sum() / (2 * found.sum() + _PRIOR_OBJECTS * radius))
    fully_labelled = [
        (np.count_nonzero(np.unique(truth)), len(detections.listed), detections.count_variance + _LEAST_COUNT_VARIANCE)
        for truth, detections in compared
        if truth.min() >= 0
    ]
    labelled, listed, variances = np.array(fully_labelled, dtype=float).reshape(-1, 3).T
    ratio = float((labelled.sum() + _PRIOR_COUNT) / (listed.sum() + _PRIOR_COUNT))
    # A few images understate how far the next may miss, as Student's t does for a normal.
    widening = stats.t.ppf((1 + INTERVAL) / 2, len(listed) + _PRIOR_IMAGES) / stats.norm.ppf((1 + INTERVAL) / 2)
    misses = (labelled - ratio * listed) ** 2 / variances
    return replace(
        calibration,
        boundary_shift=shift,
        boundary_error=_pooled_deviation((found + shift - true) ** 2, _BOUNDARY_ERROR, _PRIOR_OBJECTS),
        dispersion=max(1.0, float(widening) * _pooled_deviation(misses, _DISPERSION, _PRIOR_IMAGES)),
        count_ratio=ratio,
    )


def _pooled_deviation(squares: NDArray, prior: float, weight: int) -> float:
    return float(np.sqrt((squares.sum() + weight * prior**2) / (len(squares) + weight)))


def _labelled_candidates(example: Example) -> tuple[NDArray, NDArray]:
    """The features of the candidates that lie on labelled pixels, and whether each is a labelled object."""
    truth = example.truth.ravel()
    masks = (example.candidates.found.cover >= 0.5).tocsr()
    count, _ = masks.shape
    areas = np.bincount(np.maximum(truth, 0))
    is_known = np.zeros(count, dtype=bool)
    is_real = np.zeros(count, dtype=bool)
    for candidate, pixels in enumerate(np.split(masks.indices, masks.indptr[1:-1])[:count]):
        shared = np.bincount(np.maximum(truth[pixels], 0), minlength=len(areas))
        unions = areas + len(pixels) - shared
        is_known[candidate] = np.sum(truth[pixels] < 0) < len(pixels) / 2
        is_real[candidate] = (shared > unions / 2)[1:].any()
    return example.candidates.features()[is_known], is_real[is_known]


def _fit_coefficients(features: NDArray, is_real: NDArray) -> Coefficients:
    """The posterior mode."""
    outcomes = is_real.astype(float)

    def cost(coefficients: NDArray) -> tuple[float, NDArray]:
        logits = features @ coefficients
        standardised = (coefficients - _PRIOR_MEANS) / _PRIOR_DEVIATIONS
        value = np.logaddexp(0, logits).sum() - logits @ outcomes + 0.5 * standardised @ standardised
        return value, features.T @ (special.expit(logits) - outcomes) + standardised / _PRIOR_DEVIATIONS

    return Coefficients(*optimize.minimize(cost, _PRIOR_MEANS, jac=True).x.tolist())


def _matched_radii(truth: NDArray, labels: NDArray) -> NDArray:
    """The true and the found radii of matched objects."""
    true, found = matched_labels(truth, labels).T
    true_areas = np.bincount(np.maximum(truth, 0).ravel())
    found_areas = np.bincount(labels.ravel())
    return np.sqrt(np.array([true_areas[true], found_areas[found]]) / np.pi)
