"""Ops on a list of objects, held as a matrix with one row an object."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.gradient import disconnected_type
from pytensor.graph import Apply

from pmjump.ops.kernel import IndexOp, KernelOp, helper, kernel


@kernel
def _occupied_rows(slots: NDArray) -> NDArray:
    count = 0
    for slot in range(len(slots)):
        count += not np.isnan(slots[slot, 0])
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

    def output_types(self, *inputs: Any) -> list[Any]:
        return [pt.TensorType("float64", (None, inputs[0].type.shape[1]))]

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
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

    def output_types(self, *inputs: Any) -> list[Any]:
        return [pt.TensorType("float64", (int(inputs[1].data), inputs[0].type.shape[1]))]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [False]]

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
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

    def output_types(self, *inputs: Any) -> list[Any]:
        return [pt.TensorType("int64", inputs[0].type.shape)]

    def infer_shape(self, node: Apply, shapes: list[Any]) -> list[Any]:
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
        spans[row, 0] = _points_below(axis, windows[row, 0], False)
        spans[row, 1] = max(spans[row, 0], _points_below(axis, windows[row, 1], True))
    return spans


class Spans(IndexOp):
    """For each row (low, high), the start and stop of the sorted coordinates in [low, high]."""

    run = _spans
    input_dtypes = ("float64", "float64")

    def output_types(self, *inputs: Any) -> list[Any]:
        return [pt.TensorType("int64", (inputs[1].type.shape[0], 2))]


@kernel
def _window_points(rows: NDArray, columns: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    size = 0
    for owner in range(len(rows)):
        size += (rows[owner, 1] - rows[owner, 0]) * (columns[owner, 1] - columns[owner, 0])
    owners = np.empty(size, np.int64)
    at_row = np.empty(size, np.int64)
    at_column = np.empty(size, np.int64)
    point = 0
    for owner in range(len(rows)):
        for row in range(rows[owner, 0], rows[owner, 1]):
            for column in range(columns[owner, 0], columns[owner, 1]):
                owners[point] = owner
                at_row[point] = row
                at_column[point] = column
                point += 1
    return owners, at_row, at_column


class WindowPoints(IndexOp):
    """Every (object, row, column) inside the objects' row and column spans."""

    run = _window_points
    input_dtypes = ("int64", "int64")

    def output_types(self, *inputs: Any) -> list[Any]:
        return [pt.lvector] * 3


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
            size += _boxes_meet(boxes, one, other)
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

    def output_types(self, *inputs: Any) -> list[Any]:
        return [pt.lvector] * 2
