"""From draws of a scene of outlines to one labelling, with each object's probability."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import ndimage, sparse
from scipy.sparse.csgraph import connected_components

from pmjump.distributions.curves.kernels.regions import covered_pixels

_ROUNDS = 5
_SEED_DRAWS = 3
_LEAST_PROBABILITY = 0.05
# An object is left out of the labelling if likelier ones cover more than this share of it.
MOST_COVERED = 0.4


@dataclass(frozen=True)
class Consensus:
    """Candidate objects, likeliest first. An outline is a candidate's if they share over half their union.

    Attributes
    ----------
    shape
        The image's rows and columns.
    outlines, draw, candidate, position
        Every visible outline, its draw, its candidate or -1, and its place among all outlines given.
    draws
        The number of draws.
    probability
        For each candidate, the share of draws that hold it.
    cover
        For each candidate and pixel, the share of the candidate's outlines that cover the pixel.
    pixel_probability
        For each pixel, the share of draws in which an object covers it.
    """

    shape: tuple[int, int]
    outlines: NDArray
    draw: NDArray
    candidate: NDArray
    position: NDArray
    draws: int
    probability: NDArray
    cover: sparse.csr_array
    pixel_probability: NDArray

    @property
    def counts(self) -> NDArray:
        """The number of visible objects in each draw."""
        return np.bincount(self.draw, minlength=self.draws)

    def labelling(self, order: Sequence[int] | NDArray) -> tuple[NDArray, NDArray]:
        """A label image of the candidates in `order` that do not clash with earlier ones, and which those are."""
        labels = np.zeros(np.prod(self.shape), np.int32)
        strength = np.zeros(np.prod(self.shape), np.float32)
        kept: list[int] = []
        for candidate in order:
            span = slice(*self.cover.indptr[candidate : candidate + 2])
            inside = self.cover.data[span] >= 0.5
            pixels = self.cover.indices[span][inside]
            shares = self.cover.data[span][inside]
            if len(pixels) and np.mean(labels[pixels] > 0) <= MOST_COVERED:
                kept.append(candidate)
                won = shares > strength[pixels]
                labels[pixels[won]] = len(kept)
                strength[pixels[won]] = shares[won]
        labels = _in_one_piece(labels.reshape(self.shape))
        present = np.unique(np.append(labels, 0))
        return np.searchsorted(present, labels).astype(np.int32), np.array(kept, dtype=int)[present[1:] - 1]

    def restore(self, image: NDArray) -> NDArray:
        """The posterior mean of an image that is constant on each object and on the background."""
        pixels = image.reshape(self.cover.shape[1], -1)
        outside = 1 - self.pixel_probability.reshape(-1, 1)
        means = self.cover @ pixels / self.cover.sum(axis=1)[:, None]
        background = (outside * pixels).sum(axis=0) / max(outside.sum(), 1e-9)
        covered = (self.cover.T @ self.probability)[:, None]
        uncovered = np.maximum(1 - covered, 0)
        mixed = (self.cover.T @ (self.probability[:, None] * means) + uncovered * background) / (covered + uncovered)
        return mixed.reshape(image.shape)

    def explanations(self, listed: NDArray) -> pd.DataFrame:
        """The ways in which the draws explain each cluster of overlapping candidates, where they disagree.

        An explanation names its objects by their place in `listed`, from 1, and others by "?".
        """
        masks = (self.cover >= 0.5).astype(np.float32)
        shared = (masks @ masks.T).tocoo()
        sizes = masks.sum(axis=1)
        rivals = shared.data > MOST_COVERED * np.minimum(sizes[shared.row], sizes[shared.col])
        graph = sparse.coo_array((np.ones(rivals.sum()), (shared.row[rivals], shared.col[rivals])), shape=shared.shape)
        cluster_of = connected_components(graph)[1]
        names = {c: str(n) for n, c in enumerate(listed, start=1)}
        present = np.zeros((self.draws, len(self.probability) + 1), dtype=bool)
        present[self.draw, self.candidate] = True
        rows: list[tuple] = []
        for cluster in np.unique(cluster_of[self.probability < 1 - _LEAST_PROBABILITY]):
            members = np.flatnonzero(cluster_of == cluster)
            choices, counts = np.unique(present[:, members], axis=0, return_counts=True)
            place = np.mean(np.unravel_index(self.cover[members].indices, self.shape), axis=1)
            number = rows[-1][0] + 1 if rows else 1
            for choice in np.argsort(-counts, kind="stable"):
                objects = " ".join(names.get(member, "?") for member in members[choices[choice]]) or "nothing"
                odds = counts[choice] / self.draws, counts[choice] / counts.max()
                rows.append((number, *place, objects, choices[choice].sum(), *odds))
        return pd.DataFrame(rows, columns=["cluster", "row", "column", "objects", "count", "share", "odds"])


def _in_one_piece(labels: NDArray) -> NDArray:
    """Each label's largest piece, with its holes filled, so that one polygon describes it."""
    for label, box in enumerate(ndimage.find_objects(labels), start=1):
        if box is not None and (own := labels[box] == label).any():
            pieces = ndimage.label(own)[0]
            labels[box][own] = 0
            labels[box][ndimage.binary_fill_holes(pieces == 1 + np.argmax(np.bincount(pieces.ravel())[1:]))] = label
    return labels


def _matches(seeds: sparse.csr_array, masks: sparse.csr_array) -> sparse.csr_array:
    """Intersection over union, where it is above one half."""
    shared = (masks @ seeds.T).T.tocoo()
    ratio = shared.data / (np.diff(seeds.indptr)[shared.row] + np.diff(masks.indptr)[shared.col] - shared.data)
    close = ratio > 0.5
    return sparse.csr_array((ratio[close], (shared.row[close], shared.col[close])), shape=shared.shape)


def _claim(matches: sparse.csr_array, draw: NDArray, least: float) -> NDArray:
    """Let each seed, the best supported first, take one free outline from each draw."""
    owner = np.full(len(draw), -1)
    for seed in np.argsort(-matches.sum(axis=1), kind="stable"):
        members = matches.indices[matches.indptr[seed] : matches.indptr[seed + 1]]
        members = members[owner[members] < 0]
        members = members[np.unique(draw[members], return_index=True)[1]]
        if len(members) >= least:
            owner[members] = seed
    return owner


def _mean_masks(owner: NDArray, masks: sparse.csr_array) -> sparse.csr_array:
    owned = np.flatnonzero(owner >= 0)
    _, group, sizes = np.unique(owner[owned], return_inverse=True, return_counts=True)
    shares = (1 / sizes[group]).astype(np.float32)
    return sparse.csr_array((shares, (group, owned)), shape=(len(sizes), len(owner))) @ masks


def consensus(draws: Sequence[NDArray] | NDArray, shape: tuple[int, int], *, least_area: int = 4) -> Consensus:
    """Find the objects that recur across draws.

    Parameters
    ----------
    draws
        For each draw, an (objects, vertices, 2) array. Outlines of NaN, as in a posterior, are passed over.
    shape
        The image's rows and columns.
    least_area
        Outlines that cover fewer of the image's pixels are not counted.
    """
    outlines = np.concatenate(list(draws))
    draw = np.repeat(np.arange(len(draws)), [len(one) for one in draws])
    present = ~np.isnan(outlines[:, 0, 0])
    outlines = outlines[present].astype(float)
    draw = draw[present]
    masks = covered_pixels(outlines, shape)
    visible = np.flatnonzero(np.diff(masks.indptr) >= least_area)
    outlines = outlines[visible]
    draw = draw[visible]
    masks = masks[visible]

    owner = np.full(len(draw), -1)
    untried = np.ones(len(draw), dtype=bool)
    least = _LEAST_PROBABILITY * len(draws)
    for attempt in range(_ROUNDS):
        free = np.flatnonzero(owner < 0)
        options = np.unique(draw[free[untried[free]]])
        seeds = free[np.isin(draw[free], options[:: max(1, len(options) // (_SEED_DRAWS << attempt))]) & untried[free]]
        untried[seeds] = False
        claimed = _claim(_matches(masks[seeds], masks[free]), draw[free], least)
        owner[free[claimed >= 0]] = seeds[claimed[claimed >= 0]]
    # A single outline is a noisy seed; the majority of its group is a better one.
    owner = _claim(_matches((_mean_masks(owner, masks) >= 0.5).astype(np.float32), masks), draw, least)

    groups, sizes = np.unique(owner[owner >= 0], return_counts=True)
    order = np.argsort(-sizes, kind="stable")
    owner[owner >= 0] = np.argsort(order)[np.searchsorted(groups, owner[owner >= 0])]
    by_draw = sparse.csr_array(
        (np.ones(len(draw), np.float32), (draw, np.arange(len(draw)))), shape=(len(draws), len(draw))
    )
    covering = np.bincount((by_draw @ masks).indices, minlength=masks.shape[1]).reshape(shape) / len(draws)
    position = np.flatnonzero(present)[visible]
    cover = _mean_masks(owner, masks)
    return Consensus(shape, outlines, draw, owner, position, len(draws), sizes[order] / len(draws), cover, covering)
