"""How well one labelling, or one set of centre lines, matches another."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse


def matched_labels(truth: NDArray, found: NDArray) -> NDArray:
    """The (true, found) labels whose intersection is more than half their union. Negative truth is ignored."""
    known = truth >= 0
    truth = truth[known]
    found = found[known]
    both = (truth > 0) & (found > 0)
    if not both.any():
        return np.empty((0, 2), dtype=int)
    shared = sparse.coo_array((np.ones(both.sum()), (truth[both], found[both])))
    shared.sum_duplicates()
    unions = np.bincount(truth)[shared.row] + np.bincount(found)[shared.col] - shared.data
    return np.stack([shared.row, shared.col], axis=1)[shared.data > unions / 2]


def f1_score(pairs: Iterable[tuple[NDArray, NDArray]]) -> float:
    """Twice the matches over the true and found objects, pooled over (truth, found) label images."""
    matched = 0
    objects = 0
    for truth, found in pairs:
        matched += len(matched_labels(truth, found))
        objects += sum(int(np.count_nonzero(np.unique(labels[truth >= 0]))) for labels in (truth, found))
    return 2 * matched / objects if objects else 1.0


def centre_line_f1(pairs: list[tuple[NDArray, NDArray]], tolerance: float = 2.0) -> float:
    """Over (true, found) skeletons: a pixel of one counts if the other comes within `tolerance`."""
    hits = np.zeros(2)
    totals = np.zeros(2)
    for pair in pairs:
        for side, (own, other) in enumerate((pair, pair[::-1])):
            hits[side] += (ndimage.distance_transform_edt(~other)[own] <= tolerance).sum() if other.any() else 0
            totals[side] += own.sum()
    return float(2 / (totals / hits).sum()) if hits.all() else 0.0
