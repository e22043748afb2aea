"""A sum in normal noise, with all marks and variables that enter it linearly under normal priors integrated out.

Objects move in their other marks alone, and whatever a move changes, all linear ones follow at once. They are drawn
exactly when the loop stops.

An object's patch has a layer for each linear mark, and then their prior means and their prior deviations. The shared
patch, under the last id, is the same for the data and the linear variables; in the place of the data's prior mean is
the constant of the log likelihood.
"""

import math

from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.calls import FIXED_SHAPE, call, request
from pmjump.steppers.jump_diffusion.loop.codes import (
    BOX_SIZE,
    DATA_POWER,
    FINISHED,
    GROW_DESIGN,
    IMPOSSIBLE,
    OUTSIDE_PRIOR,
)
from pmjump.steppers.jump_diffusion.loop.state import Chain
from pmjump.steppers.jump_diffusion.loop.terms.coefficients import (
    DATA_COLUMN,
    add_column,
    column_of,
    copy_coefficients,
    drop_column,
    fix_coefficient,
    inner_product,
    position_of,
    product_of,
    two_inner_products,
)
from pmjump.steppers.jump_diffusion.loop.terms.patches import extent_of, render
from pmjump.steppers.jump_diffusion.loop.transfer import marks_of
from pmjump.steppers.jump_diffusion.loop.vectors import Floats, Ids, add_scaled, clear, copy, dot, holds

# Rounding error is shed after so many accepted moves.
_UPDATES_BETWEEN_REFITS = 32
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


@compiled
def _first_column(chain: Chain, member: int) -> int:
    return 1 + len(chain.collapsed.variables) + member * len(chain.collapsed.marks)


@compiled
def _make_columns(chain: Chain, function: int, member: int, first: int, size: int) -> bool:
    collapsed = chain.collapsed
    signal = chain.signal
    points = len(signal.total)
    if not render(chain, function, at(chain.scene.coordinates, member), member):
        return False
    start = signal.patch_start[member] + BOX_SIZE
    priors = at(signal.patches, start + size * points)
    collapsed.clock += 1
    for layer in range(size):
        collapsed.start[first + layer] = start + layer * points
        collapsed.prior_mean[first + layer] = priors[layer]
        collapsed.prior_deviation[first + layer] = priors[size + layer]
        collapsed.made_at[first + layer] = collapsed.clock
        collapsed.twin[first + layer] = first + min(layer ^ 1, size - 1)
    return True


@compiled
def make_term(chain: Chain, member: int) -> bool:
    chain.signal.has_derivatives[member] = False
    return _make_columns(chain, chain.functions.term, member, _first_column(chain, member), len(chain.collapsed.marks))


@compiled
def _add_object(chain: Chain, member: int) -> float:
    gain = 0.0
    for layer in range(len(chain.collapsed.marks)):
        gain += add_column(chain, chain.collapsed.trial, _first_column(chain, member) + layer)
    return gain


@compiled
def try_terms(chain: Chain, members: Ids, size: int) -> float:
    collapsed = chain.collapsed
    removed = at(chain.proposal.removed, 0)
    removed_size = chain.proposal.removed_size
    copy_coefficients(collapsed.trial, collapsed.held)
    gain = 0.0
    for position in range(removed_size):
        if not holds(members, size, removed[position]):
            for layer in range(len(collapsed.marks)):
                gain += drop_column(chain, collapsed.trial, _first_column(chain, removed[position]) + layer)
    for position in range(size):
        if not holds(removed, removed_size, members[position]):
            gain += _add_object(chain, members[position])
    # The power acts inside the integral, and the caller applies it again.
    return gain / chain.target.powers[DATA_POWER] if math.isfinite(gain) else IMPOSSIBLE


@compiled
def keep_trial(chain: Chain) -> None:
    collapsed = chain.collapsed
    collapsed.updates += 1
    if collapsed.updates % _UPDATES_BETWEEN_REFITS:
        copy_coefficients(collapsed.held, collapsed.trial)
    else:
        _refit(chain)


@compiled
def _refit(chain: Chain) -> float:
    """Hold the trial's columns, worked out afresh; return their log evidence."""
    collapsed = chain.collapsed
    collapsed.held.size = 0
    total = 0.0
    for position in range(collapsed.trial.size):
        total += add_column(chain, collapsed.held, collapsed.trial.columns[position])
    return total


@compiled
def rebuild(chain: Chain) -> float:
    """The running density is 0 for the linear marks' part at this point, and `draw_linear_marks` gives the rest."""
    collapsed = chain.collapsed
    scene = chain.scene
    trial = collapsed.trial
    shared = len(collapsed.variables)
    collapsed.updates = 0
    if not _make_columns(chain, chain.functions.shared, len(scene.order), DATA_COLUMN, 1 + shared):
        chain.status = OUTSIDE_PRIOR if chain.status == FINISHED else chain.status
        return 0.0
    for position in range(shared):
        trial.columns[position] = 1 + position
    trial.size = shared
    for position in range(scene.count):
        for layer in range(len(collapsed.marks)):
            trial.columns[trial.size] = _first_column(chain, scene.order[position]) + layer
            trial.size += 1
    collapsed.log_evidence = _refit(chain)
    return 0.0 if math.isfinite(collapsed.log_evidence + collapsed.prior_mean[DATA_COLUMN]) else IMPOSSIBLE


@compiled
def _slopes(chain: Chain, member: int, first_row: int) -> Floats:
    """In `Signal.design`: the derivatives, by an object's coordinates, of its columns times `own_coefficients`."""
    signal = chain.signal
    points = len(signal.total)
    slopes = at(signal.design, first_row * points)
    coordinates = at(chain.scene.coordinates, member)
    coefficients = at(chain.collapsed.own_coefficients, 0)
    room = chain.space.continuous * points
    call(chain, chain.functions.term_gradient, coordinates, coefficients, FIXED_SHAPE, slopes, room)
    return slopes


@compiled
def _has_design_for(chain: Chain, unknowns: int) -> bool:
    needed = unknowns * len(chain.signal.total)
    return needed <= len(chain.signal.design) or request(chain, GROW_DESIGN, needed)


@compiled
def differentiate_trial(chain: Chain, members: Ids, size: int) -> None:
    """By variable projection: at the coefficients' mean, and less what the coefficients could make up."""
    collapsed = chain.collapsed
    signal = chain.signal
    trial = collapsed.trial
    continuous = chain.space.continuous
    points = len(signal.total)
    power = chain.target.powers[DATA_POWER]
    regression = at(collapsed.regression, 0)
    if not _has_design_for(chain, size * continuous):
        return
    for position in range(size):
        for layer in range(len(collapsed.marks)):
            column = _first_column(chain, members[position]) + layer
            collapsed.own_coefficients[layer] = trial.mean[position_of(trial, column)]
        _slopes(chain, members[position], position * continuous)
    for unknown in range(size * continuous):
        slope = at(signal.design, unknown * points)
        with_held = at(collapsed.design_with_held, unknown)
        for row in range(0, trial.size, 2):
            next_row = min(row + 1, trial.size - 1)
            own = column_of(chain, trial.columns[row])
            first, second = two_inner_products(chain, own, column_of(chain, trial.columns[next_row]), slope)
            with_held[row] = power * first
            with_held[next_row] = power * second
        for row in range(trial.size):
            regression[row] = dot(at(trial.covariance, row), with_held, trial.size)
        with_data = power * inner_product(chain, slope, column_of(chain, DATA_COLUMN))
        signal.gradient[unknown] = with_data - dot(with_held, at(trial.mean, 0), trial.size)
        for other in range(unknown + 1):
            product = power * inner_product(chain, slope, at(signal.design, other * points))
            signal.curvature[unknown, other] = product - dot(
                regression, at(collapsed.design_with_held, other), trial.size
            )


@compiled
def measure_extent(chain: Chain, member: int) -> Floats:
    """Of the object's first column."""
    collapsed = chain.collapsed
    extents = at(collapsed.extents, member)
    points = len(chain.signal.total)
    if chain.signal.has_derivatives[member] or not _has_design_for(chain, chain.space.continuous):
        return extents
    chain.signal.has_derivatives[member] = True
    clear(at(collapsed.own_coefficients, 0), len(collapsed.marks))
    collapsed.own_coefficients[0] = 1.0
    slopes = _slopes(chain, member, 0)
    column = column_of(chain, _first_column(chain, member))
    for coordinate in range(chain.space.continuous):
        extents[coordinate] = extent_of(chain, column, at(slopes, coordinate * points), points, coordinate)
    return extents


@compiled
def likeness_of(chain: Chain, one: int, other: int) -> float:
    """The root of the mean share of a column of one that the other's columns hold, if those are orthogonal."""
    layers = len(chain.collapsed.marks)
    total = 0.0
    for own in range(_first_column(chain, one), _first_column(chain, one) + layers):
        for theirs in range(_first_column(chain, other), _first_column(chain, other) + layers):
            product = product_of(chain, own, theirs)
            if product != 0:
                total += product * product / (product_of(chain, own, own) * product_of(chain, theirs, theirs))
    return math.sqrt(total / layers)


@compiled
def _write_coefficient(chain: Chain, column: int, coefficient: float) -> None:
    collapsed = chain.collapsed
    value = coefficient * collapsed.prior_deviation[column]
    first_of_objects = _first_column(chain, 0)
    if column < first_of_objects:
        chain.storage.point[collapsed.variables[column - 1]] = value
    else:
        member, layer = divmod(column - first_of_objects, len(collapsed.marks))
        marks_of(chain, member)[collapsed.marks[layer]] = value


@compiled
def draw_linear_marks(chain: Chain) -> tuple[float, float]:
    """And the linear variables. Return their log prior, and what the running log likelihood lacks at them."""
    collapsed = chain.collapsed
    trial = collapsed.trial
    points = len(chain.signal.total)
    residual = at(chain.signal.total, 0)
    copy_coefficients(trial, collapsed.held)
    gained = (_refit(chain) - collapsed.log_evidence) / chain.target.powers[DATA_POWER]
    copy_coefficients(trial, collapsed.held)
    copy(residual, column_of(chain, DATA_COLUMN), points)
    log_prior = 0.0
    for position in range(trial.size - 1, -1, -1):
        column = trial.columns[position]
        deviation = math.sqrt(max(trial.covariance[position, position], 0.0))
        coefficient = trial.mean[position] + deviation * chain.rng.standard_normal()
        fix_coefficient(chain, trial, position, coefficient)
        _write_coefficient(chain, column, coefficient)
        add_scaled(residual, -coefficient, column_of(chain, column), points)
        log_prior -= 0.5 * (coefficient - collapsed.prior_mean[column]) ** 2
        log_prior -= math.log(collapsed.prior_deviation[column]) + _LOG_ROOT_TWO_PI
    return log_prior, collapsed.prior_mean[DATA_COLUMN] - 0.5 * dot(residual, residual, points) - gained
