"""How often to make each move, from what each costs and how often it is accepted."""

import numpy as np
from numpy.typing import NDArray

from pmjump.steppers.jump_diffusion.block import Block
from pmjump.steppers.jump_diffusion.loop.codes import (
    BIRTH,
    DEATH,
    FIRST_NUDGE_STEP,
    GROUP_LANGEVIN,
    LANGEVIN,
    MERGE,
    NUDGE,
    RELOCATE,
    SPLIT,
)

# These constants were chosen by hand, on the counting benchmarks.
_LEAST_SPLIT_SHARE = 0.15
_LANGEVIN_SHARES = (0.03, 0.9)
# In a signal, where moves that refit cost many births: the work of each kind, for one unit of births and deaths.
_WORK = {LANGEVIN: 1.0, GROUP_LANGEVIN: 0.3, RELOCATE: 0.05}
# A mixture's components all overlap, and its count changes only as fast as they move.
_WORK_IN_A_MIXTURE = _WORK | {LANGEVIN: 2.2, GROUP_LANGEVIN: 0.5}
# Where surveys found rivals, the work of relocation grows with its acceptance rate.
_RATES_OF_RELOCATING_TO_RIVALS = (0.0, 0.005)
_WORK_OF_RELOCATING_TO_RIVALS = (0.1, 0.5)
_WORK_OF_SPLITS = (0.3, 1.2)
# An accepted split changes so much more than the birth of a faint object does.
_BIRTHS_A_SPLIT_IS_WORTH = 6


def learned_odds(block: Block, first_odds: NDArray, has_rivals: bool, has_diffused: bool) -> NDArray:
    """A jump's odds stay equal to its reverse's."""
    adaptation = block.chain.adaptation
    odds = first_odds.copy()
    costs = (adaptation.work + 1) / (adaptation.chosen + 1)
    rates = (adaptation.accepted + 1) / (adaptation.chosen + 1)
    if odds[BIRTH] and block.chain.moves.largest_group > 1 and adaptation.chosen[odds > 0].all():
        _share_out_work(odds, costs, rates, _WORK_IN_A_MIXTURE if block.program.signal.is_joined else _WORK, has_rivals)
    elif odds[BIRTH]:
        odds[[SPLIT, MERGE]] *= np.clip(rates[SPLIT] / rates[BIRTH], _LEAST_SPLIT_SHARE, 1.0)
    if odds[LANGEVIN] and odds[NUDGE] and has_diffused:
        share = _share_of_langevin(block)
        odds[[LANGEVIN, NUDGE]] = odds[[LANGEVIN, NUDGE]].sum() * np.array([share, 1 - share])
    return odds


def _share_out_work(odds: NDArray, costs: NDArray, rates: NDArray, shares: dict[int, float], has_rivals: bool) -> None:
    """In place. A move that is cheap because it seldom applies is made no more often than a birth."""
    of_births = costs[BIRTH] + costs[DEATH]
    of_splits = costs[SPLIT] + costs[MERGE]
    unit = odds[BIRTH] * of_births
    worth = _BIRTHS_A_SPLIT_IS_WORTH * (rates[SPLIT] / of_splits) / (rates[BIRTH] / of_births)
    wanted = {move: unit * work / costs[move] for move, work in shares.items()}
    wanted |= dict.fromkeys((SPLIT, MERGE), unit * np.clip(worth, *_WORK_OF_SPLITS) / of_splits)
    if has_rivals:
        work = np.interp(rates[RELOCATE], _RATES_OF_RELOCATING_TO_RIVALS, _WORK_OF_RELOCATING_TO_RIVALS)
        wanted[RELOCATE] = unit * work / costs[RELOCATE]
    for move in (move for move in wanted if odds[move]):
        odds[move] = min(wanted[move], odds[BIRTH])


def _share_of_langevin(block: Block) -> float:
    """Beside nudges, by the two moves' squared steps in the coordinate where a gradient helps least."""
    moves = block.chain.moves
    nudges = np.exp(2 * moves.log_steps[FIRST_NUDGE_STEP:]) / block.program.continuous
    ratio = np.min(np.exp(moves.log_steps[LANGEVIN]) / np.median(moves.metric.precision, axis=0) / nudges)
    return float(np.clip(ratio / (ratio + 1), *_LANGEVIN_SHARES))
