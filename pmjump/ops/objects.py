"""Ops on a list of objects, held as a matrix with one row an object."""

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.gradient import disconnected_type
from pytensor.graph import Apply
from pytensor.graph.basic import Variable

from pmjump.ops.kernel import IndexOp, KernelOp, helper, kernel

# The two entries of a span, or of a window.
_START, _STOP = range(2)


@kernel
def _occupied_rows(slots: NDArray) -> NDArray:
    count = 0
    for slot in range(len(slots)):
        if not np.isnan(slots[slot, 0]):
            count += 1
    objects = np.empty((count, slots.shape[1]))
    row = 0
    for slot in range(len(slots)):
        if not np.isnan(slots[slot, 0]):
            for column in range(slots.shape[1]):
                objects[row, column] = slots[slot, column]
            row += 1
    return objects


class OccupiedRows(KernelOp):
    """The rows of a matrix that do not start with NaN."""

    run = _occupied_rows
    input_dtypes = ("float64",)

    def output_types(self, *inputs: Variable) -> list[pt.TensorType]:
        return [pt.TensorType("float64", (None, inputs[0].type.shape[1]))]

    def pullback(self, inputs: list[Variable], outputs: list[Variable], cotangents: list[Variable]) -> list[Variable]:
        [slots] = inputs
        return [pt.zeros(slots.shape)[pt.flatnonzero(~pt.isnan(slots[:, 0]))].set(cotangents[0])]


@kernel
def _padded_rows(objects: NDArray, capacity: NDArray) -> NDArray:
    slots = np.empty((capacity.item(), objects.shape[1]))
    for slot in range(len(slots)):
        for column in range(slots.shape[1]):
            slots[slot, column] = objects[slot, column] if slot < len(objects) else np.nan
    return slots


class PaddedRows(KernelOp):
    """A matrix lengthened to a capacity with rows of NaN."""

    run = _padded_rows
    input_dtypes = ("float64", "int64")

    def output_types(self, *inputs: Variable) -> list[pt.TensorType]:
        return [pt.TensorType("float64", (int(inputs[1].data), inputs[0].type.shape[1]))]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [False]]

    def pullback(self, inputs: list[Variable], outputs: list[Variable], cotangents: list[Variable]) -> list[Variable]:
        return [cotangents[0][: inputs[0].shape[0]], disconnected_type()]


@kernel
def _sorting_order(keys: NDArray) -> NDArray:
    order = np.empty(len(keys), np.int64)
    for position in range(len(keys)):
        order[position] = position
    gap = 1
    while gap < len(keys) // 3:
        gap = 3 * gap + 1
    while gap:
        for position in range(gap, len(keys)):
            moved = order[position]
            hole = position
            while hole >= gap and keys[order[hole - gap]] > keys[moved]:
                order[hole] = order[hole - gap]
                hole -= gap
            order[hole] = moved
        gap //= 3
    return order


class SortingOrder(IndexOp):
    """`argsort` by Shell's method: Numba's quicksort takes seconds to compile and is slower on a short list."""

    run = _sorting_order
    input_dtypes = ("float64",)

    def output_types(self, *inputs: Variable) -> list[pt.TensorType]:
        return [pt.TensorType("int64", inputs[0].type.shape)]

    def infer_shape(self, node: Apply, shapes: list[tuple[Variable, ...]]) -> list[tuple[Variable, ...]]:
        return shapes


@helper
def _points_below(axis: NDArray, limit: float, inclusive: bool) -> int:
    size = len(axis)
    if size > 1 and axis[0] <= limit < axis[-1]:
        # On an even grid the first guess is right.
        guess = min(int((limit - axis[0]) / (axis[-1] - axis[0]) * (size - 1)), size - 2)
        if axis[guess] < limit < axis[guess + 1]:
            return guess + 1
    low = 0
    high = size
    while low < high:
        middle = (low + high) // 2
        if axis[middle] < limit or (inclusive and axis[middle] == limit):
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _spans(axis: NDArray, windows: NDArray) -> NDArray:
    spans = np.empty((len(windows), 2), np.int64)
    for row in range(len(windows)):
        spans[row, _START] = _points_below(axis, windows[row, _START], False)
        spans[row, _STOP] = max(spans[row, _START], _points_below(axis, windows[row, _STOP], True))
    return spans


class Spans(IndexOp):
    """For each row (low, high), the start and stop of the sorted coordinates in [low, high]."""

    run = _spans
    input_dtypes = ("float64", "float64")

    def output_types(self, *inputs: Variable) -> list[pt.TensorType]:
        return [pt.TensorType("int64", (inputs[1].type.shape[0], 2))]


@helper
def _points_in(spans: NDArray, owner: int) -> int:
    points = 1
    for axis in range(spans.shape[1]):
        points *= spans[owner, axis, _STOP] - spans[owner, axis, _START]
    return points


@kernel
def _window_points(spans: NDArray) -> tuple[NDArray, NDArray]:
    objects, axes, _ = spans.shape
    size = 0
    for owner in range(objects):
        size += _points_in(spans, owner)
    owners = np.empty(size, np.int64)
    indices = np.empty((axes, size), np.int64)
    first = 0
    for owner in range(objects):
        stop = first + _points_in(spans, owner)
        for point in range(first, stop):
            owners[point] = owner
            # Count like an odometer, whose last axis turns fastest.
            carry = 1
            for axis in range(axes - 1, -1, -1):
                index = spans[owner, axis, _STOP] if point == first else indices[axis, point - 1] + carry
                carry = 1 if index == spans[owner, axis, _STOP] else 0
                indices[axis, point] = spans[owner, axis, _START] if carry else index
        first = stop
    return owners, indices


class WindowPoints(IndexOp):
    """From spans of shape (objects, axes, 2): the owner of every point inside them, and its index on each axis."""

    run = _window_points
    input_dtypes = ("int64",)

    def output_types(self, *inputs: Variable) -> list[pt.TensorType]:
        return [pt.lvector, pt.lmatrix]


@helper
def _boxes_meet(boxes: NDArray, one: int, other: int) -> bool:
    for low in range(0, boxes.shape[1], 2):
        if not (boxes[one, low] <= boxes[other, low + 1] and boxes[other, low] <= boxes[one, low + 1]):
            return False
    return True


@kernel
def _meeting_pairs(boxes: NDArray) -> tuple[NDArray, NDArray]:
    size = 0
    for one in range(len(boxes)):
        for other in range(one):
            if _boxes_meet(boxes, one, other):
                size += 1
    first = np.empty(size, np.int64)
    second = np.empty(size, np.int64)
    pair = 0
    for one in range(len(boxes)):
        for other in range(one):
            if _boxes_meet(boxes, one, other):
                first[pair] = other
                second[pair] = one
                pair += 1
    return first, second


class MeetingPairs(IndexOp):
    """The unordered pairs of rows (low, high, low, high, ...) whose boxes meet."""

    run = _meeting_pairs
    input_dtypes = ("float64",)

    def output_types(self, *inputs: Variable) -> list[pt.TensorType]:
        return [pt.lvector] * 2
