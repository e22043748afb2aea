"""`Deformation`: groups composed into one map from the patient to the template."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.tensor import TensorLike, TensorVariable

from pmjump.distributions.deformations.grid import Level
from pmjump.distributions.deformations.groups import Action, Calibration, action_of
from pmjump.distributions.deformations.kernels.lattice import Lattice, interpolation, reduced
from pmjump.distributions.deformations.kernels.resampling import resample, twice
from pmjump.distributions.deformations.kernels.separable import separable

# A flow is 2 ** _SQUARINGS Euler steps.
_SQUARINGS = 4
# Chosen by hand. A template up to this much finer than the pixels is kept, since reducing it blurs more than it saves.
_FINEST_KEPT = 1.3

type Direction = Literal[1, -1]
# x -> matrix x + offset, where None is the identity matrix.
type AffineMap = tuple[TensorVariable | None, TensorVariable]


def _node_indices(level: Level) -> NDArray:
    return level.nodes.indices()


def _node_spacing(level: Level) -> tuple[float, ...]:
    return level.nodes.spacing


def _centre(level: Level) -> NDArray:
    return level.full.extent / 2


def _to_pixels(level: Level, axis: int) -> NDArray:
    return interpolation(level.pixels.shape[axis], level.nodes.shape[axis])


def _same_grid(level: Level) -> NDArray:
    return np.eye(len(level.full.shape), len(level.full.shape) + 1) / np.array(level.full.spacing)[:, None]


def _template_shape(level: Level, template: NDArray, placement: NDArray) -> tuple[int, ...]:
    """Of the template when it is about as fine as the pixels compared."""
    if min(template.shape[1:]) < 2:
        raise ValueError(f"The template needs at least 2 pixels along each axis, not the shape {template.shape[1:]}.")
    spacing = np.linalg.norm(np.linalg.inv(placement[:, :-1]), axis=0)
    step = min(level.pixels.spacing)
    if step < _FINEST_KEPT * spacing.min():
        return template.shape[1:]
    return Lattice.of(template.shape[1:], spacing).spaced(step).shape


def _reduced_template(level: Level, template: NDArray, placement: NDArray) -> NDArray:
    if not np.isfinite(template).all():
        raise ValueError("The template holds NaN or infinity. Fill those pixels in, and mask the patient's instead.")
    return reduced(template, _template_shape(level, template, placement))


def _reduced_placement(level: Level, template: NDArray, placement: NDArray) -> NDArray:
    shape = np.array(_template_shape(level, template, placement))
    return placement * ((shape - 1) / (np.array(template.shape[1:]) - 1))[:, None]


class Deformation:
    """The map φ that takes each point of the patient to the point of the template that it shows.

    List the groups in the order in which the template passes through them, usually rigid to flexible:
    φ = g₁ ∘ g₂ ∘ … ∘ gₙ. A `Calibration` among them acts on intensity. Everything here is a graph.

    Examples
    --------
    >>> deformation = pj.Deformation(shift, turn, local)
    >>> pj.GaussianSensor("patient", grid, deformation.warp(template), sigma=0.05, observed=patient)
    """

    def __init__(self, *groups: TensorVariable) -> None:
        self.groups: list[tuple[Action, TensorVariable]] = []
        for group in groups:
            if (action := action_of(group)) is None:
                raise TypeError(f"{group} is not a group. Pass variables such as pj.Translation(...) or pj.Local(...).")
            self.groups.append((action, group))
        grids = {action.grid for action, _ in self.groups}
        if len(grids) != 1:
            raise ValueError("A deformation needs one or more groups, all made on the same pj.Grid.")
        [self.grid] = grids
        self._indices = self.grid.derive(_node_indices, self.grid.ndim + 1)
        self._spacing = self.grid.column(self.grid.derive(_node_spacing, 1))
        self._flows: dict[tuple[TensorVariable, Direction], TensorVariable] = {}

    def _flow(self, action: Action, value: TensorVariable, direction: Direction) -> TensorVariable:
        """The displacement at the nodes, in nodes, by scaling and squaring."""
        if (value, direction) not in self._flows and action.velocity:
            shift = action.velocity(value) * (np.float32(direction / 2**_SQUARINGS) / self._spacing)
            for _ in range(_SQUARINGS):
                shift = twice(shift, self._indices)
            self._flows[value, direction] = shift
        return self._flows[value, direction]

    def _carry(
        self, points: TensorVariable | None, direction: Direction, placement: TensorVariable | None = None
    ) -> TensorVariable:
        """`points` is a field of them, or None for the nodes. Affine maps in a row cost one pass together."""
        ndim = self.grid.ndim
        centre = self.grid.derive(_centre, 1, dtype="float64")
        pending: list[AffineMap] = []
        for action, value in self.groups[::-direction]:
            if action.affine:
                matrix, shift = action.affine(value)
                if shift is not None:
                    pending.append((None, shift if direction > 0 else -shift))
                else:
                    matrix = matrix if direction > 0 else pt.linalg.inv(matrix)
                    pending.append((matrix, centre - pt.dot(matrix, centre)))
            elif action.velocity:
                flow = self._flow(action, value, direction)
                if points is None and not pending:
                    points = (self._indices + flow) * self._spacing
                else:
                    points = self._apply(pending, points)
                    pending = []
                    points = points + resample(flow, points / self._spacing) * self._spacing
        if placement is not None:
            pending.append((placement[:, :ndim], placement[:, ndim]))
        return self._apply(pending, points)

    def _apply(self, maps: Sequence[AffineMap], points: TensorVariable | None) -> TensorVariable:
        points = self._indices * self._spacing if points is None else points
        if not maps:
            return points
        total = pt.eye(self.grid.ndim)
        offset = pt.zeros(self.grid.ndim)
        for matrix, shift in maps:
            if matrix is not None:
                total = pt.dot(matrix, total)
                offset = pt.dot(matrix, offset)
            offset = offset + shift
        terms = (self.grid.column(total[:, axis]) * points[axis] for axis in range(self.grid.ndim))
        return pt.add(self.grid.column(offset), *terms)

    def _at(self, points: TensorLike, direction: Direction) -> TensorVariable:
        field = pt.shape_padright(pt.as_tensor(points).T.astype("float32"), self.grid.ndim - 1)
        return self._carry(field, direction)[(slice(None), slice(None), *[0] * (self.grid.ndim - 1))].T

    def __call__(self, points: TensorLike) -> TensorVariable:
        """φ at `points`, of shape (points, axes). Matched landmarks are normal observations of this."""
        return self._at(points, 1)

    def inverse(self, points: TensorLike) -> TensorVariable:
        """The patient's points that match the template's `points`, by the reverse flow."""
        return self._at(points, -1)

    @cached_property
    def nodes(self) -> TensorVariable:
        """φ at the nodes of the flow, of shape (axes, *nodes). Between them it is linear."""
        return self._carry(None, 1)

    @property
    def positions(self) -> TensorVariable:
        """φ at every pixel, of shape (axes, *grid)."""
        return separable(self.nodes, self.grid.per_axis(_to_pixels))

    def warp(self, template: TensorLike, placement: TensorLike | None = None) -> TensorVariable:
        """The template read at φ(x) for every pixel x, by linear interpolation, and calibrated.

        Parameters
        ----------
        template
            An image, with any channels first. Beyond its edge it keeps the edge's value.
        placement
            A matrix of shape (axes, axes + 1) from a point and a 1 to the template's index. By default the template
            has the grid's origin and spacing.
        """
        grid = self.grid
        image = self.grid.with_channels(template, "The template")
        placement = grid.derive(_same_grid, 2, dtype="float64") if placement is None else pt.as_tensor(placement)
        indices = self._carry(None, 1, grid.derive(_reduced_placement, 2, image, placement, dtype="float64"))
        seen = grid.derive(_reduced_template, grid.ndim + 1, image, placement)
        warped = resample(seen, separable(indices, grid.per_axis(_to_pixels)))
        for action, value in self.groups:
            if not (action.affine or action.velocity):
                warped = warped * grid.column(1 + value[Calibration.GAIN]) + grid.column(value[Calibration.OFFSET])
        return warped if pt.as_tensor(template).ndim > grid.ndim else warped[0]
