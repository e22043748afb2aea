"""Which of the objects in different draws are the same object. `points` has a row for each, and `draw` says whose."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

_COMPARED_DRAWS = 30
# An entry takes objects within this many of its standard deviations, which start in this range of the typical one.
_REACH = 4.0
_DEVIATIONS = (0.3, 4.0)
_REFITS = 5
_WIDENINGS = 15
# A wide entry needs independent objects to share a draw this often by chance, and its own to do so half as often.
_LEAST_CLASHES = 16
# Two modes are apart if the gap between them is this much wider than the few values on each side of it.
_WIDE_GAP = 25
_FEW = 10


def scatter(points: NDArray, draw: NDArray) -> NDArray:
    """How far an object typically lies from its own mean, by matching the objects of distant draws."""
    scenes = np.split(points, np.flatnonzero(np.diff(draw)) + 1)
    half = len(scenes) // 2
    pairs = list(zip(scenes[:half], scenes[half:], strict=False))[:: 1 + half // _COMPARED_DRAWS]
    scale = spread = np.where(np.ptp(points, axis=0) > 0, points.std(axis=0), 1.0)
    for _ in range(6 if pairs else 0):
        gaps = np.vstack([one - other[KDTree(other / scale).query(one / scale)[1]] for one, other in pairs])
        scale = np.maximum(np.median(abs(gaps), axis=0) / 0.95, 1e-9 * spread)
    return scale


def _around(tree: KDTree, draw: NDArray, is_free: NDArray, centre: NDArray, deviation: NDArray) -> tuple[NDArray, int]:
    """The nearest free point within reach in each draw, and how many more there are."""
    near = np.array(tree.query_ball_point(centre, _REACH * deviation.max()), dtype=int)
    distance = np.where(is_free[near], np.linalg.norm((tree.data[near] - centre) / deviation, axis=1), np.inf)
    near = near[np.argsort(distance)[: np.sum(distance < _REACH)]]
    members = near[np.unique(draw[near], return_index=True)[1]]
    return members, len(near) - len(members)


def group(points: NDArray, draw: NDArray, draws: int, least: float) -> NDArray:
    """Each point's entry, or -1. The densest places go first, and take at most one point from each draw."""
    tree = KDTree(points)
    neighbours = int(min(len(points), max(2, least), 30))
    sparseness = tree.query(points, [neighbours])[0][:, 0]
    entry = np.full(len(points), -1)
    is_free = np.ones(len(points), dtype=bool)
    is_untried = is_free.copy()
    is_loose = is_free.copy()
    for seed in (order := np.argsort(sparseness, kind="stable")):
        if not is_untried[seed]:
            continue
        centre = points[seed]
        deviation = np.ones(points.shape[1])
        is_untried[seed] = False
        for _ in range(_REFITS):
            members = _around(tree, draw, is_free, centre, deviation)[0]
            if len(members) < max(2, least / 4):
                break
            centre = np.median(points[members], axis=0)
            deviation = np.clip(points[members].std(axis=0), *_DEVIATIONS)
        is_untried[members] = False
        if len(members) >= least:
            entry[members] = seed
            is_free[members] = False
            # It may be only a piece of a vaguer object.
            is_loose[members] = deviation.max() == _DEVIATIONS[1] or len(members) < draws / 4
    is_untried = is_loose.copy()
    for seed in order:
        if is_untried[seed]:
            members, seen = _widened(tree, draw, draws, is_loose, points[seed], max(1.0, sparseness[seed] / _REACH))
            is_untried[seen] = False
            if len(members) >= least:
                entry[members] = len(points) + seed
                is_loose[members] = False
    return np.where(np.bincount(entry + 1)[entry + 1] >= least, entry, -1)


def _widened(
    tree: KDTree, draw: NDArray, draws: int, is_free: NDArray, centre: NDArray, start: float
) -> tuple[NDArray, NDArray]:
    """The points of one object far vaguer than the typical one, if there is one here; and all points looked at.

    One object gives a draw one point at most, where a haze of passing ones often gives it two.
    """
    deviation = np.full(len(centre), start)
    best = np.zeros(0, dtype=int)
    members = np.zeros(0, dtype=int)
    for _ in range(_WIDENINGS):
        before = len(members)
        members, clashes = _around(tree, draw, is_free, centre, deviation)
        rate = (len(members) + clashes) / draws
        by_chance = draws * (rate + np.expm1(-rate))
        if len(members) <= before or (by_chance >= _LEAST_CLASHES and clashes > by_chance / 2):
            break
        best = members if by_chance >= _LEAST_CLASHES else best
        centre = np.median(tree.data[members], axis=0)
        deviation = np.maximum(tree.data[members].std(axis=0), 1)
    return best, members


def split_at_gaps(entry: NDArray, values: NDArray, least: float) -> NDArray:
    """An object that hops between far modes, such as a period and its alias, gets an entry for each."""
    few = max(_FEW, round(least / 2))
    entry = entry.copy()
    for label in np.unique(entry[entry >= 0]):
        members = np.flatnonzero(entry == label)
        members = members[np.argsort(values[members])]
        ordered = values[members]
        starts = np.arange(few, len(members) - few + 1)
        spans = np.maximum(ordered[starts - 1] - ordered[starts - few], ordered[starts + few - 1] - ordered[starts])
        for start in starts[(ordered[starts] - ordered[starts - 1] > _WIDE_GAP * spans) & (spans > 0)]:
            entry[members[start:]] = entry.max() + 1
    return entry
