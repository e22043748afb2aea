"""Whether copies of a whole chain may be heated, and exchanged."""

from collections.abc import Collection

import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pmjump.distributions.scene.scene import free_scenes


def obstacle_to_tempering(model: pm.Model, owned: Collection[Variable]) -> str | None:
    """A sentence that says why not, if there is a reason."""
    scenes = free_scenes(model)
    if others := [value.name for value in model.value_vars if value not in owned]:
        return f"another step method moves {others}, and would leave the heated copies behind."
    if not scenes:
        return "the model has no scene."
    for rv in model.free_RVs:
        if isinstance(rv.owner.op, pm.Flat | pm.HalfFlat):
            return f"{rv.name!r} has an improper prior, which is all that is left when the data are heated."
        if not set(scenes).isdisjoint(ancestors(rv.owner.inputs)):
            return f"the prior of {rv.name!r} depends on a scene."
    if len(scenes) > 1 and any(scene.prior.interaction or scene.prior.count_position is not None for scene in scenes):
        return "the objects of one of several scenes are not independent under its prior."
    return None
