"""Weighted points spread onto pixels by a quadratic B-spline, which makes an image differentiable in them."""

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.gradient import grad_not_implemented
from pytensor.tensor import TensorType, TensorVariable

from pmjump.ops.kernel import KernelOp, Tensors, helper, kernel

# Columns of a cloud.
_X = 0
_Y = 1
_Z = 2
_AREA = 3
# A view is a row that gives a point's place down the image, and then one that gives its place across.
_DOWN = 0
_ACROSS = 3
_VIEW_WIDTH = 6


@helper
def _weights(place: float) -> tuple[int, tuple[float, float, float], tuple[float, float, float]]:
    """The first of three pixels, their weights, and the weights' slopes."""
    nearest = np.rint(place)
    offset = place - nearest
    weights = 0.5 * (0.5 - offset) ** 2, 0.75 - offset**2, 0.5 * (0.5 + offset) ** 2
    return int(nearest) - 1, weights, (offset - 0.5, -2 * offset, offset + 0.5)


@helper
def _project(
    clouds: NDArray, types: NDArray, views: NDArray, shown: NDArray, images: NDArray, by_view: NDArray | None
) -> None:
    """Add to `images`; or, given `by_view`, read them as a cotangent and add to that."""
    steps, rows, columns = images.shape
    if len(types) != len(views) or shown.shape != views.shape[:2] or views.shape[2] != _VIEW_WIDTH:
        raise ValueError("The targets' states, types and presence must agree in their numbers of targets and steps.")
    for target in range(len(views)):
        cloud = clouds[min(max(int(types[target]), 0), len(clouds) - 1)]
        for step in range(min(steps, views.shape[1])):
            if not shown[target, step]:
                continue
            view = views[target, step]
            for point in range(len(cloud)):
                x = cloud[point, _X]
                y = cloud[point, _Y]
                z = cloud[point, _Z]
                area = cloud[point, _AREA]
                down = (rows - 1) / 2 + view[_DOWN + _X] * x + view[_DOWN + _Y] * y + view[_DOWN + _Z] * z
                across = (columns - 1) / 2 + view[_ACROSS + _X] * x + view[_ACROSS + _Y] * y + view[_ACROSS + _Z] * z
                if not (-2 < down < rows + 1 and -2 < across < columns + 1):
                    continue
                row, row_weights, row_slopes = _weights(down)
                column, column_weights, column_slopes = _weights(across)
                by_down = 0.0
                by_across = 0.0
                for i in range(3):
                    for j in range(3):
                        if 0 <= row + i < rows and 0 <= column + j < columns:
                            if by_view is None:
                                images[step, row + i, column + j] += area * row_weights[i] * column_weights[j]
                            else:
                                weight = area * images[step, row + i, column + j]
                                by_down += weight * row_slopes[i] * column_weights[j]
                                by_across += weight * row_weights[i] * column_slopes[j]
                if by_view is not None:
                    for axis in range(3):
                        by_view[target, step, _DOWN + axis] += by_down * cloud[point, axis]
                        by_view[target, step, _ACROSS + axis] += by_across * cloud[point, axis]


@kernel
def project(clouds: NDArray, types: NDArray, views: NDArray, shown: NDArray, shape: NDArray) -> NDArray:
    """`clouds` is (types, points, 4): a place in the body, and an area. `views` is (targets, steps, 6): the rows of the
    matrix from the body to the image's rows and columns. `shown` is (targets, steps), and `shape` the result's."""
    images = np.zeros((int(shape[0]), int(shape[1]), int(shape[2])))
    _project(clouds, types, views, shown, images, None)
    return images


@kernel
def _pull_back(clouds: NDArray, types: NDArray, views: NDArray, shown: NDArray, cotangent: NDArray) -> NDArray:
    by_view = np.zeros(views.shape)
    _project(clouds, types, views, shown, cotangent, by_view)
    return by_view


class ProjectionPullback(KernelOp):
    run = _pull_back
    input_dtypes = ("float64",) * 5

    def output_types(self, *inputs: TensorVariable) -> list[TensorType]:
        _clouds, _types, views, _shown, _cotangent = inputs
        return [views.type]


class Projection(KernelOp):
    run = project
    input_dtypes = ("float64",) * 5

    def output_types(self, *inputs: TensorVariable) -> list[TensorType]:
        return [pt.dtensor3]

    def pullback(self, inputs: Tensors, outputs: Tensors, cotangents: Tensors) -> Tensors:
        clouds, types, views, shown, shape = inputs
        by_view = ProjectionPullback()(clouds, types, views, shown, *cotangents)
        by_cloud = grad_not_implemented(self, 0, clouds)
        return [by_cloud, types.zeros_like(), by_view, shown.zeros_like(), shape.zeros_like()]
