"""Plots of a scene. Like ArviZ's own, each takes the DataTree first and returns a `PlotCollection`."""

from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import Any

import arviz as az
import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import ArrayLike
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pmjump.analysis.counts import count_probabilities
from pmjump.analysis.draws import SceneDraws, SceneName
from pmjump.distributions.scene.interpreted import InterpretedFunction
from pmjump.ops.graphs import substitute

_MOST_TICKS = 15
_MOST_CURVES = 1000


def _drawing(collection: az.PlotCollection) -> ModuleType:
    return import_module(f"arviz_plots.backend.{collection.backend}")


def _whole_ticks(counts: np.ndarray) -> tuple[np.ndarray, list[str]]:
    ticks = np.arange(counts.min(), counts.max() + 1, 1 + (np.ptp(counts) + 1) // _MOST_TICKS)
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


def _rows(
    draws: SceneDraws,
    edges: np.ndarray,
    shades: np.ndarray,
    labels: tuple[str, str],
    backend: str | None,
    pc_kwargs: dict[str, Any],
) -> az.PlotCollection:
    """One for each scene of a batch. `labels` are those of the horizontal axis and of the shades."""
    axis = str(draws.batch_axis)
    if not _is_matplotlib(backend):
        raise ValueError(f"A batch is drawn with Matplotlib only. Choose one scene with idata.sel({axis}=...).")
    collection, target, _ = _canvas(backend, (labels[0], axis), pc_kwargs)
    mesh = target.pcolormesh(edges, np.arange(len(shades) + 1) - 0.5, shades, cmap="Blues", vmin=0)
    ticks = np.arange(0, len(shades), 1 + len(shades) // _MOST_TICKS)
    target.set_yticks(ticks, draws.count[axis].to_numpy()[ticks])
    target.invert_yaxis()
    target.figure.colorbar(mesh, ax=target, label=labels[1])
    return collection


def plot_count(
    idata: xr.DataTree,
    scene: SceneName = None,
    *,
    group: str = "posterior",
    backend: str | None = None,
    **pc_kwargs: Any,
) -> az.PlotCollection:
    """p(k), with whiskers of two Monte Carlo standard errors. Other keywords go to ArviZ's `PlotCollection`.

    A batch is drawn as a row of shades for each scene.
    """
    table = count_probabilities(idata, scene, group=group)
    draws = SceneDraws.read(idata, scene, group)
    name = draws.name
    if draws.batch_axis:
        counts = np.arange(int(draws.count.min()), int(draws.count.max()) + 1)
        shares = (draws.count.to_numpy()[..., None] == counts).mean(axis=(0, 1))
        edges = np.append(counts, counts[-1] + 1) - 0.5
        collection = _rows(draws, edges, shares, (f"number of {name}", f"{group} probability"), backend, pc_kwargs)
        _drawing(collection).xticks(*_whole_ticks(counts), collection.get_target("scene", {}))
        return collection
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
    """The count against the draw, with a line for each chain; for a batch, the total."""
    count = SceneDraws.read(idata, scene).pooled().count
    collection = az.plot_trace(
        xr.DataTree.from_dict({"posterior": count.to_dataset()}), var_names=[count.name], backend=backend, **pc_kwargs
    )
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
    A batch has a row of shades for each scene along one mark, and is pooled over two.
    """
    draws = SceneDraws.read(idata, scene, group)
    entries = draws.pooled().entries()
    wanted = [marks] if isinstance(marks, str) else marks
    names = [name for mark in wanted for name in entries if mark in (name, name.split("[")[0])]
    if not len(wanted) <= len(names) <= (2 if _is_matplotlib(backend) else 1) or not names:
        raise ValueError(f"Name one of {list(entries)}, or with Matplotlib two.")
    points = np.stack([entries[name][~np.isnan(entries[name])] for name in names], axis=1)
    totals, edges = np.histogramdd(points, [bins] * len(names))
    label = f"{draws.name} in a unit of {' and '.join(names)}"
    if draws.batch_axis and len(names) == 1:
        rows = [np.histogram(one.entries()[names[0]], edges[0])[0] for one in draws.each().values()]
        shades = np.array(rows) / draws.pooled().count.size / np.diff(edges[0])
        return _rows(draws, edges[0], shades, (names[0], label), backend, pc_kwargs)
    draws = draws.pooled()
    collection, target, drawing = _canvas(backend, (names[0], [*names, label][1]), pc_kwargs)
    if len(names) == 1:
        drawing.hist(totals / draws.count.size / np.diff(edges[0]), edges[0][:-1], edges[0][1:], target)
    else:
        intensity = totals / draws.count.size / np.outer(*map(np.diff, edges))
        mesh = target.pcolormesh(*edges, np.ma.masked_equal(intensity.T, 0), norm="log" if len(points) else None)
        target.use_sticky_edges = False
        target.figure.colorbar(mesh, ax=target, label=label)
    return collection


def plot_function(
    idata: xr.DataTree,
    function: Variable,
    x: ArrayLike,
    *,
    observed: tuple[ArrayLike, ArrayLike] | None = None,
    ci_prob: float = 0.9,
    model: pm.Model | None = None,
    backend: str | None = None,
    **pc_kwargs: Any,
) -> az.PlotCollection:
    """The posterior mean and equal-tailed band of a vector of the model, from up to 1,000 evenly spaced draws.

    Parameters
    ----------
    function
        Such as a scene's `sum` or `step_function` at the points `x`, which may be new and in any order.
    observed
        The x and y of data, to draw as dots.

    Examples
    --------
    >>> with model:
    ...     pj.plot_function(idata, peaks.sum(bump, over={"t": grid}), grid, observed=(t, y))
    """
    model = pm.modelcontext(model)
    x = np.asarray(x, dtype=float)
    if not 0 < ci_prob < 1:
        raise ValueError("ci_prob must lie between 0 and 1.")
    upstream = set(ancestors([function], blockers=model.free_RVs))
    inputs = [rv for rv in model.free_RVs if rv in upstream]
    if missing := [rv.name for rv in inputs if rv.name not in idata["posterior"]]:
        raise ValueError(f"The posterior lacks {missing}, which the function depends on.")
    stand_ins = [rv.type() for rv in inputs]
    evaluate = InterpretedFunction(stand_ins, substitute([function], dict(zip(inputs, stand_ins, strict=True))))
    size = idata["posterior"].sizes["chain"] * idata["posterior"].sizes["draw"]
    draws = [idata["posterior"][rv.name].to_numpy() for rv in inputs]
    draws = [values.reshape(size, *values.shape[2:]) for values in draws]
    rng = np.random.default_rng(0)
    kept = range(0, size, -(-size // _MOST_CURVES))
    curves = np.array([evaluate(rng, *(values[index] for values in draws))[0] for index in kept])
    if x.ndim != 1 or curves.shape[1:] != x.shape:
        raise ValueError(f"The function has shape {curves.shape[1:]} and x has {x.shape}; both must be one vector.")
    order = np.argsort(x)
    collection, target, drawing = _canvas(backend, ("x", function.name or "function"), pc_kwargs)
    if observed is not None:
        drawing.scatter(*map(np.asarray, observed), target, color="grey", size=8)
    low, high = np.quantile(curves[:, order], [(1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=0)
    drawing.fill_between_y(x[order], low, high, target, color="steelblue", alpha=0.35)
    drawing.line(x[order], curves[:, order].mean(axis=0), target, color="steelblue")
    return collection
