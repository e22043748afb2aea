"""Finding where the residual calls for an object, and where one would serve as well as in its present place."""

import numpy as np
from numpy.typing import NDArray

from pmjump.steppers.jump_diffusion.block import Block
from pmjump.steppers.jump_diffusion.loop import codes

# These constants were chosen by hand, on spectra and radial velocities.
_CANDIDATES = (300, 40_000)
_MOVES_A_CANDIDATE_IS_WORTH = 1.3
# Of the best candidates: how many are looked at, and from how many distinct ones a climb starts.
_SHORTLIST = 200
_CLIMBS_TO_ADD = 6
_CLIMBS_TO_REPLACE = 3
_MOST_REPLACED = 12
# Candidates within so many extents of a peak would climb to it.
_BASIN = 1.5
# A peak whose odds are below this, in logarithms, is not worth proposing.
_LEAST_LOG_ODDS = -7.0
_DRAWS_OF_A_PEAK = 24
_MOST_PEAKS = 400
_MOST_DRAWS = 2400


class Surveyor:
    """`peaks` are all that were climbed lately. `newcomers` are draws from those that could be born, and `rivals` from
    pairs between which an object could move."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.peaks = np.zeros((0, block.program.dimension))
        self.newcomers = self.peaks.copy()
        self.rivals = self.peaks.copy()

    def survey(self, moves: float, adopts: bool) -> None:
        """With the work of so many moves. With `adopts`, the scene takes the peaks that improve it."""
        block = self.block
        survey = block.chain.survey
        size = int(np.clip(moves / _MOVES_A_CANDIDATE_IS_WORTH, *_CANDIDATES))
        candidates = np.vstack([block.coordinates_of(block.draw_rows(size)), self.peaks])
        findings = np.zeros((len(candidates), codes.FINDINGS))
        survey.candidates = candidates
        survey.findings = findings
        block.perform(codes.SURVEY)
        gains = findings[:, codes.GAIN_OF_REPLACING]
        order = np.argsort(-gains)[: np.count_nonzero(gains > -np.inf)]
        replaced = findings[order, codes.REPLACED]
        for position in list(dict.fromkeys(replaced.tolist()))[:_MOST_REPLACED]:
            self._climb_from(candidates[order[replaced == position]], _CLIMBS_TO_REPLACE, True, adopts)
        self._climb_from(candidates[np.argsort(-findings[:, codes.GAIN_OF_ADDING])], _CLIMBS_TO_ADD, False, adopts)

    def _climb_from(self, ranked: NDArray, climbs: int, replaces: bool, adopts: bool) -> None:
        survey = self.block.chain.survey
        shortlist = ranked[:_SHORTLIST]
        for _ in range(climbs):
            if not len(shortlist):
                return
            start = shortlist[0]
            shortlist = shortlist[1:]
            draws = self._climb(start, replaces, adopts)
            if not survey.gain > -np.inf:
                continue
            peak, replaced = survey.candidates
            shortlist = shortlist[~self._is_near(shortlist, peak) & ~self._is_near(shortlist, start)]
            if replaces and self._is_near(replaced, peak):
                continue
            self.peaks = np.vstack([self.peaks, peak])[-_MOST_PEAKS:]
            if not replaces and survey.gain + survey.log_volume > _LEAST_LOG_ODDS:
                self.newcomers = np.vstack([self.newcomers, draws])[-_MOST_DRAWS:]
            elif replaces and survey.gain > _LEAST_LOG_ODDS:
                way_back = self._climb(replaced, replaces=True, adopts=False)
                self.peaks = np.vstack([self.peaks, replaced])
                self.rivals = np.vstack([self.rivals, draws, way_back])[-_MOST_DRAWS:]

    def _climb(self, start: NDArray, replaces: bool, adopts: bool) -> NDArray:
        """Draws from the peak, if one is reached."""
        survey = self.block.chain.survey
        survey.candidates = np.tile(start, (2, 1))
        survey.replaces = replaces
        survey.draws = np.full((_DRAWS_OF_A_PEAK, len(start)), np.nan)
        self.block.perform(codes.CLIMB, int(adopts))
        return survey.draws[np.isfinite(survey.draws).all(axis=1)]

    def _is_near(self, coordinates: NDArray, peak: NDArray) -> NDArray:
        """By the extents of the latest peak."""
        reach = np.zeros(len(peak))
        reach[: self.block.program.continuous] = _BASIN * self.block.chain.survey.extents
        return (abs(coordinates - peak) <= reach).all(axis=-1)
