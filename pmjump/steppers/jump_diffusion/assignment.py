"""Which ordinary variables `pm.sample` gives to the compiled loop, since NUTS would cost more than the scene."""

import inspect
from types import FrameType

import pymc as pm
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import Competence
from pytensor.graph.basic import Variable

from pmjump.distributions.scene.scene import free_scenes
from pmjump.ops.graphs import evaluate

# Beyond so many numbers, NUTS earns its overhead.
_MOST_NUMBERS = 10


def assigning_frame() -> FrameType | None:
    """PyMC shows a step method one variable and nothing else, so the rest is read from the call that is asking."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "assign_step_methods":
        frame = frame.f_back
    return frame


def is_better_in_the_loop(rv: Variable) -> bool:
    """The user's own choice of steps, or options for one of PyMC's, leave the variables to PyMC."""
    frame = assigning_frame()
    if frame is None or frame.f_back is None or frame.f_locals.get("step") is not None:
        return False
    model = frame.f_locals["model"]
    scenes = free_scenes(model)
    others = [method for method in STEP_METHODS if method.name != "jump"]
    if not scenes or any(method.name in frame.f_back.f_locals.get("kwargs", {}) for method in others):
        return False
    ordinary = [
        one
        for one in model.free_RVs
        if one not in scenes
        and one.dtype.startswith("float")
        and all(method._competence(one, True) < [Competence.IDEAL] for method in others)
    ]
    if rv not in ordinary:
        return False
    sizes = pm.pytensorf.constant_fold([one.size for one in ordinary], raise_not_constant=False)
    known = [size for size in sizes if not isinstance(size, Variable)]
    return sum(known) + sum(evaluate([size for size in sizes if isinstance(size, Variable)])) <= _MOST_NUMBERS
