"""What a line of cells learns while it tunes: the gaps in which places come and go."""

import numpy as np
from numpy.typing import NDArray

from pmjump.steppers.jump_diffusion.block import Block
from pmjump.steppers.jump_diffusion.settings import Settings, move_odds

# Of births, the share that follows the prior. Each gap is listed about so often among the likely ones.
_PRIOR_SHARE = 0.3
_ENTRIES_PER_GAP = 8
# What is learned is flattened by this power, or a gap would be proposed more for having been proposed more.
_FLATTENING = 0.6


class CellTuner:
    def __init__(self, block: Block, settings: Settings) -> None:
        self.block = block
        self.keep_odds(move_odds(block.program, settings))
        self.learn(block.chain.scene.count)

    def keep_odds(self, odds: NDArray) -> None:
        self.odds = odds
        self.block.chain.moves.cumulative_odds = np.concatenate([[0.0], np.cumsum(odds) / odds.sum()])

    def learn(self, typical_count: float) -> None:
        cells = self.block.chain.cells
        widths = np.diff(cells.ends)
        prior = widths / widths.sum()
        learned = prior ** (1 - _FLATTENING) * (cells.changes + prior) ** _FLATTENING
        shares = _PRIOR_SHARE * prior + (1 - _PRIOR_SHARE) * learned / learned.sum()
        entries = np.ceil(shares * _ENTRIES_PER_GAP * len(widths)).astype(int)
        cells.likely_gaps = np.repeat(np.arange(len(widths)), entries)
        # A place on the very end of a gap without width has the prior's density.
        cells.birth_density = np.divide(
            entries / entries.sum(), widths, np.full(len(widths), 1 / widths.sum()), where=widths > 0
        )
        cells.changes[:] *= 0.25
        cells.intensity = self._expected_count(typical_count) / widths.sum()

    def _expected_count(self, typical_count: float) -> float:
        """Of the Poisson distribution whose odds are those of the count's prior at the typical count."""
        count = min(round(typical_count), self.block.program.capacity - 1)
        below, above = self.block.log_count_weights()[count : count + 2]
        return float((count + 1) * np.exp(above - below)) if np.isfinite([below, above]).all() else count + 1.0
