"""Regular lattices, coarser ones over the same extent, and the matrices that carry fields between them."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from pmjump.distributions.deformations.kernels.separable import separable

_FEWEST_NODES = 4
# Of the Gaussian that precedes a reduction, in coarse pixels; chosen by hand.
_BLUR = 0.3
# So narrow that an axis is left as it is.
_NO_BLUR = 0.01
_remembered = lru_cache(maxsize=128)


def _offsets(rows: int, columns: int) -> NDArray:
    return np.linspace(0, columns - 1, rows)[:, None] - np.arange(columns)


@_remembered
def interpolation(rows: int, columns: int) -> NDArray:
    return np.maximum(0, 1 - abs(_offsets(rows, columns))).astype(np.float32)


@_remembered
def averaging(rows: int, columns: int, width: float) -> NDArray:
    """Gaussian means, whose standard deviation is `width` columns."""
    distances = abs(_offsets(rows, columns)) / width
    weights = np.where(distances < np.maximum(3, 1 / width), np.exp(-0.5 * np.minimum(distances, 10) ** 2), 0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


@_remembered
def fourier_basis(nodes: int, pixels: int, odd: bool) -> NDArray:
    """Cosines, or sines if `odd`, of mean square 1 and with their walls half a pixel outside the image."""
    phases = np.pi * np.outer(np.linspace(0.5, pixels - 0.5, nodes), np.arange(nodes)) / pixels
    return (np.sin(phases) if odd else np.cos(phases)).astype(np.float32) * fourier_amplitudes(nodes)


def fourier_amplitudes(count: int) -> NDArray:
    """Those that give each cosine a mean square of 1."""
    return np.where(np.arange(count) == 0, 1, np.sqrt(2)).astype(np.float32)


@dataclass(frozen=True)
class Lattice:
    """Nodes at whole multiples of `spacing` from the origin."""

    shape: tuple[int, ...]
    spacing: tuple[float, ...]

    @classmethod
    def of(cls, shape: NDArray | tuple[int, ...], spacing: NDArray | tuple[float, ...]) -> "Lattice":
        return cls(tuple(map(int, shape)), tuple(map(float, spacing)))

    @property
    def extent(self) -> NDArray:
        return (np.array(self.shape) - 1) * self.spacing

    def column(self, values: NDArray | tuple[float, ...]) -> NDArray:
        """One number for each axis, shaped to broadcast against a field of vectors."""
        return np.asarray(values, np.float32).reshape(-1, *[1] * len(self.shape))

    def indices(self) -> NDArray:
        return np.indices(self.shape, np.float32)

    def points(self) -> NDArray:
        return self.indices() * self.column(self.spacing)

    def spaced(self, step: float) -> "Lattice":
        """With the same corners and nodes about `step` apart, but never more of them."""
        wanted = np.ceil(np.multiply(self.shape, self.spacing) / step - 1e-3)
        shape = np.minimum(self.shape, np.maximum(wanted, _FEWEST_NODES))
        return Lattice.of(shape, self.extent / (shape - 1))

    def coarsened(self, scale: float) -> "Lattice":
        return self.spaced(scale * min(self.spacing))

    def wavenumbers(self, counts: tuple[int, ...]) -> NDArray:
        """(axes, *counts): the first differences of `fourier_basis`. Their squares sum to -Δ's eigenvalues."""
        angles = np.pi * np.indices(counts, np.float32) / self.column(self.shape)
        return 2 * np.sin(angles / 2) / self.column(self.spacing)


def reduced(image: NDArray, shape: tuple[int, ...]) -> NDArray:
    """An image of shape (channels, *grid), blurred and sampled on a coarser lattice with the same corners."""
    if image.shape[1:] == shape:
        return image.astype(np.float32, copy=False)
    lengths = zip(shape, image.shape[1:], strict=True)
    return separable(
        image, [averaging(few, many, _BLUR * many / few if few < many else _NO_BLUR) for few, many in lengths]
    )


def local_means(field: NDArray, width: float) -> NDArray:
    """Of a field of shape (channels, *grid), in Gaussian windows whose standard deviation is `width` pixels."""
    return separable(field, [averaging(length, length, width) for length in field.shape[1:]])


def enlarged(field: NDArray, shape: tuple[int, ...]) -> NDArray:
    """A field of shape (channels, *grid), interpolated onto a finer lattice with the same corners."""
    return separable(field, [interpolation(many, few) for many, few in zip(shape, field.shape[1:], strict=True)])
