"""Weighted points spread onto pixels by a quadratic B-spline, which makes an image differentiable in them."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.gradient import grad_not_implemented

from pmjump.ops.kernel import KernelOp, helper, kernel


@helper
def _weights(place: float) -> tuple[int, tuple[float, float, float], tuple[float, float, float]]:
    """The first of three pixels, their weights, and the weights' slopes."""
    nearest = np.rint(place)
    offset = place - nearest
    weights = 0.5 * (0.5 - offset) ** 2, 0.75 - offset**2, 0.5 * (0.5 + offset) ** 2
    return int(nearest) - 1, weights, (offset - 0.5, -2 * offset, offset + 0.5)


@helper
def _project(clouds: NDArray, types: NDArray, views: NDArray, shown: NDArray, images: NDArray, by_view: Any) -> None:
    """Add to `images`; or, given `by_view`, read them as a cotangent and add to that."""
    steps, rows, columns = images.shape
    for target in range(len(views)):
        cloud = clouds[min(max(int(types[target]), 0), len(clouds) - 1)]
        for step in range(min(steps, views.shape[1])):
            if not shown[target, step]:
                continue
            view = views[target, step]
            for point in range(len(cloud)):
                x = cloud[point, 0]
                y = cloud[point, 1]
                z = cloud[point, 2]
                area = cloud[point, 3]
                down = (rows - 1) / 2 + view[0] * x + view[1] * y + view[2] * z
                across = (columns - 1) / 2 + view[3] * x + view[4] * y + view[5] * z
                if not (-2 < down < rows + 1 and -2 < across < columns + 1):
                    continue
                (row, tall, tall_slopes) = _weights(down)
                (column, wide, wide_slopes) = _weights(across)
                by_down = by_across = 0.0
                for i in range(3):
                    for j in range(3):
                        if 0 <= row + i < rows and 0 <= column + j < columns:
                            if by_view is None:
                                images[step, row + i, column + j] += area * tall[i] * wide[j]
                            else:
                                pull = area * images[step, row + i, column + j]
                                by_down += pull * tall_slopes[i] * wide[j]
                                by_across += pull * tall[i] * wide_slopes[j]
                if by_view is not None:
                    for axis in range(3):
                        by_view[target, step, axis] += by_down * cloud[point, axis]
                        by_view[target, step, 3 + axis] += by_across * cloud[point, axis]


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

    def output_types(self, *inputs: Any) -> list[Any]:
        return [inputs[2].type]


class Projection(KernelOp):
    run = project
    input_dtypes = ("float64",) * 5

    def output_types(self, *inputs: Any) -> list[Any]:
        return [pt.dtensor3]

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        steady = [variable.zeros_like() for variable in inputs]
        return [
            grad_not_implemented(self, 0, inputs[0]),
            steady[1],
            ProjectionPullback()(*inputs[:4], *cotangents),
            *steady[3:],
        ]
