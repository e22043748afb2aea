"""The proposals that one block learns while its chain tunes. All of them are frozen afterwards."""

import numpy as np
from numpy.typing import NDArray

from pmjump.steppers.jump_diffusion.adapt.birth_density import birth_mixture, learn_partition
from pmjump.steppers.jump_diffusion.adapt.metric import (
    constant_metric,
    dense_metric,
    learn_dense_precision,
    learn_metric,
)
from pmjump.steppers.jump_diffusion.adapt.odds import learned_odds
from pmjump.steppers.jump_diffusion.adapt.survey import Surveyor
from pmjump.steppers.jump_diffusion.adapt.weight import weight_coordinate
from pmjump.steppers.jump_diffusion.block import Block
from pmjump.steppers.jump_diffusion.loop.codes import (
    FIRST_NUDGE_STEP,
    GROUP_LANGEVIN,
    LANGEVIN,
    NOBODY,
    SPLIT,
    WALK,
)
from pmjump.steppers.jump_diffusion.loop.state import History, Partition
from pmjump.steppers.jump_diffusion.settings import Settings, has_dense_metric, learns_births, move_odds

# These constants were chosen by hand, on the counting benchmarks.
_PRIOR_DRAWS = 500
# A birth density is learned from one prior draw for so many events, so that no place is ruled out.
_EVENTS_PER_PRIOR_DRAW = 5
# The share of the events that draws from surveyed peaks are repeated up to.
_SURVEYED_SHARE = 0.25
_LEAST_ROWS = 50
_FIRST_STEP = 0.3
_UNADJUSTED_STEP = 0.05
_TARGET_ACCEPTANCE = {LANGEVIN: 0.6, GROUP_LANGEVIN: 0.5, WALK: 0.25}
_TARGET_ACCEPTANCE_OF_WALKS_IN_A_PLANE = 0.35
_TARGET_ACCEPTANCE_OF_NUDGES = 0.4


def _latest_rows(history: History, share: float = 1.0) -> NDArray:
    """That share of the rows since they were last forgotten."""
    size = min(int(share * history.written), len(history.rows) - 1)
    rows = history.rows[np.arange(history.written - size, history.written) % len(history.rows)]
    return rows[np.isfinite(rows).all(axis=1)]


class Tuner:
    """Sets a block's proposals, first from the prior and then from what the chain has seen."""

    def __init__(self, block: Block, settings: Settings) -> None:
        program = block.program
        chain = block.chain
        self.block = block
        self.settings = settings
        self.odds = move_odds(program, settings)
        self.learns_odds = True
        self.learns_births = learns_births(program, settings)
        self.surveyor = Surveyor(block)
        self._start_steps()
        self._set_odds(self.odds)
        if program.is_scene:
            chain.space.weight = weight_coordinate(block)
            self._learn_jumps()
            spread = chain.space.spread[: program.continuous]
            chain.moves.metric = constant_metric(spread**-2.0)
            chain.moves.log_steps[FIRST_NUDGE_STEP:] += np.log(spread)

    def _start_steps(self) -> None:
        moves = self.block.chain.moves
        targets = self.block.chain.adaptation.target_acceptance
        continuous = self.block.program.continuous
        is_dense = has_dense_metric(self.block.program)
        moves.metric = dense_metric(np.eye(continuous)) if is_dense else constant_metric(np.ones(continuous))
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
    def surveys(self) -> bool:
        """Where an object reaches all of the data, a birth from the prior seldom finds its peak."""
        signal = self.block.program.signal
        is_wide = self.block.chain.moves.largest_group > 1 and signal.window_axes == 0 and not signal.is_joined
        return self.learns_births and is_wide

    def keep_odds(self, odds: NDArray) -> None:
        """Make the moves with these odds throughout."""
        self.odds = odds
        self.learns_odds = False
        self._set_odds(odds)

    def learn(self, typical_count: float) -> None:
        """At the end of a window of tuning."""
        program = self.block.program
        adaptation = self.block.chain.adaptation
        diffused = _latest_rows(adaptation.diffused, 0.5 if adaptation.is_searching else 1.0)
        adaptation.diffused.written = 0
        if program.is_scene:
            self._learn_jumps()
            if self.learns_odds:
                self._set_odds(learned_odds(self.block, self.odds, len(self.surveyor.rivals) > 0, len(diffused) > 0))
        self._learn_metric(diffused[:, : program.continuous], diffused[:, program.dimension :])
        for counted in (adaptation.step_updates, adaptation.chosen, adaptation.accepted, adaptation.work):
            counted[:] = 0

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
        elif has_dense_metric(program):
            if (precision := learn_dense_precision(coordinates, gradients)) is not None:
                moves.metric = dense_metric(precision)
                self._restart_step()
        else:
            # For one object the spread of its coordinates is its uncertainty; take the mean of the two estimates.
            with np.errstate(all="ignore"):
                precision = gradients.std(axis=0) / coordinates.std(axis=0)
            is_usable = np.isfinite(precision) & (precision > 0) & (np.ptp(coordinates, axis=0) > 0)
            moves.metric = constant_metric(np.where(is_usable, precision, moves.metric.precision[0]))

    def _restart_step(self) -> None:
        """The old step made up for the old metric, and would take long to grow."""
        log_steps = self.block.chain.moves.log_steps
        if self.block.chain.adaptation.target_acceptance[LANGEVIN]:
            log_steps[LANGEVIN] = max(log_steps[LANGEVIN], np.log(_FIRST_STEP))

    def _draw_coordinates(self, size: int) -> NDArray:
        return self.block.coordinates_of(self.block.draw_rows(size))

    def _learn_jumps(self) -> None:
        program = self.block.program
        chain = self.block.chain
        space = chain.space
        moves = chain.moves
        refits = moves.largest_group > 1 and self.odds[SPLIT] > 0 and program.proposals.split_merge is None
        refits &= space.weight == NOBODY
        born = self._events(chain.adaptation.born, self.learns_births)
        split_off = self._events(chain.adaptation.split_off, refits)
        prior = self._draw_coordinates(max(_PRIOR_DRAWS, max(len(born), len(split_off)) // _EVENTS_PER_PRIOR_DRAW))
        low, centre, high = np.quantile(prior, [0.16, 0.5, 0.84], axis=0)
        least_spread = np.where(np.arange(program.dimension) < program.continuous, 1e-9, 0.5)
        space.centre[:] = centre
        space.spread[:] = np.maximum((high - low) / 2, least_spread)

        def partition_of(events: NDArray, is_used: bool) -> Partition:
            defence = prior[: max(_PRIOR_DRAWS, len(events) // _EVENTS_PER_PRIOR_DRAW)]
            seen = np.vstack([events, defence]) if is_used else prior[:0]
            return learn_partition(seen, centre, space.spread / 2, program.continuous)

        rivals = self.surveyor.rivals
        moves.births = partition_of(born, self.learns_births)
        moves.splits = partition_of(split_off, refits)
        if len(rivals):
            moves.relocations = partition_of(
                np.resize(rivals, (max(len(rivals), 4 * _PRIOR_DRAWS), program.dimension)), True
            )
        else:
            moves.relocations = Partition(
                **{name: getattr(moves.births, name).copy() for name in Partition.__annotations__}
            )
        moves.birth_mixture = birth_mixture(program.proposals.births is not None, self.learns_births)

    def _events(self, history: History, is_used: bool) -> NDArray:
        """The objects that came and went, and draws from the peaks at which surveys found that one could."""
        events = _latest_rows(history, float(is_used))
        if self.block.chain.adaptation.is_searching:
            history.written = 0
        found = self.surveyor.newcomers
        size = max(len(found), round(_SURVEYED_SHARE * len(events))) if len(found) else 0
        return np.vstack([events, np.resize(found, (size, events.shape[1]))])

    def _set_odds(self, odds: NDArray) -> None:
        self.block.chain.moves.cumulative_odds = np.concatenate([[0.0], np.cumsum(odds) / odds.sum()])
