"""Textures: how pixels look inside objects and outside them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, optimize, special

_MOST_PIXELS = 60_000
_LEAST_PIXELS = 50
# A histogram is mixed with this share of a flat one, so that no level is impossible.
_FLAT_SHARE = 0.01
# Neighbours lie within this many rows and columns.
_REACH = 3


class Texture(ABC):
    """A model of the pixels in each of two regions. Arrays of parameters list the outside first."""

    # The width of a third region just inside each outline, as a share of twice the area over the perimeter.
    # It then stands second in `log_densities`.
    rim: float = 0.0

    @property
    def channels(self) -> int:
        """Of the images that it takes."""
        return 1

    @property
    def classes(self) -> int:
        """Of object that it tells apart."""
        return 1

    def class_evidence(self, image: NDArray) -> NDArray:
        """What each class of object adds to the log density of the inside: at most 0, with shape (classes, ...)."""
        return np.zeros((1, *image.shape[:2]))

    @abstractmethod
    def log_densities(self, image: NDArray) -> NDArray:
        """Each pixel's log density if it lay outside and if it lay inside, with shape (2, rows, columns)."""

    @abstractmethod
    def simulate(self, rng: np.random.Generator, inside: NDArray) -> NDArray:
        """An image, given which pixels are inside or, with several classes, 1 plus each pixel's class."""


def _examples(features: Sequence[NDArray], labels: Sequence[NDArray]) -> list[NDArray]:
    """For each region, a seeded sample of its pixels' features, which have shape (rows, columns, features)."""
    rng = np.random.default_rng(0)
    regions = []
    for name, wanted in (("outside", np.equal), ("inside", np.greater)):
        masks = [wanted(label, 0) for label in labels]
        total = sum(int(mask.sum()) for mask in masks)
        if total < _LEAST_PIXELS:
            raise ValueError(f"The labels have {total} pixels {name} objects; a texture needs {_LEAST_PIXELS}.")
        kept = [mask & (rng.random(mask.shape) * total < _MOST_PIXELS) for mask in masks]
        regions.append(np.concatenate([feature[mask] for feature, mask in zip(features, kept, strict=True)]))
    return regions


def _description_length(log_likelihood: float, parameters: int, pixels: int) -> float:
    return 0.5 * parameters * np.log(pixels) - log_likelihood


def _level_edges(images: Sequence[NDArray], labels: Sequence[NDArray], levels: int) -> NDArray:
    """Borders of grey levels that are equally common, with the two regions weighted alike."""
    outside, inside = (np.quantile(values, np.linspace(0, 1, 2001)) for values in _examples(images, labels))
    edges = np.unique(np.quantile(np.concatenate([outside, inside]), np.linspace(0, 1, levels + 1)))
    if len(edges) < 2:
        raise ValueError("All training pixels have one value, so there is no texture to learn.")
    # Images of few values need each to be a level of its own.
    return np.append(edges, 2 * edges[-1] - edges[-2]) if len(edges) <= levels else edges


def _levels(image: NDArray, edges: NDArray) -> NDArray:
    return np.searchsorted(edges[1:-1], image, side="right")


def _draw_levels(rng: np.random.Generator, log_odds: NDArray) -> NDArray:
    return np.argmax(log_odds + rng.gumbel(size=log_odds.shape), axis=-1)


@dataclass(frozen=True, eq=False)
class IndependentTexture(Texture):
    """Independent pixels, from a histogram for each region. Values beyond `edges` count in the end bins."""

    edges: NDArray
    probabilities: NDArray

    @classmethod
    def fit(cls, images: Sequence[NDArray], labels: Sequence[NDArray], *, levels: int = 32) -> Self:
        """From images and their labels, which are 0 outside objects and negative where unknown."""
        edges = _level_edges(images, labels, levels)
        counts = np.array([np.bincount(_levels(x, edges), minlength=len(edges) - 1) for x in _examples(images, labels)])
        shares = counts / counts.sum(axis=1, keepdims=True) + _FLAT_SHARE / levels
        return cls(edges, shares / shares.sum(axis=1, keepdims=True))

    def log_densities(self, image: NDArray) -> NDArray:
        return np.log(self.probabilities / np.diff(self.edges))[:, _levels(image, self.edges)]

    def simulate(self, rng: np.random.Generator, inside: NDArray) -> NDArray:
        levels = _draw_levels(rng, np.log(self.probabilities)[inside.astype(int)])
        return rng.uniform(self.edges[levels], self.edges[levels + 1])


# Squared distances of the successive rings of neighbours.
_RINGS = (1, 2, 4, 5, 8, 9)
_GIBBS_SWEEPS = 30


def _ring_counts(levels: NDArray, size: int, rings: int) -> NDArray:
    """A one, then how often each level occurs in each ring around each pixel."""
    distances = (np.mgrid[-_REACH : _REACH + 1, -_REACH : _REACH + 1] ** 2).sum(axis=0)
    indicators = (levels[..., None] == np.arange(size)).astype(np.uint8)
    counts = [ndimage.correlate(indicators, (distances == ring)[..., None], mode="mirror") for ring in _RINGS[:rings]]
    return np.concatenate([np.ones((*levels.shape, 1), np.uint8), *counts], axis=-1)


def _potentials(free: NDArray, size: int) -> NDArray:
    """Symmetric pair potentials, which make the conditionals those of one Gibbs field."""
    pairs = free[size:].reshape(-1, size, size)
    return np.vstack([free[:size], *(pairs + pairs.transpose(0, 2, 1))])


def _fit_potentials(levels: NDArray, counts: NDArray, size: int, start: NDArray) -> tuple[NDArray, float]:
    observed = counts.T @ np.eye(size)[levels]

    def cost(free: NDArray) -> tuple[float, NDArray]:
        potentials = _potentials(free, size)
        logits = counts @ potentials
        top = logits.max(axis=1, keepdims=True)
        odds = np.exp(logits - top)
        totals = odds.sum(axis=1, keepdims=True)
        value = (np.log(totals) + top).sum() - (observed * potentials).sum() + 0.5 * free @ free
        slope = _potentials((counts.T @ (odds / totals) - observed).ravel(), size).ravel() + free
        return value / len(levels), slope / len(levels)

    start = np.pad(start, (0, counts.shape[1] * size - len(start)))
    result = optimize.minimize(cost, start, jac=True, method="L-BFGS-B", options={"maxiter": 60, "ftol": 1e-6})
    return result.x, -result.fun * len(levels)


@dataclass(frozen=True, eq=False)
class PseudolikelihoodTexture(Texture):
    """A Markov random field on a few grey levels for each region, scored by Besag's pseudolikelihood.

    Each ring of neighbours has a symmetric potential between levels. `fit` chooses the number of rings by
    minimum description length.
    """

    edges: NDArray
    potentials: NDArray

    @property
    def rings(self) -> int:
        """How many rings of neighbours a pixel depends on."""
        return (self.potentials.shape[1] - 1) // self.potentials.shape[2]

    @classmethod
    def fit(cls, images: Sequence[NDArray], labels: Sequence[NDArray], *, levels: int = 8) -> Self:
        """From images and their labels, which are 0 outside objects and negative where unknown."""
        edges = _level_edges(images, labels, levels)
        size = len(edges) - 1
        quantised = [_levels(image, edges) for image in images]
        features = [np.dstack([x.astype(np.uint8), _ring_counts(x, size, len(_RINGS))]) for x in quantised]
        regions = [x[:: -(-3 * len(x) // _MOST_PIXELS)] for x in _examples(features, labels)]
        best = [np.zeros(size)] * 2
        shortest = np.inf
        for rings in range(len(_RINGS) + 1):
            fits = [
                _fit_potentials(x[:, 0], x[:, 1 : 2 + rings * size].astype(float), size, start)
                for x, start in zip(regions, best, strict=True)
            ]
            potentials, log_likelihoods = zip(*fits, strict=True)
            parameters = size - 1 + rings * size * (size - 1) // 2
            length = sum(
                _description_length(log_likelihood, parameters, len(x))
                for log_likelihood, x in zip(log_likelihoods, regions, strict=True)
            )
            if length >= shortest:
                break
            best = list(potentials)
            shortest = length
        return cls(edges, np.array([_potentials(free, size) for free in best]))

    def _log_conditionals(self, levels: NDArray) -> NDArray:
        counts = _ring_counts(levels, len(self.edges) - 1, self.rings)
        return special.log_softmax(counts @ self.potentials[:, None], axis=-1)

    def log_densities(self, image: NDArray) -> NDArray:
        levels = _levels(image, self.edges)
        chosen = np.take_along_axis(self._log_conditionals(levels), levels[None, ..., None], axis=-1)[..., 0]
        return chosen - np.log(np.diff(self.edges))[levels]

    def simulate(self, rng: np.random.Generator, inside: NDArray) -> NDArray:
        """By Gibbs sampling from random levels, a set of pixels that are not neighbours at a time."""
        size = len(self.edges) - 1
        stride = 1 + int(np.sqrt((0, *_RINGS)[self.rings]))
        levels = rng.integers(size, size=inside.shape)
        for _, row, column in np.ndindex(_GIBBS_SWEEPS, stride, stride):
            chosen = np.s_[row::stride, column::stride]
            outer, inner = _ring_counts(levels, size, self.rings)[chosen] @ self.potentials[:, None]
            levels[chosen] = _draw_levels(rng, np.where(inside[chosen][..., None], inner, outer))
        return rng.uniform(self.edges[levels], self.edges[levels + 1])


# Pixels that come earlier in reading order, nearest first, and how many make each neighbourhood.
_EARLIER = sorted(
    ((row, column) for row in range(-_REACH, 1) for column in range(-_REACH, _REACH + 1) if (row, column) < (0, 0)),
    key=lambda offset: np.dot(offset, offset),
)
_ORDERS = (0, 2, 4, 6, 10, 12, 14, 18)


def _with_earlier(image: NDArray, order: int) -> NDArray:
    padded = np.pad(image, _REACH, mode="reflect")
    rows, columns = image.shape
    return np.dstack([image, *(padded[_REACH + r :, _REACH + c :][:rows, :columns] for r, c in _EARLIER[:order])])


@dataclass(frozen=True, eq=False)
class GaussianTexture(Texture):
    """Remark 2's Gaussian field: in each region, a causal difference operator turns the image into white noise.

    Attributes
    ----------
    means, deviations
        Each region's mean, and the standard deviation of its white noise.
    weights
        Each region's regression on earlier pixels: above, left, above left, above right, and so on outwards.
    """

    means: NDArray
    deviations: NDArray
    weights: NDArray

    @classmethod
    def fit(cls, images: Sequence[NDArray], labels: Sequence[NDArray]) -> Self:
        """By least squares, with the neighbourhood chosen by minimum description length."""
        regions = _examples([_with_earlier(image.astype(np.float32), _ORDERS[-1]) for image in images], labels)
        means = np.array([x[:, 0].mean(dtype=float) for x in regions])
        by_length = dict[float, Self]()
        least = 1e-3 * max(float(np.concatenate(regions)[:, 0].std()), 1e-12)
        for order in _ORDERS:
            weights = []
            deviations = []
            length = 0.0
            for centred in (x[:, : order + 1] - mean for x, mean in zip(regions, means, strict=True)):
                weights.append(np.linalg.lstsq(centred[:, 1:], centred[:, 0])[0])
                deviations.append(max(np.std(centred[:, 0] - centred[:, 1:] @ weights[-1]), least))
                length += _description_length(-len(centred) * np.log(deviations[-1]), order, len(centred))
            by_length.setdefault(length, cls(means, np.array(deviations), np.array(weights)))
        return by_length[min(by_length)]

    def log_densities(self, image: NDArray) -> NDArray:
        pixels = _with_earlier(image, np.shape(self.weights)[1])
        densities = []
        for mean, deviation, weights in zip(self.means, self.deviations, self.weights, strict=True):
            noise = (pixels - mean) @ np.append(1, np.negative(weights)) / deviation
            # The last term is this pixel's share of the operator's determinant.
            densities.append(-0.5 * noise**2 - np.log(deviation * np.sqrt(2 * np.pi)))
        return np.array(densities)

    def simulate(self, rng: np.random.Generator, inside: NDArray) -> NDArray:
        regions = inside.astype(int)
        weights = np.asarray(self.weights)
        means = np.take(self.means, regions)
        noise = np.take(self.deviations, regions) * rng.normal(size=inside.shape)
        image = np.pad(means, _REACH, mode="edge")
        downs, acrosses = np.reshape(_EARLIER[: weights.shape[1]], (-1, 2)).astype(int).T
        height, width = inside.shape
        # Along a front of this slant, every pixel's earlier neighbours are done.
        slant = _REACH + 1
        for front in range(slant * height + width):
            rows = np.arange(max(0, -((width - 1 - front) // slant)), min(front // slant + 1, height))
            columns = front - slant * rows
            earlier = image[rows[:, None] + _REACH + downs, columns[:, None] + _REACH + acrosses]
            predicted = ((earlier - means[rows, columns, None]) * weights[regions[rows, columns]]).sum(axis=1)
            image[rows + _REACH, columns + _REACH] = means[rows, columns] + predicted + noise[rows, columns]
        return image[_REACH:-_REACH, _REACH:-_REACH]


def _require_probabilities(values: NDArray, name: str) -> None:
    if values.min() < 0 or values.max() > 1:
        raise ValueError(
            f"{name} must lie in [0, 1], but spans {values.min():g} to {values.max():g}. Divide it by its full scale."
        )


@dataclass(frozen=True, eq=False)
class GivenTexture(Texture):
    """Another tool's map of the probability p of being inside, observed in place of the image.

    It has density 2p inside and 2(1 - p) outside, so a pixel's log likelihood ratio is its log odds. `floor` keeps p
    away from 0 and 1.
    """

    floor: float = 0.01

    def log_densities(self, image: NDArray) -> NDArray:
        _require_probabilities(image, "The probability map")
        probability = self.floor + (1 - 2 * self.floor) * image
        return np.log(2 * np.array([1 - probability, probability]))

    def simulate(self, rng: np.random.Generator, inside: NDArray) -> NDArray:
        drawn = np.where(
            rng.random(inside.shape) < 2 * self.floor, rng.random(inside.shape), rng.beta(2, 1, inside.shape)
        )
        return np.where(inside, drawn, 1 - drawn)
