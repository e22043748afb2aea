"""What adapts while a chain tunes. All of it is frozen afterwards."""

import numpy as np
from numpy.typing import NDArray

from pmjump.distributions.scene.layout import COUNT_ENTRY, HEADER_SIZE
from pmjump.steppers.jump_diffusion.adapt.birth_density import birth_mixture, learn_partition
from pmjump.steppers.jump_diffusion.adapt.metric import constant_metric, learn_metric
from pmjump.steppers.jump_diffusion.block import Block
from pmjump.steppers.jump_diffusion.loop.codes import (
    BIRTH,
    FIRST_NUDGE_STEP,
    GROUP_LANGEVIN,
    LANGEVIN,
    MERGE,
    NUDGE,
    SPLIT,
    WALK,
)
from pmjump.steppers.jump_diffusion.loop.state import History, Partition
from pmjump.steppers.jump_diffusion.settings import LOW_DIMENSION, Settings, move_odds

# These constants were chosen by hand, on the counting benchmarks.
# Shares of the tuning draws: when proposals are learned anew, and when the search for the mode ends.
_WINDOW_ENDS = (0.04, 0.1, 0.2, 0.35, 0.55, 0.85)
_SEARCH_END = 0.2
_PRIOR_DRAWS = 500
# A birth density is learned from one prior draw for so many events, so that no place is ruled out.
_EVENTS_PER_PRIOR_DRAW = 5
_LEAST_ROWS = 50
_FIRST_STEP = 0.3
_UNADJUSTED_STEP = 0.05
_TARGET_ACCEPTANCE = {LANGEVIN: 0.6, GROUP_LANGEVIN: 0.5, WALK: 0.25}
_TARGET_ACCEPTANCE_OF_WALKS_IN_A_PLANE = 0.35
_TARGET_ACCEPTANCE_OF_NUDGES = 0.4
_LEAST_SPLIT_SHARE = 0.15
_LANGEVIN_SHARES = (0.03, 0.9)
# Moves in a draw: at first; for each object at least; and in all at most, unless that needs more.
_FIRST_MOVES = 100
_FIRST_MOVES_OF_VARIABLES = 4
_MOVES_PER_OBJECT = 8
_MOST_MOVES = 3000
_LEAST_TUNING_MOVES = 400
# The correlation between successive draws at which more moves cost about as much as more draws.
_TARGET_CORRELATION = 0.35
_TRUSTED_CORRELATIONS = (0.1, 0.8)
_LEAST_DRAWS_FOR_A_CORRELATION = 30


def _latest_rows(history: History, share: float = 1.0) -> NDArray:
    """That share of the rows since they were last forgotten."""
    size = min(int(share * history.written), len(history.rows) - 1)
    rows = history.rows[np.arange(history.written - size, history.written) % len(history.rows)]
    return rows[np.isfinite(rows).all(axis=1)]


class Tuner:
    """Sets a block's proposals, first from the prior and then from what the chain has seen."""

    def __init__(self, block: Block, settings: Settings, draws: int) -> None:
        program = block.program
        chain = block.chain
        self.block = block
        self.settings = settings
        self.draws = draws
        self.window_ends = {round(share * draws) for share in _WINDOW_ENDS}
        self.odds = move_odds(program, settings)
        self.learns_odds = True
        self.learns_births = settings.births == "learned" and program.dimension <= LOW_DIMENSION
        self.done = 0
        self.headers = list[NDArray]()
        self.typical_count = 1.0
        self.proposed = np.zeros(len(self.odds))
        self.accepted = np.zeros(len(self.odds))
        self.moves = float(settings.moves or (_FIRST_MOVES if program.is_scene else _FIRST_MOVES_OF_VARIABLES))
        self._start_steps()
        self._set_odds(self.odds)
        block.evaluate()
        if program.is_scene:
            self._learn_jumps()
            spread = chain.space.spread[: program.continuous]
            chain.moves.metric = constant_metric(spread**-2.0)
            chain.moves.log_steps[FIRST_NUDGE_STEP:] += np.log(spread)
            self._learn_moves(np.array([[chain.scene.count]]))
        chain.adaptation.is_tuning = draws > 0
        chain.adaptation.is_searching = draws > 0
        if draws == 0:
            self.freeze()

    def _start_steps(self) -> None:
        moves = self.block.chain.moves
        targets = self.block.chain.adaptation.target_acceptance
        continuous = self.block.program.continuous
        moves.metric = constant_metric(np.ones(continuous))
        moves.log_steps[:] = np.log(_FIRST_STEP)
        targets[FIRST_NUDGE_STEP:] = _TARGET_ACCEPTANCE_OF_NUDGES
        if self.settings.step_size or self.settings.diffusion == "unadjusted":
            # A step without a target does not adapt.
            moves.log_steps[:FIRST_NUDGE_STEP] = np.log(self.settings.step_size or _UNADJUSTED_STEP)
            return
        targets[list(_TARGET_ACCEPTANCE)] = list(_TARGET_ACCEPTANCE.values())
        if continuous <= 2:
            targets[WALK] = _TARGET_ACCEPTANCE_OF_WALKS_IN_A_PLANE

    @property
    def attempts(self) -> int:
        """Moves in a draw. Never a function of the state."""
        if self.settings.jump_rate:
            return self.settings.moves or max(1, round(self.moves / (self.typical_count + self.settings.jump_rate)))
        return round(self.moves)

    @property
    def repeats(self) -> int:
        """A short draw is made several times over in tuning, so that enough jumps are seen to learn from."""
        return 1 if self.settings.moves else max(1, round(_LEAST_TUNING_MOVES / self.moves))

    def keep_odds(self, odds: NDArray) -> None:
        """Make the moves with these odds throughout."""
        self.odds = odds
        self.learns_odds = False
        self._set_odds(odds)

    def note_header(self) -> None:
        self.headers.append(self.block.value[:HEADER_SIZE].copy())

    def advance(self) -> None:
        """Take note of one more tuning draw."""
        program = self.block.program
        chain = self.block.chain
        adaptation = chain.adaptation
        self.done += 1
        self.proposed += chain.tally.proposed
        self.accepted += chain.tally.accepted
        adaptation.is_searching = self.done < _SEARCH_END * self.draws
        adaptation.stops_when_full = self.done > _WINDOW_ENDS[-1] * self.draws
        if self.done not in self.window_ends:
            return
        diffused = _latest_rows(adaptation.diffused, 0.5 if adaptation.is_searching else 1.0)
        adaptation.diffused.written = 0
        if program.is_scene:
            self._learn_jumps()
            self._learn_moves(np.array(self.headers))
            if self.learns_odds:
                self._learn_odds(has_diffused=len(diffused) > 0)
        self._learn_metric(diffused[:, : program.continuous], diffused[:, program.dimension :])
        adaptation.step_updates[:] = 0
        self.headers.clear()

    def freeze(self) -> None:
        adaptation = self.block.chain.adaptation
        adaptation.is_tuning = False
        adaptation.is_searching = False
        adaptation.stops_when_full = True
        for history in (adaptation.diffused, adaptation.born, adaptation.split_off):
            history.rows = history.rows[:1].copy()
            history.written = 0

    def _learn_metric(self, coordinates: NDArray, gradients: NDArray) -> None:
        moves = self.block.chain.moves
        program = self.block.program
        if not program.has_gradient:
            moves.metric = constant_metric(np.exp(-2 * moves.log_steps[FIRST_NUDGE_STEP:]))
        elif len(coordinates) < _LEAST_ROWS:
            return
        elif program.is_scene:
            prior_precision = self.block.chain.space.spread[: program.continuous] ** -2.0
            moves.metric = learn_metric(coordinates, gradients, prior_precision)
        else:
            # For one object the spread of its coordinates is its uncertainty; take the mean of the two estimates.
            with np.errstate(all="ignore"):
                precision = gradients.std(axis=0) / coordinates.std(axis=0)
            is_usable = np.isfinite(precision) & (precision > 0) & (np.ptp(coordinates, axis=0) > 0)
            moves.metric = constant_metric(np.where(is_usable, precision, moves.metric.precision[0]))

    def _draw_coordinates(self, size: int) -> NDArray:
        return self.block.coordinates_of(self.block.draw_rows(size))

    def _learn_jumps(self) -> None:
        program = self.block.program
        chain = self.block.chain
        space = chain.space
        prior = self._draw_coordinates(_PRIOR_DRAWS)
        low, centre, high = np.quantile(prior, [0.16, 0.5, 0.84], axis=0)
        least_spread = np.where(np.arange(program.dimension) < program.continuous, 1e-9, 0.5)
        space.centre[:] = centre
        space.spread[:] = np.maximum((high - low) / 2, least_spread)

        def partition_of(history: History, is_used: bool) -> Partition:
            events = _latest_rows(history)
            if self.done <= _SEARCH_END * self.draws + 1:
                history.written = 0
            needed = len(events) // _EVENTS_PER_PRIOR_DRAW
            defence = self._draw_coordinates(needed) if len(events) > _EVENTS_PER_PRIOR_DRAW * len(prior) else prior
            seen = np.vstack([events, defence]) if is_used else prior[:0]
            return learn_partition(seen, centre, space.spread / 2, program.continuous)

        refits = chain.moves.largest_group > 1 and self.odds[SPLIT] > 0 and program.proposals.split_merge is None
        chain.moves.births = partition_of(chain.adaptation.born, self.learns_births)
        chain.moves.splits = partition_of(chain.adaptation.split_off, refits)
        chain.moves.birth_mixture = birth_mixture(program.proposals.births is not None, self.learns_births)

    def _set_odds(self, odds: NDArray) -> None:
        self.block.chain.moves.cumulative_odds = np.concatenate([[0.0], np.cumsum(odds) / odds.sum()])

    def _learn_odds(self, has_diffused: bool) -> None:
        """Make the dear moves less often where cheap ones do their work."""
        odds = self.odds.copy()
        moves = self.block.chain.moves
        if odds[BIRTH]:
            rates = (self.accepted + 1) / (self.proposed + 1)
            odds[[SPLIT, MERGE]] *= np.clip(rates[SPLIT] / rates[BIRTH], _LEAST_SPLIT_SHARE, 1.0)
        if odds[LANGEVIN] and odds[NUDGE] and has_diffused:
            # The ratio of the two moves' squared steps, in the coordinate where a gradient helps least.
            nudges = np.exp(2 * moves.log_steps[FIRST_NUDGE_STEP:]) / self.block.program.continuous
            ratio = np.min(np.exp(moves.log_steps[LANGEVIN]) / np.median(moves.metric.precision, axis=0) / nudges)
            share = np.clip(ratio / (ratio + 1), *_LANGEVIN_SHARES)
            odds[[LANGEVIN, NUDGE]] = odds[[LANGEVIN, NUDGE]].sum() * np.array([share, 1 - share])
        self._set_odds(odds)
        self.proposed[:] = 0
        self.accepted[:] = 0

    def _learn_moves(self, headers: NDArray) -> None:
        self.typical_count = float(headers[:, COUNT_ENTRY].mean())
        if self.settings.moves:
            return
        series = headers[:, np.isfinite(headers).all(axis=0)]
        series = series[:, series.std(axis=0) > 1e-6]
        is_searching = self.block.chain.adaptation.is_searching
        if len(series) >= _LEAST_DRAWS_FOR_A_CORRELATION and series.size and not is_searching:
            series = series - series.mean(axis=0)
            correlation = np.max((series[1:] * series[:-1]).mean(axis=0) / series.var(axis=0))
            self.moves *= np.log(_TARGET_CORRELATION) / np.log(np.clip(correlation, *_TRUSTED_CORRELATIONS))
        self.moves = max(min(self.moves, _MOST_MOVES), _MOVES_PER_OBJECT * (self.typical_count + 3))
