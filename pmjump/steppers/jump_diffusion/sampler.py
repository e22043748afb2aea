"""One chain of a step method: its blocks, taken in turn, and their statistics."""

from collections.abc import Sequence
from math import ceil

import numpy as np
from numpy.typing import NDArray

from pmjump.steppers.jump_diffusion.adapt.start import start_apart
from pmjump.steppers.jump_diffusion.adapt.tuning import Tuner
from pmjump.steppers.jump_diffusion.block import Block
from pmjump.steppers.jump_diffusion.checks.numbers import require_numbers
from pmjump.steppers.jump_diffusion.compile.point import Point
from pmjump.steppers.jump_diffusion.compile.program import Program
from pmjump.steppers.jump_diffusion.loop.codes import BIRTH, CUSTOM, DEATH, LANGEVIN, MERGE, RETYPE, SPLIT
from pmjump.steppers.jump_diffusion.settings import Settings
from pmjump.steppers.jump_diffusion.tempering import Tempering

_REPORTED = {
    "diffusion": slice(LANGEVIN, RETYPE),
    "birth": slice(BIRTH, BIRTH + 1),
    "death": slice(DEATH, DEATH + 1),
    "split": slice(SPLIT, SPLIT + 1),
    "merge": slice(MERGE, MERGE + 1),
    "type": slice(RETYPE, RETYPE + 1),
    "custom": slice(CUSTOM, None),
}
STATISTICS = ("logp", "moves", *(f"accept_{name}" for name in _REPORTED), "accept_tempering")
# With several blocks, how often each gets its turn in a draw, and the moves of ordinary variables in a turn.
_ROUNDS = 4
_MOVES_OF_VARIABLES = 2
_MOVES_ON_A_RUNG_PER_OBJECT = 4

# The new values of a step's variables, and the statistics in the order of STATISTICS.
type Outcome = tuple[dict[str, NDArray], list[float]]


class ChainSampler:
    def __init__(
        self,
        programs: Sequence[Program],
        settings: Settings,
        point: Point,
        rng: np.random.Generator,
        tuning_draws: int,
        sibling: "ChainSampler | None" = None,
    ) -> None:
        """A `sibling` is another chain on the same data, which lends what it has worked out from them."""
        layout = programs[0].layout
        self.rng = rng
        self.vector = layout.join(point)
        self.views = layout.views(self.vector)
        self.rounds = _ROUNDS if len(programs) > 1 else 1
        self.blocks: list[Block] = [
            Block(program, settings, self.vector, rng, sibling.blocks[number].data if sibling else None)
            for number, program in enumerate(programs)
        ]
        self.owned = [
            name for name, view in self.views.items() if any(np.shares_memory(view, b.value) for b in self.blocks)
        ]
        beside_scenes = Settings(
            diffusion=settings.diffusion, step_size=settings.step_size, moves=_MOVES_OF_VARIABLES * _ROUNDS
        )
        self.tuners = []
        for block in self.blocks:
            start_apart(block)
            is_main = block.program.is_scene or len(programs) == 1
            self.tuners.append(Tuner(block, settings if is_main else beside_scenes, tuning_draws))
            if sibling is None:
                require_numbers(block)
        self.temperings = [Tempering(block, settings.temperature) for block in self.blocks if settings.temperature]
        self._share_tallies()
        self.on_device = settings.on_device
        self.is_first = True
        self.is_tuning = tuning_draws > 0

    def _share_tallies(self) -> None:
        """All blocks count into one table, whose two rows are the moves proposed and accepted in this draw."""
        kinds = max(len(block.chain.tally.proposed) for block in self.blocks)
        self._tallies = np.zeros((2, kinds))
        proposed, accepted = self._tallies
        for block in self.blocks:
            tally = block.chain.tally
            tally.proposed = proposed[: len(tally.proposed)]
            tally.accepted = accepted[: len(tally.accepted)]
        self._by_reported_name = np.zeros((kinds, len(_REPORTED)))
        for column, moves in enumerate(_REPORTED.values()):
            self._by_reported_name[moves, column] = 1

    def draw(self, point: Point, tune: bool) -> Outcome:
        """Without the object array, which `Ensemble` adds."""
        self.move(point, tune)
        return self.conclude()

    def move(self, point: Point, tune: bool) -> None:
        """The loop's part of a draw."""
        if not self.is_first:
            for name, view in self.views.items():
                view[...] = point[name]
        self.is_first = False
        if self.is_tuning and not tune:
            self.is_tuning = False
            for tuner in self.tuners:
                tuner.freeze()
        self._tallies[:] = 0
        for _ in range(self.tuners[0].repeats if self.is_tuning else 1):
            for tuner in self.tuners * self.rounds:
                tuner.block.run(ceil(tuner.attempts / self.rounds))
            if self.is_tuning:
                for tuner in self.tuners:
                    tuner.note_header()

    def conclude(self) -> Outcome:
        last = self.blocks[-1]
        if self.on_device:
            last.evaluate()
        trips = [self._temper(tempering, tuner) for tempering, tuner in zip(self.temperings, self.tuners, strict=False)]
        if self.is_tuning:
            for tuner in self.tuners:
                tuner.advance()
        elif last.chain.scene.is_impossible:
            _require_possible(last)
        proposed, accepted = (self._tallies @ self._by_reported_name).tolist()
        rates = [made / tried if tried else np.nan for made, tried in zip(accepted, proposed, strict=True)]
        tempering_rate = trips.count(True) / len(trips) if trips else np.nan
        statistics = [last.chain.scene.log_density, sum(proposed), *rates, tempering_rate]
        return {name: self.views[name].copy() for name in self.owned}, statistics

    @staticmethod
    def _temper(tempering: Tempering, tuner: Tuner) -> bool:
        tempering.block.evaluate()
        return tempering.travel(round(_MOVES_ON_A_RUNG_PER_OBJECT * (tuner.typical_count + 2)))


def _require_possible(block: Block) -> None:
    block.evaluate()
    if block.chain.scene.is_impossible:
        raise ValueError(
            f"Tuning found no value of {block.program.name!r} with a finite log density. Look for NaN or "
            "impossible values in the data, and for constraints that no scene meets."
        )
