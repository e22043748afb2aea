"""Free variables in a prior with pair terms, whose normaliser is unknown. Only the exchange algorithm may move them."""

import inspect
from collections.abc import Iterator, Sequence
from types import FrameType

import pymc as pm
import pytensor.tensor as pt
from pymc.step_methods.compound import BlockedStep
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pmjump.distributions.scene.guard import NotMovedByPyMC
from pmjump.distributions.scene.markers import Marker, PairSum

_ONLY_EXCHANGE = (
    "The objects interact, so their prior has an unknown normaliser that depends on free variables, and ignoring it "
    "gives wrong answers. Use pm.sample() and leave those variables to pj.Exchange."
)


def free_parameters(parameters: Sequence[Variable], model: pm.Model, scene: Variable) -> list[Variable]:
    """`parameters` are graphs of the model's random variables or of their values, and may read the `scene`."""
    others = [one for rv in model.basic_RVs for one in (rv, model.rvs_to_values[rv])]
    upstream = set(ancestors(parameters, blockers=others))
    return [rv for rv in model.free_RVs if rv is not scene and {rv, model.rvs_to_values[rv]} & upstream]


def refuse_free_parameters(parameters: Sequence[Variable], model: pm.Model, scene: Variable) -> None:
    if free := [rv.name for rv in free_parameters(parameters, model, scene)]:
        raise ValueError(
            f"The objects interact, so their prior has an unknown normaliser that depends on {free}, and "
            "ignoring it gives wrong answers. Give the pair terms to pj.Scene as interaction=, or fix those parameters."
        )


def unnormalised_guard(model: pm.Model, scene: Variable, parameters: Sequence[Variable]) -> Variable:
    """Zero, as a term of the log density of a scene with an interaction.

    If its prior has free variables, the density is given only to step methods, and none of PyMC's may move them.
    """
    if not (free := free_parameters(scene.owner.op.dist_params(scene.owner), model, scene)):
        return pt.zeros(())
    if unfit := [
        rv.name for rv in free if type(rv.owner.op) is type(scene.owner.op) or not rv.dtype.startswith("float")
    ]:
        raise ValueError(
            f"The objects interact, so their prior has an unknown normaliser that depends on {unfit}. Only continuous "
            "variables can be inferred there, so fix those at known values."
        )
    if not any(map(_is_sampling, _frames())):
        raise ValueError(_ONLY_EXCHANGE)
    return NotMovedByPyMC(_ONLY_EXCHANGE)(pt.add(*(parameter.sum() for parameter in parameters)))


def _is_sampling(frame: FrameType) -> bool:
    asks = frame.f_code.co_name in ("assign_step_methods", "point_logps")
    return asks or (frame.f_code.co_name == "__init__" and isinstance(frame.f_locals.get("self"), BlockedStep))


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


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
    for frame in _frames():
        if frame.f_code.co_name == "logp" and isinstance(model := frame.f_locals.get("self"), pm.Model):
            return model
    return None
