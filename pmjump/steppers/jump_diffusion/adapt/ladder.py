"""Spacing the powers of a ladder, so that all neighbours exchange about equally often (Syed and others, 2022)."""

from collections.abc import Sequence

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


def start_ladder(replicas: Replicas, deviation: float, least_power: float, rungs: int | None, most: int) -> None:
    """From copies at the posterior, where the log likelihood has this `deviation`."""
    least_power = min(least_power, 0.5)
    powers = _spaced(np.array([0.0, -1.0]), np.array([max(deviation, 0.5) / np.sqrt(np.pi)]), least_power, rungs, most)
    _learn_spread_of_variables(replicas.blocks)
    replicas.set_points(replicas.points[np.arange(len(powers)) % len(replicas)], powers)


def respace_ladder(replicas: Replicas, least_power: float, rungs: int | None, most: int) -> None:
    rejections = np.minimum(replicas.rejections / max(replicas.scans, 1), _HIGHEST_REJECTION)
    # As it is for a normal log likelihood, so that a wide step is not underrated.
    barriers = 2 / np.sqrt(np.pi) * erfinv(rejections)
    old = np.log(replicas.powers)
    powers = _spaced(old, barriers, min(least_power, 0.5), rungs, most)
    nearest = abs(np.log(powers)[:, None] - old).argmin(axis=1)
    replicas.set_points(replicas.points[nearest], powers)


def _learn_spread_of_variables(blocks: Sequence[Block]) -> None:
    """How far each can go when only its prior holds it, from where that falls off."""
    for block in (block for block in blocks if not block.program.is_scene):
        size = block.program.dimension
        steps = np.concatenate([-_PROBED_DISTANCES[::-1], [0.0], _PROBED_DISTANCES])
        probes = (block.value + np.eye(size)[:, None] * steps[:, None]).reshape(-1, size)
        powers = np.ones((len(probes), POWERS))
        powers[:, DATA_POWER] = 0.0
        cache = block.call("single", probes, powers, block.chain.scene.cache.shape[1])
        log_priors = np.nan_to_num(cache[:, WEIGHTED], nan=-np.inf).reshape(size, -1)
        is_within = log_priors > log_priors.max(axis=1, keepdims=True) - _FALL
        widths = np.array([np.ptp(steps[row]) if row.any() else 0.0 for row in is_within])
        block.chain.space.spread[:] = np.where(widths > 0, widths / 3, 1.0)
