"""Where chains start: tracks found one at a time, each in what those before it leave unexplained."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

import pmjump as pj
from pmjump.applications.tracks.geometry import beamwidths
from pmjump.applications.tracks.initialise.beams import Beams
from pmjump.applications.tracks.initialise.candidates import Candidate, Trial, marks_of, rearrangements
from pmjump.applications.tracks.initialise.viterbi import best_path, velocity_count
from pmjump.applications.tracks.model import level_range
from pmjump.distributions.tracks import SnapshotLikelihood

# All of these were chosen by hand. A path should cross about this many cells in a block of steps, at its typical speed.
_CELLS_IN_A_BLOCK = 2.4
# Of cells times velocities times blocks, in one pass of the dynamic programme. A pass needs two blocks or more.
_MOST_STATES = 6e7
# In nats: of starting a path on the grid, of a track's level and life, and the least gain worth a change.
_BIRTH_COST = 12.0
_LIFE_COST = 8.0
_LEAST_GAIN = 0.5
# Steps by which a life may grow at each end in one round.
_MOST_GROWTH = 10
# A new track is looked for at the level of this quantile of the steps' brightest beams, less what noise gives; from
# this many dB above the faintest, up to this signal-to-noise ratio in a beam.
_BRIGHT_STEPS = 0.8
_PEAK_OF_NOISE = 3
_ABOVE_FAINTEST_DB = 4
_BRIGHTEST_BEAM = 30
# In dB: levels stay this far inside their prior's bounds.
_LEVEL_MARGIN = 0.1


class TrackSearch:
    """`noise` and `floor` are the noise power at each frequency, and the least that the dynamic range allows."""

    def __init__(self, beams: Beams, track: pj.Track, motion: pj.SmoothMotion, dynamic_range_db: float) -> None:
        self.beams = beams
        self.track = track
        self.motion = motion
        self.dynamic_range_db = dynamic_range_db
        self.likelihood = SnapshotLikelihood(beams.array, beams.y)
        self.faintest, self.brightest = level_range(beams.array)
        self.noise = np.ones(len(beams.array.waves))
        self.floor = np.zeros(len(beams.array.waves))
        # In cells a step.
        self.speed = motion.speed * track.dt / beams.cell
        self.block = int(np.clip(round(_CELLS_IN_A_BLOCK / self.speed.max()), 1, max(1, track.steps // 4)))
        self._require_small_steps()

    def _require_small_steps(self) -> None:
        def is_too_fast(speed: NDArray) -> bool:
            return bool(2 * np.prod(self.beams.shape) * velocity_count(speed, self.beams.shape) > _MOST_STATES)

        if not is_too_fast(self.speed):
            return
        share = 1.0
        while is_too_fast(share * self.speed):
            share *= 0.9
        move = self.motion.speed * self.track.dt
        raise ValueError(
            f"With {self.track.dt:g} seconds between steps, a speed of {self.motion.speed:g} moves a target by "
            f"{move / beamwidths(self.beams.array).min():.0f} beamwidths a step, too far to follow. Check dt_s, or "
            f"give the targets' speed, below {share * self.motion.speed:.2g}, as --speed or SmoothMotion().at_speed."
        )

    def _sources(self, candidates: list[Candidate]) -> tuple[NDArray, NDArray]:
        """Their directions and signal-to-noise ratios at each step."""
        marks = marks_of(candidates, self.track)
        snr = np.where(self.track.present(marks), 10 ** (marks["snr_db"][:, None] / 10), 0)
        return self.track.states(marks), snr

    def _log_ratios(self, candidates: list[Candidate]) -> NDArray:
        return self.likelihood.log_ratios(*self._sources(candidates), self.noise)

    def find(self, most: int) -> list[Candidate]:
        found: list[Candidate] = []
        score = self._score(found)
        widths = beamwidths(self.beams.array)
        while len(found) < most and (candidate := self._next(found)):
            found, new_score = self._better(found, score, [Trial([*found, candidate], [len(found)])])
            if new_score == score:
                break
            found = self._optimised(found, list(range(len(found))))
            score = self._score(found)
            while True:
                found, new_score = self._better(found, score, rearrangements(found, self.track, widths))
                if new_score == score:
                    break
                score = new_score
        return found

    def _better(self, found: list[Candidate], score: float, trials: Iterable[Trial]) -> tuple[list[Candidate], float]:
        """The first of the trials that scores higher once its changed tracks are optimised, or else `found`."""
        noise = self.noise
        for candidates, changed in trials:
            candidates = self._optimised(candidates, changed) if changed else self._with_best_noise(candidates)
            if (new_score := self._score(candidates)) > score + _LEAST_GAIN:
                return candidates, new_score
            self.noise = noise
        return found, score

    def _with_best_noise(self, candidates: list[Candidate]) -> list[Candidate]:
        """Set the noise to its best value given the sources, whose powers are kept."""
        likelihood = self.likelihood
        explained = -likelihood.gradients(*self._sources(candidates), self.noise).noise * self.noise**2
        self.floor = self.beams.array.noise_floor(explained / likelihood.samples, self.dynamic_range_db)
        noise = np.maximum((likelihood.energies - explained) / likelihood.samples, self.floor)
        change = 10 * np.log10(self.noise / noise).mean()
        self.noise = noise
        levels = (self.faintest + _LEVEL_MARGIN, self.brightest - _LEVEL_MARGIN)
        return [replace(own, snr_db=float(np.clip(own.snr_db + change, *levels))) for own in candidates]

    def _next(self, found: list[Candidate]) -> Candidate | None:
        beams = self.beams
        track = self.track
        block = self.block
        *_, snapshots, elements = beams.y.shape
        powers, gains = beams.given(*self._sources(found), self.noise)
        peaks = (powers / np.maximum(gains, 1e-3)).max(axis=(1, 2)) / snapshots
        snr = np.clip(
            (np.quantile(peaks, _BRIGHT_STEPS) - _PEAK_OF_NOISE) / elements,
            10 ** ((self.faintest + _ABOVE_FAINTEST_DB) / 10),
            _BRIGHTEST_BEAM / elements,
        )
        turning = self.motion.acceleration * (block * track.dt) ** 2 / beams.cell.min()
        maps = beams.log_ratios(powers, gains, float(snr))
        maps[:, beams.is_below_horizon] = -_BIRTH_COST
        span = block * max(2, int(_MOST_STATES / maps[0].size / velocity_count(self.speed * block, beams.shape)))
        paths = {
            start: best_path(maps[start : start + span], block, self.speed * block, turning, _BIRTH_COST)
            for start in range(0, max(1, track.steps - span // 4), span - span // 4)
        }
        start = max(paths, key=lambda start: paths[start].total)
        path = paths[start]
        if path.total <= 0:
            return None
        first = start + path.first
        places = beams.place(np.clip(path.cells, 0, np.subtract(beams.shape, 1)))
        return Candidate(first, first + len(places) - 1, track.through(first, places), 10 * np.log10(snr))

    def _optimised(self, candidates: list[Candidate], moving: list[int]) -> list[Candidate]:
        """Paths and lives improved in turn, until the lives stand."""
        for _ in range(3 + self.track.steps // _MOST_GROWTH):
            candidates = self._with_best_noise(self._with_best_paths(candidates, moving))
            lives = [(own.first, own.last) for own in candidates]
            for index in moving:
                candidates[index] = self._with_best_life(candidates, index)
            if lives == [(own.first, own.last) for own in candidates]:
                break
        return candidates

    def _with_best_life(self, candidates: list[Candidate], index: int) -> Candidate:
        """With the stretch of steps, not far beyond its life, that adds most."""
        own = candidates[index]
        others = candidates[:index] + candidates[index + 1 :]
        longer = replace(
            own, first=max(0, own.first - _MOST_GROWTH), last=min(self.track.steps - 1, own.last + _MOST_GROWTH)
        )
        gains = (self._log_ratios([*others, longer]) - self._log_ratios(others))[longer.first : longer.last + 1]
        totals = np.append(0, gains.cumsum())
        last = int(np.argmax(totals[1:] - np.minimum.accumulate(totals[:-1])))
        return replace(own, first=longer.first + int(totals[: last + 1].argmin()), last=longer.first + last)

    @cached_property
    def _prior_precision(self) -> NDArray:
        """Of a path's knots, on each axis."""
        track = self.track
        knots, _ = track.shape
        unit = np.eye(knots)
        moves = np.diff(unit, axis=0) / (self.motion.speed * track.spacing * track.dt * np.sqrt(knots))
        bends = np.diff(unit, 2, axis=0) / track.bend[0]
        return bends.T @ bends + moves.T @ moves + unit / knots

    def _precisions(self, candidate: Candidate) -> NDArray:
        """(axes, knots, knots): the prior's, plus the Fisher information of a lone source."""
        array = self.beams.array
        *_, snapshots, elements = self.beams.y.shape
        beam = elements * 10 ** (candidate.snr_db / 10)
        information = (
            8 * np.pi**2 * snapshots * np.square(array.waves).sum() * array.elements.var(axis=0) * beam**2 / (1 + beam)
        )
        basis = self.track.basis[candidate.first : candidate.last + 1]
        return self._prior_precision + np.multiply.outer(information, basis.T @ basis)

    def _score(self, candidates: list[Candidate]) -> float:
        """A Laplace approximation of the log posterior probability of these tracks."""
        likelihood = self.likelihood
        prior = self._prior_precision
        of_noise = -(likelihood.energies / self.noise + likelihood.samples * np.log(self.noise)).sum()
        total = self._log_ratios(candidates).sum() + of_noise
        for own in candidates:
            narrowing = np.linalg.slogdet(self._precisions(own)).logabsdet - np.linalg.slogdet(prior).logabsdet
            total -= narrowing.sum() / 2 + np.sum(own.path * (prior @ own.path)) / 2 + _LIFE_COST
        return total

    def _with_best_paths(self, candidates: list[Candidate], moving: list[int]) -> list[Candidate]:
        """And levels. Each moving track has one coordinate for its level, of half a dB, then its whitened knots."""
        prior = self._prior_precision
        shape = self.track.shape
        roots = [np.linalg.inv(np.linalg.cholesky(self._precisions(candidates[index]))) for index in moving]

        def moved(vector: NDArray) -> list[Candidate]:
            result = list(candidates)
            for index, root, change in zip(moving, roots, vector.reshape(len(moving), -1), strict=True):
                own = candidates[index]
                level, knots = np.split(change, [1])
                path = own.path + np.einsum("ajk,ja->ka", root, knots.reshape(shape))
                result[index] = replace(own, path=path, snr_db=own.snr_db + level.item() / 2)
            return result

        def energy(vector: NDArray) -> tuple[float, NDArray]:
            trial = moved(vector)
            positions, snr = self._sources(trial)
            gradients = self.likelihood.gradients(positions, snr, self.noise)
            total = -self.likelihood.log_ratios(positions, snr, self.noise).sum()
            slopes = []
            for index, root in zip(moving, roots, strict=True):
                force = prior @ trial[index].path
                total += np.sum(force * trial[index].path) / 2
                by_path = np.einsum("ajk,ka->ja", root, force - self.track.basis.T @ gradients.positions[index])
                slopes += [[-gradients.snr[index] @ snr[index] * np.log(10) / 20], by_path.ravel()]
            return total, np.concatenate(slopes)

        levels = np.array([self.faintest + _LEVEL_MARGIN, self.brightest - _LEVEL_MARGIN])
        bounds = []
        for index in moving:
            bounds += [2 * (levels - candidates[index].snr_db), *[(None, None)] * int(np.prod(shape))]
        options = {"maxiter": 25, "ftol": 1e-6}
        return moved(optimize.minimize(energy, np.zeros(len(bounds)), jac=True, bounds=bounds, options=options).x)
