"""`Cascade`: the search and the Hamiltonian kernel as a PyMC step method."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import NDArray
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import BlockedStep, Competence, StepMethodState
from pymc.step_methods.state import dataclass_state
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from pytensor.graph.basic import Variable
from pytensor.tensor.random.basic import CategoricalRV

from pmjump.distributions.deformations.groups import action_of
from pmjump.ops.graphs import evaluate
from pmjump.steppers.backends import one_thread
from pmjump.steppers.cascade.hamiltonian import STATISTICS, Hamiltonian
from pmjump.steppers.cascade.search import Search
from pmjump.steppers.cascade.target import Point, Target, leading
from pmjump.steppers.resuming import Draw, Store, run_chain


@dataclass_state
class CascadeState(StepMethodState):
    tune: bool


class Cascade(BlockedStep):
    """Matejic's inference engine: a search through the groups in tuning, then Hamiltonian Monte Carlo.

    The first tuning draw takes the template through the groups, rigid to flexible and coarse to fine, to a mode of
    the posterior. It also tries each value of any scalar `pm.Categorical`, such as one that picks a template, and
    starts from the best. Recorded draws are Metropolis-adjusted, so they have the model's exact posterior.
    `pm.sample` chooses this step for every group; pass options as ``pm.sample(cascade={...})``.

    Parameters
    ----------
    vars
        Groups, and any other continuous variables. By default, all of the model's continuous variables.
    order
        Groups or their names, which may repeat, in the order in which to enter them. By default, look-ahead chooses.
    steps
        The most evaluations in one module at one scale. A module is left sooner when its gains die away.
    leaps
        The most leapfrog steps in a draw. With 1, the kernel is Metropolis-adjusted Langevin diffusion.
    search
        If false, chains start where they are put.
    compile_kwargs
        With ``{"mode": "JAX"}``, which ``pm.sample(backend="jax")`` passes, images and state stay on JAX's device.

    Attributes
    ----------
    best
        The point found by the search from the model's initial point.
    route
        A row for each module of that search: its `scale`, `evaluations`, `gain` in log density, and `seconds` so far.
    """

    name = "cascade"
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {f"cascade_{name}": (float, []) for name in STATISTICS}
    _state_class = CascadeState

    def __init__(
        self,
        vars: Any = None,
        *,
        order: Sequence[Any] | None = None,
        steps: int = 40,
        leaps: int = 48,
        search: bool = True,
        model: Any = None,
        initial_point: Mapping[str, NDArray] | None = None,
        compile_kwargs: Any = None,
        rng: Any = None,
        blocked: bool = True,
    ) -> None:
        model = pm.modelcontext(model)
        self.vars = get_value_vars_from_user_vars(model.value_vars if vars is None else vars, model)
        if vars is not None and (discrete := [v.name for v in self.vars if v not in model.continuous_value_vars]):
            raise ValueError(f"{discrete} are discrete. Leave them out; PyMC picks a step for them.")
        self.vars = [value for value in self.vars if value in model.continuous_value_vars]
        if steps < 2 or leaps < 1:
            raise ValueError(f"steps must be at least 2 and leaps at least 1, not {steps} and {leaps}.")
        self.target = Target(model, self.vars, compile_kwargs)
        self.order = None if order is None else [getattr(group, "name", group) for group in order]
        if self.order is not None and set(self.order) != set(self.target.actions):
            raise ValueError(f"order must name each of the groups {list(self.target.actions)}, not {self.order}.")
        choices = [rv for rv in model.free_RVs if isinstance(rv.owner.op, CategoricalRV) and rv.ndim == 0]
        self.choices = {rv.name: int(evaluate([rv.owner.inputs[-1].shape[-1]])[0]) for rv in choices}
        self.steps = steps
        self.leaps = leaps
        self.searches = search
        self.rng = get_random_generator(rng)
        self.tune = True
        self.tuning_draws = 0
        self.chain: Hamiltonian | None = None
        self.description = repr((self.name, self.order, steps, leaps, search))
        if search:
            self.start = dict(model.initial_point() if initial_point is None else initial_point)
            self.best, self.route = self.search(self.start)

    def search(self, point: Mapping[str, NDArray]) -> tuple[Point, pd.DataFrame]:
        """The mode found from `point`, and the route to it. It reads the model's data afresh."""
        found = []
        with one_thread():
            for choice in product(*map(range, self.choices.values())):
                chosen = dict(point) | dict(zip(self.choices, map(np.array, choice), strict=True))
                search = Search(self.target, chosen, self.steps)
                search.run(self.target.scales(), self.order)
                found.append((search.energy, chosen | search.values, search.route))
        _, best, route = min(found, key=lambda result: result[0])
        return best, pd.DataFrame(route)

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self.tune = tune > 0
        self.tuning_draws = tune
        self.chain = None

    def _new_chain(
        self, point: Mapping[str, NDArray], tune: int, rng: np.random.Generator, scale: float = 1, finest: float = 1
    ) -> Hamiltonian:
        search = Search(self.target, point, self.steps)
        search.move_to(scale)
        moving = self.target.prior_spreads(max(scale, finest), point)
        units = {name: search.unit(name)[leading(s.shape)] for name, s in moving.items()}
        return Hamiltonian(search.stage, search.values, units, set(self.target.actions), self.leaps, tune, rng)

    def step(self, point: dict[str, NDArray]) -> tuple[dict[str, NDArray], list[dict[str, Any]]]:
        with one_thread():
            if self.chain is None:
                if self.searches and self.tune:
                    is_known = all(np.array_equal(value, self.start[name]) for name, value in point.items())
                    point = {**point, **(self.best if is_known else self.search(point)[0])}
                self.chain = self._new_chain(point, self.tuning_draws, self.rng)
            elif self.target.compiled.other_names:
                self.chain.retarget(self.target.stage(1.0, point))
            values, statistics = self.chain.draw(self.tune)
        return {**point, **values}, [dict(zip(self.stats_dtypes_shapes, statistics, strict=True))]

    def iterate(
        self,
        point: Mapping[str, NDArray],
        *,
        tune: int,
        draws: int,
        seed: Any = None,
        scale: float = 1,
        finest: float = 1,
        store: Store | None = None,
    ) -> Iterator[Draw]:
        """Run one chain from `point`, without a search, and yield its variables and statistics, tuning included.

        It reads the model's data afresh, at `scale`. Modes too fine for the scale `finest` are held, and not yielded.
        """
        with one_thread():
            chain = self._new_chain(point, tune, np.random.default_rng(seed), scale, finest)

        def advance(index: int) -> Draw:
            with one_thread():
                values, statistics = chain.draw(index < tune)
            moving = {name: values[name][leading(unit.shape)].copy() for name, unit in chain.space.units.items()}
            return moving, dict(zip(self.stats_dtypes_shapes, statistics, strict=True))

        yield from run_chain(advance, tune + draws, chain.state, store)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"chain": None}

    @staticmethod
    def competence(var: Variable, has_grad: bool) -> Competence:
        return Competence.IDEAL if action_of(var) else Competence.INCOMPATIBLE


STEP_METHODS.append(Cascade)
