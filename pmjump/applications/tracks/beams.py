"""Beams on a grid of directions: what one more source in each would explain, given the sources known."""

import numpy as np
from numpy.typing import NDArray

from pmjump.distributions.tracks.motions import SmoothMotion
from pmjump.distributions.tracks.sensor_array import SensorArray

_CELLS_IN_A_BEAM = 3
_MOST_CELLS = 160


def beamwidths(array: SensorArray) -> NDArray:
    """About the distance from a beam's peak to its first null along each axis, and infinity where there is no beam."""
    with np.errstate(divide="ignore"):
        return array.wavelengths.min() / np.ptp(array.elements, axis=0)


class Beams:
    """`y` is (steps, frequencies, snapshots, elements)."""

    def __init__(self, array: SensorArray, y: NDArray, motion: SmoothMotion) -> None:
        self.array = array
        self.y = y.astype(np.complex64)
        self.low = np.array(motion.low)
        sides = np.subtract(motion.high, motion.low)
        self.shape = tuple(np.clip(np.ceil(_CELLS_IN_A_BEAM * sides / beamwidths(array)), 1, _MOST_CELLS).astype(int))
        self.cell = sides / self.shape
        self.responses = array.response(self.place(np.indices(self.shape).reshape(2, -1).T)).conj().astype(np.complex64)

    def place(self, cells: NDArray) -> NDArray:
        return self.low + (cells + 0.5) * self.cell

    def given(self, positions: NDArray, snr: NDArray, noise: NDArray) -> tuple[NDArray, NDArray]:
        """For the covariance C of these sources and the noise, Σ |aᴴC⁻¹y|² and aᴴC⁻¹a, as (steps, *shape).

        Both are means over the frequencies.
        """
        steps, frequencies, _, elements = self.y.shape
        powers, gains = np.zeros((2, steps, len(self.responses)), np.float32)
        known = (self.array.response(positions) * np.sqrt(snr)[..., None, None]).transpose(1, 2, 3, 0)
        for step, frequency in np.ndindex(steps, frequencies):
            columns = known[step, frequency][:, snr[:, step] > 0]
            y = self.y[step, frequency].T / np.float32(noise[frequency] ** 0.5)
            bases, heights = np.linalg.svd(columns, full_matrices=False)[:2]
            bases = (bases * heights / np.hypot(1, heights)).astype(np.complex64)
            beams = np.concatenate([y - bases @ (bases.conj().T @ y), bases], axis=1).T @ self.responses[:, frequency].T
            squares = beams.real**2 + beams.imag**2
            powers[step] += squares[: y.shape[1]].sum(axis=0) / frequencies
            gains[step] += np.maximum(elements - squares[y.shape[1] :].sum(axis=0), 0) / frequencies
        return powers.reshape(steps, *self.shape), gains.reshape(steps, *self.shape)

    def evidence(self, powers: NDArray, gains: NDArray, snr: float) -> NDArray:
        """The log likelihood ratio of one more source of this signal-to-noise ratio."""
        _, frequencies, snapshots, _ = self.y.shape
        return np.float32(frequencies) * (snr * powers / (1 + snr * gains) - snapshots * np.log1p(snr * gains))
