"""What the loop needs from a model to move one scene, or a block of ordinary variables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import FunctionGraph
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.rewriting.basic import MergeOptimizer
from pytensor.graph.traversal import ancestors

from pmjump.distributions.scene.births import Births, IndependentDraws
from pmjump.distributions.scene.capacity import count_log_probabilities
from pmjump.distributions.scene.jumps import Direction, Jump
from pmjump.distributions.scene.markers import Marker, PairSum
from pmjump.distributions.scene.marks import Sampler
from pmjump.distributions.scene.prior import ScenePrior
from pmjump.distributions.scene.scene import refuse_free_parameters
from pmjump.ops.graphs import dependents, frontier, substitute
from pmjump.steppers._numba.linking import Piece, header_size, link, pack
from pmjump.steppers.jump_diffusion.compile.coordinates import SMALL_DIMENSION, Chart
from pmjump.steppers.jump_diffusion.compile.functions import NO_GRADIENT, ScenePieces, own_facts
from pmjump.steppers.jump_diffusion.compile.jumps import jump_piece
from pmjump.steppers.jump_diffusion.compile.terms import Terms, sort_terms


class PointLayout:
    """Where each value variable stands in the one vector that all of a step's chains read and write."""

    def __init__(self, variables: Sequence[Variable], point: Mapping[str, NDArray]) -> None:
        self.variables = list(variables)
        self.shapes = {variable.name: np.shape(point[variable.name]) for variable in variables}
        stops = np.cumsum([int(np.prod(shape)) for shape in self.shapes.values()]).tolist()
        self.slices = {name: slice(*ends) for name, *ends in zip(self.shapes, [0, *stops], stops, strict=False)}
        self.size = stops[-1]

    def join(self, point: Mapping[str, NDArray]) -> NDArray:
        return np.concatenate([np.ravel(point[name]) for name in self.shapes], dtype=float)

    def read(self, variable: Variable, vector: Variable, start: int) -> Variable:
        shape = self.shapes[variable.name]
        span = self.slices[variable.name]
        entries = vector[span.start - start : span.stop - start].reshape(shape) if shape else vector[span.start - start]
        return entries.astype(variable.dtype)


@dataclass(eq=False)
class Program:
    name: str
    offset: int
    dimension: int
    free: int
    width: int
    pieces: dict[str, Piece]
    has_gradient: bool
    constant: Variable
    count_table: Variable
    prior: ScenePrior | None = None
    chart: Chart | None = None
    field_shape: Sequence[Variable] = ()
    births: Births | None = None
    directions: list[tuple[Direction, Direction]] = field(default_factory=list)

    def hoist(self, layout: PointLayout) -> None:
        """Take all that the moving object does not change out of the pieces, to be worked out beforehand."""
        self.value_variables = layout.variables
        outputs = [output for piece in self.pieces.values() for output in piece.outputs]
        own_inputs = [variable for piece in self.pieces.values() for variable in piece.inputs]
        outside = frontier(outputs, dependents(outputs, own_inputs))
        always = [self.constant, self.count_table]
        changing = dependents([*always, *outside], layout.variables)
        dynamic = [variable for variable in outside if variable in changing]
        static = [variable for variable in outside if variable not in changing]
        if changing - set(layout.variables) or dynamic:
            point = pt.tensor("point", shape=(layout.size,), dtype="float64")
            prepared = substitute([*always, *dynamic], {v: layout.read(v, point, 0) for v in layout.variables})
            self.pieces["prepare"] = Piece([point], prepared, packs=True)
            static += [v for v in frontier(prepared, dependents(prepared, [point])) if v not in static]
        stand_ins = {variable: variable.type() for variable in (*static, *dynamic)}
        for piece in self.pieces.values():
            piece.outputs = substitute(piece.outputs, stand_ins)
        self.static_inputs = [stand_ins[variable] for variable in static]
        self.dynamic_inputs = [variable.type() for variable in always] + [stand_ins[v] for v in dynamic]
        self.constant_at = header_size(self.dynamic_inputs)
        proposals: list[IndependentDraws] = [self.births] if self.births else []
        proposals += [there.auxiliary for there, _ in self.directions]
        self.evaluated = {
            "static": static,
            "dynamic": [] if "prepare" in self.pieces else always,
            "field_shape": list(self.field_shape),
            **{f"proposal {id_}": proposal.outside for id_, proposal in enumerate(proposals)},
        }

    @cached_property
    def addresses(self) -> dict[str, int]:
        self.linked = {
            name: link(piece, self.static_inputs, self.dynamic_inputs) for name, piece in self.pieces.items()
        }
        return {name: function.address for name, function in self.linked.items()}

    @cached_property
    def _evaluators(self) -> tuple[Sampler, Sampler]:
        parameters = self.chart.parameters if self.chart else []
        everything = [variable for group in self.evaluated.values() for variable in group]
        return Sampler(self.value_variables, everything), Sampler(self.value_variables, parameters)

    def evaluate(self, point: Sequence[NDArray]) -> dict[str, Any]:
        """The data's present values, by group."""
        values = iter(self._evaluators[0](None, *point))
        groups: dict[str, Any] = {name: [next(values) for _ in group] for name, group in self.evaluated.items()}
        return groups | {name: pack(groups[name]) for name in ("static", "dynamic")}

    def mark_parameters(self, point: Sequence[NDArray]) -> list[NDArray]:
        return self._evaluators[1](None, *point) if self.chart and self.chart.parameters else []

    @property
    def suits_object_array(self) -> bool:
        """Whether it is a scene whose density is differentiable terms for single objects and pairs."""
        return self.prior is not None and self.has_gradient and {"whole", "term"}.isdisjoint(self.pieces)

    @property
    def prior_follows_point(self) -> bool:
        return bool(self.chart and set(self.value_variables).intersection(ancestors(self.chart.parameters)))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("addresses", "linked", "_evaluators")}


def _merged(outputs: Sequence[Variable]) -> list[Variable]:
    """The same graphs, in which equal subgraphs are one."""
    fgraph = FunctionGraph(outputs=list(outputs), clone=True, copy_inputs=False, copy_orphans=False)
    MergeOptimizer().rewrite(fgraph)
    return list(fgraph.outputs)


def _with_gradient_if_possible(build: Any, differentiate: bool) -> tuple[Any, bool]:
    if differentiate:
        try:
            return build(True), True
        except NO_GRADIENT:
            pass
    return build(False), False


def _refuse_unknown_normaliser(model: Any, rv: Variable, terms: Terms, potentials: Sequence[Variable]) -> None:
    """Pair terms outside any distribution's mean are part of the prior, whose normaliser they make unknown."""
    value = model.rvs_to_values[rv]
    interacting = [factor * node.outputs[0] for factor, node in terms.pairs]
    for potential in potentials:
        markers = (v.owner for v in ancestors([potential]) if isinstance(v.owner_op, Marker))
        if any(isinstance(node.op.meaning, PairSum) and node.inputs[1] in terms.objects for node in markers):
            interacting.append(potential)
    if interacting:
        detached = substitute(interacting, {value: value.type()})
        refuse_free_parameters([*detached, *rv.owner.inputs[2:]], model)


def scene_program(
    model: Any,
    rv: Variable,
    layout: PointLayout,
    differentiate: bool,
    births: Births | None,
    jumps: Sequence[Jump],
) -> Program:
    prior = rv.owner.op.law
    value = model.rvs_to_values[rv]
    others = [variable for variable in (*model.basic_RVs, *model.potentials) if variable is not rv]
    parameters = model.replace_rvs_by_values(rv.owner.op.dist_params(rv.owner))
    interaction = prior.log_interaction(prior.layout.objects(value), parameters)
    merged = _merged([*parameters, interaction, *model.logp(others, sum=False)])
    parameters, factors = merged[: len(parameters)], merged[len(parameters) :]
    of_count, of_marks, _ = prior.divide(parameters)

    chart = Chart(prior.marks, of_marks)
    terms = sort_terms(factors, value, allow_field=chart.dimension <= SMALL_DIMENSION)
    _refuse_unknown_normaliser(model, rv, terms, factors[len(factors) - len(model.potentials) :])
    pieces, has_gradient = _with_gradient_if_possible(
        lambda wanted: ScenePieces(chart, terms, wanted).all(), differentiate and chart.free > 0
    )
    if births is not None:
        pieces["guide"] = ScenePieces(chart, terms, False).guide(births)
    directions = [direction for jump in jumps for direction in jump.directions]
    pieces |= {f"jump {index}": jump_piece(*direction, chart, model) for index, direction in enumerate(directions)}

    counts = pt.constant(np.arange(prior.capacity + 2))
    table = count_log_probabilities(prior.count, counts, of_count)
    for term in terms.of_count:
        table += vectorize_graph(term, dict.fromkeys(terms.counts, counts))
    program = Program(
        name=value.name,
        offset=layout.slices[value.name].start,
        dimension=chart.dimension,
        free=chart.free,
        width=prior.layout.width,
        pieces=pieces,
        has_gradient=has_gradient,
        constant=pt.add(pt.zeros(()), *terms.constant),
        count_table=table.astype("float64"),
        prior=prior,
        chart=chart,
        field_shape=_field_shape(terms),
        births=births,
        directions=directions,
    )
    program.hoist(layout)
    return program


def _field_shape(terms: Terms) -> list[Variable]:
    if terms.total is None:
        return []
    node = terms.total.owner
    formula = node.op.meaning.formula
    axes = node.op.meaning.axes
    if axes:
        return [axis.shape[0] for axis in node.inputs[2 : 2 + axes]]
    marks = [pt.zeros(mark.type.shape, dtype=mark.dtype) for mark in formula.arguments]
    return list(formula(marks, node.inputs[2:])[0].shape)


def _log_jacobian(model: Any) -> Variable:
    transformed = [(rv, model.rvs_to_transforms[rv]) for rv in model.free_RVs if model.rvs_to_transforms[rv]]
    terms = [transform.log_jac_det(model.rvs_to_values[rv], *rv.owner.inputs).sum() for rv, transform in transformed]
    return model.replace_rvs_by_values([pt.add(pt.zeros(()), *terms)])[0]


def variables_program(model: Any, values: Sequence[Variable], layout: PointLayout, differentiate: bool) -> Program:
    """Ordinary variables, which must be adjacent in `layout`, as one object that neither is born nor dies."""
    offset = layout.slices[values[0].name].start
    stop = layout.slices[values[-1].name].stop
    coordinates = pt.tensor("coordinates", shape=(stop - offset,), dtype="float64")
    free = [layout.read(value, coordinates, offset) for value in values]
    both = _merged([model.logp(jacobian=False), _log_jacobian(model)])
    density, jacobian = substitute(both, dict(zip(values, free, strict=True)))
    zero = pt.zeros(())
    box = [0.0] * 4
    single, has_gradient = _with_gradient_if_possible(
        lambda wanted: own_facts(coordinates, [coordinates], (jacobian, jacobian, density), box, [coordinates], wanted),
        differentiate,
    )
    size = stop - offset
    name = ", ".join(value.name for value in values)
    program = Program(name, offset, size, size, size, {"single": single}, has_gradient, zero, pt.zeros(3))
    program.hoist(layout)
    return program
