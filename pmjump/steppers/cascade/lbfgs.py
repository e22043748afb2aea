"""Limited-memory BFGS that tracks its own performance, in single precision.

SciPy's spends longer on its own bookkeeping than a registration spends on the images.
"""

from collections import deque
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from pmjump.steppers.backends import plus_multiple

_MEMORY = 6
_TRACKED = 4
_SHORTENINGS = 6
_FIRST_STEP = 0.1


def _direction(force: NDArray, history: deque[tuple[NDArray, NDArray, float]]) -> NDArray:
    if not history:
        return _FIRST_STEP * force
    direction = force.copy()
    shares = []
    for step, change, product in reversed(history):
        shares.append(float(step @ direction) / product)
        direction = plus_multiple(direction, -shares[-1], change)
    _, change, product = history[-1]
    direction *= product / float(change @ change)
    for step, change, product in history:
        direction = plus_multiple(direction, shares.pop() - float(change @ direction) / product, step)
    return direction


def descend(
    function: Callable[[NDArray], tuple[float, NDArray]], position: NDArray, most: int, tolerance: float
) -> tuple[NDArray, float, int]:
    """The position reached, its energy, and the evaluations spent. `function` gives energy and force.

    It stops after `most` evaluations, or when the last few steps gained less than `tolerance` of all that was gained.
    """
    energy, force = function(position)
    energies = [energy]
    spent = 1
    history: deque[tuple[NDArray, NDArray, float]] = deque(maxlen=_MEMORY)
    while spent < most and np.isfinite(energy):
        step = _direction(force, history)
        for _ in range(_SHORTENINGS):
            promised = float(force @ step)
            new_energy, new_force = function(moved := position + step)
            spent += 1
            if new_energy < energy - 1e-4 * promised:
                break
            step *= min(0.5, max(0.1, 0.5 * promised / (new_energy - energy + promised + 1e-30)))
        else:
            break
        change = force - new_force
        if (product := float(step @ change)) > 1e-20:
            history.append((step, change, product))
        position = moved
        energy = new_energy
        force = new_force
        energies.append(energy)
        if len(energies) > _TRACKED and energies[-1 - _TRACKED] - energy < tolerance * (energies[0] - energy):
            break
    return position, energy, spent
