"""Fitting how far the texture is trusted, and the error bars, by segmenting labelled tiles.

The constants here were chosen by hand.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pmjump.applications.micrographs.calibration import (
    Candidates,
    DetectionCalibration,
    Example,
    calibrate,
    consensus_in_view,
)
from pmjump.applications.micrographs.observation import CHAINS, LikelihoodWeights, observation_of
from pmjump.applications.micrographs.sampling import ChainLengths, SceneSampler
from pmjump.applications.micrographs.training.data import LabelledImage
from pmjump.applications.running.progress import Progress
from pmjump.distributions.curves import shifted_outwards

# Where the search starts for a network: a squared radius has this temperature, and each pixel gets this offset.
_SQUARED_RADII_PER_TEMPERATURE = 9
_NETWORK_OFFSET = 0.4
# For other textures it starts where a typical object gains this much log likelihood.
_TYPICAL_GAIN = 150.0
_SMOOTHINGS_IN_RADII = np.array([0.04, 0.08, 0.16, 0.3])
# Smoothing flatters pixels, and joins objects, so a radius of it forfeits this share of the score.
_SMOOTHING_PENALTY = 0.4
_SIZE_POWER = 1.5
_MERGE_PENALTY = 12.0
# In standard deviations of the log ratio.
_OFFSET_STEP = 0.2
_TEMPERATURE_FACTOR = 2.0
_MOST_STEPS = 2
_TRIAL_CHAINS = 2
_TRIAL_LENGTHS = ChainLengths(tune=12, draws=10)
# A smaller gain in F1 is taken for chance.
_LEAST_IMPROVEMENT = 0.012
_STAGE = "fitting the temperature"


class _Step(NamedTuple):
    factor: float = 1.0
    shift: float = 0.0

    def taken_from(self, weights: LikelihoodWeights) -> LikelihoodWeights:
        return replace(weights, temperature=weights.temperature * self.factor, offset=weights.offset + self.shift)


class _SampledTile(NamedTuple):
    outlines: list[NDArray]
    log_ratio: NDArray


@dataclass
class WeightSearch:
    sampler: SceneSampler
    tiles: Sequence[LabelledImage]
    density: float
    rng: np.random.Generator
    progress: Progress

    @property
    def radius(self) -> float:
        return self.sampler.template.radius

    def fit(self) -> tuple[LikelihoodWeights, DetectionCalibration]:
        weights = self._search(self._first_guess())
        sampled = []
        for tile in self.tiles:
            sampled.append(self._sample(tile, weights, CHAINS, ChainLengths()))
            self.progress("calibrating", len(sampled) / len(self.tiles))
        shift = calibrate(self._examples(sampled), self.radius).boundary_shift
        calibration = calibrate(self._examples(sampled, shift), self.radius)
        return weights, replace(calibration, boundary_shift=shift + calibration.boundary_shift)

    def boundary_shift(self, weights: LikelihoodWeights) -> float:
        return calibrate(self._trial_examples(weights), self.radius).boundary_shift

    def _labelled_pixels(self, weights: LikelihoodWeights) -> tuple[NDArray, NDArray]:
        """Each labelled pixel's log ratio, and whether it lies in an object."""
        log_ratios = []
        for tile in self.tiles:
            covered, *_ = weights.log_ratios(self.sampler.texture, tile.pixels)
            log_ratios.append(covered[tile.labels >= 0])
        return np.concatenate(log_ratios), np.concatenate([tile.labels[tile.labels >= 0] > 0 for tile in self.tiles])

    def _first_guess(self) -> LikelihoodWeights:
        """The smoothing and offset that classify pixels best. A network needs next to none."""
        if self.sampler.texture.rim:
            temperature = self.radius**2 / _SQUARED_RADII_PER_TEMPERATURE
            return LikelihoodWeights(temperature, _NETWORK_OFFSET, size_power=_SIZE_POWER)
        merits = {}
        for smoothing in self.radius * _SMOOTHINGS_IN_RADII:
            log_ratio, inside = self._labelled_pixels(LikelihoodWeights(1.0, smoothing=smoothing))
            order = np.argsort(-log_ratio)
            hits = np.cumsum(inside[order])
            jaccard = hits / (inside.sum() + np.arange(1, len(hits) + 1) - hits)
            cut = log_ratio[order[np.argmax(jaccard)]]
            gain = np.pi * self.radius**2 * max(np.maximum(log_ratio[inside] - cut, 0).mean(), 1e-6)
            guess = LikelihoodWeights(float(gain / _TYPICAL_GAIN), -float(cut), float(smoothing), _SIZE_POWER)
            merits[guess] = jaccard.max() * (1 - _SMOOTHING_PENALTY * smoothing / self.radius)
        return max(merits, key=merits.__getitem__)

    def _search(self, guess: LikelihoodWeights) -> LikelihoodWeights:
        """Try a penalty on merges, and step the temperature and then the offset for as long as F1 rises."""
        options = [guess]
        axes = [(_Step(factor=_TEMPERATURE_FACTOR), _Step(factor=1 / _TEMPERATURE_FACTOR))]
        if not self.sampler.texture.rim:
            log_ratio, _ = self._labelled_pixels(guess)
            stride = _OFFSET_STEP * float(log_ratio.std())
            options.append(replace(guess, merge_penalty=_MERGE_PENALTY))
            axes.append((_Step(shift=-stride), _Step(shift=stride)))
        scores = {option: self._trial_f1(option) for option in options}
        best = max(scores, key=scores.__getitem__)
        trials = count(1)
        for directions in axes:
            start = best
            for step in directions:
                for _ in range(_MOST_STEPS):
                    self.progress(_STAGE, next(trials) / ((_MOST_STEPS + 1) * len(axes) + 1))
                    trial = step.taken_from(best)
                    scores[trial] = self._trial_f1(trial)
                    if scores[trial] < scores[best] + _LEAST_IMPROVEMENT:
                        break
                    best = trial
                if best is not start:
                    break
        self.progress(_STAGE, 1.0)
        return best

    def _trial_f1(self, weights: LikelihoodWeights) -> float:
        examples = self._trial_examples(weights)
        return calibrate(examples, self.radius).f1_score(examples)

    def _trial_examples(self, weights: LikelihoodWeights) -> list[Example]:
        return self._examples([self._sample(tile, weights, _TRIAL_CHAINS, _TRIAL_LENGTHS) for tile in self.tiles])

    def _sample(
        self, tile: LabelledImage, weights: LikelihoodWeights, chains: int, lengths: ChainLengths
    ) -> _SampledTile:
        sampler = self.sampler
        observation = observation_of(
            tile.pixels, sampler.texture, sampler.template, weights, self.density, chains=chains, outside=tile.outside
        )
        return _SampledTile(sampler.run(observation, lengths, self.rng).outlines, observation.log_ratio)

    def _examples(self, sampled: Sequence[_SampledTile], shift: float = 0.0) -> list[Example]:
        examples = []
        for (outlines, log_ratio), tile in zip(sampled, self.tiles, strict=True):
            found = consensus_in_view([shifted_outwards(draw, shift) for draw in outlines], tile.outside)
            examples.append(Example(Candidates(found, log_ratio, self.radius, tile.outside), tile.labels))
        return examples
