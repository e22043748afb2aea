"""A model's log density and gradient, compiled once and read at any scale."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.pytensorf import compile as compile_model_graph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors

from pmjump.distributions.deformations.groups import action_of
from pmjump.distributions.deformations.kernels.scale import Scale
from pmjump.ops.graphs import INTERPRETED, dependents, frontier, substitute
from pmjump.steppers.backends import assigned, uses_jax

type Point = dict[str, NDArray]


def leading(shape: Sequence[int]) -> tuple[Any, ...]:
    """The index of the modes that a coarser scale keeps."""
    return (*map(slice, shape), ...)


def resized(modes: NDArray, shape: Sequence[int]) -> NDArray:
    """A copy, cut or padded with zeros."""
    result = np.zeros(shape)
    shared = leading(np.minimum(shape, np.shape(modes)).tolist())
    result[shared] = np.asarray(modes)[shared]
    return result


class ScaledFunction:
    """`outputs` as a function of `variables`. What does not depend on those is worked out once, by `at`."""

    def __init__(
        self, variables: Sequence[Any], outputs: Sequence[Any], others: Sequence[Any] = (), mode: Any = None
    ) -> None:
        self.names = [v.name for v in variables]
        self.other_names = [v.name for v in others]
        fixed = frontier(outputs, dependents(outputs, variables))
        stand_ins = [variable.type() for variable in fixed]
        inner = substitute(outputs, dict(zip(fixed, stand_ins, strict=True)))
        borrowed = [pytensor.Out(output, borrow=True) for output in inner]
        options = {"on_unused_input": "ignore", "trust_input": True}
        self.function = compile_model_graph([*variables, *stand_ins], borrowed, mode=mode, **options)
        self.prepare = at_any_scale(others, fixed)

    def at(self, scale: float, point: Mapping[str, NDArray]) -> list[NDArray]:
        return [np.require(x, requirements=["C", "W"]) for x in self.prepare(scale, *map(point.get, self.other_names))]


def at_any_scale(inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
    """An interpreted function of the scale and `inputs`."""
    scale = pt.dscalar()
    markers = {v: scale for v in ancestors(outputs) if v.owner and isinstance(v.owner.op, Scale)}
    results = [pytensor.Out(output, borrow=True) for output in substitute(outputs, markers)]
    return pytensor.function([scale, *inputs], results, mode=INTERPRETED, on_unused_input="ignore")


class Target:
    """The continuous `variables` of a model, given its others."""

    def __init__(self, model: Any, variables: Sequence[Any], compile_kwargs: Any = None) -> None:
        self.xp: Any = np
        mode = (compile_kwargs or {}).get("mode")
        if uses_jax(compile_kwargs):
            self.xp = import_module("jax.numpy")
        others = [value for value in model.value_vars if value not in variables]
        # Each term comes with its own copy of the deformation.
        logp = rewrite_graph(model.logp(), include=["merge"])
        self.compiled = ScaledFunction(variables, [logp, *pt.grad(logp, variables)], others, mode)
        self.names = self.compiled.names
        self.all_names = [value.name for value in model.value_vars]
        rvs = {value.name: model.values_to_rvs[value] for value in variables}
        self.actions = {name: action for name, rv in rvs.items() if (action := action_of(rv))}
        priors = model.replace_rvs_by_values([rvs[name].owner.inputs[3] for name in self.actions])
        self.spreads = at_any_scale(model.value_vars, priors)
        parameters = model.replace_rvs_by_values([p for name in self.actions for p in rvs[name].owner.inputs[2:]])
        used = set(ancestors(parameters))
        self.hyperparameters = [v.name for v in variables if v in used and v.name not in self.actions]

    def scales(self) -> list[float]:
        return min((action.grid.scales() for action in self.actions.values()), key=len, default=[1.0])

    def prior_spreads(self, scale: float, point: Mapping[str, NDArray]) -> Point:
        """Each variable's prior standard deviations, in the shape that it has at this scale; 1 if it is no group."""
        groups = dict(zip(self.actions, self.spreads(scale, *map(point.get, self.all_names)), strict=True))
        return {name: groups[name] if name in groups else np.ones(np.shape(point[name])) for name in self.names}

    def stage(self, scale: float, point: Mapping[str, NDArray]) -> "Stage":
        fixed = [self.xp.asarray(array) for array in self.compiled.at(scale, point)]
        return Stage(self.compiled, fixed, self.prior_spreads(scale, point), self.xp)


@dataclass(frozen=True)
class Stage:
    """The target at one scale."""

    compiled: ScaledFunction
    fixed: list[NDArray]
    spreads: Point
    # NumPy, or JAX's counterpart, whose arrays stay on its device.
    xp: Any

    def values(self, point: Mapping[str, NDArray]) -> Point:
        return {name: resized(point[name], spread.shape) for name, spread in self.spreads.items()}

    def evaluate(self, values: Point) -> tuple[float, Point]:
        """The energy, which is minus the log density, and the gradients of the log density."""
        logp, *gradients = self.compiled.function(*values.values(), *self.fixed)
        return (-float(logp) if np.isfinite(float(logp)) else np.inf), dict(zip(values, gradients, strict=True))


class Subspace:
    """The leading modes of some variables, as one single-precision vector of steps from `values` in `units`."""

    def __init__(self, stage: Stage, values: Point, units: Point) -> None:
        self.stage = stage
        self.units = {name: stage.xp.asarray(unit) for name, unit in units.items()}
        self.origin = {name: stage.xp.array(values[name][leading(unit.shape)]) for name, unit in units.items()}
        self.values = {name: stage.xp.array(value) for name, value in values.items()}
        ends = np.cumsum([0, *(unit.size for unit in units.values())]).tolist()
        self.spans = dict(zip(units, map(slice, ends, ends[1:]), strict=True))
        self.size = ends[-1]

    def zeros(self) -> NDArray:
        return self.stage.xp.zeros(self.size, np.float32)

    def _place(self, steps: NDArray) -> Point:
        for name, unit in self.units.items():
            moved = steps[self.spans[name]].reshape(unit.shape) * unit
            moved += self.origin[name]
            self.values[name] = assigned(self.values[name], leading(unit.shape), moved)
        return self.values

    def on_host(self, steps: NDArray) -> Point:
        """Copies of the variables at `steps`."""
        return {name: np.array(value) for name, value in self._place(steps).items()}

    def __call__(self, steps: NDArray) -> tuple[float, NDArray]:
        """The energy, and its gradient with the sign changed."""
        energy, gradients = self.stage.evaluate(self._place(steps))
        forces = [(gradients[name][leading(unit.shape)] * unit).ravel() for name, unit in self.units.items()]
        return energy, self.stage.xp.concatenate(forces, dtype=np.float32)
