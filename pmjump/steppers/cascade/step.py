"""`Cascade`: the search and the Hamiltonian kernel as a PyMC step method."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import NDArray
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import BlockedStep, Competence, StepMethodState
from pymc.step_methods.state import dataclass_state
from pymc.util import RandomGenerator, get_random_generator, get_value_vars_from_user_vars
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import CategoricalRV

from pmjump.distributions.deformations.groups import action_of
from pmjump.ops.graphs import evaluate
from pmjump.steppers.backends import CompileKwargs, one_thread
from pmjump.steppers.cascade.hamiltonian import Hamiltonian, Statistics
from pmjump.steppers.cascade.search import Search
from pmjump.steppers.cascade.target import Point, Target, leading
from pmjump.steppers.resuming import Draw, Store, restore, run_chain, snapshot

type ChainState = dict[str, dict[str, NDArray]]


@dataclass_state
class CascadeState(StepMethodState):
    tune: bool
    tuning_draws: int
    chain_state: ChainState | None


class SearchResult(NamedTuple):
    best: Point
    route: pd.DataFrame


def _category_counts(model: pm.Model) -> dict[str, TensorVariable]:
    counts = {}
    for rv in model.free_RVs:
        if isinstance(rv.owner.op, CategoricalRV) and rv.ndim == 0:
            [probabilities] = rv.owner.op.dist_params(rv.owner)
            counts[rv.name] = probabilities.shape[-1]
    return counts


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
        The point found by the search from the model's initial point, on the model's present data.
    route
        A row for each module of that search: its `scale`, `evaluations`, `gain` in log density, and `seconds` so far.
    """

    name = "cascade"
    stats_dtypes_shapes: ClassVar = {f"cascade_{name}": (float, list[int]()) for name in Statistics._fields}
    _state_class = CascadeState

    def __init__(
        self,
        vars: Sequence[TensorVariable] | None = None,
        *,
        order: Sequence[TensorVariable | str] | None = None,
        steps: int = 40,
        leaps: int = 48,
        search: bool = True,
        model: pm.Model | None = None,
        initial_point: Mapping[str, NDArray] | None = None,
        compile_kwargs: CompileKwargs | None = None,
        rng: RandomGenerator = None,
        blocked: bool = True,
    ) -> None:
        model = pm.modelcontext(model)
        chosen = get_value_vars_from_user_vars(model.value_vars if vars is None else vars, model)
        self.vars = [value for value in chosen if value in model.continuous_value_vars]
        if vars is not None and (discrete := [value.name for value in chosen if value not in self.vars]):
            raise ValueError(f"{discrete} are discrete. Leave them out; PyMC picks a step for them.")
        if steps < 2 or leaps < 1:
            raise ValueError(f"steps must be at least 2 and leaps at least 1, not {steps} and {leaps}.")
        self.target = Target(model, self.vars, compile_kwargs)
        self.order = None if order is None else [group if isinstance(group, str) else group.name for group in order]
        if self.order is not None and set(self.order) != set(self.target.actions):
            raise ValueError(f"order must name each of the groups {list(self.target.actions)}, not {self.order}.")
        self.category_counts = _category_counts(model)
        self.steps = steps
        self.max_leapfrog_steps = leaps
        self.searches = search
        self.rng = get_random_generator(rng)
        self.tune = True
        self.tuning_draws = 0
        self.chain: Hamiltonian | None = None
        self.chain_start: Point = {}
        self.description = repr((self.name, self.order, steps, leaps, search))
        self._searched_data: str | None = None
        if search:
            self.start = dict(model.initial_point() if initial_point is None else initial_point)
            # Done here, so that faults are raised before sampling and chains' processes inherit the result.
            self._search_from_start()

    @property
    def best(self) -> Point:
        return self._search_from_start().best

    @property
    def route(self) -> pd.DataFrame:
        return self._search_from_start().route

    def _search_from_start(self) -> SearchResult:
        data = self.target.data_digest()
        if data != self._searched_data:
            self._search_result = self.search(self.start)
            self._searched_data = data
        return self._search_result

    @contextmanager
    def _working(self) -> Iterator[None]:
        with one_thread(), self.target.device.precision():
            yield

    def search(self, point: Mapping[str, NDArray]) -> SearchResult:
        """The mode found from `point`, and the route to it. It reads the model's data afresh."""
        searches = []
        with self._working():
            for choice in product(*map(range, evaluate(list(self.category_counts.values())))):
                categories = dict(zip(self.category_counts, map(np.array, choice), strict=True))
                search = Search(self.target, {**point, **categories}, self.steps)
                search.run(self.target.scales(), self.order)
                searches.append((search.energy, search.point | search.values, search.route))
        _, best, route = min(searches, key=lambda found: found[0])
        return SearchResult(best, pd.DataFrame(route))

    def setup_chain(self, rng: RandomGenerator, tune: int, draws: int) -> None:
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
        units = {name: search.unit(name)[leading(spread.shape)] for name, spread in moving.items()}
        groups = set(self.target.actions)
        return Hamiltonian(search.stage, search.values, units, groups, self.max_leapfrog_steps, tune, rng)

    def _begin_chain(self, point: Mapping[str, NDArray]) -> Hamiltonian:
        self.chain_start = {name: np.array(value) for name, value in point.items()}
        self.chain = self._new_chain(point, self.tuning_draws, self.rng)
        return self.chain

    @property
    def chain_state(self) -> ChainState | None:
        """For `sampling_state`: where the chain began, which fixes its units, and all that it has changed since."""
        if self.chain is None:
            return None
        carried = {key: np.array(value) for key, value in snapshot(self.chain.state()).items()}
        return {"start": self.chain_start, "carried": carried}

    @chain_state.setter
    def chain_state(self, state: ChainState | None) -> None:
        self.chain = None
        if state is not None:
            with self._working():
                restore(self._begin_chain(state["start"]).state(), state["carried"])

    def _named(self, statistics: Statistics) -> dict[str, float]:
        return dict(zip(self.stats_dtypes_shapes, statistics, strict=True))

    def step(self, point: Point) -> tuple[Point, list[dict[str, float]]]:
        with self._working():
            chain = self.chain
            if chain is None:
                if self.searches and self.tune:
                    is_at_start = all(np.array_equal(value, self.start[name]) for name, value in point.items())
                    point = {**point, **(self.best if is_at_start else self.search(point).best)}
                chain = self._begin_chain(point)
            else:
                if self.target.compiled.other_names:
                    chain.retarget(self.target.stage(1.0, point))
                chain.follow(point)
            values, statistics = chain.draw(self.tune)
        return {**point, **values}, [self._named(statistics)]

    def iterate(
        self,
        point: Mapping[str, NDArray],
        *,
        tune: int,
        draws: int,
        seed: int | np.random.SeedSequence | np.random.Generator | None = None,
        scale: float = 1,
        finest: float = 1,
        store: Store | None = None,
    ) -> Iterator[Draw]:
        """Run one chain from `point`, without a search, and yield its variables and statistics, tuning included.

        It reads the model's data afresh, at `scale`. Modes too fine for the scale `finest` are held, and not yielded.
        """
        with self._working():
            chain = self._new_chain(point, tune, np.random.default_rng(seed), scale, finest)

        def advance(index: int) -> Draw:
            with self._working():
                values, statistics = chain.draw(index < tune)
            moving = {name: values[name][leading(unit.shape)].copy() for name, unit in chain.space.units.items()}
            return moving, self._named(statistics)

        yield from run_chain(advance, tune + draws, chain.state, store)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"chain": None}

    @staticmethod
    def competence(var: TensorVariable, has_grad: bool) -> Competence:
        return Competence.IDEAL if action_of(var) else Competence.INCOMPATIBLE


STEP_METHODS.append(Cascade)
