"""Cutting an image into tiles whose cores cover it once."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Tile:
    """A part of an image. Its core runs from `low` to `high`, and with the `halo` from `start` to `stop`.

    Each of those is a (row, column) corner.
    """

    start: NDArray
    low: NDArray
    high: NDArray
    stop: NDArray
    halo: int

    @property
    def window(self) -> tuple[slice, ...]:
        """The tile's place in the image."""
        return tuple(map(slice, self.start, self.stop))

    @property
    def core(self) -> tuple[slice, ...]:
        """The core's place in the tile."""
        return tuple(map(slice, self.low - self.start, self.high - self.start))

    def depth(self, places: NDArray) -> NDArray:
        """How far inside the core these places of the tile lie; negative outside. The image's frame is no limit."""
        low = np.where(self.start < self.low, self.low, -np.inf)
        high = np.where(self.high < self.stop, self.high, np.inf)
        # A place on the border of two cores belongs to the later one.
        return np.minimum(places + self.start + 0.5 - low, high - 0.5 - 1e-9 - places - self.start).min(axis=-1)


def tiles_between(cuts: Sequence[NDArray], halo: int) -> list[Tile]:
    """`cuts` holds the borders of the cores along each axis, from 0 to its length."""
    shape = [along[-1] for along in cuts]
    corners = (np.transpose(spans) for spans in product(*map(pairwise, cuts)))
    return [Tile(np.maximum(low - halo, 0), low, high, np.minimum(high + halo, shape), halo) for low, high in corners]


def even_tiles(shape: Sequence[int], sides: int | Sequence[int], halo: int = 0) -> list[Tile]:
    """The fewest equal tiles of an image whose cores are no longer than `sides`, for both axes or for each."""
    parts = np.ceil(np.divide(shape[:2], sides)).astype(int)
    cuts = [np.linspace(0, length, count + 1).round().astype(int) for length, count in zip(shape, parts, strict=False)]
    return tiles_between(cuts, halo)
