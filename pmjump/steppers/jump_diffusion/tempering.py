"""Tempered transitions (Neal, 1996): heat the likelihood, cool it again, and judge the whole trip.

No hot replica outlives the step, so other step methods may update other variables in between.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import numpy as np

from pmjump.steppers.jump_diffusion.block import Block
from pmjump.steppers.jump_diffusion.loop.codes import DATA_POWER
from pmjump.steppers.jump_diffusion.loop.state import Chain

_FIRST_RUNGS = 16
_MOST_RUNGS = 512
_TRIPS_PER_REVIEW = 40
_LEAST_ACCEPTANCE = 0.3


@contextmanager
def _on_a_trip(chain: Chain) -> Iterator[None]:
    """Each rung's kernel must be reversible and must not learn. Its moves are not counted."""
    sweep_rate = chain.moves.jumps_per_sweep
    chain.moves.jumps_per_sweep = 0.0
    chain.adaptation.is_heated_copy = True
    try:
        yield
    finally:
        chain.target.powers[DATA_POWER] = 1.0
        chain.moves.jumps_per_sweep = sweep_rate
        chain.adaptation.is_heated_copy = False


class Tempering:
    def __init__(self, block: Block, temperature: float) -> None:
        self.block = block
        self.temperature = temperature
        self.rungs = _FIRST_RUNGS
        self.chances = list[float]()

    def powers(self) -> list[float]:
        ladder = np.geomspace(1, 1 / self.temperature, self.rungs + 1).tolist()
        return ladder + ladder[::-1]

    def travel(self, moves: int) -> bool:
        """Make one trip, with `moves` moves on each rung; return whether it was accepted."""
        block = self.block
        chain = block.chain
        start = block.value.copy()
        log_ratio = 0.0
        with _on_a_trip(chain):
            for power, next_power in pairwise(self.powers()):
                log_ratio += (next_power - power) * chain.scene.log_likelihood
                chain.target.powers[DATA_POWER] = next_power
                block.run(moves if next_power < 1 else 0)
        accepted = bool(-block.rng.standard_exponential() < log_ratio)
        if not accepted:
            block.value[:] = start
            block.evaluate()
        if chain.adaptation.is_tuning:
            self._review(float(np.exp(min(log_ratio, 0.0))))
        return accepted

    def _review(self, chance: float) -> None:
        self.chances.append(chance)
        if len(self.chances) == _TRIPS_PER_REVIEW:
            if np.mean(self.chances) < _LEAST_ACCEPTANCE:
                self.rungs = min(2 * self.rungs, _MOST_RUNGS)
            self.chances.clear()
