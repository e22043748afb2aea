"""Scenes in PyMC's results: without the slots that no draw uses, and with a batch's marks laid out by scene."""

from collections.abc import Callable
from functools import wraps

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pymc.backends.arviz import DataTreeConverter

from pmjump.distributions.scene.batch import BatchPrior
from pmjump.distributions.scene.layout import HEADER_SIZE, Layout
from pmjump.distributions.scene.scene import SceneVariable, as_scene
from pmjump.distributions.scene.sorted_marks import slots_of

_GROUPS = ("posterior", "warmup_posterior", "prior", "posterior_predictive", "predictions")


def without_empty_slots(results: xr.DataTree, model: pm.Model) -> xr.DataTree:
    """In place. Scenes that share an axis of slots keep what the fullest needs."""
    scenes = _scenes(model)
    for group in (group for group in _GROUPS if scenes and group in results.children):
        draws = results[group].to_dataset()
        for scene in scenes:
            if scene.name in draws:
                draws = _compacted(draws, scene.name, scene.layout)
                if isinstance(scene.prior, BatchPrior):
                    draws = draws.assign(_marks_by_scene(draws[scene.name], scene, model))
        used = dict[str, int]()
        for mark, axis in _slot_axes(model).items():
            if mark in draws:
                is_used = draws[mark].notnull().any([other for other in draws[mark].dims if other != axis])
                used[axis] = max(used.get(axis, 1), int(is_used.sum()))
        # A copy lets go of the rest.
        results[group] = draws.isel({axis: np.arange(slots) for axis, slots in used.items()})
    return results


def _scenes(model: pm.Model) -> list[SceneVariable]:
    return [scene for scene in map(as_scene, model.basic_RVs) if scene is not None]


def _slot_axes(model: pm.Model) -> dict[str, str]:
    """By the names under which marks are recorded."""
    marks = [f"{scene.name}_{mark}" for scene in _scenes(model) for mark in scene.layout.names]
    marks += [one.name for one in model.deterministics if one.ndim and slots_of(one)]
    return {
        mark: model.named_vars_to_dims.get(mark, [f"{mark}_dim_0"])[0] for mark in marks if mark in model.named_vars
    }


def _marks_by_scene(values: xr.DataArray, scene: SceneVariable, model: pm.Model) -> dict[str, xr.DataArray]:
    """Each mark of a batch, with axes for its scenes and their slots."""
    layout = scene.layout
    [size] = scene.count.type.shape
    [axis] = model.named_vars_to_dims[f"{scene.name}_count"]
    rows = values.to_numpy()[..., HEADER_SIZE:].reshape(-1, layout.width)
    held = np.flatnonzero(~np.isnan(rows[:, 0]))
    draw = held // ((values.shape[-1] - HEADER_SIZE) // layout.width)
    owner = draw * size + rows[held, 0].astype(int)
    slot = pd.Series(owner).groupby(owner).cumcount().to_numpy()
    slots = slot.max(initial=0) + 1
    marks = {}
    for column in layout.columns[1:]:
        padded = np.full((values[..., 0].size * size, slots, *column.shape), np.nan)
        padded[owner, slot] = column.entries(rows[held])
        own = getattr(scene.tag, "mark_axes", {}).get(column.name)
        own = own or [f"{scene.name}_{column.name}_dim_{number}" for number in range(len(column.shape))]
        coords = {name: np.array(model.coords[name]) for name in (axis, *own) if model.coords.get(name) is not None}
        marks[f"{scene.name}_{column.name}"] = xr.DataArray(
            padded.reshape(*values.shape[:-1], -1, slots, *column.shape),
            dims=(*values.dims[:-1], axis, f"{scene.name}_slot", *own),
            coords=coords | {f"{scene.name}_slot": np.arange(slots)},
        )
    return marks


def _compacted(draws: xr.Dataset, name: str, layout: Layout) -> xr.Dataset:
    values = draws[name].to_numpy()
    leading = values.shape[:-1]
    slots = values[..., HEADER_SIZE:].reshape(*leading, -1, layout.width)
    is_empty = np.isnan(slots[..., 0])
    order = np.argsort(is_empty, axis=-1, kind="stable")[..., : np.max(np.sum(~is_empty, axis=-1), initial=1)]
    rows = np.take_along_axis(slots, order[..., None], axis=-2).reshape(*leading, -1)
    values = np.concatenate([values[..., :HEADER_SIZE], rows], axis=-1)
    dims = draws[name].dims
    return draws.isel({dims[-1]: slice(values.shape[-1])}).assign({name: (dims, values)})


def _trimming(convert: Callable[[DataTreeConverter], xr.DataTree]) -> Callable[[DataTreeConverter], xr.DataTree]:
    @wraps(convert)
    def to_inference_data(converter: DataTreeConverter) -> xr.DataTree:
        # Predictive sampling copies marks from results, whose slots are fewer than the model's.
        for axis in _slot_axes(converter.model).values():
            converter.coords.pop(axis, None)
        return without_empty_slots(convert(converter), converter.model)

    return to_inference_data


# PyMC gives a distribution no say in how it is stored. Results of a model without scenes pass through untouched.
DataTreeConverter.to_inference_data = _trimming(DataTreeConverter.to_inference_data)
