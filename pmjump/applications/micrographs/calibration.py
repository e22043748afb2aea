"""Turning posterior shares into error bars that hold against a user's labels.

The posterior takes the texture at its word. Held-back images show how often an object of a given support
is in the labels, how far the outlines stray from theirs, and how far the counts do.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, optimize, special, stats

from pmjump.analysis.consensus import Consensus
from pmjump.analysis.scoring import f1_score, matches
from pmjump.applications.micrographs.field_of_view import edge_of
from pmjump.distributions.curves.kernels.polygons import outline_area, shifted

INTERVAL = 0.9
_WEIGHT_DEVIATIONS = np.array([2.0, 0.4, 2.0, 1.0, 1.0, 1.0, 0.7, 0.7])
_THINNING = 3
# The defaults below count as this many images, and this many objects.
_PRIOR_IMAGES = 3
_PRIOR_OBJECTS = 10
_PRIOR_COUNT = 100
_BOUNDARY_ERROR = 0.4
_DISPERSION = 1.3


def _features(found: Consensus, evidence: NDArray, radius: float, outside: NDArray | None = None) -> NDArray:
    """For each candidate: one; its support in the draws and in the evidence; how small, cut off, crowded and ragged."""
    area = found.cover.sum(axis=1)
    frame = edge_of(np.zeros(found.shape, bool) if outside is None else outside).astype(float)
    share = special.logit((found.probability * found.draws + 0.5) / (found.draws + 1))
    support = found.cover @ special.expit(evidence.ravel()) / area
    peak = found.cover @ np.tanh(np.maximum(evidence.ravel(), 0) / 4) / area
    smallness = np.minimum(np.log(area / (np.pi * radius**2)), 0)
    cut_off = np.minimum(found.cover @ frame.ravel(), 1)
    trust = [np.ones(len(area)), share, 4 * (support - 0.8), 4 * (peak - 0.5)]
    return np.column_stack([*trust, smallness, cut_off, _crowding_and_raggedness(found, radius)])


def _crowding_and_raggedness(found: Consensus, radius: float) -> NDArray:
    """The share of a candidate's border that abuts other objects, and its excess of perimeter over a disc's."""
    owned = np.flatnonzero(found.candidate >= 0)[::_THINNING]
    outlines = found.outlines[owned]
    owner = found.candidate[owned]
    around = np.moveaxis(shifted(outlines, max(2.0, 0.25 * radius)), -1, 0)
    crowding = ndimage.map_coordinates(found.pixel_probability, around, order=0).mean(axis=1)
    perimeter = np.linalg.norm(outlines - np.roll(outlines, 1, axis=1), axis=-1).sum(axis=1)
    raggedness = np.log(perimeter**2 / (4 * np.pi * np.maximum(outline_area(outlines), 1)))
    sizes = np.maximum(np.bincount(owner, minlength=len(found.probability)), 1)
    values = 4 * crowding, 8 * np.clip(raggedness, 0, 0.5)
    return np.stack([np.bincount(owner, value, len(sizes)) / sizes for value in values], axis=1)


@dataclass(frozen=True)
class Detections:
    """One labelling, with its objects' candidates and probabilities, and every candidate's probability."""

    labels: NDArray
    listed: NDArray
    probability: NDArray
    count_variance: float


@dataclass(frozen=True)
class Example:
    found: Consensus
    evidence: NDArray
    truth: NDArray


@dataclass(frozen=True)
class DetectionCalibration:
    """The default leaves the posterior as it is.

    Attributes
    ----------
    weights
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

    weights: Sequence[float] = (0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    least_probability: float = 0.5
    boundary_shift: float = 0.0
    boundary_error: float = 0.0
    dispersion: float = 0.0
    count_ratio: float = 1.0

    def detect(self, found: Consensus, evidence: NDArray, radius: float, outside: NDArray | None = None) -> Detections:
        probability = special.expit(_features(found, evidence, radius, outside) @ self.weights)
        order = np.argsort(-probability, kind="stable")
        labels, listed = found.labelling(order[probability[order] >= self.least_probability])
        return Detections(labels, listed, probability, float(probability @ (1 - probability)))

    def count_interval(self, count: int, variance: float, drawn_counts: NDArray) -> tuple[int, int]:
        if self.dispersion:
            reach = stats.norm.ppf((1 + INTERVAL) / 2) * self.dispersion * np.sqrt(variance)
            centre = count * self.count_ratio
            return int(np.clip(round(centre - reach), 0, count)), max(count, round(centre + reach))
        low, high = np.quantile(drawn_counts, [(1 - INTERVAL) / 2, (1 + INTERVAL) / 2], method="inverted_cdf")
        return min(count, int(low)), max(count, int(high))


def score(calibration: DetectionCalibration, examples: Sequence[Example], radius: float) -> float:
    return f1_score((e.truth, calibration.detect(e.found, e.evidence, radius).labels) for e in examples)


def calibrate(examples: Sequence[Example], radius: float, prior: Sequence[float]) -> DetectionCalibration:
    """Fit to segmentations of labelled images, starting from the weights `prior`."""
    features, real = zip(*(_labelled_candidates(example, radius) for example in examples), strict=True)
    weights = _fit_weights(np.vstack(features), np.concatenate(real), np.array(prior)).tolist()
    # For calibrated probabilities, the cut that maximises F1 is half of that maximum.
    calibration = DetectionCalibration(
        weights, max(0.15, score(DetectionCalibration(weights, 0.3), examples, radius) / 2)
    )
    detected = [calibration.detect(example.found, example.evidence, radius) for example in examples]
    true, found = np.hstack([_matched_radii(e.truth, v.labels) for e, v in zip(examples, detected, strict=True)])
    shift = float((true**2 - found**2).sum() / (2 * found.sum() + _PRIOR_OBJECTS * radius))
    complete = [
        (np.count_nonzero(np.unique(example.truth)), len(detections.listed), detections.count_variance + 0.25)
        for example, detections in zip(examples, detected, strict=True)
        if example.truth.min() >= 0
    ]
    labelled, listed, variances = np.array(complete, dtype=float).reshape(-1, 3).T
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


def _labelled_candidates(example: Example, radius: float) -> tuple[NDArray, NDArray]:
    """The features of the candidates that lie on labelled pixels, and whether each is a labelled object."""
    found = example.found
    truth = example.truth.ravel()
    masks = (found.cover >= 0.5).tocsr()
    areas = np.bincount(np.maximum(truth, 0))
    known, real = np.zeros((2, masks.shape[0]), dtype=bool)
    for candidate, pixels in enumerate(np.split(masks.indices, masks.indptr[1:-1])[: masks.shape[0]]):
        shared = np.bincount(np.maximum(truth[pixels], 0), minlength=len(areas))
        known[candidate] = len(pixels) > 2 * np.sum(truth[pixels] < 0)
        real[candidate] = (3 * shared > areas + len(pixels))[1:].any()
    return _features(found, example.evidence, radius)[known], real[known]


def _fit_weights(features: NDArray, real: NDArray, prior: NDArray) -> NDArray:
    def cost(weights: NDArray) -> tuple[float, NDArray]:
        logits = features @ weights
        pull = (weights - prior) / _WEIGHT_DEVIATIONS
        value = np.logaddexp(0, logits).sum() - logits @ real + 0.5 * pull @ pull
        return value, features.T @ (special.expit(logits) - real) + pull / _WEIGHT_DEVIATIONS

    return optimize.minimize(cost, prior, jac=True).x


def _matched_radii(truth: NDArray, labels: NDArray) -> NDArray:
    """The true and the found radii of matched objects."""
    true, found = matches(truth, labels).T
    true_areas = np.bincount(np.maximum(truth, 0).ravel())
    found_areas = np.bincount(labels.ravel())
    return np.sqrt(np.array([true_areas[true], found_areas[found]]) / np.pi)
