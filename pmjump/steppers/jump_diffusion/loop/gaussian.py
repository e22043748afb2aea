"""The local Gaussian picture of the target that diffusions and refits propose from.

Its precision is a diagonal learned in tuning, as a function of the object's own coordinates, plus the
Gauss-Newton curvature of a signal's likelihood. Both depend on the state, and moves account for that.
"""

import math

from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.ops._numba.struct import Matrix
from pmjump.steppers.jump_diffusion.loop.codes import DATA_POWER, PRIOR_POWER
from pmjump.steppers.jump_diffusion.loop.state import Chain, Gaussian
from pmjump.steppers.jump_diffusion.loop.terms.kinds import measure_extent
from pmjump.steppers.jump_diffusion.loop.vectors import Floats, Ids, add_scaled, clear, copy, dot, log_product

# Far from equilibrium no Gaussian can explain the way back, and would keep the chain where it is.
_SEARCH_SLACK = 20.0
# A Newton step whose squared length is under this for each unknown is short enough to trust as it is.
_SHORT_STEP = 10
# A longer one is cut so that no coordinate moves more than its extent over this.
_EXTENT_MARGIN = 1.5


@compiled
def learned_precision(chain: Chain, member: int, out: Floats) -> None:
    metric = chain.moves.metric
    continuous = chain.space.continuous
    last = len(metric.precision) - 1
    position = (chain.scene.coordinates[member, metric.feature] - metric.first_knot) / metric.knot_spacing
    position = min(max(position, 0.0), float(last))
    knot = min(int(position), last - 1)
    below = at(metric.precision, knot)
    above = at(metric.precision, knot + 1)
    share = position - knot
    prior_power = chain.target.powers[PRIOR_POWER]
    data_power = chain.target.powers[DATA_POWER]
    for coordinate in range(continuous):
        out[coordinate] = data_power * (below[coordinate] + share * (above[coordinate] - below[coordinate]))
    if prior_power != data_power:
        # Heat widens what the data fix, but not the prior.
        for coordinate in range(continuous):
            from_prior = chain.space.spread[coordinate] ** -2
            if len(metric.dense) == 0:
                from_prior = min(out[coordinate] / data_power, from_prior)
            out[coordinate] += (prior_power - data_power) * from_prior


@compiled
def _factorise(gaussian: Gaussian, matrix: Matrix, weight: float) -> bool:
    """Cholesky's factor of the weighted matrix plus the diagonal."""
    for row in range(gaussian.size):
        factor = at(gaussian.factor, row)
        curvature = at(matrix, row)
        for column in range(row + 1):
            other = at(gaussian.factor, column)
            rest = weight * curvature[column]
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
def _unwhiten(gaussian: Gaussian, vector: Floats) -> None:
    """Turn standard normal coordinates into a displacement, in place."""
    diagonal = at(gaussian.diagonal, 0)
    if not gaussian.is_dense:
        for row in range(gaussian.size):
            vector[row] /= diagonal[row]
        return
    for row in range(gaussian.size - 1, -1, -1):
        vector[row] /= diagonal[row]
        factor = at(gaussian.factor, row)
        for column in range(row):
            vector[column] -= factor[column] * vector[row]


@compiled
def _shorten(chain: Chain, members: Ids, size: int, gaussian: Gaussian) -> None:
    """Cut the Newton step to the range in which the objects' terms are nearly linear."""
    continuous = chain.space.continuous
    newton = at(gaussian.newton, 0)
    excess = 1.0
    for position in range(size):
        extent = measure_extent(chain, members[position])
        for coordinate in range(continuous):
            excess = max(excess, _EXTENT_MARGIN * abs(newton[position * continuous + coordinate]) / extent[coordinate])
    for row in range(gaussian.size):
        newton[row] /= excess


@compiled
def fit(chain: Chain, members: Ids, size: int, gaussian: Gaussian) -> None:
    """Fit `gaussian` to the derivatives that `score` has just left for `members`."""
    continuous = chain.space.continuous
    unknowns = size * continuous
    gaussian.size = unknowns
    diagonal = at(gaussian.diagonal, 0)
    newton = at(gaussian.newton, 0)
    for position in range(size):
        learned_precision(chain, members[position], at(diagonal, position * continuous))
    copy(newton, at(chain.scored.gradient, 0), unknowns)
    has_signal = chain.functions.term != 0
    if has_signal:
        add_scaled(newton, 1.0, at(chain.signal.gradient, 0), unknowns)
    curvature = chain.signal.curvature if has_signal else chain.moves.metric.dense
    weight = 1.0 if has_signal else chain.target.powers[DATA_POWER]
    gaussian.is_dense = len(curvature) > 0 and _factorise(gaussian, curvature, weight)
    if gaussian.is_dense:
        for row in range(unknowns):
            factor = at(gaussian.factor, row)
            diagonal[row] = factor[row]
            newton[row] = (newton[row] - dot(factor, newton, row)) / factor[row]
    else:
        for row in range(unknowns):
            diagonal[row] = math.sqrt(diagonal[row])
            newton[row] /= diagonal[row]
    gaussian.decrement = dot(newton, newton, unknowns)
    if not math.isfinite(gaussian.decrement):
        gaussian.decrement = 0.0
        clear(newton, unknowns)
    _unwhiten(gaussian, newton)
    gaussian.log_determinant = log_product(diagonal, unknowns)
    if has_signal and gaussian.is_dense and gaussian.decrement >= _SHORT_STEP * unknowns:
        _shorten(chain, members, size, gaussian)


@compiled
def draw_displacement(chain: Chain, gaussian: Gaussian, mean: Floats, share: float, variance: float) -> float:
    """Draw the proposal's displacement around `share * mean`; return its squared whitened distance from there."""
    displacement = at(chain.proposal.displacement, 0)
    rng = chain.rng
    for row in range(gaussian.size):
        displacement[row] = rng.standard_normal()
    distance = dot(displacement, displacement, gaussian.size)
    _unwhiten(gaussian, displacement)
    deviation = math.sqrt(variance)
    for row in range(gaussian.size):
        displacement[row] = share * mean[row] + deviation * displacement[row]
    return distance


@compiled
def _distance_back(chain: Chain, gaussian: Gaussian, mean: Floats, share: float, variance: float) -> float:
    """The squared whitened distance from `share * mean` of the displacement that undoes the last draw."""
    displacement = at(chain.proposal.displacement, 0)
    whitened = at(chain.scratch.whitened, 0)
    diagonal = at(gaussian.diagonal, 0)
    for row in range(gaussian.size):
        whitened[row] = diagonal[row] * (displacement[row] + share * mean[row])
    if gaussian.is_dense:
        for row in range(gaussian.size):
            factor = at(gaussian.factor, row)
            entry = displacement[row] + share * mean[row]
            for column in range(row):
                whitened[column] += factor[column] * entry
    return dot(whitened, whitened, gaussian.size) / variance


@compiled
def log_way_back(chain: Chain, distance_there: float, mean: Floats, share: float, variance: float) -> float:
    """log q(back) - log q(there), after a draw from the proposal's `forward`, for one from its `reverse`."""
    proposal = chain.proposal
    distance_back = _distance_back(chain, proposal.reverse, mean, share, variance)
    if chain.adaptation.is_searching:
        distance_back = min(distance_back, distance_there + _SEARCH_SLACK)
    return proposal.reverse.log_determinant - proposal.forward.log_determinant + 0.5 * (distance_there - distance_back)
