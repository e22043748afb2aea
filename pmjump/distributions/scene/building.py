"""From the arguments of `Scene` to its prior, and the outside variables that the prior depends on."""

from collections.abc import Mapping

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pmjump.distributions.scene.batch import BatchPrior, batch_capacity
from pmjump.distributions.scene.capacity import LARGEST_CAPACITY, choose_capacity, count_range
from pmjump.distributions.scene.distinct import Distinct
from pmjump.distributions.scene.marks import GivenPrior, Marks, outside_variables, require_distribution
from pmjump.distributions.scene.prior import ScenePrior
from pmjump.distributions.scene.sums import Summand, Window, pair_formula
from pmjump.ops.graphs import Formula

# Marks whose priors follow the count are proposed from those for so many objects.
_REFERENCE_COUNT = 2


def single_prior(
    count: Variable,
    marks: Mapping[str, GivenPrior],
    interaction: Summand | None,
    interaction_window: Window | None,
    distinct: str | None,
    weights: str | None,
    max_count: int | None,
) -> tuple[ScenePrior, list[Variable]]:
    count_formula, of_count = _traced_count(count, ())
    mark_priors, of_marks, count_position = _traced_marks(marks)
    pairs = None
    of_pairs = list[Variable]()
    if interaction is not None:
        if distinct is not None or count_position is not None:
            raise ValueError("An interaction goes neither with distinct= nor with marks whose priors follow the count.")
        pairs, of_pairs = pair_formula(mark_priors.layout, interaction, interaction_window)
    if weights is not None:
        _require_positive(weights, mark_priors)
    capacity = choose_capacity(count_formula, of_count, max_count, mark_priors.layout.width)
    chosen = Distinct.of(distinct, mark_priors, count_range(count_formula, of_count)[1]) if distinct else None
    prior = ScenePrior(count_formula, mark_priors, pairs, capacity, chosen, weights, count_position)
    return prior, [*of_count, *of_marks, *of_pairs]


def batch_prior(
    count: Variable, marks: Mapping[str, GivenPrior], size: int, scene_mark: str, max_count: int | None
) -> tuple[BatchPrior, list[Variable]]:
    if scene_mark in marks or size < 1:
        raise ValueError(f"A batch needs at least one scene, and none of its marks may be called {scene_mark!r}.")
    count_formula, of_count = _traced_count(count, (size,))
    mark_priors, of_marks, count_position = _traced_marks({scene_mark: pm.DiscreteUniform.dist(0, size - 1), **marks})
    if count_position is not None:
        raise ValueError("In a batch, the marks' priors cannot follow the count.")
    of_each = choose_capacity(count_formula, of_count, max_count, mark_priors.layout.width)
    capacity = size * of_each if max_count else batch_capacity(count_formula, of_count, size, of_each)
    if capacity > LARGEST_CAPACITY:
        raise ValueError(f"{size} scenes of {of_each} slots are over the {LARGEST_CAPACITY:,} that a batch may have.")
    prior = BatchPrior(count_formula, mark_priors, None, capacity, size=size, scene_capacity=of_each)
    return prior, [*of_count, *of_marks]


def _traced_count(count: Variable, batch: tuple[int, ...]) -> tuple[Formula, list[Variable]]:
    require_distribution(count, "count")
    fits = count.ndim == 0 or (count.ndim == len(batch) and count.type.shape[0] in (None, *batch))
    if not fits or count.dtype.startswith("float"):
        raise ValueError(
            "count must be a scalar distribution on the integers, such as pm.Poisson.dist(3), or in a batch one with "
            "an entry for each scene."
        )
    return Formula.enclose([], [count], outside_variables([count]))


def _traced_marks(marks: Mapping[str, GivenPrior]) -> tuple[Marks, list[Variable], int | None]:
    """And their outside variables, and where the count stands among those if it does."""
    if not marks or {"count", "slot"} & marks.keys():
        raise ValueError("A scene needs at least one mark, and none may be called 'count' or 'slot'.")
    count = pt.lscalar("count")
    priors, outside = Marks.trace(marks, count)
    _require_proper(priors)
    if not outside:
        # Invalid parameters are met here, and not deep inside PyMC's search for a starting point.
        priors.draw(np.random.default_rng(0), 1, [])
    if count not in outside:
        return priors, outside, None
    position = outside.index(count)
    _require_one_range(priors, priors.formula.captured[position])
    outside[position] = pt.constant(_REFERENCE_COUNT, dtype="int64")
    return priors, outside, position


def _require_proper(marks: Marks) -> None:
    for name, distribution in zip(marks.layout.names, marks.formula.outputs, strict=True):
        ops = (variable.owner_op for variable in ancestors([distribution]))
        if any(isinstance(op, pm.Flat | pm.HalfFlat) for op in ops):
            raise ValueError(
                f"Mark {name!r} has an improper prior, under which the odds between counts are undefined. "
                "Give it a proper one, such as a wide pm.Normal.dist or pm.Uniform.dist."
            )


def _require_one_range(marks: Marks, count: Variable) -> None:
    for column, value, rv in zip(marks.layout.columns, marks.formula.arguments, marks.formula.outputs, strict=True):
        if count not in ancestors([rv]):
            continue
        transform = None if column.discrete else _default_transform(rv.owner.op, rv)
        is_real = isinstance(rv.owner.op, pm.Normal | pm.StudentT | pm.Laplace | pm.Cauchy | pm.Logistic | pm.MvNormal)
        if not (is_real or (transform and count not in ancestors([transform.forward(value, *rv.owner.inputs)]))):
            raise ValueError(
                f"The prior of mark {column.name!r} follows the count, so it must be continuous, with a range that "
                "does not. Scale the mark inside the summed function instead."
            )


def _require_positive(weights: str, marks: Marks) -> None:
    rv = dict(zip(marks.layout.names, marks.formula.outputs, strict=True)).get(weights)
    if rv is None or rv.ndim or _default_transform(rv.owner.op, rv) is not pm.distributions.transforms.log:
        raise ValueError(f"weights= must name a positive scalar mark, such as pm.Gamma.dist(1, 1), not {weights!r}.")
