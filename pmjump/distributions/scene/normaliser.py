"""Refusing free variables in a prior with pair terms, whose normaliser is unknown."""

import inspect
from collections.abc import Sequence

import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pmjump.distributions.scene.markers import Marker, PairSum


def refuse_free_parameters(parameters: Sequence[Variable], model: pm.Model, scene: Variable | None = None) -> None:
    """`parameters` are graphs of the model's random variables or of their values, and may read the `scene`."""
    itself = [] if scene is None else [scene, model.rvs_to_values[scene]]
    upstream = set(ancestors(parameters, blockers=itself)) - set(itself)
    if free := [rv.name for rv in model.free_RVs if {rv, model.rvs_to_values[rv]} & upstream]:
        raise ValueError(
            f"The objects interact, so their prior has an unknown normaliser that depends on {free}, and "
            "ignoring it gives wrong answers. Fix those parameters at known values."
        )


def refuse_free_pair_potentials(model: pm.Model, scene: Variable) -> None:
    """A potential that sums over pairs is part of the scene's prior, whether the scene is latent or observed."""
    if potentials := [potential for potential in model.potentials if _sums_pairs(potential, scene, model)]:
        refuse_free_parameters([*potentials, *scene.owner.op.dist_params(scene.owner)], model, scene)


def _sums_pairs(potential: Variable, scene: Variable, model: pm.Model) -> bool:
    def upstream(variable: Variable) -> list[Variable]:
        return list(ancestors([variable], blockers=model.basic_RVs))

    markers = [variable.owner for variable in upstream(potential) if isinstance(variable.owner_op, Marker)]
    return any(isinstance(node.op.meaning, PairSum) and scene in upstream(Marker.objects(node)) for node in markers)


def asking_model() -> pm.Model | None:
    """The model whose log density is being derived.

    PyMC does not tell a distribution, and `pm.sample(model=...)` enters no context. An observed scene meets no step
    method of ours, so its own density is the only place where its model can be checked.
    """
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == "logp" and isinstance(model := frame.f_locals.get("self"), pm.Model):
            return model
        frame = frame.f_back
    return None
