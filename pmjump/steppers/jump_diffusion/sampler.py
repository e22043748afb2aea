"""One chain of a step method: its blocks, taken in turn, and their statistics."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from pmjump.steppers.jump_diffusion.adapt.tuning import Tuner, start_apart
from pmjump.steppers.jump_diffusion.block import Block
from pmjump.steppers.jump_diffusion.compile.program import PointLayout, Program
from pmjump.steppers.jump_diffusion.loop import state as move
from pmjump.steppers.jump_diffusion.settings import Settings
from pmjump.steppers.jump_diffusion.tempering import Tempering
from pmjump.steppers.resuming import Carried, carried

_REPORTED = {
    "diffusion": slice(move.LANGEVIN, move.RETYPE),
    "birth": slice(move.BIRTH, move.BIRTH + 1),
    "death": slice(move.DEATH, move.DEATH + 1),
    "split": slice(move.SPLIT, move.SPLIT + 1),
    "merge": slice(move.MERGE, move.MERGE + 1),
    "type": slice(move.RETYPE, move.RETYPE + 1),
    "custom": slice(move.CUSTOM, None),
}
STATISTICS = ("logp", "moves", *(f"accept_{name}" for name in _REPORTED), "accept_tempering")
# With several blocks, how often each gets its turn in a draw.
_ROUNDS = 4
_MOVES_ON_A_RUNG_PER_OBJECT = 4
_SWEEPS_ON_DEVICE = 10
_CARRIED = (
    "rng point dynamic centre spread cumulative_odds log_steps step_targets step_updates "
    "prior_share guide_share tree_share pool pools tuning searching stop_when_full"
)


# The new values of a step's variables, and the statistics in the order of STATISTICS.
type Outcome = tuple[dict[str, NDArray], list[float]]


class ChainSampler:
    def __init__(
        self,
        programs: Sequence[Program],
        settings: Settings,
        layout: PointLayout,
        point: Mapping[str, NDArray],
        rng: np.random.Generator,
        tuning_draws: int,
        sibling: "ChainSampler | None" = None,
    ) -> None:
        """A `sibling` is another chain on the same data, which lends what it has worked out from them."""
        vector = layout.join(point)
        self.views = {name: vector[span].reshape(layout.shapes[name]) for name, span in layout.slices.items()}
        self.rounds = _ROUNDS if len(programs) > 1 else 1
        self.blocks: list[Block] = [
            Block(program, settings, layout, vector, rng, sibling.blocks[number].data if sibling else None)
            for number, program in enumerate(programs)
        ]
        self.owned = [
            name for name, view in self.views.items() if any(np.shares_memory(view, b.value) for b in self.blocks)
        ]
        self.counters = np.zeros((2, len(self.blocks[0].chain.proposed)))
        self.tuners = []
        for block in self.blocks:
            start_apart(block)
            alone = block.program.prior is not None or len(programs) == 1
            own_settings = settings if alone else Settings(settings.diffusion, settings.step_size, moves=2 * _ROUNDS)
            self.tuners.append(Tuner(block, own_settings, tuning_draws))
            block.chain.jumps_per_sweep = (own_settings.jump_rate or 0.0) * (block.program.prior is not None)
        self.temperings = [
            (Tempering(tuner.block, settings.temperature), tuner) for tuner in self.tuners if settings.temperature
        ]
        self.by_name = np.zeros((self.counters.shape[1], len(_REPORTED)))
        for column, moves in enumerate(_REPORTED.values()):
            self.by_name[moves, column] = 1
        for block in self.blocks:
            kinds = len(block.chain.proposed)
            block.chain.proposed = self.counters[0, :kinds]
            block.chain.accepted = self.counters[1, :kinds]
        self.on_device = settings.on_device
        self.is_first = True
        self.is_tuning = tuning_draws > 0

    def draw(self, point: Mapping[str, NDArray], tune: bool) -> Outcome:
        """Without the object array, which `Ensemble` adds."""
        self.move(point, tune)
        return self.conclude()

    def move(self, point: Mapping[str, NDArray], tune: bool) -> None:
        """The loop's part of a draw."""
        if not self.is_first:
            for name, view in self.views.items():
                view[...] = point[name]
        self.is_first = False
        if self.is_tuning and not tune:
            self.is_tuning = False
            for tuner in self.tuners:
                tuner.freeze()
        self.counters[:] = 0
        for _ in range(self.tuners[0].repeats if self.is_tuning else 1):
            for tuner in self.tuners * self.rounds:
                tuner.block.visit(-(-tuner.attempts // self.rounds))
            for tuner in self.tuners if self.is_tuning else ():
                tuner.note()

    def conclude(self) -> Outcome:
        if self.on_device:
            self.blocks[-1].visit(0)
        trips = [self._temper(tempering, tuner) for tempering, tuner in self.temperings]
        last = self.blocks[-1].chain
        if self.is_tuning:
            for tuner in self.tuners:
                tuner.advance()
        elif last.impossible:
            self._require_possible()
        proposed, accepted = (self.counters @ self.by_name).tolist()
        rates = [made / tried if tried else np.nan for made, tried in zip(accepted, proposed, strict=True)]
        statistics = [last.log_density, sum(proposed), *rates, sum(trips) / len(trips) if trips else np.nan]
        return {name: self.views[name].copy() for name in self.owned}, statistics

    def state(self) -> Carried:
        """All that one draw leaves to the next. The rest of a block is rebuilt at each visit."""
        state = carried("sampler", self, "is_first is_tuning")
        for number, tuner in enumerate(self.tuners):
            chain = tuner.block.chain
            state |= carried(f"{number}", chain, _CARRIED) | carried(f"{number}.grid", chain.grid, "cell_size reach")
            state |= carried(f"{number}.tuner", tuner, "done history typical_count tally moves")
            for name in ("metric", "standing", *("births", "splits", "born", "split_off") * chain.is_scene):
                part = getattr(chain, name)
                state |= carried(f"{number}.{name}", part, " ".join(part.numba_type.fields))
            if chain.field.term:
                state |= carried(f"{number}.field", chain.field.grid, "cell_size reach")
        for number, (tempering, _) in enumerate(self.temperings):
            state |= carried(f"{number}.tempering", tempering, "rungs chances")
        return state

    def _temper(self, tempering: Tempering, tuner: Tuner) -> bool:
        tempering.block.visit(0)
        moves = _MOVES_ON_A_RUNG_PER_OBJECT * (tuner.typical_count + 2)
        return tempering.travel(round(moves))

    def _require_possible(self) -> None:
        last = self.blocks[-1]
        last.visit(0)
        if last.chain.impossible:
            raise ValueError(
                f"Tuning found no value of {last.program.name!r} with a finite log density. Look for NaN or "
                "impossible values in the data, and for constraints that no scene meets."
            )


class Ensemble:
    """Chains that draw in step, so that one call of the object array serves them all."""

    def __init__(self, chains: Sequence[ChainSampler]) -> None:
        self.chains = chains
        self.arrays = []
        if chains[0].on_device:
            from pmjump.steppers.jump_diffusion.object_array import ObjectArray  # JAX takes a second to import.

            scenes = zip(*(chain.blocks for chain in chains), strict=True)
            self.arrays = [ObjectArray(blocks) for blocks in scenes if blocks[0].program.suits_object_array]

    def draw(self, points: Sequence[Mapping[str, NDArray]], tune: bool) -> list[Outcome]:
        for chain, point in zip(self.chains, points, strict=True):
            chain.move(point, tune)
        for array in self.arrays:
            array.advance(_SWEEPS_ON_DEVICE)
        return [chain.conclude() for chain in self.chains]
