"""`MoveCheck`: the statistical test that every move must pass."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypedDict, Unpack

import numpy as np
import pandas as pd
import pymc as pm
from arviz_stats import mcse
from numpy.typing import NDArray

from pmjump.distributions.scene.batch import BatchPrior
from pmjump.distributions.scene.scene import free_scenes
from pmjump.steppers.jump_diffusion.compile.program import Program
from pmjump.steppers.jump_diffusion.loop.codes import (
    BIRTH,
    CUSTOM,
    DEATH,
    GROUP_LANGEVIN,
    LANGEVIN,
    MERGE,
    NUDGE,
    RELOCATE,
    RESCALE,
    RETYPE,
    SPLIT,
    WALK,
)
from pmjump.steppers.jump_diffusion.move_check.reference import PerObject, Reference, Summaries
from pmjump.steppers.jump_diffusion.sampler import ChainSampler
from pmjump.steppers.jump_diffusion.settings import move_odds
from pmjump.steppers.jump_diffusion.step import JumpDiffusion

# For each name, its moves, and the sign with which an error in its ratio enters each.
_BUILT_IN = {
    "langevin": {LANGEVIN: 1},
    "group_langevin": {GROUP_LANGEVIN: 1},
    "walk": {WALK: 1},
    "nudge": {NUDGE: 1},
    "rescaling": {RESCALE: 1},
    "type": {RETYPE: 1},
    "relocation": {RELOCATE: 1},
    "birth": {BIRTH: 1, DEATH: -1},
    "split": {SPLIT: 1, MERGE: -1},
}
_TUNING_DRAWS = 300
# Differences below this share of a summary are rounding.
_ROUNDING = 1e-9


class RunOptions(TypedDict, total=False):
    beside: Sequence[str]
    counts: Collection[int] | None
    step: JumpDiffusion | None
    draws: int
    moves: int


class MoveCheck:
    """Tests a move against a known posterior, and shows that the test would catch a wrong ratio.

    The reference is importance sampling from the prior with the model's own `logp`, so the model must be small and its
    data weak. A chain that makes the move nearly alone is compared with it in the count's probabilities and in sums,
    sums of squares and ranges of the marks. The chain must also keep detailed balance: accepted moves of log ratio r
    must be as common as those of -r. That catches an error in a move that is its own reverse, which distorts the draws
    only a little.

    Parameters
    ----------
    model
        One whose only free variable is a scene.
    per_object
        More to compare. It takes marks with one row an object, and returns named arrays with a number for each.
    reference_draws
        Of the likeliest count.

    Examples
    --------
    >>> check = pj.MoveCheck(model)
    >>> check.require("split", beside=["langevin"])
    >>> check.require("jump", step=pj.JumpDiffusion(jumps=[my_jump], model=model))
    """

    #: In Monte Carlo standard errors. A right move exceeds it in one of 30 summaries about once in 5,000 checks.
    LIMIT = 4.5

    def __init__(
        self,
        model: pm.Model | None = None,
        *,
        per_object: PerObject | None = None,
        reference_draws: int = 12_000,
        seed: int = 0,
    ) -> None:
        self.model = pm.modelcontext(model)
        if len(self.model.free_RVs) != 1 or not free_scenes(self.model):
            raise ValueError("MoveCheck needs a model whose only free variable is one scene. Fix the others' values.")
        [self._scene] = free_scenes(self.model)
        if isinstance(self._scene.prior, BatchPrior):
            raise ValueError("MoveCheck needs a scene on its own, not a batch.")
        self._seed = seed
        self._summaries = Summaries(self._scene.layout, per_object)
        self._reference = Reference(
            self.model, self._scene, self._summaries, reference_draws, np.random.default_rng(seed)
        )

    @cached_property
    def _default_step(self) -> JumpDiffusion:
        return JumpDiffusion(model=self.model)

    def require(self, move: str, *, catches: float = 0.5, **options: Unpack[RunOptions]) -> None:
        """Raise AssertionError unless `move` passes, and fails once its log ratio is wrong by `catches`.

        `options` are those of `errors`.
        """
        errors = self.errors(move, **options).abs()
        if not errors.max() < self.LIMIT:
            raise AssertionError(
                f"Move {move!r} is wrong: {errors.idxmax()!r} is off by {errors.max():.1f} standard errors."
            )
        if not self.errors(move, wrong_by=catches, **options).abs().max() > self.LIMIT:
            raise AssertionError(
                f"Move {move!r} passes, but so it would with a log ratio wrong by {catches}. It is accepted too seldom "
                "to tell: raise draws or moves, or check it in a model where it matters more."
            )

    def errors(
        self,
        move: str,
        *,
        beside: Sequence[str] = (),
        counts: Collection[int] | None = None,
        step: JumpDiffusion | None = None,
        draws: int = 4000,
        moves: int = 60,
        wrong_by: float = 0.0,
    ) -> pd.Series:
        """For each summary, how far the chain is from the reference, in Monte Carlo standard errors.

        Parameters
        ----------
        move, beside
            The move to test, and others that the chain needs to get around: "langevin", "group_langevin", "walk",
            "nudge", "rescaling", "type", "relocation", "birth" (and death), "split" (and merge), or the `name` of a
            `Jump`.
        counts
            Those that these moves can reach. By default all with births; all but 0 with other moves that change the
            count; and otherwise the likeliest above 1.
        step
            One with your own jumps or options.
        draws, moves
            The chain's length, and the moves in each draw.
        wrong_by
            An error to add to the move's log ratio, and to take from its reverse's.
        """
        step = step or self._default_step
        [program] = step.programs
        signs = _find(move, step)
        made = [*signs, *(index for name in beside for index in _find(name, step))]
        weights = self._reference.weights(self._reachable(made, program) if counts is None else counts)
        rng = np.random.default_rng([self._seed, 1])
        start = self._reference.scenes[rng.choice(len(weights), p=weights)]
        point = {program.name: self._scene.layout.pack(start, program.capacity)}
        sampler = ChainSampler(step.programs, replace(step.settings, moves=moves, rungs=1), point, rng, _TUNING_DRAWS)
        [tuner] = sampler.warm_up.tuners
        tuner.keep_odds(np.isin(np.arange(len(tuner.odds)), made).astype(float))
        tuner.block.chain.moves.ratio_errors[list(signs)] = wrong_by * np.array(list(signs.values()))
        scenes, imbalance = self._run(sampler, list(signs), draws)

        compared = self._reference.compared_counts(weights)
        drawn = _with_indicators(self._summaries(np.vstack(scenes), np.array([len(one) for one in scenes])), compared)
        reference = _with_indicators(self._reference.table, compared)
        expected = weights @ reference
        reference_error = np.sqrt(weights**2 @ (reference - expected) ** 2)
        errors = (drawn.mean() - expected) / (
            np.hypot(drawn.apply(_standard_error), reference_error) + _ROUNDING * (1 + abs(expected))
        )
        errors["balance"] = imbalance.mean() / (_standard_error(imbalance) + _ROUNDING)
        return errors

    def _run(self, sampler: ChainSampler, tested: list[int], draws: int) -> tuple[list[NDArray], NDArray]:
        """Each draw's objects, and the imbalance of the tested moves in it."""
        [block] = sampler.blocks
        scenes = []
        totals = []
        for index in range(_TUNING_DRAWS + draws):
            sampler.draw(sampler.views, tune=index < _TUNING_DRAWS)
            scenes.append(self._scene.layout.unpack(block.value))
            totals.append(block.chain.tally.imbalance[tested].sum())
        return scenes[-draws:], np.diff(totals)[-draws:]

    def _reachable(self, made: Sequence[int], program: Program) -> list[int]:
        reference = self._reference
        counts = np.unique(reference.counts).tolist()
        directions = [program.proposals.directions[index - CUSTOM] for index in made if index >= CUSTOM]
        changing = [there.takes for _, there, back in directions if there.takes != back.takes]
        if BIRTH in made or 0 in changing:
            return counts
        if SPLIT in made or changing:
            return [count for count in counts if count > 0]
        probabilities = np.bincount(reference.counts, reference.weights(counts))
        return [max(counts, key=lambda count: (count > 1, probabilities[count]))]


def _find(name: str, step: JumpDiffusion) -> dict[int, int]:
    [program] = step.programs
    odds = move_odds(program, step.settings)
    # A nudge needs nothing of the model, so it may help where the step would not choose it.
    known = {
        name: signs
        for name, signs in _BUILT_IN.items()
        if odds[list(signs)].all() or (name == "nudge" and program.continuous)
    }
    for index, (jump, there, back) in enumerate(program.proposals.directions, start=CUSTOM):
        is_reverse = there is not back and (there, back) != jump.directions[0]
        known[jump.name] = {**known.get(jump.name, {}), index: -1 if is_reverse else 1}
    if name not in known:
        raise ValueError(f"The step makes no move {name!r} in this model; its moves are {list(known)}.")
    return known[name]


def _with_indicators(table: pd.DataFrame, counts: NDArray) -> pd.DataFrame:
    return table.assign(**{f"count is {count}": table["count"] == count for count in counts}).astype(float)


def _standard_error(series: NDArray | pd.Series) -> float:
    values = np.asarray(series)
    return float(mcse(values[None])) if np.ptp(values) else 0.0
