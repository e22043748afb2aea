"""The course of tuning.

A chain whose start nobody chose anneals first. A small scene does so in several copies, which then run side by side. If
they stay apart, the posterior has modes that no move joins, and they become a ladder of temperatures. Otherwise the
best one goes on alone.
"""

from math import ceil

import numpy as np
from numpy.typing import NDArray

from pmjump.distributions.scene.layout import COUNT_ENTRY, HEADER_SIZE, LOG_DENSITY_ENTRY
from pmjump.steppers.jump_diffusion.adapt.cell_tuning import CellTuner
from pmjump.steppers.jump_diffusion.adapt.ladder import respace_ladder, start_ladder
from pmjump.steppers.jump_diffusion.adapt.mixing import are_apart, slowest_correlation
from pmjump.steppers.jump_diffusion.adapt.pace import SEARCH_WORK, Pace
from pmjump.steppers.jump_diffusion.adapt.start import is_unchosen, power_like_the_prior, start_apart
from pmjump.steppers.jump_diffusion.adapt.tuning import Tuner
from pmjump.steppers.jump_diffusion.replicas import Replicas
from pmjump.steppers.jump_diffusion.settings import Settings

# These constants were chosen by hand, on the counting benchmarks.
# Shares of tuning: when annealing ends; when the search for the mode ends; when copies are first compared; when
# they are last compared, and a full scene becomes an error; and when proposals are learned anew.
_COOLED = 0.14
_SEARCHED = 0.2
_COMPARED = 0.35
_SETTLED = 0.55
_WINDOW_ENDS = (0.04, 0.1, _SEARCHED, _COMPARED, _SETTLED, 0.85)
_LADDER_REVIEWS = (0.62, 0.7, 0.8)
# A chain that anneals takes at least so many steps, however few draws it is given.
_LEAST_STEPS = 400
_LEAST_STEPS_FOR_A_CORRELATION = 30
_COPIES = 4
_LONGER_LOOK = 3
# Surveys of each copy in the search, and the work of one there and of a later one, in about nanoseconds.
_SURVEYS = 3
_SURVEY_WORK = (1.2e7, 3e7)
# A scene with more coordinates than this has local modes everywhere, and one temperature for all would not help.
_MOST_COORDINATES = 300
_MOST_RUNGS = 12
# A copy is trapped if both its log likelihood and its log density are below the best one's by so many deviations.
_TRAPPED = 4.0
# A copy's summaries end with these two.
_FITS = slice(-2, None)


class WarmUp:
    def __init__(self, replicas: Replicas, settings: Settings, draws: int, anneals: bool) -> None:
        self.replicas = replicas
        self.blocks = replicas.blocks
        self.settings = settings
        unchosen = [block for block in self.blocks if is_unchosen(block)]
        for block in self.blocks:
            if block in unchosen:
                start_apart(block)
            block.evaluate()
        self.anneals = anneals and draws > 0 and bool(unchosen)
        is_free = self.anneals and not settings.moves
        self.steps_in_a_draw = ceil(_LEAST_STEPS / draws) if is_free else 1
        self.steps = draws * self.steps_in_a_draw
        self.done = 0
        # For each step since they were last used: of each copy, or of the cold rung.
        self.summaries = list[NDArray]()
        self.tuners = [CellTuner(b, settings) if b.program.cells else Tuner(b, settings) for b in self.blocks]
        self.pace = Pace(replicas, settings)
        self.first_power = min((power_like_the_prior(block) for block in unchosen if self.anneals), default=1.0)
        points = [replicas.vector.copy()]
        has_copies = is_free and settings.rungs != 1 and not settings.on_device and self._is_small()
        for _ in range(_COPIES - 1 if has_copies else 0):
            for block in unchosen:
                start_apart(block)
            points.append(replicas.vector.copy())
        replicas.set_points(points)
        self._set_stage()
        if draws == 0:
            self.finish()

    @property
    def is_annealing(self) -> bool:
        return self.anneals and self.done <= self._step_at(_COOLED)

    def _step_at(self, share: float) -> int:
        return round(share * self.steps)

    def _is_at(self, *shares: float) -> bool:
        return any(self.done == self._step_at(share) for share in shares)

    def _is_small(self) -> bool:
        return self.pace.typical_counts @ [block.program.dimension for block in self.blocks] <= _MOST_COORDINATES

    def step(self) -> None:
        if self.is_annealing:
            self.replicas.heat(self.first_power ** (1 - self.done / max(1, self._step_at(_COOLED))))
        self.replicas.advance(self.pace.turns, self.pace.moves)
        self.done += 1
        self._note()
        is_searching = self.done <= self._step_at(_SEARCHED)
        if is_searching and self.anneals:
            self._search()
        if self.anneals and self._is_at(_SEARCHED, _COMPARED):
            self._survey(0, _SURVEY_WORK[1], adopts=False)
        if self._is_at(*_WINDOW_ENDS, *_LADDER_REVIEWS):
            self._review()
            self._set_stage()

    def _note(self) -> None:
        replicas = self.replicas
        points = replicas.vector[None] if replicas.is_ladder or len(replicas) == 1 else replicas.points
        scene = self.blocks[-1]
        if not scene.program.is_scene:
            return
        log_likelihoods = replicas.log_likelihoods if len(points) > 1 else [scene.chain.scene.log_likelihood]
        headers = [points[:, block.program.span][:, :HEADER_SIZE] for block in self.blocks]
        self.summaries.append(np.column_stack([*headers, log_likelihoods, headers[-1][:, LOG_DENSITY_ENTRY]]))

    def _search(self) -> None:
        """Here the pace may follow the state, and a survey may change it."""
        surveys = _SURVEYS * _COPIES
        due = self.done * surveys // self._step_at(_SEARCHED)
        if due > (self.done - 1) * surveys // self._step_at(_SEARCHED):
            self._survey(due % len(self.replicas), _SURVEY_WORK[0], adopts=True)
            self._learn_counts(np.array(self.summaries[-1:]))
            self.pace.measure()
            self.pace.plan(SEARCH_WORK, len(self.replicas))

    def _survey(self, copy: int, work: float, adopts: bool) -> None:
        replicas = self.replicas
        replicas.points[0] = replicas.vector
        replicas.vector[:] = replicas.points[copy]
        self.pace.measure()
        for tuner, work_of_a_move in zip(self.tuners, self.pace.work_of_a_move, strict=True):
            if isinstance(tuner, Tuner) and tuner.surveys:
                tuner.surveyor.survey(work / work_of_a_move, adopts)
        self.pace.measure()
        replicas.points[copy] = replicas.vector
        replicas.vector[:] = replicas.points[0]
        self.blocks[-1].evaluate()

    def _count_columns(self) -> list[int]:
        """Of the summaries, for each scene."""
        starts = np.cumsum([0, *(min(HEADER_SIZE, len(block.value)) for block in self.blocks[:-1])])
        return (starts + COUNT_ENTRY)[self.pace.is_scene].tolist()

    def _learn_counts(self, summaries: NDArray) -> None:
        self.pace.typical_counts[self.pace.is_scene] = summaries[..., self._count_columns()].mean(axis=(0, 1))

    def _review(self) -> None:
        replicas = self.replicas
        summaries = np.array(self.summaries)
        if len(summaries):
            self._learn_counts(summaries[len(summaries) // 2 :])
        self.pace.measure()
        if self._is_at(*_WINDOW_ENDS):
            for tuner, typical_count in zip(self.tuners, self.pace.typical_counts, strict=True):
                tuner.learn(typical_count)
        if self._is_at(_COMPARED, _SETTLED) and len(summaries) and not replicas.is_ladder:
            self._choose_tempering(summaries)
        elif self._is_at(*_LADDER_REVIEWS) and replicas.is_ladder:
            self._learn_relaxation(summaries)
            respace_ladder(replicas, self.first_power, self.settings.rungs, _MOST_RUNGS)
            self.summaries.clear()
        elif self.done < self._step_at(_COMPARED):
            self.summaries.clear()

    def _learn_relaxation(self, summaries: NDArray) -> None:
        if len(summaries) >= _LEAST_STEPS_FOR_A_CORRELATION:
            of_counts = slowest_correlation(summaries[..., self._count_columns()])
            self.pace.note_correlations(of_counts, slowest_correlation(summaries), share=1 / summaries.shape[1])

    def _choose_tempering(self, summaries: NDArray) -> None:
        replicas = self.replicas
        replicas.points[0] = replicas.vector
        fits = summaries[..., _FITS]
        shortfalls = fits.mean(axis=0).max(axis=0) - fits.mean(axis=0)
        is_trapped = (shortfalls > _TRAPPED * np.maximum(fits.std(axis=0), 1)).all(axis=1)
        free = summaries[:, ~is_trapped]
        best_first = np.argsort(shortfalls.sum(axis=1))
        # One good copy among trapped ones may itself be trapped.
        is_needed = len(replicas) > 1 and self._is_small() and (free.shape[1] < 2 or are_apart(free))
        if is_needed and not self._is_at(_SETTLED):
            # They may only be slow, which a longer look will show.
            return
        self.summaries.clear()
        replicas.points = replicas.points[best_first]
        if is_needed or (self.settings.rungs or 1) > 1:
            self._start_ladder(fits[:, best_first[0], 0])
        else:
            replicas.set_points(replicas.points[:1])
            self._learn_relaxation(free)
        self.blocks[-1].evaluate()

    def _start_ladder(self, log_likelihoods: NDArray) -> None:
        best = float(log_likelihoods.mean())
        self.first_power = min(self.first_power, power_like_the_prior(self.blocks[-1], best))
        deviation = float(log_likelihoods.std())
        self.first_power = start_ladder(self.replicas, deviation, self.first_power, self.settings.rungs, _MOST_RUNGS)

    def _set_stage(self) -> None:
        is_searching = self.done < self._step_at(_SEARCHED)
        for block in self.blocks:
            adaptation = block.chain.adaptation
            adaptation.is_tuning = True
            adaptation.is_searching = is_searching
            adaptation.stops_when_full = self.done >= self._step_at(_SETTLED if self.anneals else _WINDOW_ENDS[-1])
        work = SEARCH_WORK if is_searching and self.anneals else self.pace.work_of_a_tuning_step
        if len(self.replicas) > 1 and not self.replicas.is_ladder:
            work = SEARCH_WORK if self.done < self._step_at(_COMPARED) else _LONGER_LOOK * SEARCH_WORK
        self.pace.plan(work, len(self.replicas))

    def finish(self) -> None:
        """Freeze all that was learned."""
        replicas = self.replicas
        self.anneals = False
        self._learn_relaxation(np.array(self.summaries))
        self.summaries.clear()
        if not replicas.is_ladder:
            replicas.set_points([replicas.vector])
            if (self.settings.rungs or 1) > 1:
                self._start_ladder(np.array([self.blocks[-1].chain.scene.log_likelihood]))
        self.pace.plan(self.pace.work_of_a_draw, len(replicas))
        for block in self.blocks:
            adaptation = block.chain.adaptation
            adaptation.is_tuning = False
            adaptation.is_searching = False
            adaptation.stops_when_full = True
            for history in (adaptation.diffused, adaptation.born, adaptation.split_off):
                history.rows = history.rows[:1].copy()
                history.written = 0
