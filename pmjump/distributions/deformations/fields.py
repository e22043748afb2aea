"""Groups that bend: each value is a velocity field, and points follow it for unit time.

The papers add the field itself to x, which can fold. Its flow agrees with that for small fields and is a
diffeomorphism for any. `sigma` is a length, in the grid's unit, and may be another variable of the model.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.tensor import TensorLike, TensorVariable

from pmjump.distributions.deformations.grid import Grid, Level
from pmjump.distributions.deformations.groups import Action, group_variable, require_positive_sigma
from pmjump.distributions.deformations.kernels.lattice import fourier_amplitudes, fourier_basis
from pmjump.distributions.deformations.kernels.separable import separable

# As a share of the image's side; chosen by hand.
_DEFAULT_REACH = 1 / 8


def _cosines(level: Level, axis: int) -> NDArray:
    return fourier_basis(level.nodes.shape[axis], level.full.shape[axis], odd=False)


def _sines(level: Level, axis: int) -> NDArray:
    return fourier_basis(level.nodes.shape[axis], level.full.shape[axis], odd=True)


def _reach(level: Level, reach: float) -> float:
    return reach or float(level.full.extent.mean()) * _DEFAULT_REACH


def _eigenvalues(level: Level, reach: float) -> NDArray:
    """Of -Laplacian + a, for a = 1 / reach², on all the modes of the finest level."""
    squares = (level.full.wavenumbers(level.finest.nodes.shape) ** 2).sum(axis=0)
    return squares + np.float32(_reach(level, reach) ** -2)


def _resolved(level: Level, modes: NDArray) -> NDArray:
    """The modes that the nodes of this level can hold."""
    return modes[(slice(None),) * (modes.ndim - len(level.nodes.shape)) + tuple(map(slice, level.nodes.shape))]


def _spectrum(level: Level, reach: float, power: float, smoothing: float) -> NDArray:
    """The modes' standard deviations, for a velocity of mean square 1 on each axis."""
    eigenvalues = _eigenvalues(level, float(reach))
    variances = 1 / (eigenvalues ** float(power) * (1 + float(smoothing) ** 2 * eigenvalues))
    deviations = np.sqrt(_resolved(level, variances) / variances.sum())
    return np.broadcast_to(deviations, (deviations.ndim, *deviations.shape))


def _spectral_variable(
    action: Action, sigma: TensorLike, reach: TensorLike | None, power: TensorLike, smoothing: TensorLike
) -> TensorVariable:
    require_positive_sigma(action, sigma)
    shape = (pt.as_tensor(0.0 if x is None else x, dtype="float64") for x in (reach, power, smoothing))
    spectrum = action.grid.derive(_spectrum, action.grid.ndim + 1, *shape, dtype="float64")
    return group_variable(action, 0.0, sigma * spectrum)


def _cosine_action(name: str, grid: Grid) -> Action:
    return Action(name, grid, velocity=lambda t: separable(t, grid.per_axis(_cosines)))


class LaplacianField(pm.Continuous):
    """XRAYS' prior: a field in the eigenfunctions of the discrete Laplacian, with reflecting borders.

    The value, of shape (axes, *modes), holds the coefficients. That of eigenvalue λ is normal with variance in
    proportion to 1 / (L^power (1 + smoothing² L)), where L = λ + 1 / reach².

    Parameters
    ----------
    sigma
        The root mean square velocity along each axis.
    reach
        The distance over which points move together; an eighth of the image by default.
    smoothing
        The length below which the field is smoother than `power` makes it.
    """

    @classmethod
    def dist(
        cls,
        grid: Grid,
        sigma: TensorLike,
        reach: TensorLike | None = None,
        power: TensorLike = 1.0,
        smoothing: TensorLike = 0.0,
    ) -> TensorVariable:
        return _spectral_variable(_cosine_action("LaplacianField", grid), sigma, reach, power, smoothing)


class Local(pm.Continuous):
    """Matejic's local group (VI.3), whose density is in proportion to exp(-c |(-Laplacian + a) t|²).

    It is `LaplacianField` with ``power=2``: a = 1 / reach², and c follows from `sigma`.
    """

    @classmethod
    def dist(cls, grid: Grid, sigma: TensorLike, reach: TensorLike | None = None) -> TensorVariable:
        return _spectral_variable(_cosine_action("Local", grid), sigma, reach, 2.0, 0.0)


def _directions(level: Level) -> NDArray:
    wavenumbers = level.full.wavenumbers(level.nodes.shape)
    return wavenumbers / np.maximum(np.linalg.norm(wavenumbers, axis=0), 1e-12)


class Elastic(pm.Continuous):
    """BRAINS' prior (equations 36 and 37), with energy ∫ (λ/2)(div u)² + μ ε:ε + (μ / 2 reach²) |u|².

    The borders slide. The value, of shape (axes, *modes), holds sine and cosine coefficients, before compression
    waves are scaled down by √(μ / (λ + 2μ)); the last term is scaled with them.

    Parameters
    ----------
    sigma
        The root mean square velocity that shear waves alone would have along each axis; it sets μ.
    lame_ratio
        λ / μ, above -2. Large values preserve volume.
    reach, smoothing
        As for `LaplacianField`. Without smoothing, prior draws are rough at the scale of the grid's `detail`.
    """

    @classmethod
    def dist(
        cls,
        grid: Grid,
        sigma: TensorLike,
        lame_ratio: TensorLike = 1.0,
        reach: TensorLike | None = None,
        smoothing: TensorLike = 0.0,
    ) -> TensorVariable:
        if isinstance(lame_ratio, int | float) and not lame_ratio > -2:
            raise ValueError(f"lame_ratio must be above -2, or compression costs nothing; it is {lame_ratio}.")
        if pm.pytensorf.rvs_in_graph([pt.as_tensor(lame_ratio)]):
            raise ValueError("lame_ratio must be a number or data. Only sigma can be inferred.")

        def velocity(t: TensorVariable) -> TensorVariable:
            along = grid.derive(_directions, grid.ndim + 1)
            t = t + ((lame_ratio + 2.0) ** -0.5 - 1) * along * (along * t).sum(axis=0)
            cosines = grid.per_axis(_cosines)
            sines = grid.per_axis(_sines)
            bases = ([*cosines[:axis], sines[axis], *cosines[axis + 1 :]] for axis in range(grid.ndim))
            return pt.concatenate([separable(t[axis : axis + 1], basis) for axis, basis in enumerate(bases)])

        return _spectral_variable(Action("Elastic", grid, velocity=velocity), sigma, reach, 1.0, smoothing)


def _basis_action(name: str, grid: Grid, basis: TensorVariable) -> Action:
    return Action(name, grid, velocity=lambda t: pt.tensordot(t.T.astype("float32"), basis, axes=1))


def _parabolas(level: Level) -> NDArray:
    return (2 * level.nodes.points() / level.nodes.column(level.full.extent) - 1) ** 2 - 1 / 3


class Bend(pm.Continuous):
    """Velocity Σ_j t_j (z_j² - 1/3), where z_j runs from -1 to 1 along axis j and each vector t_j ~ N(0, sigma²).

    t_j is how far the two ends of axis j move against its middle. The value has shape (axes, axes).
    """

    @classmethod
    def dist(cls, grid: Grid, sigma: TensorLike) -> TensorVariable:
        action = _basis_action("Bend", grid, grid.derive(_parabolas, grid.ndim + 1))
        return group_variable(action, 0.0, sigma, (grid.ndim, grid.ndim))


def _greens_functions(level: Level, points: NDArray, reach: float) -> NDArray:
    impulses = np.ones((len(points), *level.finest.nodes.shape), np.float32)
    for axis, count in enumerate(level.finest.nodes.shape):
        phases = np.pi * (points[:, axis] / level.full.spacing[axis] + 0.5) / level.full.shape[axis]
        others = tuple(other for other in range(1, impulses.ndim) if other != axis + 1)
        impulses *= np.expand_dims(np.cos(np.outer(phases, np.arange(count))) * fourier_amplitudes(count), others)
    modes = impulses / _eigenvalues(level, float(reach))
    modes /= (modes * impulses).sum(axis=tuple(range(1, modes.ndim)), keepdims=True)
    return separable(_resolved(level, modes), [_cosines(level, axis) for axis in range(modes.ndim - 1)])


class Landmark(pm.Continuous):
    """Matejic's landmark group (VI.2): velocity Σ_m t_m G(x, x_m), with G the Green's function of -Laplacian + a.

    G is scaled to 1 at its own landmark, so t_m ~ N(0, sigma_m²) is a length. The value has shape (landmarks, axes).

    Parameters
    ----------
    points
        The landmarks x_m, of shape (landmarks, axes), in the grid's unit.
    sigma
        One for all landmarks, or one for each.
    reach
        1 / √a; an eighth of the image by default.
    """

    @classmethod
    def dist(cls, grid: Grid, points: TensorLike, sigma: TensorLike, reach: float | None = None) -> TensorVariable:
        points = np.asarray(points, dtype=float)
        if points.ndim != 2 or points.shape[1] != grid.ndim or not len(points) or not np.isfinite(points).all():
            raise ValueError(f"points must be finite and of shape (landmarks, {grid.ndim}), not {points.shape}.")
        basis = grid.derive(_greens_functions, grid.ndim + 1, points, float(reach or 0))
        return group_variable(_basis_action("Landmark", grid, basis), 0.0, pt.shape_padright(sigma), points.shape)
