"""`JumpDiffusion` and `Langevin`: the loop as PyMC step methods."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import ClassVar, Literal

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
from pmjump.distributions.scene.jumps import Jump, SplitMerge
from pmjump.distributions.scene.scene import SceneRV, free_scenes
from pmjump.ops.garbage import collection_paused
from pmjump.steppers.backends import CompileKwargs, uses_jax
from pmjump.steppers.jump_diffusion.assignment import is_better_in_the_loop
from pmjump.steppers.jump_diffusion.block import Block
from pmjump.steppers.jump_diffusion.checks.numbers import require_numbers
from pmjump.steppers.jump_diffusion.checks.order import require_an_object_to_be_nearest, require_symmetry
from pmjump.steppers.jump_diffusion.checks.point_masses import require_no_point_masses
from pmjump.steppers.jump_diffusion.checks.randomness import require_exact_density
from pmjump.steppers.jump_diffusion.checks.round_trip import check_jump
from pmjump.steppers.jump_diffusion.checks.slots import require_all_slots
from pmjump.steppers.jump_diffusion.checks.tempering import obstacle_to_tempering
from pmjump.steppers.jump_diffusion.compile.model import SceneModel, variables_program
from pmjump.steppers.jump_diffusion.compile.point import Point, PointLayout
from pmjump.steppers.jump_diffusion.compile.proposals import Proposals
from pmjump.steppers.jump_diffusion.ensemble import Ensemble
from pmjump.steppers.jump_diffusion.exchange.step import exchanged_variables
from pmjump.steppers.jump_diffusion.sampler import STATISTICS, ChainSampler
from pmjump.steppers.jump_diffusion.settings import Diffusion, Settings
from pmjump.steppers.jump_diffusion.stored_state import carried_state, describe_step, is_current, widened
from pmjump.steppers.resuming import Draw, Store, restore, run_chain, snapshot, stored_draws

_log = logging.getLogger("pymc")
# The weight of the latest draw in the acceptance rates that the progress bar shows.
_SHOWN_SMOOTHING = 0.02

type Seed = int | Sequence[int] | np.random.SeedSequence | np.random.Generator | None
type Variables = Variable | Sequence[Variable] | None
type StatisticTypes = dict[str, tuple[type, list[int]]]


@dataclass_state
class CompiledStepState(StepMethodState):
    tune: bool
    tuning_draws: int
    chain_state: dict[str, NDArray] | None


class CompiledStep(BlockedStep):
    """What the two step methods share. A chain's memory is made at its first draw, from its generator."""

    name: str
    shown_moves: ClassVar[tuple[str, ...]]
    _state_class = CompiledStepState

    @collection_paused()
    def _compile(
        self,
        variables: Variables,
        model: pm.Model | None,
        initial_point: Point | None,
        rng: Seed,
        settings: Settings,
        births: Births | None = None,
        jumps: Sequence[Jump | SplitMerge] = (),
    ) -> None:
        model = pm.modelcontext(model)
        self.vars = model.value_vars if variables is None else get_value_vars_from_user_vars(variables, model)
        self.settings = settings
        self.rng = get_random_generator(rng)
        self.tune = True
        self.tuning_draws = 0
        self.chain_state = None
        self.description = describe_step(settings, births.names if births else None, len(jumps))
        of_scenes = {model.rvs_to_values[scene]: scene for scene in free_scenes(model)}
        scenes = [of_scenes[value] for value in self.vars if value in of_scenes]
        ordinary = [value for value in self.vars if value not in of_scenes]
        if discrete := [value.name for value in ordinary if not value.dtype.startswith("float")]:
            raise ValueError(f"{discrete} are discrete and cannot diffuse. Leave them out; PyMC picks a step for them.")
        if (births or jumps) and len(scenes) != 1:
            raise ValueError("Births and jumps belong to one scene. Give each scene a JumpDiffusion of its own.")
        if exchanged := [rv.name for rv in exchanged_variables(model) if model.rvs_to_values[rv] in ordinary]:
            raise ValueError(
                f"The objects interact, so their prior has an unknown normaliser that depends on {exchanged}. "
                "Use pm.sample() and leave those variables to pj.Exchange."
            )
        require_exact_density(model)
        for jump in jumps:
            if isinstance(jump, Jump):
                check_jump(jump, scenes[0], model=model)
            elif not isinstance(jump, SplitMerge):
                raise TypeError(f"jumps must be pj.Jump or pj.SplitMerge, not {jump!r}.")

        point = model.initial_point() if initial_point is None else initial_point
        parts = []
        for scene in scenes:
            require_all_slots(scene, point)
            proposals = Proposals.gather(model, scene, point, births, jumps, settings.births == "learned")
            # Two scenes could both claim a variable.
            owned = ordinary if len(of_scenes) == 1 else []
            parts.append(SceneModel(model, scene, point, proposals, settings.collapses, owned))
        ordinary = [value for value in ordinary if not any(value in part.integrated_variables for part in parts)]
        layout = PointLayout([*ordinary, *(v for v in model.value_vars if v not in ordinary)], point)
        differentiate = settings.diffusion != "random_walk"
        # Scenes come last, so that the log density in their header is that of the finished draw.
        self.programs = [variables_program(model, ordinary, layout, differentiate)] if ordinary else []
        self.programs += [part.program(layout, differentiate) for part in parts]
        self.tempering_obstacle = obstacle_to_tempering(model, self.vars)
        if self.tempering_obstacle and (settings.rungs or 1) > 1:
            raise ValueError(f"Parallel tempering is not possible: {self.tempering_obstacle} Use temperature= instead.")
        # Done here, so that faults are raised before sampling and forked chains inherit the machine code.
        for program in self.programs:
            block = Block(program, settings, layout.join(point), np.random.default_rng(0))
            require_no_point_masses(block)
            block.evaluate()
            require_numbers(block)
            require_an_object_to_be_nearest(block)
            require_symmetry(block)
            if settings.on_device and program.is_scene and not program.suits_object_array:
                _log.info(f"The objects of {program.name!r} do not act singly or in pairs, so they move on the CPU.")

    @property
    def chain_state(self) -> dict[str, NDArray] | None:
        """All that the chain has learned and drawn ahead, for PyMC's `sampling_state`; None before its first draw."""
        if self.ensemble is None:
            return self._state_to_restore
        [chain] = self.ensemble.chains
        return {name: np.array(value) for name, value in snapshot(carried_state(chain)).items()}

    @chain_state.setter
    def chain_state(self, state: dict[str, NDArray] | None) -> None:
        self.ensemble: Ensemble | None = None
        self._state_to_restore = state

    def setup_chain(self, rng: Seed, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self.tune = tune > 0
        self.tuning_draws = tune
        self.chain_state = None

    def _ensemble(
        self, points: Sequence[Point], seeds: Sequence[Seed], tune: int, moves: int | None = None
    ) -> Ensemble:
        rungs = 1 if self.tempering_obstacle else self.settings.rungs
        settings = replace(self.settings, moves=moves or self.settings.moves, rungs=rungs)
        chains = list[ChainSampler]()
        for point, seed in zip(points, seeds, strict=True):
            sibling = chains[0] if chains else None
            chains.append(ChainSampler(self.programs, settings, point, np.random.default_rng(seed), tune, sibling))
        return Ensemble(chains)

    def _draw(self, ensemble: Ensemble, points: Sequence[Point], tune: bool) -> list[Draw]:
        outcomes = ensemble.draw(points, tune)
        return [(changed, dict(zip(self.stats_dtypes_shapes, values, strict=False))) for changed, values in outcomes]

    def step(self, point: Point) -> tuple[dict[str, NDArray], list[dict[str, float]]]:
        if self.ensemble is None:
            self.ensemble = self._ensemble([point], [self.rng], self.tuning_draws)
            if self._state_to_restore is not None:
                restore(carried_state(*self.ensemble.chains), deepcopy(self._state_to_restore))
        [(changed, statistics)] = self._draw(self.ensemble, [point], self.tune)
        return {**point, **changed}, [statistics]

    def iterate(
        self,
        point: Point,
        *,
        tune: int,
        draws: int,
        seed: Seed = None,
        moves: int | None = None,
        store: Store | None = None,
    ) -> Iterator[Draw]:
        """Run one chain of this step alone, and yield its variables and statistics, tuning draws included.

        It reads the model's `pm.Data` afresh and compiles nothing, so one step can serve many data sets.
        """
        ensemble = self._ensemble([point], [seed], tune, moves)
        [chain] = ensemble.chains
        if store is not None and not is_current(store, chain):
            self._take_over(store, point, tune, chain.rng, moves)

        def advance(index: int) -> Draw:
            [draw] = self._draw(ensemble, [chain.views], index < tune)
            return draw

        for changed, statistics in run_chain(advance, tune + draws, lambda: carried_state(chain), store):
            yield widened(changed, point), dict.fromkeys(self.stats_dtypes_shapes, np.nan) | statistics

    def _take_over(self, store: Store, point: Point, tune: int, rng: np.random.Generator, moves: int | None) -> None:
        """Keep the draws of a chain whose other state no longer fits, and tune as far again from its last one."""
        done = int(store.load("state")["done"])
        *_, (last, _) = stored_draws(store, done)
        ensemble = self._ensemble([{**point, **widened(last, point)}], rng.spawn(1), tune, moves)
        [chain] = ensemble.chains
        for _ in range(min(done, tune)):
            ensemble.draw([chain.views], tune=True)
        store.save("state", snapshot(carried_state(chain)) | {"done": done})

    def iterate_together(
        self, points: Sequence[Point], *, tune: int, draws: int, seeds: Sequence[Seed], moves: int | None = None
    ) -> Iterator[list[Draw]]:
        """As `iterate`, for a chain from each point at once. On JAX, one call of the object array moves them all."""
        ensemble = self._ensemble(points, seeds, tune, moves)
        for index in range(tune + draws):
            yield self._draw(ensemble, [chain.views for chain in ensemble.chains], index < tune)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"ensemble": None, "_state_to_restore": self.chain_state}

    @classmethod
    def _progressbar_config(cls, n_chains: int = 1) -> tuple[list[TextColumn], dict[str, list[float]]]:
        names = {f"{cls.name}_accept_{move}": move.capitalize() for move in cls.shown_moves}
        columns = [
            TextColumn(f"{{task.fields[{name}]:.2f}}", table_column=Column(title, ratio=1))
            for name, title in names.items()
        ]
        return columns, {name: [0.0] * n_chains for name in names}

    @classmethod
    def _make_progressbar_update_functions(cls) -> tuple[Callable[[Mapping[str, float]], dict[str, float]]]:
        shown = {f"{cls.name}_accept_{move}": 0.0 for move in cls.shown_moves}

        def update(statistics: Mapping[str, float]) -> dict[str, float]:
            # One draw's rate is too noisy to read, and is NaN if the move was not made.
            for name, rate in shown.items():
                if statistics[name] >= 0:
                    shown[name] += _SHOWN_SMOOTHING * (statistics[name] - rate)
            return shown

        return (update,)


class JumpDiffusion(CompiledStep):
    """Grenander and Miller's jump-diffusion: Langevin diffusion of objects, and reversible jumps between counts.

    `pm.sample` chooses it for every scene, and for a few continuous variables beside one; pass options as
    ``pm.sample(jump={...})`` or make the step yourself. All moves run in compiled code. Tuning anneals, and then adapts
    step sizes, preconditioners, birth densities, tempering and the moves in a draw, which are frozen afterwards.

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
        Your own `Jump` moves, and perhaps one `SplitMerge`.
    moves
        Moves in a draw, or sweeps with `jump_rate`. Adapted by default.
    jump_rate
        If given, every object diffuses once in a unit of time, and jumps are proposed at exponential
        intervals of this rate, as in the paper.
    temperature
        If given, each draw also tries a tempered transition, which divides the log likelihood by up to this.
    rungs
        Of parallel tempering, or 1 for none. By default it is used if tuning finds modes that other moves do not join.
    collapse
        Whether to integrate out the marks and variables that are conjugate to normal data.
    compile_kwargs
        With ``{"mode": "JAX"}``, which ``pm.sample(backend="jax")`` passes, each draw ends with ten sweeps of the
        virtual object array on JAX's device, for each scene whose density is terms for single objects and pairs.
    """

    name = "jump"
    shown_moves = ("diffusion", "birth", "split")
    stats_dtypes_shapes: ClassVar[StatisticTypes] = {f"jump_{name}": (float, []) for name in STATISTICS}

    def __init__(
        self,
        vars: Variables = None,
        *,
        diffusion: Diffusion = "langevin",
        step_size: float | None = None,
        births: Literal["learned", "prior", "none"] | Births = "learned",
        split_merge: bool = True,
        tries: int = 1,
        refine: int = 0,
        jumps: Sequence[Jump | SplitMerge] = (),
        moves: int | None = None,
        jump_rate: float | None = None,
        temperature: float | None = None,
        rungs: int | None = None,
        collapse: bool = True,
        model: pm.Model | None = None,
        initial_point: Point | None = None,
        compile_kwargs: CompileKwargs | None = None,
        rng: Seed = None,
        blocked: bool = True,
    ) -> None:
        settings = Settings(
            diffusion=diffusion,
            step_size=step_size,
            births="learned" if isinstance(births, Births) else births,
            split_merge=split_merge,
            tries=tries,
            refine=refine,
            moves=moves,
            jump_rate=jump_rate,
            temperature=temperature,
            rungs=rungs,
            collapse=collapse,
            on_device=uses_jax(compile_kwargs),
        )
        self._compile(vars, model, initial_point, rng, settings, births if isinstance(births, Births) else None, jumps)

    @staticmethod
    def competence(var: Variable, has_grad: bool) -> Competence:
        is_ours = isinstance(var.owner.op, SceneRV) or is_better_in_the_loop(var)
        return Competence.IDEAL if is_ours else Competence.INCOMPATIBLE


class Langevin(CompiledStep):
    """The same diffusion for ordinary continuous variables, with a diagonal preconditioner adapted in tuning.

    The parameters are those of `JumpDiffusion`. `pm.sample` never chooses this step by itself.

    Examples
    --------
    >>> idata = pm.sample(step=pj.Langevin([noise, background]))
    """

    name = "langevin"
    shown_moves = ("diffusion",)
    stats_dtypes_shapes: ClassVar[StatisticTypes] = {
        f"langevin_{name}": (float, []) for name in ("logp", "moves", "accept_diffusion")
    }

    def __init__(
        self,
        vars: Variables = None,
        *,
        diffusion: Diffusion = "langevin",
        step_size: float | None = None,
        moves: int = 20,
        model: pm.Model | None = None,
        initial_point: Point | None = None,
        compile_kwargs: CompileKwargs | None = None,
        rng: Seed = None,
        blocked: bool = True,
    ) -> None:
        self._compile(vars, model, initial_point, rng, Settings(diffusion=diffusion, step_size=step_size, moves=moves))
        if scenes := [program.name for program in self.programs if program.is_scene]:
            raise ValueError(f"{scenes} are scenes, whose count must jump. Use pj.JumpDiffusion for them.")


STEP_METHODS.append(JumpDiffusion)
SceneRV.step_method = JumpDiffusion
