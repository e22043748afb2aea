"""The prior of a scene: its density, and draws from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.distribution import support_point
from pytensor.graph.basic import Variable

from pmjump.distributions.scene.capacity import SceneFullError, count_log_probabilities
from pmjump.distributions.scene.distinct import Distinct
from pmjump.distributions.scene.guard import RequireJumps
from pmjump.distributions.scene.interpreted import InterpretedFunction
from pmjump.distributions.scene.layout import HEADER_SIZE, LOG_DENSITY_ENTRY, UNCHOSEN, Layout
from pmjump.distributions.scene.marks import Marks
from pmjump.distributions.scene.sums import pair_total, sum_objects
from pmjump.distributions.scene.weights import normalised
from pmjump.ops.graphs import Formula

_SWEEPS = 50
_BIRTH, _DEATH, _REPLACEMENT = _MOVES = range(3)


class Parameters[T](NamedTuple):
    """The outside variables of a scene's prior, or their values."""

    of_count: Sequence[T]
    of_marks: Sequence[T]
    of_interaction: Sequence[T]


class _Counts(NamedTuple):
    drawn: int
    typical: int
    # From 0 to one more than the capacity.
    log_probabilities: NDArray


@dataclass(frozen=True, eq=False)
class ScenePrior:
    """p(k) times the density of each object's marks, times exp(interaction) for each pair."""

    count: Formula
    marks: Marks
    interaction: Formula | None
    capacity: int
    distinct: Distinct | None = None
    weights: str | None = None
    # Among the marks' parameters, that of a reference count which stands for the scene's own.
    count_position: int | None = None

    @property
    def layout(self) -> Layout:
        return self.marks.layout

    @property
    def shape(self) -> tuple[int]:
        return (HEADER_SIZE + self.capacity * self.layout.width,)

    def divide[T](self, parameters: Sequence[T]) -> Parameters[T]:
        """The parameters of the count, of the marks, and of the interaction, which follow the capacity."""
        first = 1 + len(self.count.captured)
        second = first + len(self.marks.formula.captured)
        return Parameters(parameters[1:first], parameters[first:second], parameters[second:])

    @property
    def pair_formulas(self) -> list[Formula]:
        return [formula for formula in (self.interaction, self.distinct and self.distinct.exclusion) if formula]

    def as_seen(self, objects: Variable) -> Variable:
        """By the model and in results."""
        return objects if self.weights is None else normalised(self.layout, objects, self.weights)

    def log_count_prior(self, counts: Variable, of_count: Sequence[Variable]) -> Variable:
        """And the part of the normaliser that depends on the count."""
        log_probabilities = count_log_probabilities(self.count, counts, of_count)
        return log_probabilities - self.distinct.log_chance(counts) if self.distinct else log_probabilities

    def log_joint_terms(self, objects: Variable, parameters: Sequence[Variable]) -> Variable:
        """What the density has besides the count's prior and independent objects."""
        _, of_marks, of_interaction = self.divide(parameters)
        terms = [pair_total(self.layout, objects, formula, of_interaction) for formula in self.pair_formulas]
        if self.count_position is not None:
            at_count = self._at_count(of_marks, pt.maximum(objects.shape[0], 1))
            terms += [self._log_marks(objects, at_count), -self._log_marks(objects, of_marks)]
        return pt.add(*terms) if terms else pt.zeros(())

    def _at_count[T](self, of_marks: Sequence[T], count: T) -> list[T]:
        return [count if position == self.count_position else one for position, one in enumerate(of_marks)]

    def _log_marks(self, objects: Variable, of_marks: Sequence[Variable]) -> Variable:
        return sum_objects(self.layout, objects, lambda **marks: self.marks.log_density(marks, of_marks))

    def log_density(self, value: Variable, parameters: Sequence[Variable]) -> Variable:
        of_count, of_marks, _ = self.divide(parameters)
        objects = self.layout.objects(pt.specify_shape(value, [None]))
        return (
            self.log_count_prior(objects.shape[0], of_count)
            + self._log_marks(objects, of_marks)
            + self.log_joint_terms(objects, parameters)
            + RequireJumps()(value)
        )

    def draw(self, rng: np.random.Generator, size: int, *parameters: NDArray) -> NDArray:
        return np.stack([self.layout.pack(self._drawn_rows(rng, parameters), self.capacity) for _ in range(size)])

    def _drawn_rows(self, rng: np.random.Generator, parameters: Sequence[NDArray]) -> NDArray:
        count = self._counts(rng, self.divide(parameters).of_count).drawn
        if count > self.capacity:
            raise SceneFullError(f"The prior drew {count} objects into {self.capacity} slots. Raise max_count.")
        return self._rows(rng, count, parameters, _SWEEPS)

    def typical(self, *parameters: NDArray) -> NDArray:
        """A scene with distinct objects and positive density, the same at every call."""
        value = self.layout.pack(self._typical_rows(np.random.default_rng(0), parameters), self.capacity)
        value[LOG_DENSITY_ENTRY] = UNCHOSEN
        return value

    def _typical_rows(self, rng: np.random.Generator, parameters: Sequence[NDArray]) -> NDArray:
        count = min(self._counts(rng, self.divide(parameters).of_count).typical, self.capacity)
        return self._rows(rng, count, parameters, _SWEEPS // 10)

    def occupied(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        """A scene of the likeliest count above 0, with objects drawn regardless of any interaction."""
        count = 1 + int(np.argmax(self._counts(rng, self.divide(parameters).of_count).log_probabilities[1:-1]))
        return self.layout.pack(self._rows(rng, count, parameters, sweeps=0), self.capacity)

    def _rows(self, rng: np.random.Generator, count: int, parameters: Sequence[NDArray], sweeps: int) -> NDArray:
        of_marks = self._at_count(self.divide(parameters).of_marks, np.array(max(count, 1)))
        given = self.distinct.draw(rng, count) if self.distinct else None
        rows = self.layout.join(self.marks.draw(rng, count, of_marks, given))
        return self._equilibrate(rng, rows, parameters, sweeps) if self.interaction and sweeps else rows

    def _counts(self, rng: np.random.Generator, of_count: Sequence[NDArray]) -> _Counts:
        drawn, typical, log_probabilities = self._count_sampler(rng, *of_count)
        return _Counts(int(drawn), int(typical), log_probabilities)

    @cached_property
    def _count_sampler(self) -> InterpretedFunction:
        [count] = self.count.outputs
        table = count_log_probabilities(self.count, pt.arange(self.capacity + 2), self.count.captured)
        return InterpretedFunction(self.count.captured, [count, support_point(count), table])

    @cached_property
    def _interaction_with(self) -> InterpretedFunction:
        assert self.interaction is not None
        row = pt.dvector("row")
        rows = pt.dmatrix("rows")
        outside = self.interaction.captured
        one = list(self.layout.split(row).values())
        others = list(self.layout.split(rows).values())
        terms, *own_ends = self.interaction(one + others, outside)
        _, *ends = self.interaction(others + one, outside)
        for low in range(0, len(ends), 2):
            terms = pt.where((own_ends[low] <= ends[low + 1]) & (ends[low] <= own_ends[low + 1]), terms, 0.0)
        return InterpretedFunction([row, rows, *outside], [pt.broadcast_to(terms, rows.shape[:1]).sum()])

    def _equilibrate(
        self, rng: np.random.Generator, rows: NDArray, parameters: Sequence[NDArray], sweeps: int
    ) -> NDArray:
        """Bring in the interaction by births, deaths and replacements from the prior (Geyer and Møller, 1994)."""
        of_count, of_marks, of_interaction = self.divide(parameters)
        log_probability = self._counts(rng, of_count).log_probabilities

        def log_interaction(row: NDArray, others: NDArray) -> float:
            return max(float(self._interaction_with(rng, row, others, *of_interaction)[0]), -1e100)

        typical_count = int(np.argmax(log_probability))
        for candidate in self.marks.draw_rows(rng, sweeps * (typical_count + 4), of_marks):
            kind = rng.integers(len(_MOVES))
            proposed = rows
            log_ratio = 0.0
            if kind in (_DEATH, _REPLACEMENT):
                if not len(rows):
                    continue
                victim = rng.integers(len(rows))
                proposed = np.delete(rows, victim, axis=0)
                log_ratio -= log_interaction(rows[victim], proposed)
            if kind in (_BIRTH, _REPLACEMENT):
                log_ratio += log_interaction(candidate, proposed)
                proposed = np.vstack([proposed, candidate])
            if -rng.exponential() < log_ratio + log_probability[len(proposed)] - log_probability[len(rows)]:
                if len(proposed) > self.capacity:
                    raise SceneFullError(f"A prior draw outgrew its {self.capacity} slots. Raise max_count.")
                rows = proposed
        return rows

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}
