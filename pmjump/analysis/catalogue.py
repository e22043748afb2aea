"""From draws of a scene to a list of objects, each with its probability of existing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial import KDTree

from pmjump.analysis.draws import SceneDraws

_MOST_DRAWS = 2000
_COMPARED_DRAWS = 30
# An entry takes objects within this many of its standard deviations, which stay in this range of the typical one.
_REACH, _DEVIATIONS = 4.0, (0.3, 4.0)
_REFITS = 5


def _evened(values: NDArray) -> NDArray:
    """Marks that span decades are compared by their logarithms."""
    return np.log(values) if values.min() > 0 and np.quantile(values, 0.95) > 5 * np.median(values) else values


def _scatter(points: NDArray, draw: NDArray) -> NDArray:
    """How far an object typically lies from its own mean, by matching the objects of distant draws."""
    scenes = np.split(points, np.flatnonzero(np.diff(draw)) + 1)
    half = len(scenes) // 2
    pairs = list(zip(scenes[:half], scenes[half:], strict=False))[:: 1 + half // _COMPARED_DRAWS]
    scale = spread = np.where(np.ptp(points, axis=0) > 0, points.std(axis=0), 1.0)
    for _ in range(6 if pairs else 0):
        gaps = np.vstack([one - other[KDTree(other / scale).query(one / scale)[1]] for one, other in pairs])
        scale = np.maximum(np.median(abs(gaps), axis=0) / 0.95, 1e-9 * spread)
    return scale


def _locating(points: NDArray, draw: NDArray) -> NDArray:
    """The columns that tell objects apart: far better known for each than they vary between them."""
    columns = np.flatnonzero((points != np.round(points)).any(axis=0))
    if not len(columns):
        return np.arange(points.shape[1])
    resolution = points[:, columns].std(axis=0) / _scatter(points[:, columns], draw)
    return columns[resolution > resolution.max() / 3]


def _group(points: NDArray, draw: NDArray, least: float) -> NDArray:
    """Each point's entry, or -1. The densest places go first, and take at most one point from each draw."""
    tree, neighbours = KDTree(points), int(min(len(points), max(2, least), 30))
    entry, tried = np.full(len(points), -1), np.zeros(len(points), dtype=bool)
    for seed in np.argsort(tree.query(points, [neighbours])[0][:, 0], kind="stable"):
        if tried[seed]:
            continue
        centre, deviation, tried[seed] = points[seed], np.ones(points.shape[1]), True
        for _ in range(_REFITS):
            near = np.array(tree.query_ball_point(centre, _REACH * deviation.max()), dtype=int)
            distance = np.where(entry[near] < 0, np.linalg.norm((points[near] - centre) / deviation, axis=1), np.inf)
            near = near[np.argsort(distance)[: np.sum(distance < _REACH)]]
            members = near[np.unique(draw[near], return_index=True)[1]]
            if len(members) < max(2, least / 4):
                break
            centre, deviation = np.median(points[members], axis=0), np.clip(points[members].std(axis=0), *_DEVIATIONS)
        tried[members] = True
        if len(members) >= least:
            entry[members] = seed
    return entry


def catalogue(
    idata: Any,
    scene: Any = None,
    *,
    by: str | Sequence[str] | None = None,
    ci_prob: float = 0.9,
    least_probability: float = 0.05,
) -> pd.DataFrame:
    """A row for each object that recurs across draws, in order of place.

    `probability` is the share of draws that hold the object. Each mark has its median in those draws, and an
    equal-tailed interval from `_low` to `_high`. Up to 2,000 evenly spaced draws are used.

    Parameters
    ----------
    scene
        The scene or its name, if there are several.
    by
        The marks that say where an object is, by which draws are matched. By default, the best resolved ones.
    least_probability
        Less likely objects are left out.
    """
    if not (0 < ci_prob < 1 and 0 < least_probability <= 1):
        raise ValueError("ci_prob and least_probability must lie between 0 and 1.")
    draws = SceneDraws.read(idata, scene)
    wanted = [by] if isinstance(by, str) else list(by or [])
    if not draws.marks or set(wanted) - set(draws.marks):
        raise ValueError(
            f"The posterior holds the marks {list(draws.marks)} of {draws.name!r}; by= must be among them."
        )
    stride = -(-draws.count.size // _MOST_DRAWS)
    entries = {name: values.reshape(-1, values.shape[2])[::stride] for name, values in draws.entries().items()}
    present = ~np.isnan(next(iter(entries.values())))
    objects, draw = pd.DataFrame({name: values[present] for name, values in entries.items()}), np.nonzero(present)[0]
    entry, places = np.zeros(0, dtype=int), [name for name in objects if name.split("[")[0] in wanted]
    if len(objects):
        evened = objects.apply(lambda column: _evened(column.to_numpy()))
        places = places or list(objects.columns[_locating(evened.to_numpy(), draw)])
        points = evened[places].to_numpy()
        entry = _group(points / _scatter(points, draw), draw, least_probability * len(present))
    groups = objects[entry >= 0].groupby(entry[entry >= 0])
    levels = {"": 0.5, "_low": (1 - ci_prob) / 2, "_high": (1 + ci_prob) / 2}
    quantiles = {suffix: groups.quantile(level, interpolation="nearest") for suffix, level in levels.items()}
    columns = {f"{name}{suffix}": quantiles[suffix][name] for name in objects for suffix in levels}
    table = pd.DataFrame({"probability": groups.size() / len(present), **columns})
    return table.sort_values(places).reset_index(drop=True)
