"""One cell's level: its evidence with the level integrated out, and an exact draw of it.

The points of a cell contribute s v - w v² / 2 to the log likelihood, where v is the level less the centre. Both w and s
are differences of running sums.
"""

import math

from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.codes import (
    CENTRE,
    DATA_POWER,
    FIRST_LEVEL_PRIOR,
    GIVEN_LEVEL,
    LEVEL_PRIOR,
    NORMAL_LEVEL,
    RUNNING_SUMS,
)
from pmjump.steppers.jump_diffusion.loop.state import Chain

# Beyond the first, in deviations, a normal's tail is lost in rounding. Beyond the second it underflows.
_NEGLIGIBLE_TAIL = 8.3
_FAR_TAIL = 15.0
# A truncated normal is drawn from uniform proposals on an interval that is shorter than this many of its own scales.
_SHORT_INTERVAL = 2.0
_ROOT_HALF = math.sqrt(0.5)
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


@compiled
def _sums(chain: Chain, start: int, stop: int) -> tuple[float, float]:
    sums = at(chain.cells.sums, RUNNING_SUMS)
    return sums[2 * stop] - sums[2 * start], sums[2 * stop + 1] - sums[2 * start + 1]


@compiled
def _prior(chain: Chain, cell: int) -> tuple[int, float, float]:
    """Its kind and parameters, about the centre."""
    cells = chain.cells
    is_first = cell == 0
    parameters = at(cells.sums, FIRST_LEVEL_PRIOR if is_first else LEVEL_PRIOR)
    return cells.first_level_prior if is_first else cells.level_prior, parameters[0], parameters[1]


@compiled
def _mass_between(low: float, high: float) -> tuple[float, float]:
    """Of a standard normal, as the exponential of the first number times the second."""
    near = max(low, -high)
    far = max(high, -low)
    if near < -_NEGLIGIBLE_TAIL:
        return 0.0, 1.0
    if near < _FAR_TAIL:
        beyond = math.erfc(_ROOT_HALF * far) if far < _NEGLIGIBLE_TAIL + max(near, 0.0) else 0.0
        return 0.0, 0.5 * (math.erfc(_ROOT_HALF * near) - beyond)
    # Mills's ratio, by its continued fraction.
    at_near = 1 / (near + 1 / (near + 2 / (near + 3 / near)))
    at_far = 1 / (far + 1 / (far + 2 / (far + 3 / far)))
    return -0.5 * near * near - _LOG_ROOT_TWO_PI, at_near - math.exp(0.5 * (near * near - far * far)) * at_far


@compiled
def evidence_parts(chain: Chain, cell: int, start: int, stop: int) -> tuple[float, float]:
    """The log evidence is the first plus half the logarithm of the second, which a caller takes once for many cells."""
    weight, score = _sums(chain, start, stop)
    return _evidence_parts_given(chain, cell, weight, score)


@compiled
def _evidence_parts_given(chain: Chain, cell: int, weight: float, score: float) -> tuple[float, float]:
    power = chain.target.powers[DATA_POWER]
    weight *= power
    score *= power
    kind, first, second = _prior(chain, cell)
    if kind == NORMAL_LEVEL:
        variance = second * second
        shrinkage = 1 / (1 + weight * variance)
        return shrinkage * (0.5 * variance * score * score + first * (score - 0.5 * weight * first)), shrinkage
    if kind == GIVEN_LEVEL:
        return first * (score - 0.5 * weight * first), 1.0
    if weight <= 0:
        return 0.0, 1.0
    root = math.sqrt(weight)
    standardised = score / root
    log_mass, mass = _mass_between(first * root - standardised, second * root - standardised)
    width = (second - first) * root
    return 0.5 * standardised * standardised + log_mass, 2 * math.pi * (mass / width) ** 2


@compiled
def log_evidence(chain: Chain, cell: int, start: int, stop: int) -> float:
    weight, score = _sums(chain, start, stop)
    return log_evidence_given(chain, cell, weight, score)


@compiled
def log_evidence_given(chain: Chain, cell: int, weight: float, score: float) -> float:
    quadratic, factor = _evidence_parts_given(chain, cell, weight, score)
    return quadratic + 0.5 * math.log(factor)


@compiled
def _truncated_normal(chain: Chain, low: float, high: float) -> float:
    """By Robert's (1995) three kinds of rejection."""
    rng = chain.rng
    sign = 1.0 if low + high > 0 else -1.0
    near = max(low, -high)
    far = max(high, -low)
    mode = max(near, 0.0)
    rate = 0.5 * (mode + math.sqrt(mode * mode + 4))
    while True:
        if (far - near) * rate < _SHORT_INTERVAL:
            value = near + (far - near) * rng.random()
            log_chance = 0.5 * (mode * mode - value * value)
        elif near > 0:
            value = near + rng.standard_exponential() / rate
            log_chance = -0.5 * (value - rate) ** 2
        else:
            value = rng.standard_normal()
            log_chance = 0.0
        if near <= value <= far and -rng.standard_exponential() <= log_chance:
            return sign * value


@compiled
def draw_level(chain: Chain, cell: int, start: int, stop: int) -> tuple[float, float, float]:
    weight, score = _sums(chain, start, stop)
    return draw_level_given(chain, cell, weight, score)


@compiled
def draw_level_given(chain: Chain, cell: int, weight: float, score: float) -> tuple[float, float, float]:
    """Return the level, its log prior, and what the cell adds to the log likelihood with it."""
    power = chain.target.powers[DATA_POWER]
    kind, first, second = _prior(chain, cell)
    level = first
    log_prior = 0.0
    if kind == NORMAL_LEVEL:
        precision = power * weight + second**-2
        level = (power * score + first * second**-2) / precision + chain.rng.standard_normal() / math.sqrt(precision)
        log_prior = -0.5 * ((level - first) / second) ** 2 - math.log(second) - _LOG_ROOT_TWO_PI
    elif kind != GIVEN_LEVEL:
        log_prior = -math.log(second - first)
        if weight > 0:
            root = math.sqrt(power * weight)
            mean = score / weight
            level = mean + _truncated_normal(chain, (first - mean) * root, (second - mean) * root) / root
        else:
            level = first + (second - first) * chain.rng.random()
    return level + chain.cells.sums[CENTRE], log_prior, level * (score - 0.5 * weight * level)
