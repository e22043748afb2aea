"""`JumpDiffusion` and `Langevin`: the loop as PyMC step methods."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import BlockedStep, Competence, StepMethodState
from pymc.step_methods.state import dataclass_state
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from pytensor.graph.basic import Variable
from rich.progress import TextColumn
from rich.table import Column

from pmjump.distributions.scene.births import Births
from pmjump.distributions.scene.jumps import Jump
from pmjump.distributions.scene.scene import SceneRV
from pmjump.steppers.backends import uses_jax
from pmjump.steppers.jump_diffusion.block import Block
from pmjump.steppers.jump_diffusion.checks.order import require_symmetry
from pmjump.steppers.jump_diffusion.checks.point_masses import require_no_point_masses
from pmjump.steppers.jump_diffusion.checks.round_trip import check_jump
from pmjump.steppers.jump_diffusion.compile.program import PointLayout, scene_program, variables_program
from pmjump.steppers.jump_diffusion.compile.suggestions import suggested_births, suggested_jumps
from pmjump.steppers.jump_diffusion.sampler import STATISTICS, ChainSampler, Ensemble
from pmjump.steppers.jump_diffusion.settings import Diffusion, Settings
from pmjump.steppers.resuming import Draw, Store, run_chain

_log = logging.getLogger("pymc")

type Point = Mapping[str, NDArray]


@dataclass_state
class CompiledStepState(StepMethodState):
    tune: bool


class CompiledStep(BlockedStep):
    """What the two step methods share. A chain's state is made anew from its generator by `setup_chain`."""

    name: str
    shown_moves: ClassVar[tuple[str, ...]]
    _state_class = CompiledStepState

    def _compile(
        self,
        variables: Any,
        model: Any,
        initial_point: Mapping[str, NDArray] | None,
        rng: Any,
        settings: Settings,
        births: Births | None = None,
        jumps: Sequence[Jump] = (),
    ) -> None:
        model = pm.modelcontext(model)
        self.vars = model.value_vars if variables is None else get_value_vars_from_user_vars(variables, model)
        self.settings = settings
        self.rng = get_random_generator(rng)
        self.tune = True
        self.tuning_draws = 0
        self.ensemble: Ensemble | None = None
        self.description = repr((settings, births and births.names, len(jumps)))
        scenes = [rv for rv in map(model.values_to_rvs.get, self.vars) if isinstance(rv.owner.op, SceneRV)]
        ordinary = [value for value in self.vars if model.values_to_rvs[value] not in scenes]
        if discrete := [value.name for value in ordinary if not value.dtype.startswith("float")]:
            raise ValueError(f"{discrete} are discrete and cannot diffuse. Leave them out; PyMC picks a step for them.")
        if (births or jumps) and len(scenes) != 1:
            raise ValueError("Births and jumps belong to one scene. Give each scene a JumpDiffusion of its own.")

        for jump in jumps:
            check_jump(jump, scenes[0], model=model)

        point = model.initial_point() if initial_point is None else initial_point
        self.layout = PointLayout([*ordinary, *(v for v in model.value_vars if v not in ordinary)], point)
        differentiate = settings.diffusion != "random_walk"
        self.programs = []
        for rv in scenes:
            guide = births or (suggested_births(model, rv, point) if settings.births == "learned" else None)
            all_jumps = [*jumps, *suggested_jumps(model, rv, point)]
            self.programs.append(scene_program(model, rv, self.layout, differentiate, guide, all_jumps))
        if ordinary:
            self.programs.append(variables_program(model, ordinary, self.layout, differentiate))
        # Done here, so that faults are raised before sampling and forked chains inherit the machine code.
        for program in self.programs:
            block = Block(program, settings, self.layout, self.layout.join(point), np.random.default_rng(0))
            require_no_point_masses(block)
            block.visit(0)
            require_symmetry(block)
            if settings.on_device and program.prior is not None and not program.suits_object_array:
                _log.info(f"The objects of {program.name!r} do not act singly or in pairs, so they move on the CPU.")

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self.tune = tune > 0
        self.tuning_draws = tune
        self.ensemble = None

    def _ensemble(self, points: Sequence[Point], seeds: Sequence[Any], tune: int, moves: int | None = None) -> Ensemble:
        settings = replace(self.settings, moves=moves or self.settings.moves)
        chains = list[ChainSampler]()
        for point, seed in zip(points, seeds, strict=True):
            rng = np.random.default_rng(seed)
            chains.append(ChainSampler(self.programs, settings, self.layout, point, rng, tune, *chains[:1]))
        return Ensemble(chains)

    def _draw(self, ensemble: Ensemble, points: Sequence[Point], tune: bool) -> list[Draw]:
        outcomes = ensemble.draw(points, tune)
        return [(changed, dict(zip(self.stats_dtypes_shapes, values, strict=False))) for changed, values in outcomes]

    def step(self, point: dict[str, NDArray]) -> tuple[dict[str, NDArray], list[dict[str, Any]]]:
        self.ensemble = self.ensemble or self._ensemble([point], [self.rng], self.tuning_draws)
        [(changed, statistics)] = self._draw(self.ensemble, [point], self.tune)
        return {**point, **changed}, [statistics]

    def iterate(
        self,
        point: Mapping[str, NDArray],
        *,
        tune: int,
        draws: int,
        seed: Any = None,
        moves: int | None = None,
        store: Store | None = None,
    ) -> Iterator[Draw]:
        """Run one chain of this step alone, and yield its variables and statistics, tuning draws included.

        It reads the model's `pm.Data` afresh and compiles nothing, so one step can serve many data sets.
        """
        ensemble = self._ensemble([point], [seed], tune, moves)
        [chain] = ensemble.chains
        yield from run_chain(
            lambda index: self._draw(ensemble, [chain.views], index < tune)[0], tune + draws, chain.state, store
        )

    def iterate_together(
        self, points: Sequence[Point], *, tune: int, draws: int, seeds: Sequence[Any], moves: int | None = None
    ) -> Iterator[list[Draw]]:
        """As `iterate`, for a chain from each point at once. On JAX, one call of the object array moves them all."""
        ensemble = self._ensemble(points, seeds, tune, moves)
        for index in range(tune + draws):
            yield self._draw(ensemble, [chain.views for chain in ensemble.chains], index < tune)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"ensemble": None}

    @classmethod
    def _progressbar_config(cls, n_chains: int = 1) -> tuple[list[Any], dict[str, list[float]]]:
        names = {f"{cls.name}_accept_{move}": move.capitalize() for move in cls.shown_moves}
        columns = [
            TextColumn(f"{{task.fields[{name}]:.2f}}", table_column=Column(title, ratio=1))
            for name, title in names.items()
        ]
        return columns, {name: [0.0] * n_chains for name in names}

    @classmethod
    def _make_progressbar_update_functions(cls) -> tuple[Any]:
        shown = {f"{cls.name}_accept_{move}": 0.0 for move in cls.shown_moves}

        def update(statistics: dict[str, Any]) -> dict[str, float]:
            # One draw's rate is too noisy to read, and is NaN if the move was not made.
            for name, rate in shown.items():
                shown[name] += 0.02 * (statistics[name] - rate) if statistics[name] >= 0 else 0.0
            return shown

        return (update,)


class JumpDiffusion(CompiledStep):
    """Grenander and Miller's jump-diffusion: Langevin diffusion of objects, and reversible jumps between counts.

    `pm.sample` chooses it for every scene; pass options as ``pm.sample(jump={...})`` or make the step yourself.
    All moves run in compiled code. Step sizes, preconditioners, birth densities and the number of moves in a
    draw adapt during tuning and are frozen afterwards.

    Parameters
    ----------
    vars
        Scenes, and any continuous variables to diffuse between their moves, which is faster than NUTS when
        they are few. By default, all of the model's variables.
    diffusion
        ``"langevin"`` is Metropolis-adjusted. ``"unadjusted"`` is the paper's, and biased by its step size.
        ``"random_walk"`` needs no gradient, and is used wherever the model has none.
    step_size
        The share of a Newton step that a diffusion takes, from 0 to 1. Adapted by default, and 0.05 if unadjusted.
    births
        ``"learned"`` during tuning, from the ``"prior"`` (Corollary 2), ``"none"``, or a `Births` to mix in.
    split_merge
        Whether to split and merge objects.
    tries
        Candidates weighed in each birth and death: Corollary 1's Gibbs-like jump, in multiple-try form.
    refine
        Langevin steps that refine a birth, or undo a death, before it is judged: Mumford's jump.
    jumps
        Your own `Jump` moves.
    moves
        Moves in a draw, or sweeps with `jump_rate`. Adapted by default.
    jump_rate
        If given, every object diffuses once in a unit of time, and jumps are proposed at exponential
        intervals of this rate, as in the paper.
    temperature
        If given, each draw also tries a tempered transition, which divides the log likelihood by up to this.
    compile_kwargs
        With ``{"mode": "JAX"}``, which ``pm.sample(backend="jax")`` passes, each draw ends with ten sweeps of the
        virtual object array on JAX's device, for each scene whose density is terms for single objects and pairs.
    """

    name = "jump"
    shown_moves = ("diffusion", "birth", "split")
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {f"jump_{name}": (float, []) for name in STATISTICS}

    def __init__(
        self,
        vars: Any = None,
        *,
        diffusion: Diffusion = "langevin",
        step_size: float | None = None,
        births: Literal["learned", "prior", "none"] | Births = "learned",
        split_merge: bool = True,
        tries: int = 1,
        refine: int = 0,
        jumps: Sequence[Jump] = (),
        moves: int | None = None,
        jump_rate: float | None = None,
        temperature: float | None = None,
        model: Any = None,
        initial_point: Mapping[str, NDArray] | None = None,
        compile_kwargs: Any = None,
        rng: Any = None,
        blocked: bool = True,
    ) -> None:
        settings = Settings(diffusion, step_size, "learned", split_merge, tries, refine, moves, jump_rate, temperature)
        settings = replace(settings, on_device=uses_jax(compile_kwargs))
        if isinstance(births, Births):
            self._compile(vars, model, initial_point, rng, settings, births, jumps)
        else:
            self._compile(vars, model, initial_point, rng, replace(settings, births=births), None, jumps)

    @staticmethod
    def competence(var: Variable, has_grad: bool) -> Competence:
        return Competence.IDEAL if isinstance(var.owner.op, SceneRV) else Competence.INCOMPATIBLE


class Langevin(CompiledStep):
    """The same diffusion for ordinary continuous variables, with a diagonal preconditioner adapted in tuning.

    The parameters are those of `JumpDiffusion`. `pm.sample` never chooses this step by itself.

    Examples
    --------
    >>> idata = pm.sample(step=pj.Langevin([noise, background]))
    """

    name = "langevin"
    shown_moves = ("diffusion",)
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {f"langevin_{name}": (float, []) for name in STATISTICS[:3]}

    def __init__(
        self,
        vars: Any = None,
        *,
        diffusion: Diffusion = "langevin",
        step_size: float | None = None,
        moves: int = 20,
        model: Any = None,
        initial_point: Mapping[str, NDArray] | None = None,
        compile_kwargs: Any = None,
        rng: Any = None,
        blocked: bool = True,
    ) -> None:
        self._compile(vars, model, initial_point, rng, Settings(diffusion, step_size, moves=moves))
        if scenes := [program.name for program in self.programs if program.prior is not None]:
            raise ValueError(f"{scenes} are scenes, whose count must jump. Use pj.JumpDiffusion for them.")


STEP_METHODS.append(JumpDiffusion)
