"""How a scene is laid out in the one vector that PyMC stores.

The vector is a header, then slots: `capacity` in a chain, and any number in results. A slot holds one object's
marks, flattened, or NaN.

The density does not depend on the header. The step method writes summaries there that ignore slot order, because
PyMC's convergence check sees free variables only, and passes over entries that are ever NaN.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.tensor.variable import TensorVariable

from pmjump.ops.objects import OccupiedRows

# The count, the log density, then the least, mean and greatest of up to four mark entries.
COUNT_ENTRY = 0
LOG_DENSITY_ENTRY = 1
FIRST_SUMMARY_ENTRY = 2
LEAST, MEAN, GREATEST, SUMMARIES_PER_MARK = range(4)
WATCHED_MARKS = 4
HEADER_SIZE = FIRST_SUMMARY_ENTRY + WATCHED_MARKS * SUMMARIES_PER_MARK
# In place of the log density: nobody chose this scene, so a chain may start from another.
UNCHOSEN = -1e300


class Marked(dict[str, Any]):
    """Marks by name, as items or attributes: ``marks["centre"]`` or ``marks.centre``. It is a dict."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"There is no mark {name!r}; the marks are {list(self)}.")
        return self[name]


@dataclass(frozen=True)
class Column:
    """Where one mark stands in an object's row."""

    name: str
    start: int
    shape: tuple[int, ...]
    dtype: str

    @property
    def stop(self) -> int:
        return self.start + self.size

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def discrete(self) -> bool:
        return not self.dtype.startswith("float")

    def entries(self, rows: NDArray | TensorVariable) -> NDArray | TensorVariable:
        """This mark, as floats, from an array or tensor whose last axis is a row."""
        if not self.shape:
            return rows[..., self.start]
        leading = [rows.shape[axis] for axis in range(rows.ndim - 1)]
        return rows[..., self.start : self.stop].reshape((*leading, *self.shape))


@dataclass(frozen=True)
class Layout:
    columns: tuple[Column, ...]

    def with_column(self, name: str, shape: tuple[int, ...], dtype: str) -> "Layout":
        return Layout((*self.columns, Column(name, self.width, shape, dtype)))

    @property
    def width(self) -> int:
        return self.columns[-1].stop if self.columns else 0

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def split(self, rows: NDArray | TensorVariable) -> Marked:
        """The marks of a row, or of each row of a matrix, by name."""
        return Marked({column.name: column.entries(rows).astype(column.dtype) for column in self.columns})

    def join(self, marks: Mapping[str, NDArray]) -> NDArray:
        """One row an object, from arrays whose first axis runs over objects."""
        return np.hstack(
            [np.reshape(marks[c.name], (len(marks[c.name]), c.size)) for c in self.columns],
            dtype=float,
        )

    def objects(self, value: TensorVariable) -> TensorVariable:
        """The symbolic matrix of the objects that a scene's value holds."""
        return SceneObjects()(value[HEADER_SIZE:].reshape((-1, self.width)))

    def pack(self, rows: NDArray, capacity: int) -> NDArray:
        value = np.full(HEADER_SIZE + capacity * self.width, np.nan)
        value[COUNT_ENTRY] = len(rows)
        value[HEADER_SIZE : HEADER_SIZE + rows.size] = rows.ravel()
        return value

    def unpack(self, value: NDArray) -> NDArray:
        slots = value[HEADER_SIZE:].reshape(-1, self.width)
        return slots[~np.isnan(slots[:, 0])]


class SceneObjects(OccupiedRows):
    """The one way into a scene's value; whatever reads it otherwise would see empty slots."""
