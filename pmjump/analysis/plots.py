"""Plots of a scene. Like ArviZ's own, each takes the DataTree first and returns a `PlotCollection`."""

from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import Any

import arviz as az
import numpy as np
import xarray as xr

from pmjump.analysis.counts import count_probabilities
from pmjump.analysis.draws import SceneDraws, SceneName


def _drawing(collection: az.PlotCollection) -> ModuleType:
    return import_module(f"arviz_plots.backend.{collection.backend}")


def _whole_ticks(counts: np.ndarray) -> tuple[np.ndarray, list[str]]:
    ticks = np.arange(counts.min(), counts.max() + 1, 1 + (np.ptp(counts) + 1) // 15)
    return ticks, [str(tick) for tick in ticks]


def _canvas(
    backend: str | None, labels: tuple[str, str], pc_kwargs: dict[str, Any]
) -> tuple[az.PlotCollection, Any, ModuleType]:
    """A collection of one plot, that plot, and the module that draws on it."""
    pc_kwargs.setdefault(
        "figure_kwargs", {"figsize": (7, 4), "layout": "constrained"} if _is_matplotlib(backend) else {}
    )
    collection = az.PlotCollection.wrap(xr.Dataset({"scene": 0}), cols=["__variable__"], backend=backend, **pc_kwargs)
    target = collection.get_target("scene", {})
    drawing = _drawing(collection)
    drawing.xlabel(labels[0], target)
    drawing.ylabel(labels[1], target)
    return collection, target, drawing


def _is_matplotlib(backend: str | None) -> bool:
    return (backend or az.rcParams["plot.backend"]) == "matplotlib"


def plot_count(
    idata: xr.DataTree,
    scene: SceneName = None,
    *,
    group: str = "posterior",
    backend: str | None = None,
    **pc_kwargs: Any,
) -> az.PlotCollection:
    """p(k), with whiskers of two Monte Carlo standard errors. Other keywords go to ArviZ's `PlotCollection`."""
    table = count_probabilities(idata, scene, group=group)
    name = SceneDraws.read(idata, scene, group).name
    collection, target, drawing = _canvas(backend, (f"number of {name}", f"{group} probability"), pc_kwargs)
    counts = table.index.to_numpy()
    probability, error = table.to_numpy().T
    drawing.hist(probability, counts - 0.5, counts + 0.5, target)
    drawing.ciliney(counts, np.maximum(probability - 2 * error, 0), probability + 2 * error, target, color="black")
    drawing.xticks(*_whole_ticks(counts), target)
    return collection


def plot_count_trace(
    idata: xr.DataTree, scene: SceneName = None, *, backend: str | None = None, **pc_kwargs: Any
) -> az.PlotCollection:
    """The count against the draw, with a line for each chain."""
    count = SceneDraws.read(idata, scene).count
    collection = az.plot_trace(idata, var_names=[count.name], backend=backend, **pc_kwargs)
    target = collection.get_target(count.name, {})
    drawing = _drawing(collection)
    drawing.yticks(*_whole_ticks(count.to_numpy()), target)
    drawing.xlabel("draw", target)
    return collection


def plot_intensity(
    idata: xr.DataTree,
    marks: str | Sequence[str],
    scene: SceneName = None,
    *,
    bins: int | Sequence[float] = 200,
    group: str = "posterior",
    backend: str | None = None,
    **pc_kwargs: Any,
) -> az.PlotCollection:
    """The expected number of objects in a unit of one mark, or of two: horizontal, then vertical.

    A vector mark of length 2 counts as two, and its entries can be named as "place[0]". Two need Matplotlib.
    """
    draws = SceneDraws.read(idata, scene, group)
    entries = draws.entries()
    wanted = [marks] if isinstance(marks, str) else marks
    names = [name for mark in wanted for name in entries if mark in (name, name.split("[")[0])]
    if not len(wanted) <= len(names) <= (2 if _is_matplotlib(backend) else 1) or not names:
        raise ValueError(f"Name one of {list(entries)}, or with Matplotlib two.")
    points = np.stack([entries[name][~np.isnan(entries[name])] for name in names], axis=1)
    totals, edges = np.histogramdd(points, [bins] * len(names))
    label = f"{draws.name} in a unit of {' and '.join(names)}"
    collection, target, drawing = _canvas(backend, (names[0], [*names, label][1]), pc_kwargs)
    if len(names) == 1:
        drawing.hist(totals / draws.count.size / np.diff(edges[0]), edges[0][:-1], edges[0][1:], target)
    else:
        intensity = totals / draws.count.size / np.outer(*map(np.diff, edges))
        mesh = target.pcolormesh(*edges, np.ma.masked_equal(intensity.T, 0), norm="log" if len(points) else None)
        target.use_sticky_edges = False
        target.figure.colorbar(mesh, ax=target, label=label)
    return collection
