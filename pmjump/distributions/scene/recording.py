"""Adding a scene's count and marks to what PyMC records."""

from collections.abc import Mapping, Sequence

import pymc as pm
from pytensor.graph.basic import Variable

from pmjump.distributions.scene.batch import BatchPrior
from pmjump.distributions.scene.layout import Column
from pmjump.distributions.scene.prior import ScenePrior
from pmjump.distributions.scene.sums import count_objects
from pmjump.ops.objects import PaddedRows

type MarkAxes = Mapping[str, str | Sequence[str]]


def record(model: pm.Model, name: str, scene: Variable, prior: ScenePrior, dims: MarkAxes) -> None:
    """A batch's marks would be mostly empty slots, and are worked out from its value afterwards."""
    if dims.keys() - {"count", *prior.layout.names}:
        raise ValueError(f"dims must map marks among {prior.layout.names} to the names of their own axes.")
    objects = prior.layout.objects(scene)
    axes = {column.name: _axes(model, name, column, dims) for column in prior.layout.columns}
    if isinstance(prior, BatchPrior):
        pm.Deterministic(f"{name}_count", prior.counts(objects), dims=dims["count"])
        scene.tag.mark_axes = axes
        return
    pm.Deterministic(f"{name}_count", count_objects(objects))
    # Scenes of one capacity share the axis; another capacity needs an axis of its own.
    taken = "slot" in model.dim_lengths and len(model.coords["slot"] or ()) != prior.capacity
    slot = f"{model.name_for(name)}_slot" if taken else "slot"
    model.add_coord(slot, range(prior.capacity))
    slots = PaddedRows()(prior.as_seen(objects), prior.capacity)
    for column in prior.layout.columns:
        pm.Deterministic(f"{name}_{column.name}", column.entries(slots), dims=(slot, *axes[column.name]))


def _axes(model: pm.Model, name: str, column: Column, dims: MarkAxes) -> list[str]:
    given = dims.get(column.name, [f"{name}_{column.name}_dim_{axis}" for axis in range(len(column.shape))])
    axes = [given] if isinstance(given, str) else list(given)
    if len(axes) != len(column.shape):
        raise ValueError(f"Mark {column.name!r} has shape {column.shape}, which does not fit dims {axes}.")
    for axis, length in zip(axes, column.shape, strict=True):
        if axis not in model.coords:
            model.add_coord(axis, range(length))
    return axes
