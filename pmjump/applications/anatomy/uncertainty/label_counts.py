"""Counting which labels land on each voxel over many maps, in memory that does not grow with the labels."""

import numpy as np
from numpy.typing import NDArray

from pmjump.ops import numba_helper, numba_kernel

_SLOTS = 6
# The two fields of a slot.
_CODE = 0
_COUNT = 1


@numba_helper
def _label_at(codes: NDArray, positions: NDArray, voxel: int, shift: NDArray, length: float, outside: int) -> int:
    index = 0
    for axis in range(codes.ndim):
        place = positions[axis, voxel] + length * shift[axis] + np.float32(0.5)
        if not 0 <= place < codes.shape[axis]:
            return outside
        index = index * codes.shape[axis] + int(place)
    return codes.flat[index]


@numba_kernel
def _count(
    codes: NDArray, positions: NDArray, shift: NDArray, lengths: NDArray, outside: int, slots: NDArray, volumes: NDArray
) -> None:
    for voxel in range(positions.shape[1]):
        volumes[_label_at(codes, positions, voxel, shift, np.float32(0), outside)] += 1
        code = _label_at(codes, positions, voxel, shift, lengths[voxel], outside)
        for slot in range(_SLOTS):
            if slots[slot, voxel, _COUNT] == 0 or slots[slot, voxel, _CODE] == code:
                slots[slot, voxel, _CODE] = code
                slots[slot, voxel, _COUNT] += 1
                break


class LabelCounts:
    """Each voxel counts the first six labels that reach it."""

    def __init__(self, labels: NDArray, structures: NDArray, shape: tuple[int, ...]) -> None:
        self.codes = np.ascontiguousarray(np.searchsorted(structures, labels), np.uint16)
        self.structures = structures
        self.shape = shape
        self.maps = 0
        self.slots = np.zeros((_SLOTS, np.prod(shape), 2), np.uint16)

    def add(self, positions: NDArray, shift: NDArray, lengths: NDArray) -> NDArray:
        """Count the labels at `positions` + `lengths` * `shift`; return each one's voxels at `positions` themselves."""
        volumes = np.zeros(len(self.structures), np.int64)
        outside = int(np.searchsorted(self.structures, 0))
        _count(
            self.codes,
            positions.reshape(len(positions), -1),
            shift.astype(np.float32),
            lengths.ravel(),
            outside,
            self.slots,
            volumes,
        )
        self.maps += 1
        return volumes

    def probability(self, label: int) -> NDArray:
        if label not in self.structures:
            raise ValueError(f"The template has no label {label}. Its labels are {self.structures.tolist()}.")
        code = np.searchsorted(self.structures, label)
        counts = np.zeros(self.slots.shape[1], np.uint16)
        for slot in self.slots:
            counts += np.where(slot[:, _CODE] == code, slot[:, _COUNT], 0)
        return (counts / np.float32(self.maps)).reshape(self.shape)
