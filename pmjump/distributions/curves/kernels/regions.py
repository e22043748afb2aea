"""The integral of an image over a polygon, by Green's theorem (Grenander and Miller, equations 27 and 31).

Pixel (i, j) is constant on the unit square centred on (i, j), and the image is zero outside its frame.
Edges are cut at every pixel border, so the integral and its gradient are exact.
"""

import math

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.tensor import TensorLike, TensorVariable
from scipy import sparse

from pmjump.distributions.curves.kernels.polygons import require_polygon
from pmjump.ops.kernel import GeneralisedOp, Tensors, helper, kernel

# JAX compiles for each shape, so images are padded to a multiple of this.
_ROUND_SIDE = 1280
# A share of the way along an edge that is never reached.
_BEYOND_THE_END = 2.0


@helper
def _along_edge(running: NDArray, y: float, x: float, dy: float, dx: float) -> tuple[float, float, float]:
    """The integrals over t in [0, 1] of the running total, of the image, and of t times the image."""
    rows = running.shape[0]
    columns = running.shape[1] - 1
    per_row = 1 / dy
    per_column = 1 / dx
    start = 0.0
    stop = 1.0
    if dy != 0:
        top = -y * per_row
        bottom = (rows - y) * per_row
        start = max(start, min(top, bottom))
        stop = min(stop, max(top, bottom))
    if not start < stop or (dy == 0 and not 0 <= y < rows):
        return 0.0, 0.0, 0.0
    row = int(min(max(y + start * dy, 0.0), rows - 1.0))
    column = int(min(max(x + start * dx, -1.0), float(columns)) + 1) - 1
    down = dy > 0
    rightward = dx > 0
    # From a pixel's index to that of the border by which the edge leaves it.
    row_border = 1 if down else 0
    column_border = 1 if rightward else 0
    total = 0.0
    mass = 0.0
    moment = 0.0
    while True:
        has_row = dy != 0 and (row < rows - 1 if down else row > 0)
        has_column = dx != 0 and (column < columns if rightward else column >= 0)
        to_row = (row + row_border - y) * per_row if has_row else _BEYOND_THE_END
        to_column = (column + column_border - x) * per_column if has_column else _BEYOND_THE_END
        end = min(to_row, to_column, stop)
        length = end - start
        middle = (end + start) / 2
        left = running[row, max(column, 0)]
        value = running[row, min(column + 1, columns)] - left
        total += length * (left + (x + middle * dx - column) * value)
        mass += length * value
        moment += length * middle * value
        if not end < stop:
            return total, mass, moment
        start = end
        if to_row < to_column:
            row += 1 if down else -1
        else:
            column += 1 if rightward else -1


@kernel
def _integrate(polygon: NDArray, layers: NDArray, layer: NDArray) -> tuple[NDArray, NDArray]:
    require_polygon(polygon)
    integral = 0.0
    gradient = np.zeros(polygon.shape)
    if not 0 <= layer.item() < len(layers):
        return np.asarray(math.nan), gradient
    running = layers[int(layer.item())]
    for end in range(len(polygon)):
        y = polygon[end - 1, 0]
        x = polygon[end - 1, 1]
        dy = polygon[end, 0] - y
        dx = polygon[end, 1] - x
        if not math.isfinite(dy + dx):
            return np.asarray(math.nan), gradient
        total, mass, moment = _along_edge(running, y + 0.5, x + 0.5, dy, dx)
        integral += total * dy
        gradient[end - 1, 0] -= dx * (mass - moment)
        gradient[end - 1, 1] += dy * (mass - moment)
        gradient[end, 0] -= dx * moment
        gradient[end, 1] += dy * moment
    return np.asarray(integral), gradient


class RegionIntegral(GeneralisedOp):
    """From a polygon and images' running totals along rows, and which image: the integral, and Theorem 3's drift."""

    run = _integrate
    gufunc_signature = "(n,d),(l,r,c),()->(),(n,d)"

    def pullback(self, inputs: Tensors, outputs: Tensors, cotangents: Tensors) -> Tensors:
        _, layers, layer = inputs
        _, gradient = outputs
        of_integral, of_gradient = cotangents
        if not isinstance(of_gradient.type, DisconnectedType):
            raise NotImplementedError("The region integral has no second derivative.")
        return [of_integral * gradient, grad_not_implemented(self, 1, layers), layer.zeros_like()]

    def padded_input(self, position: int, array: NDArray) -> NDArray:
        """The running totals can be padded, since the images are zero beyond their frame."""
        if position != 1:
            return array
        rows, columns = (-length % _ROUND_SIDE for length in array.shape[1:])
        return np.pad(np.pad(array, [(0, 0), (0, 0), (0, columns)], mode="edge"), [(0, 0), (0, rows), (0, 0)])


def region_integral(outline: TensorLike, image: TensorLike, layer: TensorLike | None = None) -> TensorVariable:
    """The integral of `image`, or of ``image[layer]``, over the inside of `outline`.

    The outline is evaluated on one arc for each pixel that it crosses, so the cost follows its length. Its
    vertices are (row, column) in pixels, and the gradient by them is Theorem 3's boundary integral.

    Examples
    --------
    >>> pm.Potential("gain", cells.sum(lambda outline: pj.region_integral(outline, log_odds)))
    """
    image = pt.as_tensor(image).astype("float64")
    running = pt.concatenate([pt.zeros_like(image[..., :1]), image.cumsum(axis=-1)], axis=-1)
    integral, _ = RegionIntegral()(outline, *((running[None], 0) if layer is None else (running, layer)))
    return integral


@kernel
def _list_pixels(polygons: NDArray, rows: int, columns: int, pixels: NDArray) -> NDArray:
    """Write as many as fit of the polygons' pixels; return where each polygon's list starts."""
    starts = np.zeros(len(polygons) + 1, np.int64)
    crossings = np.empty(polygons.shape[1])
    written = 0
    for index in range(len(polygons)):
        polygon = polygons[index]
        require_polygon(polygon)
        top = np.inf
        bottom = -np.inf
        for vertex in range(len(polygon)):
            top = min(top, polygon[vertex, 0])
            bottom = max(bottom, polygon[vertex, 0])
        for row in range(max(math.ceil(top), 0), min(math.floor(bottom) + 1, rows)):
            size = 0
            for end in range(len(polygon)):
                y0 = polygon[end - 1, 0]
                y1 = polygon[end, 0]
                if (y0 <= row) != (y1 <= row):
                    x0 = polygon[end - 1, 1]
                    x1 = polygon[end, 1]
                    hole = size
                    crossing = x0 + (row - y0) / (y1 - y0) * (x1 - x0)
                    while hole and crossings[hole - 1] > crossing:
                        crossings[hole] = crossings[hole - 1]
                        hole -= 1
                    crossings[hole] = crossing
                    size += 1
            for run in range(0, size - 1, 2):
                for column in range(max(math.ceil(crossings[run]), 0), min(math.ceil(crossings[run + 1]), columns)):
                    if written < len(pixels):
                        pixels[written] = row * columns + column
                    written += 1
        starts[index + 1] = written
    return starts


def covered_pixels(outlines: NDArray, shape: tuple[int, ...]) -> sparse.csr_array:
    """A matrix with a row for each outline, and a one for each pixel whose centre it covers."""
    outlines = np.ascontiguousarray(outlines, dtype=float)
    rows, columns = map(int, shape)
    pixels = np.empty(_list_pixels(outlines, rows, columns, np.empty(0, np.int32))[-1], np.int32)
    starts = _list_pixels(outlines, rows, columns, pixels)
    return sparse.csr_array((np.ones(len(pixels), np.float32), pixels, starts), shape=(len(outlines), rows * columns))


def coverage(outlines: NDArray, shape: tuple[int, ...]) -> NDArray:
    """How many of the (outlines, vertices, 2) `outlines` cover each pixel's centre, in an image of this shape."""
    return covered_pixels(outlines, shape).sum(axis=0).reshape(shape).astype(int)
