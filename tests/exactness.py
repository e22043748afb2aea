"""Comparing a chain's draws with a known answer."""

import arviz as az
import numpy as np

import pmjump as pj

LIMIT = pj.MoveCheck.LIMIT


def worst_error(draws, mean, error=0.0):
    """The largest difference between the draws' means and `mean`, in Monte Carlo standard errors."""
    own = [az.mcse(column[None]) if np.ptp(column) else 0.0 for column in np.asarray(draws, dtype=float).T]
    return np.max(abs(np.mean(draws, axis=0) - mean) / (np.hypot(own, error) + 1e-9))
