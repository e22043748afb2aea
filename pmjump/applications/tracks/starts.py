"""Where chains start: tracks found one at a time, each in what those before it leave unexplained."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from pmjump.applications.tracks.beams import Beams, beamwidths
from pmjump.applications.tracks.candidates import Candidate, marks_of, rearrangements
from pmjump.applications.tracks.viterbi import best_path
from pmjump.distributions.tracks.kernels.snapshots import evidence, evidence_pullback
from pmjump.distributions.tracks.motions import SmoothMotion
from pmjump.distributions.tracks.sensor_array import as_parts
from pmjump.distributions.tracks.track import Track

# A path should cross about this many cells in a block of the search, at its typical speed.
_CELLS_IN_A_BLOCK = 2.4
_MOST_STATES = 6e7
# In nats: of starting a path on the grid, of a track's level and life, and the least gain worth a change.
_BIRTH_COST = 12.0
_LIFE_COST = 8.0
_LEAST_GAIN = 0.5
_REACH = 10


class Finder:
    def __init__(
        self, beams: Beams, track: Track, motion: SmoothMotion, levels: tuple[float, float], dynamic_range_db: float
    ) -> None:
        self.beams = beams
        self.track = track
        self.motion = motion
        self.levels = levels
        array = beams.array
        self.sensor = as_parts(beams.y), np.ascontiguousarray(array.elements.T), array.waves
        self.noise = np.ones(len(array.waves))
        self.widths = beamwidths(array)
        self.dynamic_range_db = dynamic_range_db
        self.floor = np.zeros(len(array.waves))
        self.energies = np.square(self.sensor[0]).sum(axis=(0, 2, 3, 4))

    def sources(self, candidates: list[Candidate]) -> tuple[NDArray, NDArray]:
        marks = marks_of(candidates, self.track)
        return self.track.states(marks), self.track.present(marks) * 10 ** (marks["snr_db"][:, None] / 10)

    def _evidence(self, candidates: list[Candidate]) -> NDArray:
        return evidence(*self.sensor, *self.sources(candidates), self.noise)

    def find(self, most: int) -> list[Candidate]:
        found: list[Candidate] = []
        score = self._score(found)
        while len(found) < most and (candidate := self._next(found)):
            found, new_score = self._better(found, score, [([*found, candidate], [len(found)])])
            if new_score == score:
                break
            found = self._settled(found, list(range(len(found))))
            score = self._score(found)
            while (mended := self._better(found, score, rearrangements(found, self.track, self.widths)))[1] > score:
                found, score = mended
        return found

    def _better(
        self, found: list[Candidate], score: float, trials: Iterable[tuple[list[Candidate], list[int]]]
    ) -> tuple[list[Candidate], float]:
        """The first of the trials that scores higher once its changed tracks have settled, or else `found`."""
        noise = self.noise
        for trial, changed in trials:
            trial = self._settled(trial, changed) if changed else self._renoised(trial)
            if (new_score := self._score(trial)) > score + _LEAST_GAIN:
                return trial, new_score
            self.noise = noise
        return found, score

    def _renoised(self, candidates: list[Candidate]) -> list[Candidate]:
        """Set the noise to its best value given the sources, whose powers are kept."""
        y = self.sensor[0]
        steps = np.ones(self.track.steps)
        explained = -evidence_pullback(*self.sensor, *self.sources(candidates), self.noise, steps)[2] * self.noise**2
        self.floor = self.beams.array.noise_floor(explained / y[:, 0, :, 0].size, self.dynamic_range_db)
        noise = np.maximum((self.energies - explained) / y[:, 0, :, 0].size, self.floor)
        change = 10 * np.log10(self.noise / noise).mean()
        self.noise = noise
        return [
            replace(c, snr_db=float(np.clip(c.snr_db + change, self.levels[0] + 0.1, self.levels[1] - 0.1)))
            for c in candidates
        ]

    def _next(self, found: list[Candidate]) -> Candidate | None:
        beams = self.beams
        track = self.track
        (_, _, snapshots, elements) = self.beams.y.shape
        powers, gains = beams.given(*self.sources(found), self.noise)
        # The level at which a typical step's brightest beam would be a source, but at most 5 dB above the faintest.
        peaks = (powers / np.maximum(gains, 1e-3)).max(axis=(1, 2)) / snapshots
        snr = np.clip((np.quantile(peaks, 0.8) - 3) / elements, 10 ** ((self.levels[0] + 4) / 10), 30 / elements)
        speed = self.motion.speed * track.dt / beams.cell
        block = int(np.clip(round(_CELLS_IN_A_BLOCK / speed.max()), 1, max(1, track.steps // 4)))
        turning = self.motion.acceleration * (block * track.dt) ** 2 / beams.cell.min()
        maps = beams.evidence(powers, gains, float(snr))
        paths = []
        span = max(2, int(_MOST_STATES / maps[0].size / np.prod(4.4 * speed * block + 3))) * block
        for start in range(0, max(1, track.steps - span // 4), span - span // 4):
            total, first, cells = best_path(maps[start : start + span], block, speed * block, turning, _BIRTH_COST)
            paths.append((total, start + first, cells))
        total, first, cells = max(paths, key=lambda path: path[0])
        places = np.clip(beams.place(cells), beams.place(np.array(0)), beams.place(np.array(beams.shape) - 1))
        return (
            Candidate(first, first + len(cells) - 1, track.through(first, places), 10 * np.log10(snr))
            if total > 0
            else None
        )

    def _settled(self, candidates: list[Candidate], moving: list[int]) -> list[Candidate]:
        """Paths and lives improved in turn, until the lives stand."""
        for _ in range(3 + self.track.steps // _REACH):
            candidates = self._renoised(self._polished(candidates, moving))
            lives = [(c.first, c.last) for c in candidates]
            for index in moving:
                candidates[index] = self._trimmed(candidates, index)
            if lives == [(c.first, c.last) for c in candidates]:
                break
        return candidates

    def _trimmed(self, candidates: list[Candidate], index: int) -> Candidate:
        """With the stretch of steps, not far beyond its life, that adds most."""
        own = candidates[index]
        others = candidates[:index] + candidates[index + 1 :]
        longer = replace(own, first=max(0, own.first - _REACH), last=min(self.track.steps - 1, own.last + _REACH))
        gains = (self._evidence([*others, longer]) - self._evidence(others))[longer.first : longer.last + 1]
        totals = np.append(0, gains.cumsum())
        last = int(np.argmax(totals[1:] - np.minimum.accumulate(totals[:-1])))
        return replace(own, first=longer.first + int(totals[: last + 1].argmin()), last=longer.first + last)

    @cached_property
    def _stiffness(self) -> NDArray:
        """The prior precision of a path's knots, on each axis."""
        unit = np.eye(self.track.shape[0])
        track = self.track
        moves = np.diff(unit, axis=0) / (self.motion.speed * track.spacing * track.dt * np.sqrt(len(unit)))
        bends = np.diff(unit, 2, axis=0) / track.bend[0]
        return bends.T @ bends + moves.T @ moves + unit / len(unit)

    def _precisions(self, candidate: Candidate) -> NDArray:
        """(axes, knots, knots): the prior's, plus the Fisher information of a lone source."""
        array = self.beams.array
        (_, _, snapshots, elements) = self.beams.y.shape
        beam = elements * 10 ** (candidate.snr_db / 10)
        information = (
            8 * np.pi**2 * snapshots * np.square(array.waves).sum() * array.elements.var(axis=0) * beam**2 / (1 + beam)
        )
        basis = self.track.basis[candidate.first : candidate.last + 1]
        return self._stiffness + np.multiply.outer(information, basis.T @ basis)

    def _score(self, candidates: list[Candidate]) -> float:
        """A Laplace approximation of the log posterior probability of these tracks."""
        samples = self.sensor[0][:, 0, :, 0].size
        stiffness = self._stiffness
        total = self._evidence(candidates).sum() - (self.energies / self.noise + samples * np.log(self.noise)).sum()
        for own in candidates:
            freedom = (np.linalg.slogdet(self._precisions(own))[1] - np.linalg.slogdet(stiffness)[1]).sum() / 2
            total -= freedom + np.sum(own.path * (stiffness @ own.path)) / 2 + _LIFE_COST
        return total

    def _polished(self, candidates: list[Candidate], moving: list[int]) -> list[Candidate]:
        stiffness = self._stiffness
        shape = self.track.shape
        steps = np.ones(self.track.steps)
        roots = [np.linalg.inv(np.linalg.cholesky(self._precisions(candidates[index]))) for index in moving]

        def moved(vector: NDArray) -> list[Candidate]:
            result = list(candidates)
            for index, root, change in zip(moving, roots, vector.reshape(len(moving), -1), strict=True):
                own = candidates[index]
                path = own.path + np.einsum("ajk,ja->ka", root, change[1:].reshape(shape))
                result[index] = replace(own, path=path, snr_db=own.snr_db + change[0] / 2)
            return result

        def energy(vector: NDArray) -> tuple[float, NDArray]:
            trial = moved(vector)
            positions, snr = self.sources(trial)
            by_position, by_snr, _ = evidence_pullback(*self.sensor, positions, snr, self.noise, steps)
            total = -evidence(*self.sensor, positions, snr, self.noise).sum()
            slopes = []
            for index, root in zip(moving, roots, strict=True):
                force = stiffness @ trial[index].path
                total += np.sum(force * trial[index].path) / 2
                by_path = np.einsum("ajk,ka->ja", root, force - self.track.basis.T @ by_position[index])
                slopes += [[-by_snr[index] @ snr[index] * np.log(10) / 20], by_path.ravel()]
            return total, np.concatenate(slopes)

        inside = np.add(self.levels, (0.1, -0.1))
        bounds = [b for i in moving for b in (2 * (inside - candidates[i].snr_db), *[(None, None)] * np.prod(shape))]
        found = optimize.minimize(
            energy, np.zeros(len(bounds)), jac=True, bounds=bounds, options={"maxiter": 25, "ftol": 1e-6}
        )
        return moved(found.x)
