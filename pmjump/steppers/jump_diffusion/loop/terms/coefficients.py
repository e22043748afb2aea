"""The normal posterior of a linear model's coefficients, as columns come and go at a cost that is quadratic in them.

Every coefficient has a prior deviation of 1. The log evidence here leaves out what the data alone contribute.
"""

import math

from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.codes import DATA_POWER
from pmjump.steppers.jump_diffusion.loop.state import Chain, Coefficients, Collapsed
from pmjump.steppers.jump_diffusion.loop.vectors import WORK_OF_A_PRODUCT, Floats, add_scaled, copy, dot, two_dots

DATA_COLUMN = 0
# For each entry of a covariance matrix that is updated, and for starting an inner product.
_WORK_OF_AN_ENTRY = 0.4
_WORK_OF_STARTING = 10.0
_TWO_OVER_ONE = 1.3


@compiled
def column_of(chain: Chain, column: int) -> Floats:
    return at(chain.signal.patches, chain.collapsed.start[column])


@compiled
def inner_product(chain: Chain, one: Floats, other: Floats) -> float:
    points = len(chain.signal.total)
    chain.effort.work += _WORK_OF_STARTING + WORK_OF_A_PRODUCT * points
    return dot(one, other, points)


@compiled
def two_inner_products(chain: Chain, one: Floats, other: Floats, shared: Floats) -> tuple[float, float]:
    points = len(chain.signal.total)
    chain.effort.work += _WORK_OF_STARTING + _TWO_OVER_ONE * WORK_OF_A_PRODUCT * points
    return two_dots(one, other, shared, points)


@compiled
def _is_stale(collapsed: Collapsed, one: int, other: int) -> bool:
    made_at = collapsed.products_made_at[max(one, other), min(one, other)]
    return made_at < max(collapsed.made_at[one], collapsed.made_at[other])


@compiled
def _keep_product(collapsed: Collapsed, one: int, other: int, product: float) -> None:
    collapsed.products[max(one, other), min(one, other)] = product
    collapsed.products_made_at[max(one, other), min(one, other)] = collapsed.clock


@compiled
def product_of(chain: Chain, one: int, other: int) -> float:
    collapsed = chain.collapsed
    if _is_stale(collapsed, one, other):
        # Columns come in pairs, as a sine and a cosine do, and the twin's product is needed next.
        twin = collapsed.twin[one]
        own, twins = two_inner_products(chain, column_of(chain, one), column_of(chain, twin), column_of(chain, other))
        _keep_product(collapsed, twin, other, twins)
        _keep_product(collapsed, one, other, own)
    return collapsed.products[max(one, other), min(one, other)]


@compiled
def copy_coefficients(target: Coefficients, source: Coefficients) -> None:
    size = source.size
    target.size = size
    copy(at(target.columns, 0), at(source.columns, 0), size)
    copy(at(target.mean, 0), at(source.mean, 0), size)
    for row in range(size):
        copy(at(target.covariance, row), at(source.covariance, row), size)


@compiled
def position_of(coefficients: Coefficients, column: int) -> int:
    position = coefficients.size - 1
    while coefficients.columns[position] != column:
        position -= 1
    return position


@compiled
def add_column(chain: Chain, coefficients: Coefficients, column: int) -> float:
    """Return the gain in log evidence."""
    collapsed = chain.collapsed
    power = chain.target.powers[DATA_POWER]
    size = coefficients.size
    mean = at(coefficients.mean, 0)
    with_held = at(collapsed.with_held, 0)
    regression = at(collapsed.regression, 0)
    for row in range(size):
        with_held[row] = power * product_of(chain, column, coefficients.columns[row])
    for row in range(size):
        regression[row] = dot(at(coefficients.covariance, row), with_held, size)
    prior_mean = collapsed.prior_mean[column]
    # Rounding could take the data's part of the precision below zero.
    precision = 1 + max(power * product_of(chain, column, column) - dot(with_held, regression, size), 0.0)
    variance = 1 / precision
    estimate = variance * (power * product_of(chain, column, DATA_COLUMN) + prior_mean - dot(with_held, mean, size))
    last_row = at(coefficients.covariance, size)
    for row in range(size):
        covariance = at(coefficients.covariance, row)
        add_scaled(covariance, variance * regression[row], regression, size)
        covariance[size] = -variance * regression[row]
        last_row[row] = covariance[size]
        mean[row] -= estimate * regression[row]
    last_row[size] = variance
    mean[size] = estimate
    coefficients.columns[size] = column
    coefficients.size += 1
    chain.effort.work += 2 * _WORK_OF_AN_ENTRY * size * size
    return 0.5 * (estimate * estimate * precision - math.log(precision) - prior_mean * prior_mean)


@compiled
def fix_coefficient(chain: Chain, coefficients: Coefficients, position: int, value: float) -> None:
    """Condition the others on one coefficient's value, and take it out. The last takes its position."""
    size = coefficients.size
    last = size - 1
    mean = at(coefficients.mean, 0)
    regression = at(chain.collapsed.regression, 0)
    copy(regression, at(coefficients.covariance, position), size)
    precision = 1 / regression[position]
    add_scaled(mean, (value - mean[position]) * precision, regression, size)
    for row in range(size):
        covariance = at(coefficients.covariance, row)
        add_scaled(covariance, -precision * regression[row], regression, size)
        covariance[position] = covariance[last]
    copy(at(coefficients.covariance, position), at(coefficients.covariance, last), last)
    mean[position] = mean[last]
    coefficients.columns[position] = coefficients.columns[last]
    coefficients.size = last
    chain.effort.work += _WORK_OF_AN_ENTRY * size * size


@compiled
def drop_column(chain: Chain, coefficients: Coefficients, column: int) -> float:
    """Return the gain in log evidence, which is Savage and Dickey's ratio."""
    position = position_of(coefficients, column)
    variance = coefficients.covariance[position, position]
    estimate = coefficients.mean[position]
    prior_mean = chain.collapsed.prior_mean[column]
    fix_coefficient(chain, coefficients, position, 0.0)
    return 0.5 * (prior_mean * prior_mean - estimate * estimate / variance - math.log(variance))
