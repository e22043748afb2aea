"""Checking that a user's jump and its reverse undo each other."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray

from pmjump.distributions.scene.interpreted import InterpretedFunction
from pmjump.distributions.scene.jumps import Direction, Jump
from pmjump.distributions.scene.marks import Marks
from pmjump.distributions.scene.scene import SceneVariable
from pmjump.ops.graphs import evaluate
from pmjump.steppers.jump_diffusion.compile.jumps import apply_direction

_TRIALS = 200


def check_jump(jump: Jump, scene: SceneVariable, *, model: pm.Model | None = None, seed: int = 0) -> None:
    """Raise ValueError unless each direction of `jump` undoes the other, on objects from the prior of `scene`.

    Trials whose result the sampler would reject outright, for having no density, are passed over.
    """
    model = pm.modelcontext(model)
    prior = scene.prior
    point = model.initial_point()
    parameters = prior.divide(model.replace_rvs_by_values(scene.parameters)).of_marks
    values = [point[variable.name] for variable in model.value_vars]
    rng = np.random.default_rng(seed)
    parameters = InterpretedFunction(model.value_vars, parameters)(rng, *values)
    was_possible = False
    for label, (there, back) in zip(("forward", "backward"), jump.directions, strict=True):
        round_trip = _round_trip(there, back, prior.marks, parameters, model)
        outside = evaluate(there.auxiliary.outside)
        for _ in range(_TRIALS):
            rows = prior.marks.draw_rows(rng, there.takes, parameters).ravel()
            draws = there.auxiliary.draw(rng, 1, outside)
            start = np.concatenate([rows, there.layout.join(draws)[0] if draws else []])
            with np.errstate(all="ignore"):
                log_density, end = round_trip(rng, start, *values)
            was_possible |= bool(log_density > -np.inf)
            if log_density > -np.inf and not np.allclose(end, start, rtol=1e-6, atol=1e-9):
                raise ValueError(
                    f"The jump is not reversible: from marks and auxiliary values {start}, its {label} map and "
                    f"then the reverse lead to {end}. Objects must come back in the order in which they went in."
                )
    if not was_possible:
        raise ValueError(f"In {_TRIALS} trials each way, the jump never gave marks and draws with any density.")


def _round_trip(
    there: Direction, back: Direction, marks: Marks, parameters: list[NDArray], model: pm.Model
) -> InterpretedFunction:
    start = pt.dvector("start")
    layout = marks.layout
    objects = [layout.split(start[index * layout.width :]) for index in range(there.takes)]
    made, undo, log_jacobian = apply_direction(
        there, back, layout, objects, there.layout.split(start[there.takes * layout.width :])
    )
    restored, draws, _ = apply_direction(back, there, layout, made, undo)
    constants = [pt.constant(value) for value in parameters]
    log_density = back.log_density(undo) + sum(marks.log_density(new, constants) for new in made)
    if log_jacobian is not None:
        log_density += log_jacobian
    end = pt.concatenate([pt.zeros(0), *(value.ravel() for values in (*restored, draws) for value in values.values())])
    return InterpretedFunction([start, *model.value_vars], model.replace_rvs_by_values([log_density, end]))
