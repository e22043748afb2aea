"""Hamiltonian Monte Carlo for fields of many modes."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pmjump.steppers.cascade.adaptation import ForceMoments, Mass, StepSize
from pmjump.steppers.cascade.target import Point, Stage, Subspace, leading
from pmjump.steppers.resuming import Carried

# All chosen by hand. The smoothest coordinates stand in for one another, so this many get a full mass matrix.
_DENSE_COORDINATES = 160
# A variable with no more coordinates than this is among them whatever its prior.
_SMALL_VARIABLE = _DENSE_COORDINATES // 4
_LEAST_MASS_OUTSIDE_GROUPS = 1e-3
# Shares of tuning. The forces met before the first are dropped; those since the last are made into a mass.
_END_OF_BURN_IN = 0.1
_FIRST_MASS = 0.35
_SECOND_MASS = 0.7
_FEWEST_FORCES_FOR_A_MASS = 50
_STEP_SIZE_JITTER = (0.8, 1.2)


class Statistics(NamedTuple):
    logp: float
    accept: float
    step_size: float
    energy_error: float


def _kinetic_energy(momentum: NDArray) -> float:
    return 0.5 * float((momentum * momentum).sum(dtype=float))


def acceptance_probability(energy_error: float) -> float:
    return float(np.exp(-max(energy_error, 0.0)))


def _smoothest_coordinates(spreads: Point) -> NDArray:
    widths = [
        np.full(spread.size, np.inf) if spread.size <= _SMALL_VARIABLE else spread.ravel()
        for spread in spreads.values()
    ]
    return np.argsort(-np.concatenate(widths), kind="stable")[:_DENSE_COORDINATES]


def _least_mass(units: Point, spreads: Point, groups: set[str]) -> NDArray:
    """A group is at least as stiff as its prior."""
    masses = [
        np.ravel((unit / spreads[name]) ** 2) if name in groups else np.full(unit.size, _LEAST_MASS_OUTSIDE_GROUPS)
        for name, unit in units.items()
    ]
    return np.concatenate(masses)


class Hamiltonian:
    """One chain, on the modes that `units` covers. A draw takes between half of `max_leapfrog_steps` and all."""

    def __init__(
        self,
        stage: Stage,
        values: Point,
        units: Point,
        groups: set[str],
        max_leapfrog_steps: int,
        tuning_draws: int,
        rng: np.random.Generator,
    ) -> None:
        self.space = Subspace(stage, values, units)
        self.max_leapfrog_steps = max_leapfrog_steps
        self.tuning_draws = tuning_draws
        self.rng = rng
        size = self.space.size
        spreads = {name: stage.spreads[name][leading(unit.shape)] for name, unit in units.items()}
        self.least_mass = _least_mass(units, spreads, groups)
        self.dense = _smoothest_coordinates(spreads)
        self.mass = Mass(np.ones(size), self.dense, np.eye(len(self.dense)), self.space.numpy)
        self.moments = ForceMoments(size, self.dense, self.space.numpy)
        self.step_size = StepSize(0.5 * size**-0.25)
        self.draws_tuned = 0
        self.position = self.space.zeros()
        self.retarget(stage)

    def state(self) -> Carried:
        """The keys are those of stored runs, and must not change."""
        return {
            "chain.rng": (self, "rng"),
            "chain.position": (self, "position"),
            "chain.energy": (self, "energy"),
            "chain.force": (self, "force"),
            "chain.tuned": (self, "draws_tuned"),
            "mass.scaling": (self.mass, "scaling"),
            "mass.root": (self.mass, "root"),
            "forces.rows": (self.moments, "dense_rows"),
            "forces.total": (self.moments, "total"),
            "forces.squares": (self.moments, "squares"),
            "step._log_step": (self.step_size, "log_trial"),
            "step._log_bar": (self.step_size, "log_average"),
            "step._hbar": (self.step_size, "mean_shortfall"),
            "step._count": (self.step_size, "iteration"),
            "step._mu": (self.step_size, "log_initial"),
        }

    def retarget(self, stage: Stage) -> None:
        self.space.stage = stage
        self.energy, self.force = self.space(self.position)

    def follow(self, point: Mapping[str, NDArray]) -> None:
        """Go to `point`, if something else has moved this chain's variables."""
        own = self.space.on_host(self.position)
        if not all(np.array_equal(value, point[name]) for name, value in own.items()):
            self.position = self.space.steps_to(point)
            self.energy, self.force = self.space(self.position)

    # A trajectory that diverges may overflow, and is then rejected.
    @np.errstate(over="ignore", invalid="ignore")
    def draw(self, tune: bool) -> tuple[Point, Statistics]:
        step_size = np.float32(self.step_size.current(tune) * self.rng.uniform(*_STEP_SIZE_JITTER))
        momentum = self.space.numpy.asarray(self.rng.standard_normal(self.space.size, np.float32))
        leapfrog_steps = self.rng.integers(math.ceil(self.max_leapfrog_steps / 2), self.max_leapfrog_steps + 1)
        initial_energy = self.energy + _kinetic_energy(momentum)
        position = self.position.copy()
        impulse = step_size * self.mass.whitened(self.force)
        momentum += impulse / 2
        forces = []
        for _ in range(leapfrog_steps):
            position += step_size * self.mass.velocity(momentum)
            energy, force = self.space(position)
            if not np.isfinite(energy):
                break
            impulse = step_size * self.mass.whitened(force)
            momentum += impulse
            if tune:
                forces.append(force)
        final_energy = energy + _kinetic_energy(momentum - impulse / 2)
        energy_error = np.nan_to_num(final_energy - initial_energy, nan=np.inf)
        acceptance = acceptance_probability(energy_error)
        if self.rng.random() < acceptance:
            self.position = position
            self.energy = energy
            self.force = force
            if tune:
                self.moments.add(forces)
        if tune:
            self._adapt(acceptance)
        return self.space.on_host(self.position), Statistics(-self.energy, acceptance, float(step_size), energy_error)

    def _has_just_tuned(self, *shares: float) -> bool:
        return any(self.draws_tuned == round(share * self.tuning_draws) for share in shares)

    def _adapt(self, acceptance: float) -> None:
        self.step_size.update(acceptance)
        self.draws_tuned += 1
        if self._has_just_tuned(_FIRST_MASS, _SECOND_MASS) and len(self.moments) >= _FEWEST_FORCES_FOR_A_MASS:
            self.mass = self.moments.mass(self.least_mass)
            self.step_size = StepSize(self.step_size.current(tune=False))
        if self._has_just_tuned(_END_OF_BURN_IN, _FIRST_MASS):
            self.moments = ForceMoments(self.space.size, self.dense, self.space.numpy)
