"""Copies of a whole chain, each with the likelihood raised to a power of its own, which share one set of blocks.

In a ladder, neighbours exchange their points, even and odd pairs in turn: Syed and others' (2022) non-reversible
parallel tempering. The first copy is the chain itself.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pmjump.steppers.jump_diffusion.block import Block
from pmjump.steppers.jump_diffusion.loop.codes import DATA_POWER


class Replicas:
    def __init__(self, blocks: Sequence[Block], vector: NDArray, rng: np.random.Generator) -> None:
        self.blocks = blocks
        self.vector = vector
        self.rng = rng
        # In the latest call of `advance`.
        self.exchanges = 0
        self.offers = 0
        self.round_trips = 0
        self.set_points([vector])

    def __len__(self) -> int:
        return len(self.powers)

    def set_points(self, points: Sequence[NDArray] | NDArray, ladder: NDArray | None = None) -> None:
        """`ladder` has decreasing powers from 1. Without it, the copies go their own ways."""
        self.points = np.array(points)
        self.is_ladder = ladder is not None
        self.powers = np.ones(len(self.points)) if ladder is None else np.array(ladder)
        self.log_likelihoods = np.zeros(len(self.points))
        self.scans = 0
        # For each pair of neighbours, the sum over scans of the chance that they would not exchange.
        self.rejections = np.zeros(len(self.points) - 1)
        # Of the point on each rung: whether it was at the hot end more lately than at the cold one.
        self.is_cooling = np.zeros(len(self.points), dtype=bool)
        self.vector[:] = self.points[0]
        self.heat(1.0)

    def heat(self, power: float, is_copy: bool = False) -> None:
        """Outside a ladder, ordinary variables stay cool, since their heated priors might be improper."""
        for block in self.blocks:
            block.chain.target.powers[DATA_POWER] = power if self.is_ladder or block.program.is_scene else 1.0
            block.chain.adaptation.is_heated_copy = is_copy

    def advance(self, turns: int, moves: Sequence[int]) -> None:
        """In a turn, each block of each copy makes its moves. The chain itself goes last."""
        if len(self.powers) == 1:
            for _ in range(turns):
                for block, count in zip(self.blocks, moves, strict=True):
                    block.run(count)
            return
        self.points[0] = self.vector
        self.exchanges = 0
        self.offers = 0
        self.round_trips = 0
        for _ in range(turns):
            for rung in reversed(range(len(self.powers))):
                self._visit(rung, moves)
            if self.is_ladder:
                self._exchange()
        if self.is_ladder:
            self.vector[:] = self.points[0]
            self.blocks[-1].evaluate()

    def _visit(self, rung: int, moves: Sequence[int]) -> None:
        self.vector[:] = self.points[rung]
        if self.is_ladder:
            self.heat(self.powers[rung], is_copy=rung > 0)
        for block, count in zip(self.blocks, moves, strict=True):
            block.run(count)
        self.points[rung] = self.vector
        self.log_likelihoods[rung] = self.blocks[-1].chain.scene.log_likelihood

    def log_exchange_ratios(self) -> NDArray:
        return -np.diff(self.powers) * np.diff(self.log_likelihoods)

    def _exchange(self) -> None:
        log_ratios = self.log_exchange_ratios()
        self.rejections -= np.expm1(np.minimum(log_ratios, 0.0))
        offered = np.arange(self.scans % 2, len(log_ratios), 2)
        colder = offered[-self.rng.standard_exponential(len(offered)) < log_ratios[offered]]
        order = np.arange(len(self.powers))
        order[colder] += 1
        order[colder + 1] -= 1
        self.points = self.points[order]
        self.log_likelihoods = self.log_likelihoods[order]
        self.is_cooling = self.is_cooling[order]
        self.round_trips += int(self.is_cooling[0])
        self.is_cooling[0] = False
        self.is_cooling[-1] = True
        self.scans += 1
        self.offers += len(offered)
        self.exchanges += len(colder)
