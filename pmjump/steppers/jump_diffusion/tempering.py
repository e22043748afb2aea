"""Tempered transitions (Neal, 1996): heat the likelihood, cool it again, and judge the whole trip.

No hot replica outlives the step, so other step methods may update other variables in between.
"""

from itertools import pairwise

import numpy as np

from pmjump.steppers.jump_diffusion.block import Block
from pmjump.steppers.jump_diffusion.loop.state import DATA_WEIGHT

_FIRST_RUNGS = 16
_MOST_RUNGS = 512
_TRIPS_PER_REVIEW = 40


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
        chain = self.block.chain
        start = block.value.copy()
        log_ratio = 0.0
        counters = chain.proposed.copy(), chain.accepted.copy()
        # Each rung's kernel must be reversible and must not learn.
        suspended = {name: getattr(chain, name) for name in ("tuning", "stop_when_full", "jumps_per_sweep")}
        for name in suspended:
            setattr(chain, name, 0)
        try:
            for power, next_power in pairwise(self.powers()):
                log_ratio += (next_power - power) * chain.log_data
                chain.weights[DATA_WEIGHT] = next_power
                block.visit(moves if next_power < 1 else 0)
        finally:
            chain.weights[DATA_WEIGHT] = 1.0
            chain.proposed[:], chain.accepted[:] = counters
            for name, setting in suspended.items():
                setattr(chain, name, setting)
        accepted = bool(-block.rng.standard_exponential() < log_ratio)
        if not accepted:
            block.value[:] = start
            block.visit(0)
        if chain.tuning:
            self._review(float(np.exp(min(log_ratio, 0.0))))
        return accepted

    def _review(self, chance: float) -> None:
        self.chances.append(chance)
        if len(self.chances) == _TRIPS_PER_REVIEW:
            if np.mean(self.chances) < 0.3:
                self.rungs = min(2 * self.rungs, _MOST_RUNGS)
            self.chances.clear()
