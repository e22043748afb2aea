"""Proposals for a few variables, fitted to their draws in tuning."""

import numpy as np
from numpy.typing import NDArray

# These constants were chosen by hand, on Strauss patterns.
_FIRST_SPREAD = 0.2
_LEAST_DRAWS = 60
_DRAWS_BETWEEN_FITS = 20
_INDEPENDENT_SHARE = 0.7
_DEGREES_OF_FREEDOM = 6
# The noise of an exchange calls for shorter steps than Metropolis's best, and accepts fewer.
_TARGET_ACCEPTANCE = 0.27
_ADAPTATION_DECAY = 0.6


class FittedProposal:
    """A random walk; and, once there are draws to fit it to, mostly an independent draw with Student's tails."""

    def __init__(self, size: int) -> None:
        self.centre = np.zeros(size)
        self.factor = _FIRST_SPREAD * np.eye(size)
        self.log_step = 0.0
        self.history = list[NDArray]()
        self.is_fitted = False
        self.was_walk = True

    def draw(self, old: NDArray, rng: np.random.Generator) -> tuple[NDArray, float]:
        """And log q(back) - log q(there)."""
        offset = self.factor @ rng.standard_normal(len(old))
        self.was_walk = not (self.is_fitted and rng.random() < _INDEPENDENT_SHARE)
        if self.was_walk:
            return old + np.exp(self.log_step) * offset, 0.0
        new = self.centre + offset * np.sqrt(_DEGREES_OF_FREEDOM / rng.chisquare(_DEGREES_OF_FREEDOM))
        return new, self._log_density(old) - self._log_density(new)

    def _log_density(self, point: NDArray) -> float:
        whitened = np.linalg.solve(self.factor, point - self.centre)
        return -0.5 * (_DEGREES_OF_FREEDOM + len(point)) * np.log1p(whitened @ whitened / _DEGREES_OF_FREEDOM)

    def learn(self, point: NDArray, chance: float) -> None:
        """From where the chain now is, and the chance that its last proposal had."""
        self.history.append(point)
        if self.was_walk:
            self.log_step += 2 * (chance - _TARGET_ACCEPTANCE) * len(self.history) ** -_ADAPTATION_DECAY
        if len(self.history) < _LEAST_DRAWS or len(self.history) % _DRAWS_BETWEEN_FITS:
            return
        recent = np.array(self.history[len(self.history) // 3 :])
        if len(np.unique(recent, axis=0)) > 3 * len(point):
            self.log_step *= self.is_fitted
            self.centre = recent.mean(axis=0)
            covariance = np.atleast_2d(np.cov(recent.T))
            self.factor = np.linalg.cholesky(covariance + 0.02 * np.diag(np.diag(covariance)))
            self.is_fitted = True
