"""From a PyMC model to the program of one scene, or of its ordinary variables."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Apply
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph

from pmjump.distributions.scene.batch import BatchPrior
from pmjump.distributions.scene.normaliser import refuse_free_pair_potentials, refuse_free_parameters
from pmjump.distributions.scene.scene import SceneVariable
from pmjump.ops.black_boxes import holds_black_box
from pmjump.ops.graphs import substitute
from pmjump.ops.linking import GraphFunction
from pmjump.steppers.jump_diffusion.compile.coordinates import SMALL_DIMENSION, Coordinates
from pmjump.steppers.jump_diffusion.compile.functions import NO_GRADIENT, DensityFunctions, cache_function, float_vector
from pmjump.steppers.jump_diffusion.compile.point import Point, PointLayout
from pmjump.steppers.jump_diffusion.compile.program import Program, SignalShape
from pmjump.steppers.jump_diffusion.compile.proposals import Proposals
from pmjump.steppers.jump_diffusion.compile.signal import (
    flat_span,
    likelihood_function,
    signal_functions,
    signal_shape,
    window_axes,
)
from pmjump.steppers.jump_diffusion.compile.structure.cell_levels import LinearLookup, find_cell_levels
from pmjump.steppers.jump_diffusion.compile.structure.factors import Factors, merged
from pmjump.steppers.jump_diffusion.compile.structure.joined_sums import joined_functions, joined_shape
from pmjump.steppers.jump_diffusion.compile.structure.linear_marks import find_linear_marks
from pmjump.steppers.jump_diffusion.compile.structure.tile_levels import find_tile_levels
from pmjump.steppers.jump_diffusion.compile.terms import Terms, aligned_lengths, sort_terms
from pmjump.steppers.jump_diffusion.loop.codes import LOOKUP, POINTWISE

type Functions = dict[str, GraphFunction]


def _with_gradient_if_possible(build: Callable[[bool], Functions], wanted: bool) -> tuple[Functions, bool]:
    if wanted:
        try:
            return build(True), True
        except NO_GRADIENT:
            pass
    return build(False), False


class SceneModel:
    """One scene's part of a model, and the structure that was found in it.

    With `collapse`, what is conjugate is integrated out. That may include some of the `owned` ordinary variables.
    """

    def __init__(
        self,
        model: pm.Model,
        scene: SceneVariable,
        point: Point,
        proposals: Proposals,
        collapse: bool,
        owned: Collection[Variable],
    ) -> None:
        self.model = model
        self.prior = scene.prior
        self.proposals = proposals
        self.factors = Factors.of(model, scene, owned)
        self.of_count, self.of_marks, _ = self.prior.divide(self.factors.parameters)
        self.linear = None
        self.cells = None
        self.tiles = None
        # A jump of the user's, or of a template, reads and sets every mark.
        if collapse and not proposals.jumps and proposals.split_merge is None:
            guided = proposals.births.names if proposals.births else []
            self.linear = find_linear_marks(self.factors, self.prior.marks, self.prior.capacity, point, guided)
            if not guided and (found := LinearLookup.find(self.factors)):
                self.cells = find_cell_levels(found, self.factors, self.prior.marks, self.of_marks, model.value_vars)
                self.tiles = None if self.cells else find_tile_levels(found, self.prior.marks, self.of_marks)
        self.collapsed = self.linear or self.cells or self.tiles
        integrated = beside.integrated_marks if (beside := self.linear or self.tiles) else []
        self.coordinates = Coordinates(self.prior.marks, self.of_marks, integrated)
        if self.coordinates.has_atoms and (proposals.jumps or proposals.split_merge or proposals.births):
            raise ValueError("A mark with mass on single values goes only with the built-in births and jumps.")
        refuse_free_pair_potentials(model, scene)
        # Pair terms outside any distribution's mean are part of the prior, whose normaliser they make unknown.
        if pair_terms := [factor * node.out for factor, node in self.terms.pairs if not self._is_of_prior(node)]:
            refuse_free_parameters([*pair_terms, *scene.parameters], model, scene)

    def _is_of_prior(self, node: Apply) -> bool:
        return node.op.meaning.formula in self.prior.pair_formulas

    @cached_property
    def terms(self) -> Terms:
        if self.collapsed:
            return self.collapsed.terms
        allow_signal = self.coordinates.dimension <= SMALL_DIMENSION
        return sort_terms(self.factors.likelihood(), self.factors.value, allow_signal)

    @property
    def integrated_variables(self) -> list[Variable]:
        """The values that the scene's moves draw."""
        return [variable.stored for variable in self.collapsed.variables.values()] if self.collapsed else []

    def program(self, layout: PointLayout, differentiate: bool) -> Program:
        terms = self.terms
        lookup = terms.lookup
        # A step in the density has no gradient.
        is_smooth = self.coordinates.continuous > 0 and not (self.cells or self.tiles or lookup)
        functions, has_gradient = _with_gradient_if_possible(self._functions, differentiate and is_smooth)
        signal, cells = self.cells.shapes(layout) if self.cells else (self._signal_shape(layout), None)
        return Program(
            name=self.factors.value.name,
            layout=layout,
            span=layout.slices[self.factors.value.name],
            functions=functions | self.proposals.functions(self.coordinates, self.model),
            has_gradient=has_gradient,
            constants=self._constants(),
            prior=self.prior,
            coordinates=self.coordinates,
            proposals=self.proposals,
            signal=signal,
            cells=cells,
            pair_window_axes=min((node.op.meaning.axes for _, node in terms.pairs), default=0),
            needs_an_object=cells.is_nearest if cells else bool(self.tiles or (lookup and lookup.default is None)),
        )

    def _constants(self) -> list[Variable]:
        terms = self.terms
        # The loop asks about one count more than there are slots for, to tell whether the chain needs it.
        counts = pt.constant(np.arange(self.prior.capacity + 2))
        of_count = [vectorize_graph(term, dict.fromkeys(terms.counts, counts)) for term in terms.of_count]
        return [
            self.factors.other_priors(without=self.collapsed.variables if self.collapsed else ()),
            pt.add(pt.zeros(()), *terms.constant),
            self.prior.log_count_prior(counts, self.of_count).astype("float64"),
            pt.add(pt.zeros(counts.data.shape), *of_count),
            *([self.prior.log_scene_weights(self.of_count)] if isinstance(self.prior, BatchPrior) else []),
        ]

    def _functions(self, differentiate: bool) -> Functions:
        if self.cells:
            return {"shared": self.cells.function()}
        terms = self.terms
        functions = DensityFunctions(
            self.coordinates, terms, differentiate, holds_black_box(self.factors.likelihood())
        ).all()
        if self.linear:
            return functions | self.linear.functions(self.coordinates, differentiate)
        if self.tiles:
            return functions | self.tiles.functions(self.coordinates)
        if terms.lookup:
            return functions | self._lookup_functions()
        if terms.sums:
            return functions | joined_functions(self.coordinates, terms, differentiate)
        return functions | ({} if terms.signal is None else signal_functions(self.coordinates, terms, differentiate))

    def _lookup_functions(self) -> Functions:
        lookup = self.terms.lookup
        assert lookup is not None
        vector = float_vector("coordinates", self.coordinates.dimension)
        distances, value = substitute([lookup.distances, lookup.value], {lookup.row: self.coordinates.row_at(vector)})
        functions = {
            "term": GraphFunction([vector], [*flat_span(distances.shape[0]), distances, value]),
            "likelihood": likelihood_function(self.terms.pointwise, self.terms.signal, True, False),
        }
        return functions | ({} if lookup.default is None else {"shared": GraphFunction([], [lookup.default])})

    def _signal_shape(self, layout: PointLayout) -> SignalShape:
        terms = self.terms
        if self.linear:
            return self.linear.shape(layout)
        if self.tiles:
            return self.tiles.shape()
        if terms.sums:
            return joined_shape(terms)
        if terms.signal is None:
            return SignalShape()
        if terms.lookup:
            row = terms.lookup.row
            lengths = substitute([terms.lookup.distances.shape[0]], {row: pt.zeros(row.type.shape)})
        else:
            lengths = signal_shape(terms.signal)
        aligned = [(lengths[axis], length) for axis, length in aligned_lengths(terms.pointwise, terms.signal)]
        if terms.lookup:
            return SignalShape(LOOKUP, lengths, aligned)
        return SignalShape(POINTWISE, lengths, aligned, window_axes(terms.signal))


def _log_jacobian(model: pm.Model) -> Variable:
    transformed = [(rv, model.rvs_to_transforms[rv]) for rv in model.free_RVs if model.rvs_to_transforms[rv]]
    terms = [transform.log_jac_det(model.rvs_to_values[rv], *rv.owner.inputs).sum() for rv, transform in transformed]
    return model.replace_rvs_by_values([pt.add(pt.zeros(()), *terms)])[0]


def variables_program(model: pm.Model, values: Sequence[Variable], layout: PointLayout, differentiate: bool) -> Program:
    """Of ordinary variables, which must be adjacent in `layout`."""
    span = slice(layout.slices[values[0].name].start, layout.slices[values[-1].name].stop)
    vector = float_vector("coordinates", span.stop - span.start)
    factors = model.logp([*model.free_RVs, *model.observed_RVs, *model.potentials], jacobian=False, sum=False)
    parts = (factors[: len(model.free_RVs)], factors[len(model.free_RVs) :])
    totals = [pt.add(pt.zeros(()), *(factor.sum() for factor in part)) for part in parts]
    read = {value: layout.read(value, vector, span.start) for value in values}
    log_prior, log_likelihood, log_jacobian = substitute(merged([*totals, _log_jacobian(model)]), read)

    def density_functions(with_gradient: bool) -> Functions:
        single = cache_function(
            vector,
            [vector],
            log_prior=log_prior + log_jacobian,
            log_jacobian=log_jacobian,
            log_likelihood=log_likelihood,
            window=[],
            marks=[vector],
            differentiate=with_gradient,
        )
        return {"single": single}

    functions, has_gradient = _with_gradient_if_possible(density_functions, differentiate)
    return Program(
        name=", ".join(value.name for value in values),
        layout=layout,
        span=span,
        functions=functions,
        has_gradient=has_gradient,
        constants=[pt.zeros(()), pt.zeros(()), pt.zeros(3), pt.zeros(3)],
    )
