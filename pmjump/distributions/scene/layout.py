"""How a scene is laid out in the one vector that PyMC stores.

The vector is a header, then `capacity` slots. A slot holds one object's marks, flattened, or NaN.
No density reads the header: the step method writes summaries there that ignore slot order, because
PyMC's convergence check sees free variables only, and passes over entries that are ever NaN.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pmjump.ops.objects import OccupiedRows

# The count, the log density, then the least, mean and greatest of up to four mark entries.
HEADER_SIZE = 14
LOG_DENSITY_ENTRY = 1
# In place of the log density: nobody chose this scene, so a chain may start from another.
UNCHOSEN = -1e300


@dataclass(frozen=True)
class Column:
    """Where one mark stands in an object's row."""

    name: str
    start: int
    shape: tuple[int, ...]
    dtype: str

    @property
    def stop(self) -> int:
        return self.start + prod(self.shape)

    @property
    def discrete(self) -> bool:
        return not self.dtype.startswith("float")

    def entries(self, rows: Any) -> Any:
        """This mark, as floats, from an array or tensor whose last axis is a row."""
        if not self.shape:
            return rows[..., self.start]
        leading = [rows.shape[axis] for axis in range(rows.ndim - 1)]
        return rows[..., self.start : self.stop].reshape((*leading, *self.shape))


@dataclass(frozen=True)
class Layout:
    columns: tuple[Column, ...]

    @property
    def width(self) -> int:
        return self.columns[-1].stop if self.columns else 0

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def split(self, rows: Any) -> dict[str, Any]:
        """The marks of a row, or of each row of a matrix, by name."""
        return {column.name: column.entries(rows).astype(column.dtype) for column in self.columns}

    def join(self, marks: Mapping[str, Any]) -> NDArray:
        """One row an object, from arrays whose first axis runs over objects."""
        return np.hstack(
            [np.reshape(marks[c.name], (len(marks[c.name]), c.stop - c.start)) for c in self.columns],
            dtype=float,
        )

    def objects(self, value: Any) -> Any:
        """The symbolic matrix of the objects that a scene's value holds."""
        capacity = (value.type.shape[0] - HEADER_SIZE) // self.width
        return SceneObjects()(value[HEADER_SIZE:].reshape((capacity, self.width)))

    def pack(self, rows: NDArray, capacity: int) -> NDArray:
        value = np.full(HEADER_SIZE + capacity * self.width, np.nan)
        value[0] = len(rows)
        value[HEADER_SIZE : HEADER_SIZE + rows.size] = rows.ravel()
        return value

    def unpack(self, value: NDArray) -> NDArray:
        slots = value[HEADER_SIZE:].reshape(-1, self.width)
        return slots[~np.isnan(slots[:, 0])]


class SceneObjects(OccupiedRows):
    """The one way into a scene's value; whatever reads it otherwise would see empty slots."""
