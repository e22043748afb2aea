"""The circular template under local scale and rotation (Grenander and Miller, equations 11, 12 and 22 to 24).

With points as complex numbers and w = exp(2 pi i / n), edge k of the unit circle is multiplied by a
factor whose Fourier coefficients are c_f. Closure removes c_{-1}, and c_0 = 1 sets the size apart. A
stationary Gaussian distribution for the factors is block-circulant: each pair (c_f, conj c_{-f}) is independent.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from skimage.measure import find_contours

from pmjump.distributions.curves.kernels.cutting import resample
from pmjump.distributions.curves.kernels.polygons import are_simple, outline_area

# The imaginary part of c_0 only slides the vertices along the outline.
_SLIDE_VARIANCE = 0.05**2
_LEAST_VARIANCE = 0.002**2
_LEAST_RADIUS_SPREAD = 0.1
_BATCH = 10_000
_MOST_TRIALS = 400_000
_NORMALISER_ERROR = 1e-3


class Shapes(ABC):
    """A Gaussian around a mean outline of radius 1, given that the outline is simple, and a log-normal size."""

    radius: float
    radius_spread: float
    # Whether the mean outline is also turned by a uniform angle.
    turns: ClassVar[bool] = False

    @property
    @abstractmethod
    def mean(self) -> NDArray: ...

    @property
    @abstractmethod
    def modes(self) -> NDArray:
        """The deformations of the mean outline whose weights are standard normal."""

    @property
    def vertices(self) -> int:
        """The number n of an outline's vertices."""
        return len(self.mean)

    def draw_unconditioned(self, rng: np.random.Generator, size: int) -> NDArray:
        weights = rng.standard_normal((size, len(self.modes)))
        return self.mean + np.tensordot(weights, self.modes, axes=1)

    def draw(self, rng: np.random.Generator, size: int) -> NDArray:
        """Simple outlines of radius 1 around the origin."""
        kept = np.empty((0, self.vertices, 2))
        while len(kept) < size:
            drawn = self.draw_unconditioned(rng, int(1.05 * (size - len(kept)) / self.simple_probability) + 4)
            kept = np.concatenate([kept, drawn[are_simple(drawn)]])
        return kept[:size]

    @cached_property
    def simple_probability(self) -> float:
        """The Gaussian's mass on simple outlines, by seeded Monte Carlo to about 0.1%."""
        rng = np.random.default_rng(0)
        simple = 0
        trials = 0
        while trials < _MOST_TRIALS and (trials - simple + 1) > _NORMALISER_ERROR**2 * simple * trials:
            simple += int(are_simple(self.draw_unconditioned(rng, _BATCH)).sum())
            trials += _BATCH
            if simple < 0.02 * trials:
                raise ValueError(
                    f"Only {simple / trials:.1%} of this template's outlines do not cross themselves. "
                    "Use smoother outlines, a lower roughness or fewer vertices."
                )
        return simple / trials


@dataclass(frozen=True, eq=False)
class Template(Shapes):
    """A distribution of outlines: a block-circulant Gaussian for shape, and a log-normal for size.

    Make one with `smooth`, `from_outlines` or `from_labels`.

    Attributes
    ----------
    spectrum
        For each frequency f from 0 to n/2, the 2 x 2 covariance of (c_f, conj c_{-f}); at 0 and n/2, that
        of the real and imaginary parts of c_f.
    radius, radius_spread
        The median radius in pixels, and the standard deviation of its logarithm.
    """

    spectrum: NDArray
    radius: float
    radius_spread: float

    @classmethod
    def smooth(
        cls, radius: float = 10.0, *, radius_spread: float = 0.3, roughness: float = 0.1, vertices: int = 32
    ) -> "Template":
        """Outlines whose edges turn and stretch smoothly. `roughness` is about the typical ellipticity."""
        _require_vertices(vertices)
        if not roughness > 0:
            raise ValueError(f"roughness must be positive, not {roughness}.")
        variance = roughness**2 * (2 / np.maximum(np.arange(vertices // 2 + 1), 2)) ** 3
        # Edges turn far more than they stretch, as on outlines traced at equal arc lengths.
        spectrum = variance[:, None, None] * np.array([[1, -0.9], [-0.9, 1]], dtype=complex)
        spectrum[1] = 0.1 * spectrum[1]
        spectrum[-1] = variance[-1] * np.diag([0.05, 0.95])
        return cls(spectrum, radius, radius_spread)

    @classmethod
    def from_outlines(cls, outlines: Iterable[ArrayLike], *, vertices: int = 32, mirror: bool = False) -> "Template":
        """Estimate it from tracings, each an (m, 2) array of (row, column) points in either direction.

        With `mirror`, an outline and its mirror image are equally likely (Kent's symmetry).
        """
        _require_vertices(vertices)
        points = np.array([resampled_outline(outline, vertices) for outline in outlines]).reshape(-1, vertices, 2)
        if len(points) < 2:
            raise ValueError(f"A template needs at least 2 outlines to be estimated, but got {len(points)}.")
        coefficients = fourier_coefficients(points)
        log_radii = np.log(abs(coefficients[:, 0]))
        coefficients /= coefficients[:, :1]
        frequencies = np.arange(vertices // 2 + 1)
        pairs = np.stack([coefficients[:, frequencies], coefficients[:, -frequencies].conj()], axis=-1)
        pairs[:, [0, -1]] = np.stack([pairs[:, [0, -1], 0].real, pairs[:, [0, -1], 0].imag], axis=-1)
        spectrum = np.einsum("sfi,sfj->fij", pairs, pairs.conj()) / len(pairs)
        if mirror:
            spectrum = spectrum.real.astype(complex)
            spectrum[-1] *= np.eye(2)
        spread = max(float(log_radii.std(ddof=1)), _LEAST_RADIUS_SPREAD)
        return cls(spectrum, float(np.exp(log_radii.mean())), spread)

    @classmethod
    def from_labels(
        cls, labels: ArrayLike | Sequence[ArrayLike], *, vertices: int = 32, mirror: bool = False
    ) -> "Template":
        """Estimate it from one instance label image or several, from the objects clear of the frame."""
        images = [labels] if np.ndim(labels[0]) == 1 else labels  # type: ignore[index]
        traced = [outline for image in images for outline in trace_labels(np.asarray(image), clear_only=True)]  # type: ignore[union-attr]
        return cls.from_outlines(traced, vertices=vertices, mirror=mirror)

    @property
    def vertices(self) -> int:
        return 2 * (len(self.spectrum) - 1)

    @cached_property
    def mean(self) -> NDArray:
        """The unit circle, as (n, 2) vertices."""
        return _vertices(np.eye(self.vertices)[0])

    @cached_property
    def modes(self) -> NDArray:
        """The (2n - 3, n, 2) deformations of the unit circle whose weights are standard normal."""
        size = self.vertices
        modes = [np.eye(size)[0] * 1j * np.sqrt(_SLIDE_VARIANCE)]
        for frequency in range(1, size // 2 + 1):
            block = self.spectrum[frequency]
            is_last = frequency == size // 2
            variances, axes = np.linalg.eigh(block.real if is_last else block[:1, :1] if frequency == 1 else block)
            for axis in (axes * np.sqrt(np.maximum(variances, _LEAST_VARIANCE))).T[::-1]:
                for phase in [1] if is_last else np.array([1, 1j]) / np.sqrt(2):
                    mode = np.zeros(size, dtype=complex)
                    mode[frequency] = axis[0] + 1j * axis[1] if is_last else phase * axis[0]
                    if frequency > 1 and not is_last:
                        mode[-frequency] = np.conj(phase * axis[1])
                    modes.append(mode)
        return _vertices(np.array(modes))


def _require_vertices(vertices: int) -> None:
    if vertices % 2 or not 8 <= vertices <= 512:
        raise ValueError(f"vertices must be an even number from 8 to 512, not {vertices}.")


def resampled_outline(outline: ArrayLike, vertices: int) -> NDArray:
    """A tracing, oriented positively and resampled at equal arc lengths."""
    points = np.asarray(outline, dtype=float)
    if points.ndim != 2 or points.shape[1] != 2 or not np.isfinite(points).all() or not outline_area(points):
        raise ValueError(f"An outline must be a finite (m, 2) array that encloses some area, not {points.shape}.")
    return resample(np.ascontiguousarray(points if outline_area(points) > 0 else points[::-1]), vertices)


def _edge_factors(size: int) -> NDArray:
    roots = np.exp(2j * np.pi * np.arange(1, size) / size)
    return (roots[0] - 1) / (roots - 1)


def _vertices(coefficients: NDArray) -> NDArray:
    size = coefficients.shape[-1]
    harmonics = np.insert(coefficients[..., :-1] * _edge_factors(size), 0, 0, axis=-1)
    points = size * np.fft.ifft(harmonics)
    return np.stack([points.imag, points.real], axis=-1)


def fourier_coefficients(outlines: NDArray) -> NDArray:
    """The c_f of polygons with their last two axes (n, 2)."""
    size = outlines.shape[-2]
    harmonics = np.fft.fft(outlines[..., 1] + 1j * outlines[..., 0])[..., 1:] / size
    return np.insert(harmonics / _edge_factors(size), size - 1, 0, axis=-1)


def trace_labels(labels: NDArray, clear_only: bool = False) -> list[NDArray]:
    """The outer outline of each labelled object, with the steps of its pixels smoothed away."""
    outlines = []
    for label, box in enumerate(ndimage.find_objects(labels.astype(int)), start=1):
        if box is None:
            continue
        on_frame = any(span.start == 0 or span.stop == length for span, length in zip(box, labels.shape, strict=True))
        contours = find_contours(ndimage.gaussian_filter(np.pad(labels[box] == label, 3).astype(float), 0.8), 0.45)
        if contours and not (clear_only and on_frame):
            outlines.append(max(contours, key=len)[:-1] + np.array([box[0].start - 3, box[1].start - 3]))
    return outlines
