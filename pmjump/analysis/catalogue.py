"""From draws of a scene to a list of objects, each with its probability of existing."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from pmjump.analysis.draws import SceneDraws, SceneName
from pmjump.analysis.identifiers import MOST_TYPES, identifying
from pmjump.analysis.matching import group, scatter, split_at_gaps

_MOST_DRAWS = 2000
# A mark that varies between objects by this many times its own uncertainty locates them. Chosen by hand.
_SHARP_RESOLUTION = 20
_TURN = 2 * np.pi


def _turn_start(values: NDArray) -> float | None:
    """-π or 0, if the values are angles from there that reach both ends of their range."""
    fits = (
        start
        for start in (-np.pi, 0.0)
        if 0 <= values.min() - start < 0.02 and 0 <= start + _TURN - values.max() < 0.02
    )
    return next(fits, None)


def _unwrapped(angles: NDArray, start: float) -> NDArray:
    """With the circle cut where the fewest lie."""
    counts, edges = np.histogram(angles, 24, (start, start + _TURN))
    return angles + _TURN * (angles < edges[np.argmin(counts + np.roll(counts, 1))])


def _evened(values: NDArray) -> NDArray:
    """Marks that span decades are compared by their logarithms, and whole-numbered places as spread over their unit."""
    if np.ptp(values) > MOST_TYPES and (values == np.round(values)).all():
        return values + np.random.default_rng(0).uniform(-0.5, 0.5, len(values))
    return np.log(values) if values.min() > 0 and np.quantile(values, 0.95) > 5 * np.median(values) else values


def _resolutions(marks: pd.DataFrame, draw: NDArray) -> pd.Series:
    """How much more each mark varies between objects than it is uncertain for each."""
    return marks.std(ddof=0) / scatter(marks.to_numpy(), draw) if marks.size else pd.Series(dtype=float)


def _match(objects: pd.DataFrame, draw: NDArray, draws: int, by: list[str], least: float) -> tuple[NDArray, list[str]]:
    """Each object's row in the catalogue, or -1; and the marks that it was matched by."""
    evened = objects[by or objects.columns].apply(lambda column: _evened(column.to_numpy()))
    whole = [name for name in evened if (objects[name] == objects[name].round()).all()]
    resolutions = _resolutions(evened.loc[:, (evened != evened.round()).any()], draw)
    is_located = bool(resolutions.drop(whole, errors="ignore").max() > _SHARP_RESOLUTION)
    if (not by or len(whole) == len(by)) and (names := identifying(objects[whole], draw, draws, is_located)):
        return objects.groupby(by or names).ngroup().to_numpy(), by or names
    places = by or list(resolutions.index[resolutions > resolutions.max() / 3]) or list(objects.columns)
    points = evened[places].to_numpy()
    entry = group(points / scatter(points, draw), draw, draws, least * draws)
    for name in evened.columns.difference(whole):
        entry = split_at_gaps(entry, evened[name].to_numpy(), least * draws)
    return entry, places


def catalogue(
    idata: xr.DataTree,
    scene: SceneName = None,
    *,
    by: str | Sequence[str] | None = None,
    ci_prob: float = 0.9,
    least_probability: float = 0.05,
) -> pd.DataFrame:
    """A row for each object that recurs across draws, in order of place.

    `probability` is the share of draws that hold the object. Each mark has its median in those draws, and an
    equal-tailed interval from `_low` to `_high`. An angle's interval may run past the end of its range. Up to 2,000
    evenly spaced draws are used. For a batch, a first column names each object's scene.

    Parameters
    ----------
    scene
        The scene or its name, if there are several.
    by
        The marks that say where an object is, by which draws are matched. By default, a whole-numbered mark that
        identifies objects, such as a predictor's index, or else the best resolved ones.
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
    table = draws.tabulate(partial(_catalogue, wanted=wanted, ci_prob=ci_prob, least_probability=least_probability))
    return table.reset_index(0).reset_index(drop=True) if draws.batch_axis else table


def _catalogue(draws: SceneDraws, wanted: list[str], ci_prob: float, least_probability: float) -> pd.DataFrame:
    stride = -(-draws.count.size // _MOST_DRAWS)
    entries = {name: values.reshape(-1, values.shape[2])[::stride] for name, values in draws.entries().items()}
    present = ~np.isnan(next(iter(entries.values())))
    objects = pd.DataFrame({name: values[present] for name, values in entries.items()})
    draw = np.nonzero(present)[0]
    entry = np.zeros(0, dtype=int)
    places = [name for name in objects if name.split("[")[0] in wanted]
    angles = {name: start for name in objects if len(objects) and (start := _turn_start(objects[name])) is not None}
    for name, start in angles.items():
        objects[name] = _unwrapped(objects[name].to_numpy(), start)
    if len(objects):
        entry, places = _match(objects, draw, len(present), places, least_probability)
    groups = objects[entry >= 0].groupby(entry[entry >= 0])
    levels = {"": 0.5, "_low": (1 - ci_prob) / 2, "_high": (1 + ci_prob) / 2}
    quantiles = {suffix: groups.quantile(level, interpolation="nearest") for suffix, level in levels.items()}
    columns = {f"{name}{suffix}": quantiles[suffix][name] for name in objects for suffix in levels}
    probability = pd.Series(draw[entry >= 0]).groupby(entry[entry >= 0]).nunique() / len(present)
    table = pd.DataFrame({"probability": probability, **columns})[probability >= least_probability]
    for name, start in angles.items():
        table.loc[table[name] > start + _TURN, [f"{name}{suffix}" for suffix in levels]] -= _TURN
    return table.sort_values(places).reset_index(drop=True)
