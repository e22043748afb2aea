"""Linear interpolation of 2-D and 3-D fields at arbitrary positions, with its exact derivatives.

Fields are (channels, *grid) and positions (axes, *any grid), in single precision. Beyond its edge a field keeps the
edge's value.
"""

import numpy as np
from numba import float32, int32, uint64
from numpy.typing import NDArray
from pytensor.gradient import grad_not_implemented
from pytensor.graph import Apply
from pytensor.tensor import TensorType, TensorVariable

from pmjump.ops.kernel import KernelOp, Shapes, Tensors, helper, kernel

# Along depth, rows and columns.
type Triple = tuple[float, float, float]


@helper
def _require_fit(field: NDArray, positions: NDArray) -> None:
    if len(positions) != field.ndim - 1 or min(field.shape[1:]) < 2:
        raise ValueError("A field needs 2 nodes or more on each axis, and a position one coordinate for each axis.")


@helper
def _cell(position: float, length: int) -> tuple[int, float, float]:
    """The node below, the share of the way to the next, and the position's slope: 0 beyond the field, or 1."""
    # Written so that NaN, which a wild proposal can bring, lands inside the array.
    within = position if position > 0 else float32(0)
    within = within if within < float32(length - 1) else float32(length - 1)
    node = min(int32(within), int32(length - 2))
    return uint64(node), within - float32(node), float32(1) if within == position else float32(0)


@helper
def _plane(values: NDArray, corner: int, stride: int, down: float, across: float) -> tuple[float, float, float]:
    """The value in one cell of a plane, and its slopes down and across."""
    upper = values[corner]
    lower = values[corner + stride]
    upper_slope = values[corner + uint64(1)] - upper
    lower_slope = values[corner + stride + uint64(1)] - lower
    upper += across * upper_slope
    slope_down = lower + across * lower_slope - upper
    return upper + down * slope_down, slope_down, upper_slope + down * (lower_slope - upper_slope)


@helper
def _spread(totals: NDArray, corner: int, stride: int, down: float, across: float, amount: float) -> None:
    lower = amount * down
    upper = amount - lower
    totals[corner] += upper - upper * across
    totals[corner + uint64(1)] += upper * across
    totals[corner + stride] += lower - lower * across
    totals[corner + stride + uint64(1)] += lower * across


@helper
def _locate(field: NDArray, points: NDArray, point: int) -> tuple[int, Triple, Triple]:
    """A point's corner in the flat field; its shares along depth, rows and columns; and whether each is within."""
    row, down, row_within = _cell(points[field.ndim - 3, point], field.shape[-2])
    column, across, column_within = _cell(points[field.ndim - 2, point], field.shape[-1])
    layer = uint64(0)
    deep = float32(0)
    layer_within = float32(0)
    if field.ndim == 4:
        layer, deep, layer_within = _cell(points[0, point], field.shape[1])
    corner = (layer * uint64(field.shape[-2]) + row) * uint64(field.shape[-1]) + column
    return corner, (deep, down, across), (layer_within, row_within, column_within)


@helper
def _rows(array: NDArray) -> NDArray:
    return np.ascontiguousarray(array).reshape(len(array), -1)


@helper
def _sum(one: NDArray, other: NDArray) -> NDArray:
    if one.shape != other.shape:
        raise ValueError("A field does not have the shape of the grid that it is read on.")
    return (one.ravel() + other.ravel()).reshape(one.shape)


@helper
def _add(total: NDArray, term: NDArray) -> None:
    totals = total.ravel()
    terms = term.ravel()
    for position in range(len(totals)):
        totals[position] += terms[position]


@kernel
def interpolate(field: NDArray, positions: NDArray) -> NDArray:
    """A field of shape (channels, *grid), read linearly at indices of shape (axes, *any grid). Both are float32."""
    _require_fit(field, positions)
    values = _rows(field).ravel()
    points = _rows(positions)
    stride = uint64(field.shape[-1])
    area = uint64(field.shape[-1] * field.shape[-2])
    size = uint64(values.size // len(field))
    result = np.empty((len(field), points.shape[1]), np.float32)
    for point in range(points.shape[1]):
        corner, (deep, down, across), _ = _locate(field, points, point)
        for channel in range(len(field)):
            value, _, _ = _plane(values, corner, stride, down, across)
            if field.ndim == 4:
                value_behind, _, _ = _plane(values, corner + area, stride, down, across)
                value += deep * (value_behind - value)
            result[channel, point] = value
            corner += size
    return result.reshape((len(field),) + positions.shape[1:])  # noqa: RUF005


@helper
def _pull_back(field: NDArray, positions: NDArray, cotangent: NDArray, of_field: NDArray | None) -> NDArray:
    """The vector-Jacobian product for the positions. That for the field is added to `of_field`."""
    _require_fit(field, positions)
    if cotangent.size != len(field) * positions[0].size:
        raise ValueError("A warped image does not have the shape of the image that it is compared with.")
    values = _rows(field).ravel()
    points = _rows(positions)
    weights = _rows(cotangent)
    stride = uint64(field.shape[-1])
    area = uint64(field.shape[-1] * field.shape[-2])
    size = uint64(values.size // len(field))
    of_points = np.empty_like(points)
    for point in range(points.shape[1]):
        corner, (deep, down, across), (layer_within, row_within, column_within) = _locate(field, points, point)
        by_layer = float32(0)
        by_row = float32(0)
        by_column = float32(0)
        for channel in range(len(field)):
            weight = weights[channel, point]
            near = weight
            value, slope_down, slope_across = _plane(values, corner, stride, down, across)
            if field.ndim == 4:
                far = weight * deep
                near -= far
                value_behind, slope_down_behind, slope_across_behind = _plane(
                    values, corner + area, stride, down, across
                )
                by_layer += weight * (value_behind - value)
                by_row += far * slope_down_behind
                by_column += far * slope_across_behind
                if of_field is not None:
                    _spread(of_field, corner + area, stride, down, across, far)
            by_row += near * slope_down
            by_column += near * slope_across
            if of_field is not None:
                _spread(of_field, corner, stride, down, across, near)
            corner += size
        if field.ndim == 4:
            of_points[0, point] = by_layer * layer_within
        of_points[field.ndim - 3, point] = by_row * row_within
        of_points[field.ndim - 2, point] = by_column * column_within
    return of_points.reshape(positions.shape)


@kernel
def _pull_back_positions(field: NDArray, positions: NDArray, cotangent: NDArray) -> NDArray:
    return _pull_back(field, positions, cotangent, None)


@kernel
def _pull_back_field(field: NDArray, positions: NDArray, cotangent: NDArray) -> NDArray:
    of_field = np.zeros(field.size, np.float32)
    _pull_back(field, positions, cotangent, of_field)
    return of_field.reshape(field.shape)


@kernel
def _twice(shift: NDArray, indices: NDArray) -> NDArray:
    result = interpolate(shift, _sum(indices, shift))
    _add(result, shift)
    return result


@kernel
def _pull_back_twice(shift: NDArray, indices: NDArray, cotangent: NDArray) -> NDArray:
    total = cotangent.copy()
    _add(total, _pull_back(shift, _sum(indices, shift), cotangent, total.ravel()))
    return total


class FieldOp(KernelOp):
    """A kernel on single-precision fields, whose result is shaped like one of its inputs."""

    shaped_like_input = 0

    def output_types(self, *inputs: TensorVariable) -> list[TensorType]:
        return [TensorType("float32", (None,) * inputs[0].ndim)]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [shapes[self.shaped_like_input]]


class ResamplePositionsPullback(FieldOp):
    run = _pull_back_positions
    input_dtypes = ("float32",) * 3
    shaped_like_input = 1


class ResampleFieldPullback(FieldOp):
    run = _pull_back_field
    input_dtypes = ("float32",) * 3


class Resample(FieldOp):
    """`field` at `positions`."""

    run = interpolate
    input_dtypes = ("float32",) * 2

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        (channels, *_), (_, *grid) = shapes
        return [(channels, *grid)]

    def pullback(self, inputs: Tensors, outputs: Tensors, cotangents: Tensors) -> Tensors:
        # Apart, because a template needs only the second, which is much the cheaper.
        return [ResampleFieldPullback()(*inputs, *cotangents), ResamplePositionsPullback()(*inputs, *cotangents)]


class TwicePullback(FieldOp):
    run = _pull_back_twice
    input_dtypes = ("float32",) * 3


class Twice(FieldOp):
    """``shift + resample(shift, indices + shift)``: the displacement of a map applied twice."""

    run = _twice
    input_dtypes = ("float32",) * 2

    def pullback(self, inputs: Tensors, outputs: Tensors, cotangents: Tensors) -> Tensors:
        return [TwicePullback()(*inputs, *cotangents), grad_not_implemented(self, 1, inputs[1])]


resample = Resample()
twice = Twice()
