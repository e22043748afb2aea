"""Limited-memory BFGS that tracks its own performance, in single precision.

SciPy's spends longer on its own bookkeeping than a registration spends on the images.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pmjump.steppers.backends import plus_multiple

# All chosen by hand.
_REMEMBERED_STEPS = 6
_TRACKED_STEPS = 4
_MAX_BACKTRACKS = 6
_FIRST_STEP_SIZE = 0.1
# Armijo's rule: a step must gain this share of what the slope predicts.
_SUFFICIENT_DECREASE = 1e-4
_LEAST_CURVATURE = 1e-20


class _Secant(NamedTuple):
    step: NDArray
    gradient_change: NDArray
    # The inner product of the two.
    curvature: float


class Minimum(NamedTuple):
    position: NDArray
    energy: float
    evaluations: int


def _quasi_newton_step(force: NDArray, history: deque[_Secant]) -> NDArray:
    """By the two-loop recursion."""
    if not history:
        return _FIRST_STEP_SIZE * force
    step = force.copy()
    shares = []
    for secant in reversed(history):
        shares.append(float(secant.step @ step) / secant.curvature)
        step = plus_multiple(step, -shares[-1], secant.gradient_change)
    latest = history[-1]
    step *= latest.curvature / float(latest.gradient_change @ latest.gradient_change)
    for secant in history:
        correction = shares.pop() - float(secant.gradient_change @ step) / secant.curvature
        step = plus_multiple(step, correction, secant.step)
    return step


def _shortening(predicted_gain: float, rise: float) -> float:
    """Where a parabola with the slope at a failed step's start, and the rise at its end, has its minimum."""
    return min(0.5, max(0.1, 0.5 * predicted_gain / (rise + predicted_gain + 1e-30)))


def _has_stalled(energies: list[float], tolerance: float) -> bool:
    if len(energies) <= _TRACKED_STEPS:
        return False
    recent_gain = energies[-1 - _TRACKED_STEPS] - energies[-1]
    return recent_gain < tolerance * (energies[0] - energies[-1])


def minimise(
    function: Callable[[NDArray], tuple[float, NDArray]], position: NDArray, max_evaluations: int, tolerance: float
) -> Minimum:
    """`function` gives the energy, and the force: its gradient with the sign changed.

    No step begins after `max_evaluations`, or once the last few gained less than `tolerance` of all that was gained.
    """
    energy, force = function(position)
    energies = [energy]
    evaluations = 1
    history: deque[_Secant] = deque(maxlen=_REMEMBERED_STEPS)
    while evaluations < max_evaluations and np.isfinite(energy) and not _has_stalled(energies, tolerance):
        step = _quasi_newton_step(force, history)
        for _ in range(_MAX_BACKTRACKS):
            predicted_gain = float(force @ step)
            new_position = position + step
            new_energy, new_force = function(new_position)
            evaluations += 1
            if new_energy < energy - _SUFFICIENT_DECREASE * predicted_gain:
                break
            step *= _shortening(predicted_gain, new_energy - energy)
        else:
            break
        gradient_change = force - new_force
        curvature = float(step @ gradient_change)
        if curvature > _LEAST_CURVATURE:
            history.append(_Secant(step, gradient_change, curvature))
        position = new_position
        energy = new_energy
        force = new_force
        energies.append(energy)
    return Minimum(position, energy, evaluations)
