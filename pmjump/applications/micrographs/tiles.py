"""Overlapping tiles of a large image, and one result from theirs.

The cores of the tiles cover the image once. Each object is taken whole from one tile: that in whose core it lies
deepest, or failing that, any that saw all of it. A second view of an object that is already taken is dropped.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import ndimage

from pmjump.applications.micrographs.patch import Patch, moved

_MOST_COVERED = 0.4


@dataclass(frozen=True)
class Tile:
    """Corners as (row, column): the core runs from `low` to `high`, and the tile from `start` to `stop`."""

    start: NDArray
    low: NDArray
    high: NDArray
    stop: NDArray
    halo: int

    @property
    def window(self) -> tuple[slice, ...]:
        return tuple(map(slice, self.start, self.stop))

    def depth(self, places: NDArray) -> NDArray:
        """How far inside the core these places of the tile lie; negative outside. The image's frame is no limit."""
        low = np.where(self.start < self.low, self.low, -np.inf)
        high = np.where(self.high < self.stop, self.high, np.inf)
        return np.minimum(places + self.start + 0.5 - low, high - 0.5 - 1e-9 - places - self.start).min(axis=-1)


def tiles_of(shape: tuple[int, ...], side: int, halo: int) -> list[Tile]:
    cuts = [np.linspace(0, length, -(-length // side) + 1).round().astype(int) for length in shape[:2]]
    corners = (np.transpose(spans) for spans in product(*map(pairwise, cuts)))
    return [
        Tile(np.maximum(low - halo, 0), low, high, np.minimum(high + halo, shape[:2]), halo) for low, high in corners
    ]


def _offers(
    tile: Tile, patch: Patch, shape: tuple[int, ...]
) -> Iterator[tuple[float, int, tuple[slice, ...], NDArray]]:
    """Each object that a tile may supply: its priority, its label, its box in the image, and its pixels there."""
    depths = tile.depth(patch.objects[["row", "column"]].to_numpy())
    for label, (box, depth) in enumerate(zip(ndimage.find_objects(patch.labels), depths, strict=True), start=1):
        low, high = (tile.start + [getattr(side, end) for side in box] for end in ("start", "stop"))
        is_cut = (((low == tile.start) & (low > 0)) | ((high == tile.stop) & (high < shape[:2]))).any()
        if depth >= (0 if is_cut else -tile.halo / 2):
            priority = min(depth, tile.halo) - 4 * tile.halo * is_cut
            yield priority, label, tuple(map(slice, low, high)), patch.labels[box] == label


def _labelling(
    tiles: Sequence[Tile], load: Callable[[int], Patch], shape: tuple[int, ...]
) -> tuple[NDArray, list[NDArray]]:
    """The image's labels, likeliest object first; and for each tile, its own labels' new numbers, or -1."""
    offers = []
    numbers = []
    for index, tile in enumerate(tiles):
        patch = load(index)
        numbers.append(np.append(0, np.full(len(patch.objects), -1)))
        offers += [
            (*offer, index, patch.objects["probability"].iloc[offer[1] - 1]) for offer in _offers(tile, patch, shape)
        ]
    labels = np.zeros(shape[:2], np.int32)
    taken = []
    for _, label, box, inside, index, probability in sorted(offers, key=lambda offer: -offer[0]):
        free = inside & (labels[box] == 0)
        if free.sum() > (1 - _MOST_COVERED) * inside.sum():
            taken.append((probability, index, label, box, free))
            labels[box][free] = 1
    for number, (_, index, label, box, free) in enumerate(sorted(taken, key=lambda one: -one[0]), start=1):
        labels[box][free] = numbers[index][label] = number
    return labels, numbers


def _explanations(tile: Tile, patch: Patch, number: NDArray) -> pd.DataFrame:
    """Those of the tile's core, with the objects under their new numbers."""
    clusters = patch.explanations[tile.depth(patch.explanations[["row", "column"]].to_numpy(float)) >= 0]
    names = {str(old): str(new) if new > 0 else "?" for old, new in enumerate(number)}
    renamed = [" ".join(names.get(word, word) for word in text.split()) for text in clusters["objects"]]
    return moved(clusters, tile.start).assign(objects=renamed)


def _outlines(tile: Tile, patch: Patch, number: NDArray, thinning: int) -> tuple[dict[str, NDArray], NDArray]:
    """The rows of the objects taken from the tile and of unlisted ones in its core, and their thinned draws."""
    label = number[patch.rows["label"].astype(int)]
    length = patch.statistics["jump_logp"].shape[1]
    chain, draw = np.divmod(patch.draw, length)
    is_own = (label > 0) | ((label == 0) & (tile.depth(patch.rows["outline"].mean(axis=1)) >= 0))
    is_kept = is_own & (draw % thinning == 0)
    thinned = chain * -(-length // thinning) + draw // thinning
    placed = patch.rows | {"label": label, "outline": patch.rows["outline"] + tile.start.astype(np.float32)}
    return {name: values[is_kept] for name, values in placed.items()}, thinned[is_kept]


def stitched(tiles: Sequence[Tile], load: Callable[[int], Patch], shape: tuple[int, ...], thinning: int) -> Patch:
    """`load` reads a tile's patch, so that only one is in memory at a time. Every `thinning`-th draw is kept."""
    labels, numbers = _labelling(tiles, load, shape)
    images = {"pixel_probability": np.empty(shape[:2], np.float32), "restored": np.empty(shape, np.float32)}
    objects = []
    explanations = []
    outlines = []
    statistics = []
    variance = 0.0
    for index, (tile, number) in enumerate(zip(tiles, numbers, strict=True)):
        patch = load(index)
        core = tuple(map(slice, tile.low - tile.start, tile.high - tile.start))
        for name, image in images.items():
            image[tile.window][core] = getattr(patch, name)[core]
        objects.append(moved(patch.objects, tile.start).assign(label=number[1:])[number[1:] > 0])
        clusters = _explanations(tile, patch, number)
        explanations.append(clusters.assign(cluster=clusters["cluster"] * len(tiles) + index))
        variance += patch.count_variance * (1 + (number > 0).sum()) / (1 + len(patch.objects))
        outlines.append(_outlines(tile, patch, number, thinning))
        statistics.append({name: values[:, ::thinning] for name, values in patch.statistics.items()})
    table = pd.concat(objects).sort_values("label", ignore_index=True)
    (rows, draws) = zip(*outlines, strict=True)
    doubts = pd.concat(explanations, ignore_index=True)
    doubts["cluster"] = pd.factorize(doubts["cluster"])[0] + 1
    return Patch(
        labels,
        **images,
        count_variance=np.array(variance),
        draw=np.concatenate(draws),
        objects=table,
        explanations=doubts,
        rows={name: np.concatenate([part.pop(name) for part in rows]) for name in list(rows[0])},
        statistics={name: _pooled(name, [part[name] for part in statistics]) for name in statistics[0]},
    )


def _pooled(name: str, values: list[NDArray]) -> NDArray:
    return np.ma.masked_invalid(values).mean(axis=0).filled(np.nan) if "accept" in name else np.sum(values, axis=0)
