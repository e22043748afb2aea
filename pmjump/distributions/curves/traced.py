"""`TracedTemplate`: any outline as the template, as in HANDS and LEAVES."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import linalg

from pmjump.distributions.curves.kernels.polygons import outline_area
from pmjump.distributions.curves.template import Shapes

# A learned covariance gets this share of its variance again from a cyclic Markov prior, for shapes not yet seen.
_MARKOV_SHARE = 0.03
# And this share of that from independent errors of the points.
_JITTER = 0.2
# The least variance of a mode, as a share of the mean one.
_FLOOR = 1e-5
# The covariance of other groups counts as this many outlines.
_SHARED_OUTLINES = 100
_FOLDS = 5


@dataclass(frozen=True, eq=False)
class TracedTemplate(Shapes):
    """A Gaussian distribution for deformations of a traced outline, under a uniform rotation and a log-normal scale.

    Outlines are (n, 2) arrays of (row, column) points that correspond from one to the next. Those that run
    clockwise are reversed, so that all are positively oriented.

    Attributes
    ----------
    outline
        The mean shape, centred, with a root mean square radius of 1.
    covariance
        Of its flattened vertices.
    typical_distance
        The distance at which `abnormality` is 1.
    """

    outline: NDArray
    covariance: NDArray
    radius: float
    radius_spread: float
    typical_distance: float = 1.0
    turns: ClassVar[bool] = True

    @classmethod
    def from_outline(
        cls, outline: ArrayLike, *, flexibility: float = 0.1, reach: float = 0.1, radius_spread: float = 0.2
    ) -> "TracedTemplate":
        """One tracing, whose edges are scaled and rotated by a cyclic Markov chain, given that it stays closed.

        `flexibility` is the standard deviation of an edge's angle, and `reach` the share of the outline over which
        that is correlated.
        """
        if not (flexibility > 0 and reach > 0):
            raise ValueError("flexibility and reach must be positive.")
        [points] = _complex(np.asarray(outline)[None])
        radius = float(_radius(points))
        return cls(_real(points / radius), flexibility**2 * _markov(points / radius, reach), radius, radius_spread)

    @classmethod
    def from_landmarks(cls, outlines: ArrayLike) -> "TracedTemplate":
        """Learn the mean, the covariance and the size from several tracings."""
        return cls.for_groups(outlines, [0] * len(_complex(outlines)))[0]

    @classmethod
    def for_groups[G: Hashable](cls, outlines: ArrayLike, groups: Sequence[G]) -> dict[G, "TracedTemplate"]:
        """A template for each group, such as a species. A small group borrows its covariance from the others."""
        points = _complex(outlines)
        if len(groups) != len(points) or len(points) < len(set(groups)) + 2:
            raise ValueError("Give a group for each outline, and at least 2 more outlines than groups.")
        common = _procrustes_mean(points, points[0])
        members = {group: points[[one == group for one in groups]] for group in dict.fromkeys(groups)}
        means = {group: _procrustes_mean(own, common) for group, own in members.items()}
        residuals = {group: _tangent(own, means[group]) for group, own in members.items()}
        pooled = np.sum([x.T @ x for x in residuals.values()], axis=0) / (len(points) - len(members))
        return {
            group: cls._learned(members[group], means[group], x, pooled if len(means) > 1 else None)
            for group, x in residuals.items()
        }

    @classmethod
    def _learned(cls, points: NDArray, mean: NDArray, residuals: NDArray, pooled: NDArray | None) -> "TracedTemplate":
        markov = _markov(mean, 0.02)
        log_radii = np.log(_radius(points))
        # The same for all groups, or the one that varies least would win wherever none varies at all.
        variance = max((residuals**2).sum() / len(residuals) if pooled is None else np.trace(pooled), 1e-6)
        unseen = _MARKOV_SHARE * variance * (markov / np.trace(markov) + _JITTER * np.eye(len(markov)) / len(markov))

        def covariance(seen: NDArray) -> NDArray:
            if pooled is None:
                return seen.T @ seen / len(seen) + unseen
            return (seen.T @ seen + _SHARED_OUTLINES * pooled) / (len(seen) + _SHARED_OUTLINES) + unseen

        # Outlines that a covariance was fitted to lie nearer than new ones will.
        fold = np.arange(len(points)) % _FOLDS
        distances = []
        for left_out in np.unique(fold):
            template = cls(_real(mean), covariance(residuals[fold != left_out]), 1.0, 1.0)
            distances += template.abnormality(_real(points[fold == left_out])).tolist()
        size = float(np.exp(log_radii.mean())), max(float(log_radii.std()), 0.1)
        return cls(_real(mean), covariance(residuals), *size, max(float(np.median(distances)), 1e-3))

    @property
    def mean(self) -> NDArray:
        return self.outline

    @cached_property
    def _axes(self) -> tuple[NDArray, NDArray]:
        """The directions that no similarity accounts for, and their standard deviations."""
        [mean] = _complex([self.outline])
        ones = np.ones(self.vertices)
        rest = linalg.null_space(_real(np.array([ones, 1j * ones, mean, 1j * mean])).reshape(4, -1))
        variances, axes = np.linalg.eigh(rest.T @ self.covariance @ rest)
        return (rest @ axes).T[::-1], np.sqrt(np.maximum(variances, _FLOOR * variances.mean()))[::-1]

    @cached_property
    def modes(self) -> NDArray:
        return (self._axes[0] * self._axes[1][:, None]).reshape(-1, self.vertices, 2)

    def draw_unconditioned(self, rng: np.random.Generator, size: int) -> NDArray:
        shapes = super().draw_unconditioned(rng, size)
        return _real((shapes[..., 1] + 1j * shapes[..., 0]) * np.exp(2j * np.pi * rng.random((size, 1))))

    def _weights(self, outlines: ArrayLike) -> NDArray:
        """The standard normal weights of each outline's deformation."""
        if np.shape(outlines)[-2:] != self.outline.shape:
            raise ValueError(f"Outlines must have the template's shape {self.outline.shape}, not {np.shape(outlines)}.")
        tangents = _tangent(_complex(np.reshape(outlines, (-1, *self.outline.shape))), _complex([self.outline])[0])
        return tangents.reshape(*np.shape(outlines)[:-2], -1) @ self._axes[0].T / self._axes[1]

    def abnormality(self, outlines: ArrayLike) -> NDArray:
        """The Mahalanobis distance of each shape, whatever its place, size and turn. A typical new outline has 1."""
        return np.sqrt((self._weights(outlines) ** 2).mean(axis=-1)) / self.typical_distance

    def log_density(self, outlines: ArrayLike) -> NDArray:
        """Of each shape's deformation from the mean, in units that let templates be compared."""
        return -0.5 * (self._weights(outlines) ** 2).sum(axis=-1) - np.log(np.sqrt(2 * np.pi) * self._axes[1]).sum()


def _complex(outlines: ArrayLike) -> NDArray:
    """Centred and positively oriented, as column + i row."""
    points = np.asarray(outlines, dtype=float)
    if points.ndim != 3 or points.shape[2] != 2 or not 4 <= points.shape[1] <= 512 or not np.isfinite(points).all():
        raise ValueError(
            f"Outlines must be finite, each with the same 4 to 512 (row, column) points, not {points.shape}."
        )
    if not outline_area(points).all():
        raise ValueError("An outline encloses no area.")
    points = np.where(outline_area(points)[:, None, None] > 0, points, points[:, ::-1])
    return (points - points.mean(axis=1, keepdims=True)) @ [1j, 1]


def _real(points: NDArray) -> NDArray:
    return np.stack([points.imag, points.real], axis=-1)


def _radius(points: NDArray) -> NDArray:
    return np.sqrt((abs(points) ** 2).mean(axis=-1))


def _procrustes_mean(points: NDArray, like: NDArray) -> NDArray:
    """Of radius 1, and turned like `like`."""
    mean = np.linalg.svd(points / _radius(points)[:, None], full_matrices=False)[2][0]
    return mean / _radius(mean) * np.exp(1j * np.angle(mean.conj() @ like))


def _tangent(points: NDArray, mean: NDArray) -> NDArray:
    """What is left of each outline once the similarity is taken out, flattened."""
    return _real(points / (points @ mean.conj() / len(mean))[:, None] - mean).reshape(len(points), -1)


def _markov(mean: NDArray, reach: float) -> NDArray:
    """The vertices' covariance when each edge is multiplied by 1 plus a cyclic Markov chain of unit variance."""
    edges = np.roll(mean, -1) - mean
    along = (np.cumsum(abs(edges)) - abs(edges) / 2) / abs(edges).sum()
    apart = abs(along - along[:, None])
    correlation = (np.exp(-apart / reach) + np.exp((apart - 1) / reach)) / (1 + np.exp(-1 / reach))
    of_edges = edges[:, None] * correlation * edges.conj()
    with_gap = of_edges.sum(axis=1)
    of_edges -= np.outer(with_gap, with_gap.conj()) / with_gap.sum().real
    summing = np.tri(len(mean), k=-1)
    of_vertices = summing @ of_edges @ summing.T
    return np.kron(of_vertices.real, np.eye(2)) + np.kron(of_vertices.imag, [[0, 1], [-1, 0]])
