"""A model's log density and gradient, compiled once and read at any scale."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.pytensorf import compile as compile_model_graph
from pytensor.compile import Function, SharedVariable
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.type import RandomType

from pmjump.distributions.deformations.groups import action_of, prior_of
from pmjump.distributions.deformations.kernels.scale import Scale
from pmjump.ops.graphs import INTERPRETED, dependents, frontier, substitute
from pmjump.steppers.backends import CompileKwargs, Device, Slices, assigned, uses_jax

type Point = dict[str, NDArray]


def leading(shape: Sequence[int]) -> Slices:
    """The index of the modes that a coarser scale keeps."""
    return (*map(slice, shape), ...)


def resized(modes: NDArray, shape: Sequence[int]) -> NDArray:
    """A copy, cut or padded with zeros."""
    result = np.zeros(shape)
    shared = leading(np.minimum(shape, np.shape(modes)).tolist())
    result[shared] = np.asarray(modes)[shared]
    return result


def at_any_scale(inputs: Sequence[TensorVariable], outputs: Sequence[TensorVariable]) -> Function:
    """An interpreted function of the scale and `inputs`."""
    scale = pt.dscalar()
    markers = {variable: scale for variable in ancestors(outputs) if isinstance(variable.owner_op, Scale)}
    results = [pytensor.Out(output, borrow=True) for output in substitute(outputs, markers)]
    return pytensor.function([scale, *inputs], results, mode=INTERPRETED, on_unused_input="ignore")


class ScaledFunction:
    """`outputs` as a function of `variables`. What does not depend on those is worked out once, by `fixed_inputs`."""

    def __init__(
        self,
        variables: Sequence[TensorVariable],
        outputs: Sequence[TensorVariable],
        others: Sequence[TensorVariable],
        mode: object,
    ) -> None:
        self.other_names = [variable.name for variable in others]
        fixed = frontier(outputs, dependents(outputs, variables))
        stand_ins = [variable.type() for variable in fixed]
        inner = substitute(outputs, dict(zip(fixed, stand_ins, strict=True)))
        borrowed = [pytensor.Out(output, borrow=True) for output in inner]
        options = {"on_unused_input": "ignore", "trust_input": True}
        self.function = compile_model_graph([*variables, *stand_ins], borrowed, mode=mode, **options)
        self._fixed = at_any_scale(others, fixed)

    def fixed_inputs(self, scale: float, point: Mapping[str, NDArray]) -> list[NDArray]:
        arrays = self._fixed(scale, *map(point.get, self.other_names))
        return [np.require(array, requirements=["C", "W"]) for array in arrays]


def _refuse_random_density(logp: TensorVariable) -> None:
    if any(isinstance(variable.type, RandomType) for variable in ancestors([logp])):
        raise ValueError(
            "The model's log density is random, as pm.Minibatch makes it, so Cascade cannot sample it. "
            "Observe all of the data."
        )


class Target:
    """The continuous `variables` of a model, given its others."""

    def __init__(
        self, model: pm.Model, variables: Sequence[TensorVariable], compile_kwargs: CompileKwargs | None = None
    ) -> None:
        self.device = Device(uses_jax(compile_kwargs))
        self.names = [value.name for value in variables]
        self.all_names = [value.name for value in model.value_vars]
        others = [value for value in model.value_vars if value not in variables]
        # Each term comes with its own copy of the deformation.
        logp = rewrite_graph(model.logp(), include=["merge"])
        _refuse_random_density(logp)
        self._data = [variable for variable in ancestors([logp]) if isinstance(variable, SharedVariable)]
        mode = (compile_kwargs or {}).get("mode")
        with self.device.precision():
            self.compiled = ScaledFunction(variables, [logp, *pt.grad(logp, variables)], others, mode)

        rvs = {value.name: model.values_to_rvs[value] for value in variables}
        self.actions = {name: action for name, rv in rvs.items() if (action := action_of(rv))}
        priors = [prior_of(rvs[name]) for name in self.actions]
        sigmas = model.replace_rvs_by_values([prior.sigma for prior in priors])
        self._sigmas = at_any_scale(model.value_vars, sigmas)
        in_priors = set(ancestors([*sigmas, *model.replace_rvs_by_values([prior.mu for prior in priors])]))
        self.hyperparameters = [
            value.name for value in variables if value in in_priors and value.name not in self.actions
        ]

    def data_digest(self) -> str:
        """It changes when the model's data do."""
        digest = sha256()
        for shared in self._data:
            array = np.asarray(shared.get_value(borrow=True))
            digest.update(repr(array.shape).encode() + array.tobytes())
        return digest.hexdigest()

    def scales(self) -> list[float]:
        return min((action.grid.scales() for action in self.actions.values()), key=len, default=[1.0])

    def prior_spreads(self, scale: float, point: Mapping[str, NDArray]) -> Point:
        """Each variable's prior standard deviations, in the shape that it has at this scale; 1 if it is no group."""
        groups = dict(zip(self.actions, self._sigmas(scale, *map(point.get, self.all_names)), strict=True))
        return {name: groups[name] if name in groups else np.ones(np.shape(point[name])) for name in self.names}

    def stage(self, scale: float, point: Mapping[str, NDArray]) -> "Stage":
        with self.device.precision():
            fixed = [self.device.numpy.asarray(array) for array in self.compiled.fixed_inputs(scale, point)]
        return Stage(self.compiled.function, fixed, self.prior_spreads(scale, point), self.device)


@dataclass(frozen=True)
class Stage:
    """The target at one scale."""

    function: Function
    fixed: list[NDArray]
    spreads: Point
    device: Device

    def values(self, point: Mapping[str, NDArray]) -> Point:
        return {name: resized(point[name], spread.shape) for name, spread in self.spreads.items()}

    def evaluate(self, values: Point) -> tuple[float, Point]:
        """The energy, which is minus the log density, and the gradients of the log density."""
        logp, *gradients = self.function(*values.values(), *self.fixed)
        energy = -float(logp)
        return energy if np.isfinite(energy) else np.inf, dict(zip(values, gradients, strict=True))


class Subspace:
    """The leading modes of some variables, as one single-precision vector of steps from `values` in `units`.

    Make and use it within the `precision` of its stage's device.
    """

    def __init__(self, stage: Stage, values: Point, units: Point) -> None:
        self.stage = stage
        self.numpy = stage.device.numpy
        self.units = {name: self.numpy.asarray(unit) for name, unit in units.items()}
        self.origin = {name: self.numpy.array(values[name][leading(unit.shape)]) for name, unit in units.items()}
        self.values = {name: self.numpy.array(value) for name, value in values.items()}
        ends = np.cumsum([0, *(unit.size for unit in units.values())]).tolist()
        self.spans = dict(zip(units, map(slice, ends, ends[1:]), strict=True))
        self.size = ends[-1]

    def zeros(self) -> NDArray:
        return self.numpy.zeros(self.size, np.float32)

    def _place(self, steps: NDArray) -> Point:
        for name, unit in self.units.items():
            moved = steps[self.spans[name]].reshape(unit.shape) * unit
            moved += self.origin[name]
            self.values[name] = assigned(self.values[name], leading(unit.shape), moved)
        return self.values

    def on_host(self, steps: NDArray) -> Point:
        """Copies of the variables at `steps`."""
        return {name: np.array(value) for name, value in self._place(steps).items()}

    def steps_to(self, values: Mapping[str, NDArray]) -> NDArray:
        steps = [(values[name][leading(unit.shape)] - self.origin[name]) / unit for name, unit in self.units.items()]
        return self.numpy.concatenate([step.ravel() for step in steps], dtype=np.float32)

    def __call__(self, steps: NDArray) -> tuple[float, NDArray]:
        """The energy, and the force: its gradient with the sign changed."""
        energy, gradients = self.stage.evaluate(self._place(steps))
        forces = [(gradients[name][leading(unit.shape)] * unit).ravel() for name, unit in self.units.items()]
        return energy, self.numpy.concatenate(forces, dtype=np.float32)
