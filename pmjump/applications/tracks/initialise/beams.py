"""Beams on a grid of directions: what one more source in each would explain, given the sources known."""

import numpy as np
from numpy.typing import NDArray

import pmjump as pj
from pmjump.applications.running.memory import require_memory
from pmjump.applications.tracks.geometry import beamwidths

_CELLS_IN_A_BEAM = 3
_MOST_CELLS = 160
# For each cell: while one element's response at one frequency is worked out, and while one step is searched.
_BYTES_FOR_A_RESPONSE = 48
_BYTES_FOR_A_STEP = 20


class Beams:
    """`y` is (steps, frequencies, snapshots, elements)."""

    def __init__(self, array: pj.SensorArray, y: NDArray, motion: pj.SmoothMotion) -> None:
        self.array = array
        self.y = y.astype(np.complex64)
        self.low = np.array(motion.low)
        sides = np.subtract(motion.high, motion.low)
        self.shape = tuple(np.clip(np.ceil(_CELLS_IN_A_BEAM * sides / beamwidths(array)), 1, _MOST_CELLS).astype(int))
        steps, frequencies, _, elements = y.shape
        require_memory(
            np.prod(self.shape) * max(_BYTES_FOR_A_RESPONSE * frequencies * elements, _BYTES_FOR_A_STEP * steps),
            f"Searching {steps} steps at {frequencies} frequencies",
            "Cut the recording into parts, or leave out frequencies.",
        )
        self.cell = sides / self.shape
        centres = self.place(np.indices(self.shape).reshape(2, -1).T)
        self.responses = array.response(centres).conj().astype(np.complex64)
        nearest_corners = np.maximum(abs(centres) - self.cell / 2, 0)
        self.is_below_horizon = np.linalg.norm(nearest_corners, axis=1).reshape(self.shape) > 1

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
            bases, heights, _ = np.linalg.svd(columns, full_matrices=False)
            bases = (bases * heights / np.hypot(1, heights)).astype(np.complex64)
            beams = np.concatenate([y - bases @ (bases.conj().T @ y), bases], axis=1).T @ self.responses[:, frequency].T
            squares = beams.real**2 + beams.imag**2
            powers[step] += squares[: y.shape[1]].sum(axis=0) / frequencies
            gains[step] += np.maximum(elements - squares[y.shape[1] :].sum(axis=0), 0) / frequencies
        return powers.reshape(steps, *self.shape), gains.reshape(steps, *self.shape)

    def log_ratios(self, powers: NDArray, gains: NDArray, snr: float) -> NDArray:
        """The log likelihood ratio of one more source of this signal-to-noise ratio."""
        _, frequencies, snapshots, _ = self.y.shape
        return np.float32(frequencies) * (snr * powers / (1 + snr * gains) - snapshots * np.log1p(snr * gains))
