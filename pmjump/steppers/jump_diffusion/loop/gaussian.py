"""The local Gaussian picture of the target that diffusions and refits propose from.

Its precision is a diagonal learned in tuning, as a function of the object's own coordinates, plus the
Gauss-Newton curvature of a pointwise likelihood. Both depend on the state, and moves account for that.
"""

import math

from pmjump.steppers._numba.jit import compiled
from pmjump.steppers._numba.struct import at
from pmjump.steppers.jump_diffusion.loop.calls import Pointer, copy, dot, log_product
from pmjump.steppers.jump_diffusion.loop.state import DATA_WEIGHT, PRIOR_WEIGHT, Chain, Gaussian

# Far from equilibrium no Gaussian can explain the way back, and would keep the chain where it is.
_SEARCH_SLACK = 20.0


@compiled
def learned_precision(chain: Chain, member: int, out: Pointer) -> None:
    metric = chain.metric
    last = len(chain.metric.precision) - 1
    position = (chain.coordinates[member, metric.feature] - metric.first_knot) / metric.knot_spacing
    position = min(max(position, 0.0), float(last))
    knot = min(int(position), last - 1)
    below = at(metric.precision, knot)
    above = at(metric.precision, knot + 1)
    share = position - knot
    of_prior = chain.weights[PRIOR_WEIGHT]
    of_data = chain.weights[DATA_WEIGHT]
    for coordinate in range(chain.free):
        out[coordinate] = of_data * (below[coordinate] + share * (above[coordinate] - below[coordinate]))
    # Heat widens what the data fix, but not the prior.
    for coordinate in range(chain.free if of_prior != of_data else 0):
        out[coordinate] += (of_prior - of_data) * min(out[coordinate] / of_data, chain.spread[coordinate] ** -2)


@compiled
def _factorise(chain: Chain, gaussian: Gaussian) -> bool:
    """Cholesky's factor of the field's curvature plus the diagonal."""
    for row in range(gaussian.size):
        factor = at(gaussian.factor, row)
        curvature = at(chain.field.curvature, row)
        for column in range(row + 1):
            other = at(gaussian.factor, column)
            rest = curvature[column]
            for inner in range(column):
                rest -= factor[inner] * other[inner]
            if column < row:
                factor[column] = rest / other[column]
            else:
                factor[row] = math.sqrt(rest + gaussian.diagonal[row])
                if not 0 < factor[row] < math.inf:
                    return False
    return True


@compiled
def unwhiten(gaussian: Gaussian, vector: Pointer) -> None:
    """Turn standard normal coordinates into a displacement, in place."""
    diagonal = at(gaussian.diagonal, 0)
    if not gaussian.dense:
        for row in range(gaussian.size):
            vector[row] /= diagonal[row]
        return
    for row in range(gaussian.size - 1, -1, -1):
        vector[row] /= diagonal[row]
        factor = at(gaussian.factor, row)
        for column in range(row):
            vector[column] -= factor[column] * vector[row]


@compiled
def fit(chain: Chain, members: Pointer, size: int, gaussian: Gaussian) -> None:
    """Fit `gaussian` to the derivatives that `score` has just left for `members`."""
    unknowns = gaussian.size = size * chain.free
    diagonal = at(gaussian.diagonal, 0)
    newton = at(gaussian.newton, 0)
    for position in range(size):
        learned_precision(chain, members[position], at(diagonal, position * chain.free))
    gaussian.dense = chain.field.term != 0 and _factorise(chain, gaussian)
    copy(newton, at(chain.gradient, 0), unknowns)
    if gaussian.dense:
        for row in range(unknowns):
            factor = at(gaussian.factor, row)
            diagonal[row] = factor[row]
            newton[row] = (newton[row] + chain.field.gradient[row] - dot(factor, newton, row)) / factor[row]
    else:
        for row in range(unknowns):
            diagonal[row] = math.sqrt(diagonal[row])
            newton[row] /= diagonal[row]
    gaussian.decrement = dot(newton, newton, unknowns)
    if not math.isfinite(gaussian.decrement):
        gaussian.decrement = 0.0
        for row in range(unknowns):
            newton[row] = 0.0
    unwhiten(gaussian, newton)
    gaussian.log_determinant = log_product(diagonal, unknowns)


@compiled
def draw(chain: Chain, gaussian: Gaussian, mean: Pointer, share: float, variance: float) -> float:
    """Draw `chain.displacement` around `share * mean`; return its squared whitened distance from there."""
    displacement = at(chain.displacement, 0)
    rng = chain.rng
    for row in range(gaussian.size):
        displacement[row] = rng.standard_normal()
    distance = dot(displacement, displacement, gaussian.size)
    unwhiten(gaussian, displacement)
    deviation = math.sqrt(variance)
    for row in range(gaussian.size):
        displacement[row] = share * mean[row] + deviation * displacement[row]
    return distance


@compiled
def distance_back(chain: Chain, gaussian: Gaussian, mean: Pointer, share: float, variance: float) -> float:
    """The squared whitened distance from `share * mean` of the displacement that undoes the last draw."""
    residual = at(chain.displacement, 0)
    whitened = at(chain.whitened, 0)
    diagonal = at(gaussian.diagonal, 0)
    for row in range(gaussian.size):
        whitened[row] = diagonal[row] * (residual[row] + share * mean[row])
    for row in range(gaussian.size if gaussian.dense else 0):
        factor = at(gaussian.factor, row)
        entry = residual[row] + share * mean[row]
        for column in range(row):
            whitened[column] += factor[column] * entry
    return dot(whitened, whitened, gaussian.size) / variance


@compiled
def log_way_back(chain: Chain, distance_there: float, distance_back: float) -> float:
    """log q(back) - log q(there), for draws of equal variance from `chain.reverse` and `chain.forward`."""
    if chain.searching:
        distance_back = min(distance_back, distance_there + _SEARCH_SLACK)
    return chain.reverse.log_determinant - chain.forward.log_determinant + 0.5 * (distance_there - distance_back)
