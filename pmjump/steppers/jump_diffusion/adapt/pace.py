"""How many moves make a draw. It follows from counted work, and never from the state."""

from math import ceil

import numpy as np

from pmjump.steppers.jump_diffusion.replicas import Replicas
from pmjump.steppers.jump_diffusion.settings import Settings

# All work is in about nanoseconds. The figures were chosen by hand, on the counting benchmarks.
# A draw's count is made nearly independent, and its slowest summary worth a quarter of an independent one, while that
# costs no more than the usual work. Beyond that the latter only has to be worth a twelfth.
_LEAST_WORK = 6e4
_USUAL_WORK = 1.2e6
_WORK_OF_A_RUNG = 3e5
_MOST_WORK = 2.5e7
_RELAXATIONS_OF_THE_COUNT = 1.3
_RELAXATIONS_IF_CHEAP = 1 / 2
_RELAXATIONS_IF_DEAR = 1 / 6
_TRUSTED_CORRELATIONS = (0.05, 0.97)
# Of a step of tuning: in the search for the mode, and then at least and at most.
SEARCH_WORK = 7e5
_TUNING_WORK = (1e5, 4e5)
_FIRST_WORK_OF_A_MOVE = 2e3
_WORK_OF_A_BLACK_BOX = 1e5
_MOVES_PER_OBJECT = 8
# They are cheap, and single changes on a line are slower than any summary shows.
_MOVES_PER_CELL = 60
_WORK_OF_CALLING_THE_LOOP = 5e3
# A turn is this much longer than what it costs to take one.
_TURN_OVER_OVERHEAD = 4
_MOST_TURNS = 32
# Of the scenes' work, that which may go to other variables beyond their least moves.
_SHARE_OF_VARIABLES = 0.08
# With several blocks and a stated number of moves.
_STATED_TURNS = 4
_MOVES_OF_VARIABLES_ALONE = 4


class Pace:
    """A draw is so many `turns`, in each of which each block of each copy makes its `moves`."""

    def __init__(self, replicas: Replicas, settings: Settings) -> None:
        blocks = replicas.blocks
        self.replicas = replicas
        self.blocks = blocks
        self.settings = settings
        self.is_scene = np.array([block.program.is_scene for block in blocks])
        self.typical_counts = np.array([float(block.chain.scene.count) for block in blocks])
        self.work_of_a_move = _FIRST_WORK_OF_A_MOVE + _WORK_OF_A_BLACK_BOX * np.array(
            [b.program.calls_black_box for b in blocks]
        )
        self.work_of_a_turn = 0.0
        # The work in which a correlation falls to 1 / e: the counts', and the slowest summary's.
        self.relaxations = np.full(2, _TUNING_WORK[1])
        self.plan(SEARCH_WORK, copies=1)

    def measure(self) -> None:
        """From the work that the loop has counted since the last time."""
        overhead = 0.0
        for number, block in enumerate(self.blocks):
            effort = block.chain.effort
            if effort.moves:
                self.work_of_a_move[number] = (effort.work - effort.overhead) / effort.moves
                self.work_of_a_move[number] += _WORK_OF_A_BLACK_BOX * block.program.calls_black_box
            overhead += _WORK_OF_CALLING_THE_LOOP + effort.overhead / max(effort.runs, 1)
            if not block.program.is_scene:
                overhead += self._least_moves(number) * self._work_on_variables(number)
            effort.work = 0.0
            effort.moves = 0.0
            effort.overhead = 0.0
            effort.runs = 0.0
        self.work_of_a_turn = overhead

    def note_correlations(self, of_counts: float, of_slowest: float, share: float) -> None:
        """Between steps, of a copy that had this share of their work."""
        self.relaxations = share * self.work / -np.log(np.clip([of_counts, of_slowest], *_TRUSTED_CORRELATIONS))

    @property
    def work_of_a_draw(self) -> float:
        of_counts, of_slowest = self.relaxations
        # The shares of modes in a ladder change too slowly for tuning to see.
        least = max(_USUAL_WORK, _WORK_OF_A_RUNG * len(self.replicas)) if self.replicas.is_ladder else _LEAST_WORK
        if_cheap = max(_RELAXATIONS_OF_THE_COUNT * of_counts, _RELAXATIONS_IF_CHEAP * of_slowest)
        return float(max(least, min(if_cheap, np.clip(_RELAXATIONS_IF_DEAR * of_slowest, _USUAL_WORK, _MOST_WORK))))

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
        least = (
            _MOVES_PER_CELL
            if all(block.program.cells or not block.program.is_scene for block in self.blocks)
            else _MOVES_PER_OBJECT
        )
        sweeps = max(work / work_of_a_sweep, least) / copies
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
            ceil(count / self.turns) if is_scene else self._moves_of_variables(number, self.work / copies / self.turns)
            for number, (is_scene, count) in enumerate(zip(self.is_scene, moves, strict=True))
        ]

    def _moves_of_variables(self, number: int, work_of_scenes: float) -> int:
        """In a turn."""
        affordable = (
            0 if self.settings.moves else _SHARE_OF_VARIABLES * work_of_scenes / self._work_on_variables(number)
        )
        return int(np.clip(affordable, self._least_moves(number), 4 * self._least_moves(number)))

    def _least_moves(self, number: int) -> int:
        return 2 + self.blocks[number].program.dimension // 2

    def _work_on_variables(self, number: int) -> float:
        """Each of their moves goes through all of the data."""
        return self.work_of_a_move[number] + len(self.blocks[number].chain.target.static)
