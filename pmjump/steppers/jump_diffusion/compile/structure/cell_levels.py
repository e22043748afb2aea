"""Finding uniform places on a line whose cells have levels that can be integrated out, and the graph of their sums."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.basic import NormalRV, UniformRV

from pmjump.distributions.scene.marks import Marks
from pmjump.ops.graphs import dependents, substitute
from pmjump.ops.linearity import is_linear
from pmjump.ops.linking import GraphFunction
from pmjump.steppers.jump_diffusion.compile.lookups import Line, Lookup
from pmjump.steppers.jump_diffusion.compile.point import PointLayout
from pmjump.steppers.jump_diffusion.compile.program import CellShape, SignalShape
from pmjump.steppers.jump_diffusion.compile.structure.factors import Factors, NormalData, SimpleVariable
from pmjump.steppers.jump_diffusion.compile.terms import Terms, sort_terms
from pmjump.steppers.jump_diffusion.loop.codes import GIVEN_LEVEL, NOBODY, NORMAL_LEVEL, UNIFORM_LEVEL

# Its code, and its two parameters.
type LevelPrior = tuple[int, Sequence[Variable]]


@dataclass(frozen=True)
class LinearLookup:
    """Normal data whose mean is linear in one lookup, its `result`. `terms` are the rest of the likelihood."""

    key: Variable
    data: NormalData
    result: Variable
    lookup: Lookup
    terms: Terms

    @classmethod
    def find(cls, factors: Factors) -> "LinearLookup | None":
        """If nothing else reads the scene but its count."""
        if len(factors.data_on_scene) != 1:
            return None
        [(key, data)] = factors.data_on_scene.items()
        of_data = sort_terms([data.mean], factors.value, allow_signal=True)
        terms = sort_terms(factors.likelihood(without=[key]), factors.value, allow_signal=False)
        result = of_data.signal
        if of_data.lookup is None or terms.whole or terms.singles or terms.pairs:
            return None
        is_alone = factors.value not in ancestors([data.mean], [result]) and data.observed.ndim == data.mean.ndim == 1
        return (
            cls(key, data, result, of_data.lookup, terms)
            if is_alone and is_linear([data.mean], [result], True)
            else None
        )

    @property
    def points(self) -> Variable:
        row = self.lookup.row
        return substitute([self.lookup.distances.shape[0]], {row: pt.zeros(row.type.shape)})[0]

    def sums(self, priors: Sequence[LevelPrior]) -> tuple[list[Variable], Variable]:
        """The start of `Cells.sums`, and each point's weight and score.

        Levels are measured from the best common one, so that sums lose few digits.
        """
        data = self.data
        at_zero, at_one = (self._mean(level) for level in (0.0, 1.0))
        slope = (at_one - at_zero) / data.deviation
        residual = (data.observed - at_zero) / data.deviation
        weight = (slope**2).sum()
        centre = pt.switch(weight > 0, (slope * residual).sum() / weight, 0.0)
        residual -= centre * slope
        parameters = [
            parameter
            for kind, (first, second) in priors
            for parameter in (first - centre, second if kind == NORMAL_LEVEL else second - centre)
        ]
        header = [data.log_normaliser() - 0.5 * (residual**2).sum(), centre, *parameters]
        return header, pt.stack([slope**2, slope * residual], axis=1)

    def _mean(self, level: float) -> Variable:
        levels = pt.specify_shape(pt.full([self.points], level, dtype="float64"), self.result.type.shape)
        return substitute([self.data.mean], {self.result: levels})[0]


@dataclass(frozen=True)
class CellLevels:
    """`variables` holds the first level, if it is integrated out."""

    found: LinearLookup
    line: Line
    is_nearest: bool
    level_mark: int
    ends: Sequence[Variable]
    level_prior: LevelPrior
    first_level_prior: LevelPrior
    variables: Mapping[Variable, SimpleVariable]

    @property
    def terms(self) -> Terms:
        return self.found.terms

    def shapes(self, layout: PointLayout) -> tuple[SignalShape, CellShape]:
        points = self.line.points
        low, high = self.ends
        stored = [layout.slices[variable.stored.name].start for variable in self.variables.values()]
        cells = CellShape(
            is_nearest=self.is_nearest,
            place_mark=self.line.place_mark,
            level_mark=self.level_mark,
            level_prior=self.level_prior[0],
            first_level_prior=self.first_level_prior[0],
            first_level_at=next(iter(stored), NOBODY),
            gap_ends=pt.concatenate([low[None], pt.clip(pt.sort(points), low, high), high[None]]).astype("float64"),
        )
        return SignalShape(aligned=[(points.shape[0], self.found.data.observed.shape[0])]), cells

    def function(self) -> GraphFunction:
        """As `Cells.sums`."""
        header, of_points = self.found.sums([self.level_prior, self.first_level_prior])
        running = of_points[pt.argsort(self.line.points)].cumsum(axis=0)
        return GraphFunction([], [*header, pt.concatenate([pt.zeros((1, 2)), running])])


def find_cell_levels(
    found: LinearLookup, factors: Factors, marks: Marks, of_marks: Sequence[Variable], values: Collection[Variable]
) -> CellLevels | None:
    """`values` are all of the model's. The places' range and the points may not depend on them."""
    lookup = found.lookup
    if marks.layout.width != 2 or any(column.shape for column in marks.layout.columns):
        return None
    if lookup.line is None or lookup.value_mark in (None, lookup.line.place_mark):
        return None
    if not dependents(marks.formula.outputs, marks.formula.arguments).isdisjoint(marks.formula.outputs):
        return None
    priors = [level_prior(rv) for rv in marks.formula(marks.formula.arguments, of_marks)]
    of_place = priors[lookup.line.place_mark]
    of_level = priors[1 - lookup.line.place_mark]
    if of_level is None or of_place is None or of_place[0] != UNIFORM_LEVEL:
        return None
    if not set(values).isdisjoint(ancestors([*of_place[1], lookup.line.points])):
        return None
    variables = _first_level(factors, lookup, found.key, found.result)
    of_first = of_level if lookup.default is None else (GIVEN_LEVEL, [lookup.default] * 2)
    for variable in variables.values():
        of_first = (NORMAL_LEVEL if variable.is_normal else UNIFORM_LEVEL, variable.parameters)
    is_nearest = lookup.default is None
    level_mark = 1 - lookup.line.place_mark
    return CellLevels(found, lookup.line, is_nearest, level_mark, of_place[1], of_level, of_first, variables)


def level_prior(rv: Variable) -> LevelPrior | None:
    kind = {NormalRV: NORMAL_LEVEL, UniformRV: UNIFORM_LEVEL}.get(type(rv.owner.op))
    return None if kind is None else (kind, rv.owner.op.dist_params(rv.owner))


def _first_level(factors: Factors, lookup: Lookup, key: Variable, result: Variable) -> dict[Variable, SimpleVariable]:
    """The simple variable that is the level before all places, and nothing else."""
    elsewhere = set(ancestors([factors.normal_data[key].mean], blockers=[result]))
    return {
        rv: variable
        for rv, variable in factors.simple_variables.items()
        if variable.read is lookup.default
        and variable.stored not in elsewhere
        and factors.is_read_only_by_means(rv, [key])
    }
