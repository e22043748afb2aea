"""Finding cells around nearest objects, in any space, whose levels can be integrated out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pmjump.distributions.scene.layout import Column
from pmjump.distributions.scene.marks import Marks
from pmjump.ops.graphs import substitute
from pmjump.ops.linking import GraphFunction
from pmjump.steppers.jump_diffusion.compile.coordinates import SMALL_DIMENSION, Coordinates
from pmjump.steppers.jump_diffusion.compile.functions import float_vector
from pmjump.steppers.jump_diffusion.compile.program import SignalShape
from pmjump.steppers.jump_diffusion.compile.signal import flat_span
from pmjump.steppers.jump_diffusion.compile.structure.cell_levels import LevelPrior, LinearLookup, level_prior
from pmjump.steppers.jump_diffusion.compile.structure.factors import SimpleVariable
from pmjump.steppers.jump_diffusion.compile.terms import Terms
from pmjump.steppers.jump_diffusion.loop.codes import TILED


@dataclass(frozen=True)
class TileLevels:
    found: LinearLookup
    level: Column
    level_prior: LevelPrior
    variables: Mapping[Variable, SimpleVariable] = field(default_factory=dict)

    @property
    def terms(self) -> Terms:
        return self.found.terms

    @property
    def integrated_marks(self) -> list[str]:
        return [self.level.name]

    def shape(self) -> SignalShape:
        points = self.found.points
        aligned = [(points, self.found.data.observed.shape[0])]
        return SignalShape(TILED, [points], aligned, level_mark=self.level.start, level_prior=self.level_prior[0])

    def functions(self, coordinates: Coordinates) -> dict[str, GraphFunction]:
        vector = float_vector("coordinates", coordinates.dimension)
        lookup = self.found.lookup
        [distances] = substitute([lookup.distances], {lookup.row: coordinates.row_at(vector)})
        header, of_points = self.found.sums([self.level_prior] * 2)
        return {
            "term": GraphFunction([vector], [*flat_span(self.found.points), distances]),
            "shared": GraphFunction([], [*header, of_points]),
        }


def find_tile_levels(found: LinearLookup, marks: Marks, of_marks: Sequence[Variable]) -> TileLevels | None:
    lookup = found.lookup
    columns = marks.layout.columns
    levels = [number for number, column in enumerate(columns) if column.start == lookup.value_mark and not column.shape]
    is_plain = marks.layout.width <= SMALL_DIMENSION and not any(column.discrete for column in columns)
    if lookup.default is not None or not levels or not is_plain or lookup.value_mark in lookup.distance_marks:
        return None
    [number] = levels
    formula = marks.formula
    prior = level_prior(formula(formula.arguments, of_marks)[number])
    is_read = formula.arguments[number] in ancestors(formula.outputs)
    if prior is None or is_read or not set(formula.arguments).isdisjoint(ancestors(prior[1])):
        return None
    return TileLevels(found, columns[number], prior)
