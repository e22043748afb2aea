"""Hamiltonian Monte Carlo for fields of many modes, with a mass learned from the forces met in tuning."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pymc.step_methods.step_sizes import DualAverageAdaptation
from scipy.linalg import solve_triangular

from pmjump.steppers.backends import assigned
from pmjump.steppers.cascade.target import Point, Stage, Subspace, leading
from pmjump.steppers.resuming import Carried, carried

STATISTICS = ("logp", "accept", "step_size", "energy_error")
# The smoothest coordinates stand in for one another, so they get a full mass matrix.
_DENSE = 160
# Shares of tuning at which the forces so far are dropped, and then twice made into a mass.
_WINDOWS = (0.1, 0.35, 0.7)
_TARGET_ACCEPTANCE = 0.75
_HOPELESS = 1000.0


class Mass:
    """Diagonal, but for a full block on the coordinates `dense`. Momenta are kept white, so this is its root."""

    def __init__(self, diagonal: NDArray, dense: NDArray, block: NDArray, xp: Any) -> None:
        root = solve_triangular(np.linalg.cholesky(block), np.eye(len(dense)), lower=True)
        self.scaling, self.root = (xp.asarray(np.ascontiguousarray(x, np.float32)) for x in (diagonal**-0.5, root))
        self.dense = xp.asarray(dense)

    def whitened(self, force: NDArray) -> NDArray:
        return assigned(force * self.scaling, self.dense, self.root @ force[self.dense])

    def velocity(self, momentum: NDArray) -> NDArray:
        return assigned(momentum * self.scaling, self.dense, momentum[self.dense] @ self.root)


class Forces:
    """In equilibrium, the covariance of the force is the mean curvature."""

    def __init__(self, size: int, dense: NDArray) -> None:
        self.dense = dense
        self.rows = list[NDArray]()
        self.total = np.zeros(size)
        self.squares = np.zeros(size)

    def add(self, forces: list[NDArray]) -> None:
        stacked = forces[0].__array_namespace__().stack(forces)
        self.rows.extend(np.asarray(stacked[:, self.dense]))
        self.total += np.asarray(stacked.sum(axis=0))
        self.squares += np.asarray((stacked * stacked).sum(axis=0))

    def mass(self, floor: NDArray, xp: Any) -> Mass:
        count = len(self.rows)
        rows = np.array(self.rows, dtype=float)
        variance = np.maximum(self.squares / count - (self.total / count) ** 2, 0)
        rows -= rows.mean(axis=0)
        # Few forces leave directions unseen, which must not come out light.
        shrinkage = min(1.0, (len(self.dense) / count) ** 2)
        block = rows.T @ rows / count + np.diag(shrinkage * variance[self.dense] + floor[self.dense])
        return Mass(variance + floor, self.dense, block, xp)


def _kinetic(momentum: NDArray) -> float:
    return 0.5 * float((momentum * momentum).sum(dtype=float))


class Hamiltonian:
    """One chain, on the modes that `units` covers. Each draw takes between half of `leaps` and all of them."""

    # For tests, which require that a wrong acceptance ratio is noticed.
    energy_weight = 1.0

    def __init__(
        self,
        stage: Stage,
        values: Point,
        units: Point,
        groups: set[str],
        leaps: int,
        tune: int,
        rng: np.random.Generator,
    ) -> None:
        self.space = Subspace(stage, values, units)
        self.leaps = leaps
        self.rng = rng
        spreads = {name: stage.spreads[name][leading(unit.shape)] for name, unit in units.items()}
        # A group is at least as stiff as its prior.
        self.floor = np.concatenate(
            [np.ravel((u / spreads[n]) ** 2 if n in groups else 1e-3 + 0 * u) for n, u in units.items()]
        )
        smoothness = np.concatenate([np.ravel(s + (np.inf if s.size <= _DENSE / 4 else 0)) for s in spreads.values()])
        self.dense = np.argsort(-smoothness, kind="stable")[:_DENSE]
        self.mass = Mass(np.ones(self.space.size), self.dense, np.eye(len(self.dense)), stage.xp)
        self.forces = Forces(self.space.size, self.dense)
        self.position = self.space.zeros()
        self.windows = [round(share * tune) for share in _WINDOWS]
        self.tuned = 0
        self._restart_step(0.5 * self.space.size**-0.25)
        self.retarget(stage)

    def state(self) -> Carried:
        state = carried("chain", self, "rng position energy force tuned") | carried("mass", self.mass, "scaling root")
        return (
            state
            | carried("forces", self.forces, "rows total squares")
            | carried("step", self.step, "_log_step _log_bar _hbar _count _mu")
        )

    def retarget(self, stage: Stage) -> None:
        self.space.stage = stage
        self.energy, self.force = self.space(self.position)

    def _restart_step(self, step: float) -> None:
        self.step = DualAverageAdaptation(step, _TARGET_ACCEPTANCE, gamma=0.2, k=0.75, t0=10)
        # PyMC aims its first trials at ten times the step, and a short tuning has no draws to spare on that.
        self.step._mu = np.log(step)

    def draw(self, tune: bool) -> tuple[Point, list[float]]:
        """The new values, and the statistics in the order of STATISTICS."""
        step = np.float32(self.step.current(tune) * self.rng.uniform(0.8, 1.2))
        momentum = self.space.stage.xp.asarray(self.rng.standard_normal(self.space.size, np.float32))
        before = self.energy + _kinetic(momentum)
        position = self.position.copy()
        push = step * self.mass.whitened(self.force)
        forces = []
        momentum += push / 2
        for _ in range(self.rng.integers(-(-self.leaps // 2), self.leaps + 1)):
            position += step * self.mass.velocity(momentum)
            energy, force = self.space(position)
            if not np.isfinite(energy):
                break
            momentum += (push := step * self.mass.whitened(force))
            forces += [force] * tune
        error = np.nan_to_num(energy + _kinetic(momentum - push / 2) - before, nan=np.inf)
        acceptance = float(np.exp(-self.energy_weight * np.clip(error, 0, _HOPELESS)))
        if self.rng.random() < acceptance:
            self.position = position
            self.energy = energy
            self.force = force
            if tune:
                self.forces.add(forces)
        if tune:
            self._adapt(acceptance)
        return self.space.on_host(self.position), [-self.energy, acceptance, float(step), error]

    def _adapt(self, acceptance: float) -> None:
        self.step.update(acceptance, True)
        self.tuned += 1
        if self.tuned in self.windows[1:] and len(self.forces.rows) >= 50:
            self.mass = self.forces.mass(self.floor, self.space.stage.xp)
            self._restart_step(self.step.current(False))
        if self.tuned in self.windows[:2]:
            self.forces = Forces(self.space.size, self.dense)
