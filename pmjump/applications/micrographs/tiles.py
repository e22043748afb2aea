"""One result from those of a large image's overlapping tiles.

The cores of the tiles cover the image once. Each object is taken whole from one tile: that in whose core it lies
deepest, or failing that, any that saw all of it. A second view of an object that is already taken is dropped.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import ndimage

from pmjump.analysis import MOST_COVERED
from pmjump.applications.micrographs.patch import Patch, moved
from pmjump.distributions.textures import Tile

# A tile's view of an object that it cuts ranks this many halos lower, and so below every whole view.
_CUT_PENALTY = 4


class _Offer(NamedTuple):
    """A tile's view of an object, with its box in the image and its pixels there."""

    priority: float
    probability: float
    tile: int
    label: int
    box: tuple[slice, ...]
    inside: NDArray


def _offers(index: int, tile: Tile, patch: Patch, shape: tuple[int, ...]) -> Iterator[_Offer]:
    depths = tile.depth(patch.objects[["row", "column"]].to_numpy())
    objects = zip(ndimage.find_objects(patch.labels), depths, patch.objects["probability"], strict=True)
    for label, (box, depth, probability) in enumerate(objects, start=1):
        low = tile.start + [side.start for side in box]
        high = tile.start + [side.stop for side in box]
        is_cut = (((low == tile.start) & (low > 0)) | ((high == tile.stop) & (high < shape[:2]))).any()
        if depth >= (0 if is_cut else -tile.halo / 2):
            priority = min(depth, tile.halo) - (_CUT_PENALTY * tile.halo if is_cut else 0)
            yield _Offer(priority, probability, index, label, tuple(map(slice, low, high)), patch.labels[box] == label)


def _labelling(
    tiles: Sequence[Tile], load: Callable[[int], Patch], shape: tuple[int, ...]
) -> tuple[NDArray, list[NDArray]]:
    """The image's labels, likeliest object first; and for each tile, its own labels' new numbers, or -1."""
    offers = list[_Offer]()
    numbers = []
    for index, tile in enumerate(tiles):
        patch = load(index)
        numbers.append(np.append(0, np.full(len(patch.objects), -1)))
        offers += _offers(index, tile, patch, shape)
    labels = np.zeros(shape[:2], np.int32)
    taken = []
    for offer in sorted(offers, key=lambda offer: -offer.priority):
        free = offer.inside & (labels[offer.box] == 0)
        if free.sum() > (1 - MOST_COVERED) * offer.inside.sum():
            taken.append(offer._replace(inside=free))
            labels[offer.box][free] = 1
    for number, offer in enumerate(sorted(taken, key=lambda offer: -offer.probability), start=1):
        labels[offer.box][offer.inside] = number
        numbers[offer.tile][offer.label] = number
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
        for name, image in images.items():
            image[tile.window][tile.core] = getattr(patch, name)[tile.core]
        objects.append(moved(patch.objects, tile.start).assign(label=number[1:])[number[1:] > 0])
        clusters = _explanations(tile, patch, number)
        explanations.append(clusters.assign(cluster=clusters["cluster"] * len(tiles) + index))
        variance += patch.count_variance * (1 + (number > 0).sum()) / (1 + len(patch.objects))
        outlines.append(_outlines(tile, patch, number, thinning))
        statistics.append({name: values[:, ::thinning] for name, values in patch.statistics.items()})
    table = pd.concat(objects).sort_values("label", ignore_index=True)
    rows, draws = zip(*outlines, strict=True)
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
