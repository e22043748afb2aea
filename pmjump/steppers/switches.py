"""A scene rewritten as PyMC users do without pmjump: a fixed number of slots, each with a switch."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pmjump.distributions.scene.layout import HEADER_SIZE
from pmjump.distributions.scene.scene import SceneVariable
from pmjump.ops.graphs import substitute

_MOST_SLOTS = 200


def obstacle(model: pm.Model, scene: SceneVariable, scenes: int, slots: int) -> str | None:
    """Why the model has no plain form with switches, if it has none."""
    prior = scene.prior
    formula = prior.marks.formula
    of_marks = prior.divide(scene.parameters).of_marks
    if scenes > 1:
        return "the model has several scenes"
    if slots > _MOST_SLOTS:
        return f"it would need more than {_MOST_SLOTS} slots"
    if set(formula.arguments) & set(ancestors(formula.outputs)) or set(model.free_RVs) & set(ancestors(of_marks)):
        return "the marks' priors depend on other variables"
    return None


def switched_model(model: pm.Model, scene: SceneVariable, slots: int) -> tuple[pm.Model, Variable]:
    """The same posterior, and its switches. A slot that is off keeps drawing its marks from their prior."""
    prior = scene.prior
    name = scene.name
    point = model.initial_point()
    parameters = model.replace_rvs_by_values(scene.parameters)
    of_count, of_marks, _ = prior.divide(parameters)
    start = prior.layout.unpack(point[name])[:slots]
    rng = np.random.default_rng(0)
    rows = np.vstack([start, prior.marks.draw_rows(rng, slots - len(start), [x.eval() for x in of_marks])])
    priors = substitute(prior.marks.formula.outputs, dict(zip(prior.marks.formula.captured, of_marks, strict=True)))
    with pm.Model(model=None, coords={"slot": range(slots)}) as switched:
        on = pm.Bernoulli("switches", 0.5, shape=slots, initval=np.arange(slots) < len(start))
        marks = [
            switched.register_rv(change_dist_size(rv, slots, expand=True), f"slot {mark}", initval=first)
            for rv, (mark, first) in zip(priors, prior.layout.split(rows).items(), strict=True)
        ]
        padded = pt.where(on[:, None], pt.concatenate([mark.reshape((slots, -1)) for mark in marks], axis=1), np.nan)
        value = pt.concatenate([pt.zeros(HEADER_SIZE), padded.ravel()])
        free = {v: _flat(v, point[v.name]) for v in model.value_vars if v.name != name}
        count = pm.Deterministic(f"{name}_count", on.sum())
        arrangements = pt.gammaln(slots + 1.0) - pt.gammaln(count + 1.0) - pt.gammaln(slots - count + 1.0)
        others = [variable for variable in (*model.basic_RVs, *model.potentials) if variable is not scene]
        density = prior.log_count_prior(count, of_count) - arrangements
        density += prior.log_joint_terms(prior.layout.objects(value), parameters) + (
            model.logp(others) if others else 0
        )
        pm.Potential("density", substitute([density], free | {model.rvs_to_values[scene]: value})[0])
        for column in prior.layout.columns:
            pm.Deterministic(
                f"{name}_{column.name}", column.entries(padded), dims=("slot", *[None] * len(column.shape))
            )
    return switched, on


def _flat(value: Variable, start: np.ndarray) -> Variable:
    name = f"free {value.name.rstrip('_')}"
    if value.dtype.startswith("float"):
        return pm.Flat(name, shape=start.shape, initval=start)
    return pm.DiscreteUniform(name, -(2**40), 2**40, shape=start.shape, initval=start).astype(value.dtype)
