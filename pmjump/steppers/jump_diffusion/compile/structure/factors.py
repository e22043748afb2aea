"""A model's log density, factor by factor, as one scene sees it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import FunctionGraph
from pytensor.graph.basic import Variable
from pytensor.graph.rewriting.basic import MergeOptimizer
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.basic import NormalRV, UniformRV

from pmjump.distributions.scene.scene import SceneVariable
from pmjump.ops.graphs import dependents


def merged(outputs: Sequence[Variable]) -> list[Variable]:
    """The same graphs, in which equal subgraphs are one."""
    fgraph = FunctionGraph(outputs=list(outputs), clone=True, copy_inputs=False, copy_orphans=False)
    MergeOptimizer().rewrite(fgraph)
    return list(fgraph.outputs)


class NormalData(NamedTuple):
    observed: Variable
    mean: Variable
    deviation: Variable

    def log_normaliser(self) -> Variable:
        return -(pt.log(self.deviation) + pt.full_like(self.observed, 0.5 * np.log(2 * np.pi), "float64")).sum()


class SimpleVariable(NamedTuple):
    """A free variable that is normal or uniform: what PyMC stores, what the model reads, and its two parameters."""

    stored: Variable
    read: Variable
    is_normal: bool
    parameters: Sequence[Variable]


@dataclass(frozen=True)
class Factors:
    """All are graphs of the model's values, keyed by its random variables and potentials."""

    value: Variable
    parameters: Sequence[Variable]
    interaction: Variable
    log_densities: Mapping[Variable, Variable]
    free: Collection[Variable]
    normal_data: Mapping[Variable, NormalData]
    # Of those that the step may draw together with the scene.
    simple_variables: Mapping[Variable, SimpleVariable]

    @classmethod
    def of(cls, model: pm.Model, scene: SceneVariable, owned: Collection[Variable]) -> "Factors":
        value = model.rvs_to_values[scene]
        others = [variable for variable in (*model.basic_RVs, *model.potentials) if variable is not scene]
        normal = [rv for rv in model.observed_RVs if type(rv.owner.op) is NormalRV]
        simple = [rv for rv in model.free_RVs if model.rvs_to_values[rv] in owned and _is_simple(rv, model)]
        of_rvs = [one for rv in (*normal, *simple) for one in (rv, *rv.owner.op.dist_params(rv.owner))]
        read = model.replace_rvs_by_values([*scene.parameters, *of_rvs])
        interaction = scene.prior.log_joint_terms(scene.layout.objects(value), read[: len(scene.parameters)])
        graphs = iter(merged([*read, interaction, *model.logp(others, sum=False)]))
        parameters = list(islice(graphs, len(scene.parameters)))
        normal_data = {rv: NormalData(*islice(graphs, 3)) for rv in normal}
        simple_variables = {
            rv: SimpleVariable(
                model.rvs_to_values[rv], next(graphs), type(rv.owner.op) is NormalRV, [*islice(graphs, 2)]
            )
            for rv in simple
        }
        interaction = next(graphs)
        log_densities = dict(zip(others, graphs, strict=True))
        return cls(value, parameters, interaction, log_densities, model.free_RVs, normal_data, simple_variables)

    @cached_property
    def varying(self) -> set[Variable]:
        """All that depends on the scene."""
        of_data = [one for data in self.normal_data.values() for one in data]
        of_variables = [one for variable in self.simple_variables.values() for one in variable.parameters]
        return dependents([*self.log_densities.values(), *of_data, *of_variables], [self.value])

    @property
    def data_on_scene(self) -> dict[Variable, NormalData]:
        """The normal data whose mean alone depends on the scene."""
        varying = self.varying
        return {
            rv: data for rv, data in self.normal_data.items() if data.mean in varying and data.deviation not in varying
        }

    def likelihood(self, without: Collection[Variable] = ()) -> list[Variable]:
        """All that tempering heats: what is not the prior of the scene, or of a variable that it does not touch."""
        heated = [
            factor
            for key, factor in self.log_densities.items()
            if key not in without and (key not in self.free or factor in self.varying)
        ]
        return [self.interaction, *heated]

    def other_priors(self, without: Collection[Variable] = ()) -> Variable:
        priors = [
            factor.sum()
            for key, factor in self.log_densities.items()
            if key not in without and key in self.free and factor not in self.varying
        ]
        return pt.add(pt.zeros(()), *priors)

    def is_read_only_by_means(self, rv: Variable, data: Collection[Variable]) -> bool:
        """Of a simple variable whose prior does not depend on the scene, and the means of these normal data."""
        variable = self.simple_variables[rv]
        elsewhere = [factor for key, factor in self.log_densities.items() if key is not rv and key not in data]
        elsewhere += [*self.parameters, *(self.normal_data[key].deviation for key in data)]
        return variable.stored not in ancestors(elsewhere) and self.varying.isdisjoint(variable.parameters)


def _is_simple(rv: Variable, model: pm.Model) -> bool:
    transform = model.rvs_to_transforms[rv]
    if type(rv.owner.op) is UniformRV:
        return (
            type(transform) is pm.distributions.transforms.Interval
            and transform.args_fn.__module__ == pm.Uniform.__module__
        )
    return type(rv.owner.op) is NormalRV and transform is None
