"""`Exchange`: the step method for the free variables in a prior with an interaction."""

from collections.abc import Sequence
from dataclasses import field
from math import ceil
from typing import ClassVar

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import BlockedStep, Competence, StepMethodState
from pymc.step_methods.state import dataclass_state
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from pytensor.graph.basic import Variable

from pmjump.distributions.scene.normaliser import free_parameters
from pmjump.distributions.scene.scene import SceneVariable, as_scene
from pmjump.ops.garbage import collection_paused
from pmjump.steppers.jump_diffusion.assignment import assigning_frame
from pmjump.steppers.jump_diffusion.checks.order import require_symmetry
from pmjump.steppers.jump_diffusion.compile.point import Point, PointLayout
from pmjump.steppers.jump_diffusion.exchange.auxiliary import AuxiliaryChain, prior_program
from pmjump.steppers.jump_diffusion.exchange.proposal import FittedProposal

# One in each draw leaves a default run with an ESS of only about 400.
_CHANCE_OF_A_SECOND_EXCHANGE = 0.5


def _interacting_scenes(model: pm.Model) -> dict[SceneVariable, list[Variable]]:
    """Those whose priors have free variables, and those variables."""
    scenes = [scene for scene in map(as_scene, model.basic_RVs) if scene is not None and scene.prior.interaction]
    return {scene: free for scene in scenes if (free := free_parameters(scene.parameters, model, scene))}


def exchanged_variables(model: pm.Model) -> list[Variable]:
    return list(dict.fromkeys(rv for free in _interacting_scenes(model).values() for rv in free))


@dataclass_state
class ExchangeState(StepMethodState):
    tune: bool
    proposal: FittedProposal = field(compare=False)


class Exchange(BlockedStep):
    """The exchange algorithm (Murray, Ghahramani and MacKay, 2006), for free variables in a prior with an interaction.

    `pm.sample` chooses it for them, whether the scene is observed or latent; pass options as
    ``pm.sample(exchange={...})``. For each proposal a scene is drawn from the prior at the proposed values, and the
    unknown normaliser then cancels. That scene comes from a chain which starts at the present one (Liang, 2010), so
    the answer is exact only as far as the chain forgets its start.

    Parameters
    ----------
    vars
        All of those variables, which must be continuous.
    sweeps
        Moves of that chain for each object. If twice as many change the answer, as they may for a tightly packed or
        clustered pattern, there were too few.
    """

    name = "exchange"
    default_blocked = True
    stats_dtypes_shapes: ClassVar[dict[str, tuple[type, list[int]]]] = {"exchange_accept": (float, [])}
    _state_class = ExchangeState

    @collection_paused()
    def __init__(
        self,
        vars: Sequence[Variable] | None = None,
        *,
        sweeps: int = 25,
        model: pm.Model | None = None,
        initial_point: Point | None = None,
        compile_kwargs: object = None,
        rng: int | np.random.Generator | None = None,
        blocked: bool = True,
    ) -> None:
        model = pm.modelcontext(model)
        exchanged = exchanged_variables(model)
        self.vars = [model.rvs_to_values[rv] for rv in exchanged]
        if not self.vars or (vars is not None and set(get_value_vars_from_user_vars(vars, model)) != set(self.vars)):
            raise ValueError(f"Exchange takes just the free variables of priors with an interaction: {exchanged}.")
        if sweeps < 1:
            raise ValueError("sweeps must be at least 1.")
        point = model.initial_point() if initial_point is None else initial_point
        scenes = list(_interacting_scenes(model))
        self.sweeps = sweeps
        self.layout = PointLayout(self.vars, point)
        self.log_density = model.compile_logp()
        self.programs = [prior_program(model, scene, self.vars, point) for scene in scenes]
        self.observed = {scene.name: model.rvs_to_values[scene].data for scene in scenes if scene in model.observed_RVs}
        self.setup_chain(rng, tune=1, draws=0)
        # Done here, so that faults are raised before sampling and forked chains inherit the machine code.
        for chain in self._start_chains(point):
            require_symmetry(chain.block)

    def setup_chain(self, rng: int | np.random.Generator | None, tune: int, draws: int) -> None:
        self.rng = get_random_generator(rng, copy=False)
        self.tune = tune > 0
        self.proposal = FittedProposal(self.layout.size)
        self.chains: list[AuxiliaryChain] | None = None

    def _scene(self, name: str, point: Point) -> NDArray:
        return self.observed[name] if name in self.observed else point[name]

    def _start_chains(self, point: Point) -> list[AuxiliaryChain]:
        variables = self.layout.join(point)
        return [AuxiliaryChain(one, variables, self._scene(one.name, point), self.rng) for one in self.programs]

    def step(self, point: Point) -> tuple[Point, list[dict[str, float]]]:
        # Tuning only fits the proposal, for which a rough auxiliary scene will do.
        point, chance = self._exchange(point, ceil(self.sweeps / 2) if self.tune else self.sweeps)
        if not self.tune and self.rng.random() < _CHANCE_OF_A_SECOND_EXCHANGE:
            point, chance = self._exchange(point, self.sweeps)
        return point, [{"exchange_accept": chance}]

    def _exchange(self, point: Point, sweeps: int) -> tuple[Point, float]:
        self.chains = self.chains or self._start_chains(point)
        old = self.layout.join(point)
        new, log_ratio = self.proposal.draw(old, self.rng)
        proposed = {**point, **self.layout.views(new)}
        log_ratio += self.log_density(proposed) - self.log_density(point)
        for chain in self.chains:
            if np.isfinite(log_ratio):
                chain.block.chain.adaptation.stops_when_full = not self.tune
                scene = self._scene(chain.block.program.name, point)
                log_ratio += chain.log_normaliser_ratio(scene, old, new, sweeps)
        chance = float(np.exp(min(log_ratio, 0.0))) if np.isfinite(log_ratio) else 0.0
        is_accepted = self.rng.random() < chance
        if self.tune:
            self.proposal.learn(new if is_accepted else old, chance)
        return proposed if is_accepted else point, chance

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"chains": None}

    @staticmethod
    def competence(var: Variable, has_grad: bool) -> Competence:
        frame = assigning_frame()
        is_ours = frame is not None and var in exchanged_variables(frame.f_locals["model"])
        return Competence.IDEAL if is_ours else Competence.INCOMPATIBLE


STEP_METHODS.append(Exchange)
