"""Matejic's groups of few parameters: calibration, translation, rotation, scale and shear.

Every group's value is its coordinates t in the Lie algebra, which are independent normals (her section V.B).
`sigma` and `mu` may be other variables of the model.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.tensor import TensorLike, TensorVariable
from pytensor.tensor.random.basic import NormalRV

from pmjump.distributions.deformations.grid import Grid, Level

# How far from its start a search also tries each rigid group; chosen by hand.
_RESTART_ANGLES = np.radians([30, 60])
_RESTART_GROWTH = 0.2
_RESTART_SHIFT = 1 / 8


class Affine(NamedTuple):
    """x -> matrix x about the grid's centre, or x -> x + shift."""

    matrix: TensorVariable | None = None
    shift: TensorVariable | None = None


@dataclass(frozen=True, eq=False)
class Action:
    """How a group's value moves points: by an `affine` map, or along a `velocity`.

    `restarts` lists changes of the value that a search should also start from.
    """

    name: str
    grid: Grid
    affine: Callable[[TensorVariable], Affine] | None = None
    velocity: Callable[[TensorVariable], TensorVariable] | None = None
    restarts: Callable[[Level], NDArray] | None = None


class NormalPrior(NamedTuple):
    """Of a group's coordinates. `sigma` has their shape."""

    mu: TensorVariable
    sigma: TensorVariable


class GroupRV(NormalRV):
    __props__ = (*NormalRV.__props__, "action")

    def __init__(self, action: Action, **kwargs: object) -> None:
        self.action = action
        self._print_name = (action.name, f"\\operatorname{{{action.name}}}")
        super().__init__(**kwargs)

    def __str__(self) -> str:
        return f"{self.action.name}_rv"


def action_of(variable: object) -> Action | None:
    op = getattr(getattr(variable, "owner", None), "op", None)
    return op.action if isinstance(op, GroupRV) else None


def prior_of(group: TensorVariable) -> NormalPrior:
    return NormalPrior(*group.owner.op.dist_params(group.owner))


def require_positive_sigma(action: Action, sigma: TensorLike) -> None:
    if isinstance(sigma, int | float | list | tuple | np.ndarray) and not np.all(np.asarray(sigma) > 0):
        raise ValueError(f"The sigma of {action.name} must be positive, not {sigma}. Leave a group out to fix it.")


def group_variable(
    action: Action, mu: TensorLike, sigma: TensorLike, shape: tuple[int, ...] | None = None
) -> TensorVariable:
    """Without `shape`, `sigma` has the value's own."""
    require_positive_sigma(action, sigma)
    mu, sigma = (pt.as_tensor(x).astype("float64") for x in (mu, sigma))
    sigma = sigma if shape is None else sigma * np.ones(shape)
    _, variable = GroupRV(action)(mu, sigma, rng=pt.random.shared_rng(seed=None), return_next_rng=True)
    return variable


def _both_ways(changes: NDArray) -> NDArray:
    return np.concatenate([changes, -changes])


def _combination(value: TensorVariable, generators: NDArray) -> TensorVariable:
    return (value[:, None, None] * generators).sum(axis=0)


def _pairs(ndim: int) -> NDArray:
    """A matrix for each plane, with a single 1. In 3-D the k-th is the plane across axis k."""
    unit = np.eye(ndim)
    return np.array([np.outer(unit[i], unit[j]) for i, j in ([(1, 0)] if ndim == 2 else [(2, 1), (0, 2), (1, 0)])])


class Translation(pm.Continuous):
    """x -> x + t, with t ~ N(mu, sigma²) on each axis, in the grid's unit.

    Examples
    --------
    >>> shift = pj.Translation("shift", grid, sigma=5)
    """

    @classmethod
    def dist(cls, grid: Grid, sigma: TensorLike, mu: TensorLike = 0.0) -> TensorVariable:
        def restarts(level: Level) -> NDArray:
            return _both_ways(np.diag(level.full.extent) * _RESTART_SHIFT)

        action = Action("Translation", grid, lambda t: Affine(shift=t), restarts=restarts)
        return group_variable(action, mu, sigma, (grid.ndim,))


class Rotation(pm.Continuous):
    """A turn about the grid's centre by the angle t (2-D) or rotation vector t (3-D), t ~ N(mu, sigma²) in radians."""

    @classmethod
    def dist(cls, grid: Grid, sigma: TensorLike = 0.2, mu: TensorLike = 0.0) -> TensorVariable:
        generators = _pairs(grid.ndim) - _pairs(grid.ndim).transpose(0, 2, 1)

        def affine(t: TensorVariable) -> Affine:
            turn = _combination(t, generators)
            angle = pt.sqrt((t * t).sum() + 1e-12)
            half = pt.sin(angle / 2) / angle
            return Affine(np.eye(grid.ndim) + pt.sin(angle) / angle * turn + 2 * half**2 * pt.dot(turn, turn))

        angles = _both_ways(np.kron(_RESTART_ANGLES[:, None], np.eye(len(generators))))
        action = Action("Rotation", grid, affine, restarts=lambda level: angles)
        return group_variable(action, mu, sigma, (len(generators),))


class Scaling(pm.Continuous):
    """A stretch of each axis by exp(t) about the grid's centre, with t ~ N(mu, sigma²)."""

    @classmethod
    def dist(cls, grid: Grid, sigma: TensorLike = 0.1, mu: TensorLike = 0.0) -> TensorVariable:
        growths = _both_ways(np.full((1, grid.ndim), _RESTART_GROWTH))
        action = Action("Scaling", grid, lambda t: Affine(np.eye(grid.ndim) * pt.exp(t)), restarts=lambda _: growths)
        return group_variable(action, mu, sigma, (grid.ndim,))


class Shear(pm.Continuous):
    """x_i -> x_i + t x_j for each pair of axes i > j, about the grid's centre, with t ~ N(mu, sigma²)."""

    @classmethod
    def dist(cls, grid: Grid, sigma: TensorLike = 0.05, mu: TensorLike = 0.0) -> TensorVariable:
        generators = np.tril(_pairs(grid.ndim) + _pairs(grid.ndim).transpose(0, 2, 1))
        action = Action("Shear", grid, lambda t: Affine(np.eye(grid.ndim) + _combination(t, generators)))
        return group_variable(action, mu, sigma, (len(generators),))


class Calibration(pm.Continuous):
    """Intensity I -> (1 + g) I + b in each channel. The value is (g, b), of shape (2, channels).

    g ~ N(0, gain²) and b ~ N(0, offset²), with `offset` in the image's unit. List it in a `Deformation`.
    """

    # Rows of the value.
    GAIN = 0
    OFFSET = 1

    @classmethod
    def dist(
        cls, grid: Grid, gain: TensorLike = 0.2, offset: TensorLike = 0.1, channels: TensorLike = 1
    ) -> TensorVariable:
        sigma = pt.stack([gain * pt.ones((channels,)), offset * pt.ones((channels,))])
        return group_variable(Action("Calibration", grid), 0.0, sigma)
