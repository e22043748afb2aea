"""Spacing the powers of a ladder, so that all neighbours exchange about equally often (Syed and others, 2022)."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import erfinv

from pmjump.steppers.jump_diffusion.block import Block
from pmjump.steppers.jump_diffusion.loop.codes import DATA_POWER, POWERS, WEIGHTED
from pmjump.steppers.jump_diffusion.replicas import Replicas

# Between neighbours. About half of their exchanges are then accepted, which gives the most round trips for the work.
_BARRIER = 0.55
_HIGHEST_REJECTION = 0.999
_PROBED_DISTANCES = 2.0 ** np.arange(-12, 20)
# A normal's log density falls by this within two deviations.
_FALL = 2.0


def _spaced(log_powers: NDArray, barriers: NDArray, least_power: float, rungs: int | None, most: int) -> NDArray:
    """`barriers` lie between these powers, and the last is taken to go on down to `least_power`."""
    barriers = np.maximum(barriers, 1e-6)
    climbed = np.concatenate([[0.0], np.cumsum(barriers)])
    if (rest := log_powers[-1] - np.log(least_power)) > 0:
        climbed = np.append(climbed, climbed[-1] + rest * barriers[-1] / (log_powers[-2] - log_powers[-1]))
        log_powers = np.append(log_powers, np.log(least_power))
    rungs = rungs or int(np.clip(1 + np.ceil(climbed[-1] / _BARRIER), 2, most))
    return np.exp(np.interp(np.linspace(0, min(climbed[-1], _BARRIER * (rungs - 1)), rungs), climbed, log_powers))


def start_ladder(replicas: Replicas, deviation: float, least_power: float, rungs: int | None, most: int) -> float:
    """From copies at the posterior, where the log likelihood has this `deviation`. Returns the power to aim for."""
    replicas.vector[:] = replicas.points[0]
    of_variables = [_free_variables(block) for block in replicas.blocks if not block.program.is_scene]
    least_power = min(least_power, 0.5, *of_variables)
    powers = _spaced(np.array([0.0, -1.0]), np.array([max(deviation, 0.5) / np.sqrt(np.pi)]), least_power, rungs, most)
    replicas.set_points(replicas.points[np.arange(len(powers)) % len(replicas)], powers)
    return least_power


def respace_ladder(replicas: Replicas, least_power: float, rungs: int | None, most: int) -> None:
    rejections = np.minimum(replicas.rejections / max(replicas.scans, 1), _HIGHEST_REJECTION)
    # As it is for a normal log likelihood, so that a wide step is not underrated.
    barriers = 2 / np.sqrt(np.pi) * erfinv(rejections)
    old = np.log(replicas.powers)
    powers = _spaced(old, barriers, least_power, rungs, most)
    nearest = abs(np.log(powers)[:, None] - old).argmin(axis=1)
    replicas.set_points(replicas.points[nearest], powers)


def _free_variables(block: Block) -> float:
    """Learn how far each can go when only its prior holds it; return a power at which the data let it go that far."""
    block.evaluate()
    size = block.program.dimension
    steps = np.concatenate([-_PROBED_DISTANCES[::-1], [0.0], _PROBED_DISTANCES])
    log_priors = _log_densities(block, np.tile(steps, (size, 1)), data_power=0.0)
    is_within = log_priors > log_priors.max(axis=1, keepdims=True) - _FALL
    widths = np.array([np.ptp(steps[row]) if row.any() else 0.0 for row in is_within])
    block.chain.space.spread[:] = spread = np.where(widths > 0, widths / 3, 1.0)
    shifts = np.outer(spread, [0, -1, 1])
    with np.errstate(invalid="ignore"):
        log_likelihoods = _log_densities(block, shifts, data_power=1.0) - _log_densities(block, shifts, data_power=0.0)
        falls = log_likelihoods[:, 0] - log_likelihoods[:, 1:].max(axis=1)
    return float(1 / np.max(falls[np.isfinite(falls)], initial=1.0))


def _log_densities(block: Block, shifts: NDArray, data_power: float) -> NDArray:
    """With each variable in turn moved by its row of shifts."""
    size = len(shifts)
    probes = (block.value + np.eye(size)[:, None] * shifts[..., None]).reshape(-1, size)
    powers = np.ones((len(probes), POWERS))
    powers[:, DATA_POWER] = data_power
    cache = block.call("single", probes, powers, block.chain.scene.cache.shape[1])
    return np.nan_to_num(cache[:, WEIGHTED], nan=-np.inf, neginf=-np.inf).reshape(size, -1)
