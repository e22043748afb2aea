"""Fitting how far the evidence is trusted, and the error bars, by segmenting labelled tiles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
from numpy.typing import NDArray

import pmjump as pj
from pmjump.applications.micrographs.calibration import DetectionCalibration, Example, calibrate, score
from pmjump.applications.micrographs.sampling import LEAST_AREA, ChainLengths, Draws, LikelihoodWeights, SceneSampler
from pmjump.applications.micrographs.training.data import LabelledImage
from pmjump.applications.running.progress import Progress
from pmjump.distributions.curves.kernels.polygons import shifted

# The log likelihood that a typical object gains, where the search for the temperature starts.
_TYPICAL_GAIN = 150.0
_SIZE_POWER = 1.5
_MERGE_PENALTY = 12.0
_TRIAL_LENGTHS = ChainLengths(chains=2, tune=12, draws=10)
# A smaller gain in F1 is taken for chance.
_LEAST_IMPROVEMENT = 0.012
# Where the logistic regression of `DetectionCalibration` starts.
_TYPICAL_WEIGHTS = (0.0, 0.45, 1.7, 1.5, -0.1, -0.6, -1.0, -0.1)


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
        weighting = self._search(self._first_guess())
        sampled = []
        for tile in self.tiles:
            sampled.append(self.sampler.run(tile.pixels, weighting, self.density, ChainLengths(), self.rng))
            self.progress("calibrating", len(sampled) / len(self.tiles))
        shift = calibrate(self._examples(sampled), self.radius, _TYPICAL_WEIGHTS).boundary_shift
        calibration = calibrate(self._examples(sampled, shift), self.radius, _TYPICAL_WEIGHTS)
        return weighting, replace(calibration, boundary_shift=shift + calibration.boundary_shift)

    def _evidence(self, weighting: LikelihoodWeights) -> tuple[NDArray, NDArray]:
        """Each labelled pixel's log ratio, and whether it lies in an object."""
        ratios = [self.sampler.ratios(tile.pixels, weighting)[0][tile.labels >= 0] for tile in self.tiles]
        return np.concatenate(ratios), np.concatenate([tile.labels[tile.labels >= 0] > 0 for tile in self.tiles])

    def _first_guess(self) -> LikelihoodWeights:
        """The smoothing and offset that classify pixels best. A network needs next to none."""
        if self.sampler.texture.rim:
            return LikelihoodWeights(self.radius**2 / 9, 0.4, size_power=_SIZE_POWER)
        guesses = []
        for smoothing in self.radius * np.array([0.04, 0.08, 0.16, 0.3]):
            evidence, inside = self._evidence(LikelihoodWeights(1.0, smoothing=smoothing))
            order = np.argsort(-evidence)
            hits = np.cumsum(inside[order])
            overlap = hits / (inside.sum() + np.arange(1, len(hits) + 1) - hits)
            cut = evidence[order[np.argmax(overlap)]]
            gain = np.pi * self.radius**2 * max(np.maximum(evidence[inside] - cut, 0).mean(), 1e-6)
            # Smoothing flatters pixels, and joins objects.
            merit = overlap.max() * (1 - 0.4 * smoothing / self.radius)
            guesses.append(
                (merit, LikelihoodWeights(float(gain / _TYPICAL_GAIN), -float(cut), float(smoothing), _SIZE_POWER))
            )
        return max(guesses, key=lambda guess: guess[0])[1]

    def _search(self, best: LikelihoodWeights) -> LikelihoodWeights:
        """Try gaps, and step the temperature and then the offset for as long as F1 rises."""
        stride = 0.2 * float(self._evidence(best)[0].std())
        trials = count(1)
        steps = [[(2.0, 0.0), (0.5, 0.0)], [(1.0, -stride), (1.0, stride)]][: 1 if self.sampler.texture.rim else 2]
        options = [best] if self.sampler.texture.rim else [best, replace(best, merge_penalty=_MERGE_PENALTY)]
        best_score, best = max(((self._try(option), option) for option in options), key=lambda tried: tried[0])
        for directions in steps:
            start = best
            for factor, shift in directions:
                for _ in range(2):
                    self.progress("weighing the evidence", next(trials) / (3 * len(steps) + 1))
                    trial = replace(best, temperature=best.temperature * factor, offset=best.offset + shift)
                    if (trial_score := self._try(trial)) < best_score + _LEAST_IMPROVEMENT:
                        break
                    best = trial
                    best_score = trial_score
                if best is not start:
                    break
        self.progress("weighing the evidence", 1.0)
        return best

    def boundary_shift(self, weighting: LikelihoodWeights) -> float:
        return calibrate(self._quickly(weighting), self.radius, _TYPICAL_WEIGHTS).boundary_shift

    def _try(self, weighting: LikelihoodWeights) -> float:
        examples = self._quickly(weighting)
        return score(calibrate(examples, self.radius, _TYPICAL_WEIGHTS), examples, self.radius)

    def _quickly(self, weighting: LikelihoodWeights) -> list[Example]:
        return self._examples(
            [self.sampler.run(x.pixels, weighting, self.density, _TRIAL_LENGTHS, self.rng) for x in self.tiles]
        )

    def _examples(self, sampled: Sequence[Draws], shift: float = 0.0) -> list[Example]:
        examples = []
        for draws, tile in zip(sampled, self.tiles, strict=True):
            outlines = [shifted(one, shift) for one in draws.outlines]
            found = pj.consensus(outlines, tile.labels.shape, least_area=LEAST_AREA)
            examples.append(Example(found, draws.evidence, tile.labels))
        return examples
