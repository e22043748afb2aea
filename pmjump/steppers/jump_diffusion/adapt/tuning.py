"""What adapts while a chain tunes. All of it is frozen afterwards."""

import numpy as np
from numpy.typing import NDArray

from pmjump.distributions.scene.layout import HEADER_SIZE, LOG_DENSITY_ENTRY, UNCHOSEN
from pmjump.steppers.jump_diffusion.adapt.birth_density import learn_tree
from pmjump.steppers.jump_diffusion.adapt.metric import constant_metric, learn_metric
from pmjump.steppers.jump_diffusion.block import Block
from pmjump.steppers.jump_diffusion.loop import state as move
from pmjump.steppers.jump_diffusion.loop.state import Log, Tree
from pmjump.steppers.jump_diffusion.settings import LOW_DIMENSION, Settings, move_odds

# Shares of the tuning draws: when proposals are learned anew, and when the search for the mode ends.
_WINDOW_ENDS = (0.04, 0.1, 0.2, 0.35, 0.55, 0.85)
_SEARCH_END = 0.2
_PRIOR_DRAWS = 500
_LEAST_ROWS = 50
_STARTS = 20
_UNADJUSTED_STEP = 0.05
# Moves in a draw: for each object at least, and in all at most unless that needs more.
_MOVES_PER_OBJECT = 8
_MOST_MOVES = 3000
_LEAST_TUNING_MOVES = 400
# The correlation between successive draws at which more moves cost about as much as more draws.
_TARGET_CORRELATION = 0.35


def _taken(log: Log, share: float = 1.0, forget: bool = True) -> NDArray:
    """The latest `share` of the rows since they were last forgotten."""
    size = min(int(share * log.written), len(log.rows) - 1)
    written = log.written
    log.written = 0 if forget else written
    rows = log.rows[np.arange(written - size, written) % len(log.rows)]
    return rows[np.isfinite(rows).all(axis=1)]


class Tuner:
    """Sets a block's proposals, first from the prior and then from what the chain has seen."""

    def __init__(self, block: Block, settings: Settings, draws: int) -> None:
        self.block = block
        self.settings = settings
        self.draws = draws
        self.window_ends = {round(share * draws) for share in _WINDOW_ENDS}
        self.odds = move_odds(block.program, settings)
        self.done = 0
        self.history = list[NDArray]()
        self.typical_count = 1.0
        self.tally = np.zeros((2, len(self.odds)))
        program = block.program
        chain = block.chain
        self.learns_births = settings.births == "learned" and program.dimension <= LOW_DIMENSION
        chain.log_steps[:] = np.log(0.3)
        chain.step_targets[:] = 0.4
        chain.step_targets[[move.LANGEVIN, move.GROUP_LANGEVIN, move.WALK]] = (
            0.6,
            0.5,
            0.25 if program.free > 2 else 0.35,
        )
        if settings.step_size or settings.diffusion == "unadjusted":
            chain.log_steps[: move.FIRST_NUDGE_STEP] = np.log(settings.step_size or _UNADJUSTED_STEP)
            chain.step_targets[: move.FIRST_NUDGE_STEP] = 0
        chain.metric = constant_metric(np.ones(program.free))
        self.moves = float(settings.moves or (4 if program.prior is None else 100))
        self._set_odds(self.odds)
        block.visit(0)
        if program.prior is not None:
            self._learn_jumps()
            chain.metric = constant_metric(chain.spread[: program.free] ** -2.0)
            chain.log_steps[move.FIRST_NUDGE_STEP :] += np.log(chain.spread[: program.free])
            self._set_moves(np.array([[chain.count]]))
        chain.tuning = chain.searching = draws > 0
        chain.stop_when_full = draws == 0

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

    def note(self) -> None:
        self.history.append(self.block.value[:HEADER_SIZE].copy())

    def advance(self) -> None:
        """Take note of one more tuning draw."""
        chain = self.block.chain
        self.done += 1
        self.tally += chain.proposed, chain.accepted
        chain.searching = self.done < _SEARCH_END * self.draws
        chain.stop_when_full = self.done > _WINDOW_ENDS[-1] * self.draws
        if self.done not in self.window_ends:
            return
        program = self.block.program
        standing = _taken(chain.standing, 0.5 if chain.searching else 1.0)
        coordinates = standing[:, : program.dimension]
        gradients = standing[:, program.dimension :]
        if program.prior is not None:
            self._learn_jumps()
            self._set_moves(np.array(self.history))
            self._learn_odds(coordinates)
        self._learn_metric(coordinates[:, : program.free], gradients)
        chain.step_updates[:] = 0
        self.history.clear()

    def freeze(self) -> None:
        chain = self.block.chain
        chain.tuning = chain.searching = False
        chain.stop_when_full = True

    def _learn_metric(self, coordinates: NDArray, gradients: NDArray) -> None:
        chain = self.block.chain
        program = self.block.program
        if not program.has_gradient:
            chain.metric = constant_metric(np.exp(-2 * chain.log_steps[move.FIRST_NUDGE_STEP :]))
        elif program.prior is not None:
            if len(coordinates) >= _LEAST_ROWS:
                chain.metric = learn_metric(coordinates, gradients, chain.spread[: program.free] ** -2.0)
        elif len(coordinates) >= _LEAST_ROWS:
            # For one object the spread of its coordinates is its uncertainty; take the mean of the two estimates.
            with np.errstate(all="ignore"):
                precision = gradients.std(axis=0) / coordinates.std(axis=0)
            usable = np.isfinite(precision) & (precision > 0) & (np.ptp(coordinates, axis=0) > 0)
            chain.metric = constant_metric(np.where(usable, precision, chain.metric.precision[0]))

    def _learn_jumps(self) -> None:
        chain = self.block.chain
        program = self.block.program
        prior = self.block.draw_coordinates(_PRIOR_DRAWS)
        low, centre, high = np.quantile(prior, [0.16, 0.5, 0.84], axis=0)
        chain.centre[:] = centre
        chain.spread[:] = np.maximum((high - low) / 2, np.where(np.arange(len(low)) < program.free, 1e-9, 0.5))

        def tree_of(log: Log, is_used: bool) -> Tree:
            events = _taken(log, forget=self.done <= _WINDOW_ENDS[2] * self.draws + 1)
            # A sixth are prior draws, so that no place is ruled out because tuning saw nothing there.
            defence = self.block.draw_coordinates(len(events) // 5) if len(events) > 5 * len(prior) else prior
            seen = np.vstack([events, defence]) if is_used else prior[:0]
            return learn_tree(seen, centre, chain.spread / 2, program.free)

        chain.births = tree_of(chain.born, self.learns_births)
        chain.splits = tree_of(chain.split_off, chain.largest_group > 1 and self.odds[move.SPLIT] > 0)
        chain.guide_share = 0.0 if program.births is None else 0.5 if self.learns_births else 0.9
        chain.tree_share = (1 - chain.guide_share) * self.learns_births
        chain.prior_share = (1 - chain.guide_share) * (not self.learns_births)

    def _set_odds(self, odds: NDArray) -> None:
        self.block.chain.cumulative_odds = np.concatenate([[0.0], np.cumsum(odds) / odds.sum()])

    def _learn_odds(self, coordinates: NDArray) -> None:
        """Make the dear moves less often where cheap ones do their work."""
        odds = self.odds.copy()
        chain = self.block.chain
        (proposed, accepted) = self.tally
        if odds[move.BIRTH]:
            births, splits = ((accepted[kind] + 1) / (proposed[kind] + 1) for kind in (move.BIRTH, move.SPLIT))
            odds[[move.SPLIT, move.MERGE]] *= np.clip(splits / births, 0.15, 1.0)
        if odds[move.LANGEVIN] and odds[move.NUDGE] and len(coordinates):
            # The ratio of the two moves' squared steps, in the coordinate where a gradient helps least.
            nudges = np.exp(2 * chain.log_steps[move.FIRST_NUDGE_STEP :]) / len(chain.metric.precision[0])
            ratio = np.min(np.exp(chain.log_steps[move.LANGEVIN]) / np.median(chain.metric.precision, axis=0) / nudges)
            share = np.clip(ratio / (ratio + 1), 0.03, 0.9)
            odds[[move.LANGEVIN, move.NUDGE]] = odds[[move.LANGEVIN, move.NUDGE]].sum() * np.array([share, 1 - share])
        self._set_odds(odds)
        self.tally[:] = 0

    def _set_moves(self, headers: NDArray) -> None:
        self.typical_count = float(headers[:, 0].mean())
        if self.settings.moves:
            return
        series = headers[:, np.isfinite(headers).all(axis=0)]
        series = series[:, series.std(axis=0) > 1e-6]
        if len(series) >= 30 and series.size and not self.block.chain.searching:
            series = series - series.mean(axis=0)
            correlation = np.max((series[1:] * series[:-1]).mean(axis=0) / series.var(axis=0))
            self.moves *= np.log(_TARGET_CORRELATION) / np.log(np.clip(correlation, 0.1, 0.8))
        self.moves = max(min(self.moves, _MOST_MOVES), _MOVES_PER_OBJECT * (self.typical_count + 3))


def start_apart(block: Block) -> None:
    """Replace the initial scene, which PyMC gives to every chain alike, by a draw of this chain's own."""
    if block.program.prior is None or block.value[LOG_DENSITY_ENTRY] != UNCHOSEN:
        return
    block.visit(0)
    given = block.value.copy()
    probabilities = block.count_probabilities()
    for _ in range(_STARTS):
        block.put(block.draw_rows(int(block.rng.choice(len(probabilities), p=probabilities))))
        block.visit(0)
        if not block.chain.impossible:
            return
    block.value[:] = given
