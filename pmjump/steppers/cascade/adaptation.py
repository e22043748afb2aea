"""What the Hamiltonian kernel learns in tuning: its step size, and a mass made from the forces that it met."""

from types import ModuleType

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular

from pmjump.steppers.backends import assigned

_TARGET_ACCEPTANCE = 0.75
# Hoffman and Gelman's gamma, kappa and t0. The first is chosen by hand: four times theirs, for steadier steps.
_SHRINKAGE = 0.2
_FORGETTING = 0.75
_DELAY = 10


class StepSize:
    """Dual averaging (Hoffman and Gelman, 2014).

    They aim the first trials at ten times the initial size. A short tuning has no draws to spare on that.
    """

    def __init__(self, initial: float) -> None:
        self.log_initial = np.log(initial)
        self.log_trial = self.log_initial
        self.log_average = self.log_initial
        self.mean_shortfall = 0.0
        self.iteration = 1

    def current(self, tune: bool) -> float:
        return np.exp(self.log_trial if tune else self.log_average)

    def update(self, acceptance: float) -> None:
        weight = 1 / (self.iteration + _DELAY)
        self.mean_shortfall = (1 - weight) * self.mean_shortfall + weight * (_TARGET_ACCEPTANCE - acceptance)
        self.log_trial = self.log_initial - self.mean_shortfall * np.sqrt(self.iteration) / _SHRINKAGE
        share = self.iteration**-_FORGETTING
        self.log_average = share * self.log_trial + (1 - share) * self.log_average
        self.iteration += 1


class Mass:
    """Diagonal, but for a full block on the coordinates `dense`. Momenta are kept white, so it holds inverse roots."""

    def __init__(self, diagonal: NDArray, dense: NDArray, block: NDArray, numpy: ModuleType) -> None:
        root = solve_triangular(np.linalg.cholesky(block), np.eye(len(dense)), lower=True)
        self.scaling = numpy.asarray(np.ascontiguousarray(diagonal**-0.5, np.float32))
        self.root = numpy.asarray(np.ascontiguousarray(root, np.float32))
        self.dense = numpy.asarray(dense)

    def whitened(self, force: NDArray) -> NDArray:
        return assigned(force * self.scaling, self.dense, self.root @ force[self.dense])

    def velocity(self, momentum: NDArray) -> NDArray:
        return assigned(momentum * self.scaling, self.dense, momentum[self.dense] @ self.root)


class ForceMoments:
    """In equilibrium, the covariance of the force is the mean curvature."""

    def __init__(self, size: int, dense: NDArray, numpy: ModuleType) -> None:
        self.dense = dense
        self.numpy = numpy
        self.dense_rows = list[NDArray]()
        self.total = np.zeros(size)
        self.squares = np.zeros(size)

    def __len__(self) -> int:
        return len(self.dense_rows)

    def add(self, forces: list[NDArray]) -> None:
        stacked = self.numpy.stack(forces)
        self.dense_rows.extend(np.asarray(stacked[:, self.dense]))
        self.total += np.asarray(stacked.sum(axis=0))
        self.squares += np.asarray((stacked * stacked).sum(axis=0))

    def mass(self, least: NDArray) -> Mass:
        count = len(self)
        rows = np.array(self.dense_rows, dtype=float)
        rows -= rows.mean(axis=0)
        variance = np.maximum(self.squares / count - (self.total / count) ** 2, 0)
        # Few forces leave directions unseen, which must not come out light.
        shrinkage = min(1.0, (len(self.dense) / count) ** 2)
        block = rows.T @ rows / count + np.diag(shrinkage * variance[self.dense] + least[self.dense])
        return Mass(variance + least, self.dense, block, self.numpy)
