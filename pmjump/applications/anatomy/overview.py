"""One picture of a registration."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from skimage.segmentation import find_boundaries

from pmjump.applications.anatomy.maps import warped
from pmjump.applications.anatomy.registration import Registration
from pmjump.io.figures import write_figure

_GRID_LINES = 24
_EDGE_ZOOM = 4


def _views(result: Registration) -> list[Any]:
    """Functions that take a volume to a middle slice, upright as its affine has it, and its pixels' aspect."""
    patient = result.fit.original.patient
    if len(patient.shape) == 2:
        return [(lambda image: image, patient.spacing[0] / patient.spacing[1], (0, 1))]
    views = []
    directions = patient.affine[:3, :3]
    for across, right, up in ((2, 0, 1), (1, 0, 2), (0, 1, 2)):
        order = np.argsort([abs(directions[:, axis]).argmax() + axis / 10 for axis in range(3)])
        cut = order[across]
        column = order[right]
        row = order[up]
        middle = round(patient.centroid[cut] + (patient.shape[cut] / 12 if across == 0 else 0))
        downwards = -1 if directions[up, row] > 0 else 1
        rightwards = -1 if directions[right, column] < 0 else 1
        flips = np.s_[::downwards, ::rightwards]

        def view(image: NDArray, axes: Any = (cut, row, column), middle: int = middle, flips: Any = flips) -> NDArray:
            return image.transpose(axes)[min(middle, image.shape[axes[0]] - 1)][flips]

        views.append((view, patient.spacing[row] / patient.spacing[column], (row, column)))
    return views


def write_overview(path: Path, result: Registration, title: str, unit: str) -> None:
    pair = result.fit.original
    positions = result.positions
    patient = pair.patient.normalised[0]
    template = warped(pair.template.normalised[:1], positions)[0]
    measures: dict[str, Any] = {"log₂ size, patient to template": (-np.log2(result.jacobian), "RdBu_r", -2, 2)}
    measures["abnormality"] = result.abnormality, "magma", 0, max(0.2, result.abnormality.max())
    if result.spread:
        on_anatomy = result.uncertainty[pair.patient.foreground]
        measures[f"uncertainty ({unit})"] = result.uncertainty, "viridis", on_anatomy.min(), on_anatomy.max()
    views = _views(result)
    columns = 3 + len(measures)
    shape = (2, 3) if len(views) == 1 else (len(views), columns)
    height = np.clip(views[0][0](patient).shape[0] * views[0][1] / views[0][0](patient).shape[1], 0.4, 1.3)
    side = 4.4 if len(views) == 1 else 2.9
    figure = Figure(figsize=(side * shape[1], side * height * shape[0] + 0.7), layout="constrained")
    rows = figure.subplots(*shape).reshape(len(views), -1)
    for (view, aspect, axes), panels in zip(views, rows, strict=True):
        for panel, image in zip(panels, (patient, template, patient), strict=False):
            panel.imshow(view(image), cmap="gray", vmin=0, vmax=1.1, aspect=aspect)
        if result.labels is not None:
            finer = np.kron(view(result.labels), np.ones((_EDGE_ZOOM if len(view(patient)) < 400 else 1,) * 2, int))
            edges = find_boundaries(finer, mode="inner")[..., None] * np.array([1, 0.5, 0, 0.9])
            panels[0].imshow(edges, aspect=aspect, extent=panels[0].images[0].get_extent())
        if result.landmarks is not None and len(axes) == len(positions):
            panels[0].scatter(*result.landmarks.T[::-1], s=14, c="cyan")
        for axis in axes:
            # The template's own coordinate that runs along this axis of the patient.
            along = view(positions[abs(pair.placement[:-1, axis]).argmax()])
            panels[2].contour(
                along,
                np.arange(along.min(), along.max(), max(pair.template.shape) / _GRID_LINES),
                colors="deepskyblue",
                linewidths=0.6,
                linestyles="solid",
            )
        for panel, (values, colours, low, high) in zip(panels[3:], measures.values(), strict=False):
            shown = panel.imshow(view(values), cmap=colours, vmin=low, vmax=high, aspect=aspect)
            figure.colorbar(shown, ax=panel, shrink=0.7)
        for panel in panels:
            panel.set_axis_off()
    first = "patient" if result.labels is None else "patient, with the carried labels"
    for panel, name in zip(rows[0], (first, "warped template", "the template's grid", *measures), strict=False):
        panel.set_title(name, fontsize=10)
    figure.suptitle(title, parse_math=False)
    write_figure(path, figure)
