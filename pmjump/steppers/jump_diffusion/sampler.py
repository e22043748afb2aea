"""One chain of a step method: its blocks, taken in turn, and their statistics."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pmjump.ops.black_boxes import forget_calls
from pmjump.steppers.jump_diffusion.adapt.warm_up import WarmUp
from pmjump.steppers.jump_diffusion.block import Block
from pmjump.steppers.jump_diffusion.checks.numbers import require_numbers
from pmjump.steppers.jump_diffusion.compile.point import Point
from pmjump.steppers.jump_diffusion.compile.program import Program
from pmjump.steppers.jump_diffusion.loop.codes import BIRTH, CUSTOM, DEATH, LANGEVIN, MERGE, RELOCATE, RETYPE, SPLIT
from pmjump.steppers.jump_diffusion.replicas import Replicas
from pmjump.steppers.jump_diffusion.settings import Settings
from pmjump.steppers.jump_diffusion.tempering import Tempering

_REPORTED = {
    "diffusion": slice(LANGEVIN, RETYPE),
    "birth": slice(BIRTH, BIRTH + 1),
    "death": slice(DEATH, DEATH + 1),
    "split": slice(SPLIT, SPLIT + 1),
    "merge": slice(MERGE, MERGE + 1),
    "type": slice(RETYPE, RETYPE + 1),
    "relocation": slice(RELOCATE, RELOCATE + 1),
    "custom": slice(CUSTOM, None),
}
STATISTICS = ("logp", "moves", *(f"accept_{name}" for name in _REPORTED), "accept_tempering", "rungs", "round_trips")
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
        anneals: bool = True,
    ) -> None:
        """A `sibling` is another chain on the same data, which lends what it has worked out from them."""
        forget_calls()
        layout = programs[0].layout
        self.rng = rng
        self.vector = layout.join(point)
        self.views = layout.views(self.vector)
        self.blocks: list[Block] = [
            Block(program, settings, self.vector, rng, sibling.blocks[number].data if sibling else None)
            for number, program in enumerate(programs)
        ]
        drawn = [entry for program in programs for entry in program.drawn_entries]
        self.owned = [name for name, span in layout.slices.items() if span.start in drawn]
        self._share_tallies()
        self.replicas = Replicas(self.blocks, self.vector, rng)
        self.warm_up = WarmUp(self.replicas, settings, tuning_draws, anneals)
        if sibling is None:
            for block in self.blocks:
                require_numbers(block)
        self.temperings = [Tempering(block, settings.temperature) for block in self.blocks if settings.temperature]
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
            self.warm_up.finish()
        self._tallies.fill(0)
        if self.is_tuning:
            for _ in range(self.warm_up.steps_in_a_draw):
                self.warm_up.step()
        else:
            self.replicas.advance(self.warm_up.pace.turns, self.warm_up.pace.moves)

    def conclude(self) -> Outcome:
        last = self.blocks[-1]
        replicas = self.replicas
        if self.on_device:
            last.evaluate()
        # A trip starts from the posterior, which an annealing chain has not reached.
        trips = [] if self.warm_up.is_annealing else [self._temper(tempering) for tempering in self.temperings]
        if not self.is_tuning and last.chain.scene.is_impossible:
            _require_possible(last)
        proposed, accepted = (self._tallies @ self._by_reported_name).tolist()
        rates = [made / tried if tried else np.nan for made, tried in zip(accepted, proposed, strict=True)]
        offers = len(trips) + replicas.offers
        tempering_rate = (trips.count(True) + replicas.exchanges) / offers if offers else np.nan
        ladder = [len(replicas) if replicas.is_ladder else 1, replicas.round_trips]
        statistics = [last.chain.scene.log_density, sum(proposed), *rates, tempering_rate, *ladder]
        return {name: self.views[name].copy() for name in self.owned}, statistics

    def _temper(self, tempering: Tempering) -> bool:
        tempering.block.evaluate()
        typical_count = self.warm_up.pace.typical_counts[self.blocks.index(tempering.block)]
        return tempering.travel(round(_MOVES_ON_A_RUNG_PER_OBJECT * (typical_count + 2)))


def _require_possible(block: Block) -> None:
    block.evaluate()
    if block.chain.scene.is_impossible:
        raise ValueError(
            f"Tuning found no value of {block.program.name!r} with a finite log density. Look for NaN or "
            "impossible values in the data, and for constraints that no scene meets."
        )
