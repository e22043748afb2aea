"""Sensor arrays, and their snapshots as a distribution (Grenander and Miller, section 6.2.2)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.typing import ArrayLike, NDArray
from pymc.logprob.abstract import _logprob
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorLike

from pmjump.distributions.scene.python_rv import PythonRV
from pmjump.distributions.tracks.kernels.snapshots import (
    LogLikelihoodRatio,
    log_likelihood_ratio,
    log_likelihood_ratio_pullback,
    steering,
)

MOST_VALUES = 2**25


class SensorArray:
    """Elements at any positions, listening at one wavelength or several.

    Parameters
    ----------
    elements
        (elements, axes), or a vector for a line, in the unit of `wavelengths`.
    near_field
        If false, a source is its direction cosines u along the axes, and element x hears it times exp(2πi x·u / λ).
        If true, it is a point r, heard times exp(-2πi d / λ) d₀ / d, for its distances d from the element and d₀ from
        the array's centre.
    """

    def __init__(self, elements: ArrayLike, wavelengths: ArrayLike = 1.0, *, near_field: bool = False) -> None:
        points = np.asarray(elements)
        if np.asarray(wavelengths).dtype.kind not in "iuf" or not np.size(wavelengths):
            raise ValueError(f"The wavelengths must be one or more real numbers, not {wavelengths!r}.")
        self.wavelengths = np.ravel(np.asarray(wavelengths, dtype=float))
        if points.dtype.kind not in "iuf" or points.ndim not in (1, 2) or points.shape[1:] > (3,) or len(points) < 2:
            raise ValueError(f"The elements' positions must be real, of shape (elements, axes), not {points.shape}.")
        self.elements = points.astype(float).reshape(len(points), -1)
        self.near_field = near_field
        if not np.isfinite(self.elements).all() or not np.ptp(self.elements, axis=0).any():
            raise ValueError("The elements' positions must be finite, and not all the same.")
        if not (np.isfinite(self.wavelengths) & (self.wavelengths > 0)).all():
            raise ValueError(f"The wavelengths must be positive, not {self.wavelengths}.")

    @classmethod
    def cross(cls, arm: int = 32) -> "SensorArray":
        """The paper's two lines at right angles, with elements half a wavelength apart."""
        return cls(np.kron(np.eye(2), (np.arange(arm)[:, None] - (arm - 1) / 2) / 2))

    @property
    def waves(self) -> NDArray:
        """Each frequency's cycles in a unit of length, negative in the near field."""
        return (-1 if self.near_field else 1) / self.wavelengths

    def response(self, positions: ArrayLike) -> NDArray:
        """(..., frequencies, elements), for positions of shape (..., axes)."""
        points = np.array(positions, dtype=float, order="C")
        elements = np.ascontiguousarray(self.elements.T)
        parts = np.stack([steering(elements, points.reshape(-1, len(elements)), wave) for wave in self.waves], axis=1)
        return (parts[:, :, 0] + 1j * parts[:, :, 1]).reshape(*points.shape[:-1], len(self.waves), len(self.elements))

    def simulate(
        self,
        positions: ArrayLike,
        snr: ArrayLike,
        snapshots: int = 4,
        noise: ArrayLike = 1.0,
        seed: int | np.random.Generator | None = None,
    ) -> NDArray:
        """Complex snapshots, as (steps, frequencies, snapshots, elements), from what `ArraySnapshots` takes."""
        rng = np.random.default_rng(seed)
        heard = self.response(np.nan_to_num(positions))

        def circular(*shape: int) -> NDArray:
            return rng.normal(size=(*shape, 2)) @ np.array([1, 1j]) / np.sqrt(2)

        signals = (
            circular(*heard.shape[:3], snapshots) * np.sqrt(np.broadcast_to(snr, heard.shape[:2]))[..., None, None]
        )
        clean = np.einsum("ktfl,ktfp->tflp", signals, heard)
        return (clean + circular(*clean.shape)) * np.sqrt(np.reshape(noise, (-1, 1, 1)))

    def noise_floor(self, power: TensorLike, dynamic_range_db: float) -> TensorLike:
        """The noise that hides sources more than `dynamic_range_db` below the signals' total `power` at an element.

        Errors of calibration, and echoes, look like such sources. With this much noise they are not counted.
        """
        return power * len(self.elements) * 10 ** (-dynamic_range_db / 10)

    def checked(self, y: ArrayLike) -> NDArray:
        """Snapshots as (steps, frequencies, snapshots, elements)."""
        y = np.asarray(y)
        frequencies = len(self.waves)
        if y.dtype.kind != "c" or not y.imag.any():
            raise ValueError(
                f"The snapshots are real-valued ({y.dtype}), but complex baseband (I + iQ) samples are needed."
            )
        full = y[:, None] if y.ndim == 3 and frequencies == 1 else y
        if full.ndim != 4 or full.shape[1::2] != (frequencies, len(self.elements)):
            leading = "steps" if frequencies == 1 else f"steps, {frequencies} frequencies"
            wanted = f"({leading}, snapshots, {len(self.elements)} elements)"
            raise ValueError(f"The snapshots have shape {y.shape}, but this array needs {wanted}.")
        if y.size > MOST_VALUES:
            raise ValueError(
                f"There are {y.size} samples, and the limit is {MOST_VALUES}. Cut the recording into parts."
            )
        if not (is_finite := np.isfinite(full).all(axis=(1, 2, 3))).all():
            raise ValueError(f"The snapshots hold NaN or infinity, first at step {np.argmin(is_finite)}.")
        return full


def as_parts(y: NDArray) -> NDArray:
    return np.stack([y.real, y.imag], axis=-2, dtype=float)


class SourceGradients(NamedTuple):
    positions: NDArray
    snr: NDArray
    noise: NDArray


class SnapshotLikelihood:
    """The density of `ArraySnapshots` on plain arrays, for a search. `y` is as `SensorArray.checked` returns it.

    Attributes
    ----------
    energies, samples
        At each frequency, the sum of |y|², and the number of its terms.
    """

    def __init__(self, array: SensorArray, y: NDArray) -> None:
        parts = as_parts(y)
        self._recording = (parts, np.ascontiguousarray(array.elements.T), array.waves)
        self.energies = np.square(parts).sum(axis=(0, 2, 3, 4))
        self.samples = y[:, 0].size
        self.steps = len(y)

    def log_ratios(self, positions: NDArray, snr: NDArray, noise: NDArray) -> NDArray:
        """At each step, the log likelihood ratio of these sources against noise alone."""
        return log_likelihood_ratio(*self._recording, positions, snr, noise)

    def gradients(self, positions: NDArray, snr: NDArray, noise: NDArray) -> SourceGradients:
        """Of the sum of `log_ratios`."""
        return SourceGradients(
            *log_likelihood_ratio_pullback(*self._recording, positions, snr, noise, np.ones(self.steps))
        )


@dataclass(frozen=True, eq=False)
class _Snapshots:
    array: SensorArray
    shape: ClassVar[tuple[None, ...]] = (None,) * 5

    def draw(self, rng: np.random.Generator, size: int, *parameters: NDArray) -> NDArray:
        positions, snr, noise, snapshots = parameters
        return np.array(
            [as_parts(self.array.simulate(positions, snr, int(snapshots), noise, rng)) for _ in range(size)]
        )


class SnapshotsRV(PythonRV):
    name = "array_snapshots"
    _print_name = ("ArraySnapshots", "\\operatorname{ArraySnapshots}")

    def _supp_shape_from_params(
        self, dist_params: Sequence[Variable], param_shapes: object = None
    ) -> Sequence[TensorLike]:
        array = self.distribution.array
        positions, _, _, snapshots = dist_params
        return positions.shape[-2], len(array.waves), snapshots.ravel()[0], 2, len(array.elements)


class ArraySnapshots(pm.Distribution):
    """Narrow-band snapshots of sources in white noise, with each snapshot's amplitudes unknown.

    A snapshot is circular complex normal with covariance noise (I + Σ_k snr_k a_k a_kᴴ), where a_k is the array's
    response to source k. This integrates the amplitudes out; maximising over them would always favour more sources.
    Values are stored, and drawn, as (steps, frequencies, snapshots, real and imaginary, elements).

    Parameters
    ----------
    array
        A `SensorArray`.
    positions, snr
        (sources, steps, axes), and each source's power at an element as a multiple of the noise's, as (sources, steps).
        It is 0 where the source is absent.
    noise
        The mean of |y|² without sources: one number, or one for each frequency.
    observed
        Complex, of shape (steps, snapshots, elements), or (steps, frequencies, snapshots, elements).
    """

    rv_type = SnapshotsRV

    def __new__(
        cls, name: str, array: SensorArray, *args: TensorLike, observed: ArrayLike | None = None, **kwargs: TensorLike
    ) -> Variable:
        if observed is None:
            return pm.modelcontext(None).register_rv(cls.dist(array, *args, **kwargs), name)
        parts = as_parts(array.checked(observed))
        rv = cls.dist(array, *args, **kwargs | {"snapshots": pytensor.shared(np.array(parts.shape[2]))})
        return pm.modelcontext(None).register_rv(rv, name, observed=pytensor.shared(parts))

    @classmethod
    def dist(
        cls,
        array: SensorArray,
        positions: TensorLike,
        snr: TensorLike,
        noise: TensorLike = 1.0,
        snapshots: TensorLike = 4,
    ) -> Variable:
        positions, snr = (pt.as_tensor(x).astype("float64") for x in (positions, snr))
        if (positions.ndim, snr.ndim) != (3, 2):
            raise ValueError("positions must be (sources, steps, axes), and snr (sources, steps).")
        noise = pt.as_tensor(noise) * pytensor.shared(np.ones(len(array.waves)))
        return SnapshotsRV.create(_Snapshots(array), [positions, snr, noise, pt.as_tensor(snapshots)])


@_logprob.register(SnapshotsRV)
def _log_density(
    op: SnapshotsRV, values: Sequence[Variable], rng: Variable, size: Variable, *parameters: Variable, **_: object
) -> Variable:
    [y] = values
    positions, snr, noise, _snapshots = parameters
    array = op.distribution.array
    elements = pytensor.shared(np.ascontiguousarray(array.elements.T))
    waves = pytensor.shared(array.waves)
    of_noise = -((y**2).sum(axis=(0, 2, 3, 4)) / noise + y[:, 0, :, 0].size * pt.log(np.pi * noise)).sum()
    return of_noise + LogLikelihoodRatio()(y, elements, waves, positions, snr, noise).sum()
