"""From a PyMC model to the program of one scene, or of its ordinary variables."""

from collections.abc import Callable, Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import FunctionGraph
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.rewriting.basic import MergeOptimizer

from pmjump.distributions.scene.capacity import count_log_probabilities
from pmjump.distributions.scene.normaliser import refuse_free_pair_potentials, refuse_free_parameters
from pmjump.distributions.scene.scene import SceneVariable
from pmjump.ops.graphs import substitute
from pmjump.ops.linking import GraphFunction
from pmjump.steppers.jump_diffusion.compile.coordinates import SMALL_DIMENSION, Coordinates
from pmjump.steppers.jump_diffusion.compile.functions import NO_GRADIENT, DensityFunctions, cache_function, float_vector
from pmjump.steppers.jump_diffusion.compile.point import PointLayout
from pmjump.steppers.jump_diffusion.compile.program import Program, SignalShape
from pmjump.steppers.jump_diffusion.compile.proposals import Proposals
from pmjump.steppers.jump_diffusion.compile.signal import signal_functions, signal_shape, window_axes
from pmjump.steppers.jump_diffusion.compile.terms import Terms, aligned_lengths, sort_terms


def _merged(outputs: Sequence[Variable]) -> list[Variable]:
    """The same graphs, in which equal subgraphs are one."""
    fgraph = FunctionGraph(outputs=list(outputs), clone=True, copy_inputs=False, copy_orphans=False)
    MergeOptimizer().rewrite(fgraph)
    return list(fgraph.outputs)


def _with_gradient_if_possible(
    build: Callable[[bool], dict[str, GraphFunction]], wanted: bool
) -> tuple[dict[str, GraphFunction], bool]:
    if wanted:
        try:
            return build(True), True
        except NO_GRADIENT:
            pass
    return build(False), False


def _refuse_unknown_normaliser(model: pm.Model, scene: SceneVariable, terms: Terms) -> None:
    """Pair terms outside any distribution's mean are part of the prior, whose normaliser they make unknown."""
    refuse_free_pair_potentials(model, scene)
    if pair_terms := [factor * node.out for factor, node in terms.pairs]:
        refuse_free_parameters([*pair_terms, *scene.parameters], model, scene)


def _signal_shape(terms: Terms) -> SignalShape:
    if terms.signal is None:
        return SignalShape()
    return SignalShape(
        signal_shape(terms.signal), aligned_lengths(terms.pointwise, terms.signal), window_axes(terms.signal)
    )


def scene_program(
    model: pm.Model, scene: SceneVariable, layout: PointLayout, differentiate: bool, proposals: Proposals
) -> Program:
    prior = scene.prior
    value = model.rvs_to_values[scene]
    others = [variable for variable in (*model.basic_RVs, *model.potentials) if variable is not scene]
    parameters = model.replace_rvs_by_values(scene.parameters)
    interaction = prior.log_interaction(prior.layout.objects(value), parameters)
    merged = _merged([*parameters, interaction, *model.logp(others, sum=False)])
    of_count, of_marks, _ = prior.divide(merged[: len(parameters)])
    coordinates = Coordinates(prior.marks, of_marks)
    terms = sort_terms(merged[len(parameters) :], value, allow_signal=coordinates.dimension <= SMALL_DIMENSION)
    _refuse_unknown_normaliser(model, scene, terms)

    def density_functions(with_gradient: bool) -> dict[str, GraphFunction]:
        return DensityFunctions(coordinates, terms, with_gradient).all() | signal_functions(
            coordinates, terms, with_gradient
        )

    functions, has_gradient = _with_gradient_if_possible(
        density_functions, differentiate and coordinates.continuous > 0
    )
    # The loop asks about one count more than there are slots for, to tell whether the chain needs it.
    counts = pt.constant(np.arange(prior.capacity + 2))
    table = count_log_probabilities(prior.count, counts, of_count)
    for term in terms.of_count:
        table += vectorize_graph(term, dict.fromkeys(terms.counts, counts))
    return Program(
        name=value.name,
        layout=layout,
        span=layout.slices[value.name],
        functions=functions | proposals.functions(coordinates, model),
        has_gradient=has_gradient,
        constant=pt.add(pt.zeros(()), *terms.constant),
        count_table=table.astype("float64"),
        prior=prior,
        coordinates=coordinates,
        proposals=proposals,
        signal=_signal_shape(terms),
        pair_window_axes=min((node.op.meaning.axes for _, node in terms.pairs), default=0),
    )


def _log_jacobian(model: pm.Model) -> Variable:
    transformed = [(rv, model.rvs_to_transforms[rv]) for rv in model.free_RVs if model.rvs_to_transforms[rv]]
    terms = [transform.log_jac_det(model.rvs_to_values[rv], *rv.owner.inputs).sum() for rv, transform in transformed]
    return model.replace_rvs_by_values([pt.add(pt.zeros(()), *terms)])[0]


def variables_program(model: pm.Model, values: Sequence[Variable], layout: PointLayout, differentiate: bool) -> Program:
    """Of ordinary variables, which must be adjacent in `layout`."""
    span = slice(layout.slices[values[0].name].start, layout.slices[values[-1].name].stop)
    vector = float_vector("coordinates", span.stop - span.start)
    both = _merged([model.logp(jacobian=False), _log_jacobian(model)])
    log_density, log_jacobian = substitute(both, {value: layout.read(value, vector, span.start) for value in values})

    def density_functions(with_gradient: bool) -> dict[str, GraphFunction]:
        single = cache_function(
            vector,
            [vector],
            log_prior=log_jacobian,
            log_jacobian=log_jacobian,
            log_likelihood=log_density,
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
        constant=pt.zeros(()),
        count_table=pt.zeros(3),
    )
