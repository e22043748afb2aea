"""A batch of scenes, held as one list of objects whose first mark says which scene each is in.

With k objects in one scene and K in all, the list has the density of Π p(k) k! / K! times that of the other marks.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.distribution import support_point
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Variable
from pytensor.raise_op import Assert
from pytensor.tensor import TensorLike

from pmjump.distributions.scene.capacity import LARGEST_CAPACITY, SceneFullError, count_log_probabilities
from pmjump.distributions.scene.interpreted import InterpretedFunction
from pmjump.distributions.scene.layout import Marked
from pmjump.distributions.scene.markers import BatchSum, Marker
from pmjump.distributions.scene.marks import call_by_name
from pmjump.distributions.scene.prior import ScenePrior
from pmjump.distributions.scene.sums import (
    Interval,
    Summand,
    Window,
    coordinate_axis,
    intervals_of,
    sum_objects,
    whole_terms,
)
from pmjump.ops.graphs import Formula

_HYPERPRIOR_DRAWS = 200
# All scenes share their slots: half as many again as most draws of the prior need, and some for data that overrule it.
_QUANTILE = 0.95
_ROOM = 1.5
_SPARE_SLOTS_OF_A_SCENE = 3
_SPARE_SLOTS = 200
# The name of the coordinate that is added to a user's.
_ROW = "_row"


def _count_of_each(count: Formula, size: int) -> Formula:
    [rv] = count.outputs
    return Formula((), count.captured, (rv if rv.ndim else change_dist_size(rv, size),))


def batch_capacity(count: Formula, outside: Sequence[Variable], size: int, scene_capacity: int) -> int:
    draw = InterpretedFunction([], _count_of_each(count, size)([], outside))
    rng = np.random.default_rng(0)
    usual = np.quantile([draw(rng)[0].sum() for _ in range(_HYPERPRIOR_DRAWS)], _QUANTILE)
    wanted = round(_ROOM * usual) + _SPARE_SLOTS_OF_A_SCENE * size + _SPARE_SLOTS
    return min(wanted, size * scene_capacity, LARGEST_CAPACITY)


@dataclass(frozen=True, eq=False, kw_only=True)
class BatchPrior(ScenePrior):
    """`count` is that of each scene, and `capacity` that of all."""

    size: int
    scene_capacity: int

    @property
    def scene_mark(self) -> str:
        return self.layout.names[0]

    def counts(self, objects: Variable) -> Variable:
        return pt.zeros(self.size, dtype="int64")[objects[:, 0].astype("int64")].inc(1)

    def log_count_prior(self, counts: Variable, of_count: Sequence[Variable]) -> Variable:
        """Of the total. It also undoes the uniform density of the first mark."""
        return counts * np.log(self.size) - pt.gammaln(counts + 1.0)

    def log_scene_weights(self, of_count: Sequence[Variable]) -> Variable:
        """log p(k) k!, up to one more than a scene may hold: in one row for all scenes, or in a row for each."""
        counts = pt.constant(np.arange(self.scene_capacity + 2))
        table = pt.atleast_2d(count_log_probabilities(self.count, counts, of_count).T)
        return table.astype("float64") + pt.gammaln(counts + 1.0)

    def log_density(self, value: Variable, parameters: Sequence[Variable]) -> Variable:
        counts = self.counts(self.layout.objects(pt.specify_shape(value, [None])))
        stand_in = pt.lvector("counts")
        density = Formula((stand_in,), self.count.captured, (pm.logp(self.count.outputs[0], stand_in),))
        [of_each] = density([counts], self.divide(parameters).of_count)
        return super().log_density(value, parameters) + (of_each + pt.gammaln(counts + 1.0)).sum()

    def rows_with(self, rng: np.random.Generator, counts: NDArray, of_marks: Sequence[NDArray]) -> NDArray:
        if counts.sum() > self.capacity:
            raise SceneFullError(f"The prior drew {counts.sum()} objects into {self.capacity} slots. Raise max_count.")
        scenes = np.repeat(np.arange(self.size), counts)
        return self.layout.join(self.marks.draw(rng, len(scenes), of_marks, {self.scene_mark: scenes}))

    def _drawn_rows(self, rng: np.random.Generator, parameters: Sequence[NDArray]) -> NDArray:
        of_count, of_marks, _ = self.divide(parameters)
        return self.rows_with(rng, self._each_sampler(rng, *of_count)[0], of_marks)

    def _typical_rows(self, rng: np.random.Generator, parameters: Sequence[NDArray]) -> NDArray:
        of_count, of_marks, _ = self.divide(parameters)
        return self.rows_with(rng, np.minimum(self._each_sampler(rng, *of_count)[1], self.scene_capacity), of_marks)

    def occupied(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        of_count, of_marks, _ = self.divide(parameters)
        counts = np.clip(self._each_sampler(rng, *of_count)[1], 1, self.scene_capacity)
        return self.layout.pack(self.rows_with(rng, counts, of_marks), self.capacity)

    @cached_property
    def _each_sampler(self) -> InterpretedFunction:
        [each] = _count_of_each(self.count, self.size).outputs
        return InterpretedFunction(self.count.captured, [each, support_point(each)])


def sum_in_rows(
    prior: BatchPrior,
    objects: Variable,
    function: Summand,
    over: Mapping[str, TensorLike],
    window: Window | None,
    example: Callable[[], NDArray],
) -> Variable:
    """With a first axis of scenes."""
    layout = prior.layout
    if window is None:
        formula, outside, rows, terms, row = whole_terms(layout, objects, function, over, example)
        shape = [terms.shape[axis] for axis in range(1, terms.ndim)]
        total = pt.zeros((prior.size, *shape))[rows[:, 0].astype("int64")].inc(terms)
        total = pt.specify_shape(total, (prior.size, *terms.type.shape[1:]))
        return Marker(BatchSum(formula, prior.size, row))(total, objects, *outside)

    def windows(**marks: Variable) -> list[Interval]:
        return [(marks[prior.scene_mark],) * 2, *intervals_of(window, Marked(marks))]

    def term(**values: Variable) -> TensorLike:
        return call_by_name(function, {name: x for name, x in values.items() if name != _ROW}, "The summed function")

    return sum_objects(layout, objects, term, {_ROW: np.arange(prior.size), **over}, windows)


def sum_within(
    prior: BatchPrior,
    objects: Variable,
    function: Summand,
    over: Mapping[str, TensorLike],
    window: Window | None,
    within: TensorLike,
) -> Variable:
    """At points that are listed one after another, each with the number of its scene."""
    layout = prior.layout
    scenes = _scene_numbers(within, prior.size)
    coordinates = {name: coordinate_axis(name, values) for name, values in over.items()}
    coordinates = {name: pt.specify_shape(values, scenes.shape) for name, values in coordinates.items()}
    starts = pt.searchsorted(scenes, pt.arange(prior.size + 1))

    def own_points(**marks: Variable) -> Interval:
        # Ends between whole numbers, so that a scene without points holds none either way round.
        return starts[marks[prior.scene_mark]] - 0.25, starts[marks[prior.scene_mark] + 1] - 0.75

    def term(**values: Variable) -> TensorLike:
        position = values.pop(_ROW).astype("int64")
        point = {name: along[position] for name, along in coordinates.items()}
        result = call_by_name(function, values | point, "The summed function")
        intervals = intervals_of(window, Marked(values)) if window else []
        for coordinate, ends in zip(point.values(), intervals, strict=False):
            result = pt.switch((pt.minimum(*ends) <= coordinate) & (coordinate <= pt.maximum(*ends)), result, 0.0)
        return result

    return sum_objects(layout, objects, term, {_ROW: pt.arange(scenes.shape[0])}, own_points)


def _scene_numbers(within: TensorLike, size: int) -> Variable:
    message = f"within= must number each point's scene from 0 to {size - 1}, in increasing order. Sort the data by it."
    if not isinstance(within, Variable):
        within = np.asarray(within)
        is_whole = within.ndim == 1 and within.dtype.kind in "iu"
        if not (is_whole and np.all(within[1:] >= within[:-1]) and np.all((within >= 0) & (within < size))):
            raise ValueError(message)
        return pt.as_tensor(within.astype("int64"))
    is_valid = pt.all(within[1:] >= within[:-1]) & pt.all((within >= 0) & (within < size))
    return Assert(message)(within, is_valid)
