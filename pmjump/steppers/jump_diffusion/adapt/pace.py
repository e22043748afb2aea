"""How many moves make a draw. It follows from counted work, and never from the state."""

from collections.abc import Sequence
from math import ceil

import numpy as np

from pmjump.steppers.jump_diffusion.block import Block
from pmjump.steppers.jump_diffusion.settings import Settings

# All work is in about nanoseconds. The figures were chosen by hand, on the counting benchmarks.
# A draw is made long enough to be nearly independent while that costs no more than the first. Beyond that it only has
# to be worth an eighth of an independent one, up to the second.
_USUAL_WORK = 1.2e6
_MOST_WORK = 1e7
_RELAXATIONS_IF_CHEAP = 1.5
_RELAXATIONS_IF_DEAR = 1 / 4
_TRUSTED_CORRELATIONS = (0.05, 0.97)
# Of a step of tuning: in the search for the mode, and then at least and at most.
SEARCH_WORK = 7e5
_TUNING_WORK = (1e5, 4e5)
_FIRST_WORK_OF_A_MOVE = 2e3
_MOVES_PER_OBJECT = 8
_WORK_OF_CALLING_THE_LOOP = 5e3
# A turn is this much longer than what it costs to take one.
_TURN_OVER_OVERHEAD = 4
_MOST_TURNS = 32
# With several blocks and a stated number of moves.
_STATED_TURNS = 4
_MOVES_OF_VARIABLES_ALONE = 4


class Pace:
    """A draw is so many `turns`, in each of which each block of each copy makes its `moves`."""

    def __init__(self, blocks: Sequence[Block], settings: Settings) -> None:
        self.blocks = blocks
        self.settings = settings
        self.is_scene = np.array([block.program.is_scene for block in blocks])
        self.typical_counts = np.array([float(block.chain.scene.count) for block in blocks])
        self.work_of_a_move = np.full(len(blocks), _FIRST_WORK_OF_A_MOVE)
        self.work_of_a_turn = 0.0
        # The work in which the slowest summary's correlation falls to 1 / e.
        self.relaxation = _TUNING_WORK[1]
        self.plan(SEARCH_WORK, copies=1)

    def measure(self) -> None:
        """From the work that the loop has counted since the last time."""
        overhead = 0.0
        for number, block in enumerate(self.blocks):
            effort = block.chain.effort
            if effort.moves:
                self.work_of_a_move[number] = (effort.work - effort.overhead) / effort.moves
            overhead += _WORK_OF_CALLING_THE_LOOP + effort.overhead / max(effort.runs, 1)
            if not block.program.is_scene:
                # Each of their moves goes through all of the data.
                overhead += self.moves[number] * (self.work_of_a_move[number] + len(block.chain.target.static))
            effort.work = 0.0
            effort.moves = 0.0
            effort.overhead = 0.0
            effort.runs = 0.0
        self.work_of_a_turn = overhead

    def note_correlation(self, correlation: float, share: float) -> None:
        """Between steps, of a copy that had this share of their work."""
        self.relaxation = share * self.work / -np.log(np.clip(correlation, *_TRUSTED_CORRELATIONS))

    @property
    def work_of_a_draw(self) -> float:
        if_dear = np.clip(_RELAXATIONS_IF_DEAR * self.relaxation, _USUAL_WORK, _MOST_WORK)
        return float(min(_RELAXATIONS_IF_CHEAP * self.relaxation, if_dear))

    @property
    def work_of_a_tuning_step(self) -> float:
        return float(max(np.clip(self.work_of_a_draw, *_TUNING_WORK), self.work_of_a_draw / 4))

    def plan(self, work: float, copies: int) -> None:
        settings = self.settings
        sizes = (self.typical_counts + 3) * self.is_scene
        if not self.is_scene.any():
            self.work = work
            self.turns = 1
            self.moves = [settings.moves or _MOVES_OF_VARIABLES_ALONE]
            return
        work_of_a_sweep = sizes @ self.work_of_a_move
        sweeps = max(work / work_of_a_sweep, _MOVES_PER_OBJECT) / copies
        self.work = sweeps * work_of_a_sweep * copies
        moves = sweeps * sizes
        self.turns = 1
        if settings.moves:
            moves = np.full(len(sizes), settings.moves)
            self.turns = _STATED_TURNS if len(self.blocks) > 1 else 1
        elif len(self.blocks) > 1 or copies > 1:
            affordable = (
                self.work / copies / (_TURN_OVER_OVERHEAD * max(self.work_of_a_turn, _WORK_OF_CALLING_THE_LOOP))
            )
            self.turns = int(np.clip(round(affordable), 1, _MOST_TURNS))
        if settings.jump_rate and not settings.moves:
            moves = moves / (self.typical_counts + settings.jump_rate)
        self.moves = [
            ceil(count / self.turns) if block.program.is_scene else 2 + block.program.dimension // 2
            for block, count in zip(self.blocks, moves, strict=True)
        ]
