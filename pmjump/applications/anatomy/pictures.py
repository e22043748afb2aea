"""One picture of a registration."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from skimage.segmentation import find_boundaries

from pmjump.applications.anatomy.maps import warped
from pmjump.applications.anatomy.registration import Registration
from pmjump.applications.anatomy.subject import Subject
from pmjump.io.figures import write_figure

_GRID_LINES = 24
# Labels on an image of fewer rows are enlarged, so that their edges come out thin.
_FEW_ROWS = 400
_EDGE_ZOOM = 4
_EDGE_COLOUR = (1, 0.5, 0, 0.9)
# The world's axes that run across, rightwards and upwards in an axial, a coronal and a sagittal slice.
_SLICES = ((2, 0, 1), (1, 0, 2), (0, 1, 2))


@dataclass(frozen=True)
class _View:
    """A slice of the patient's grid. `index` picks and flips it, once the axes are in `order`."""

    order: tuple[int, ...]
    index: tuple[int | slice, ...]
    aspect: float

    def of(self, image: NDArray) -> NDArray:
        return image.transpose(self.order)[self.index]


@dataclass(frozen=True)
class _Measure:
    title: str
    values: NDArray
    colours: str
    low: float
    high: float


def _views(patient: Subject) -> list[_View]:
    """A 2-D image as it is, or a volume's three middle slices, upright as its affine has them."""
    if len(patient.shape) == 2:
        return [_View((0, 1), (), patient.spacing[0] / patient.spacing[1])]
    views = []
    directions = patient.affine[:3, :3]
    nearest_axes = np.argsort([abs(directions[:, axis]).argmax() + axis / 10 for axis in range(3)])
    for across, right, up in _SLICES:
        cut, row, column = nearest_axes[[across, up, right]]
        # A sagittal slice lies a little off the middle, which in a brain is a gap.
        middle = round(patient.centroid[cut] + (patient.shape[cut] / 12 if across == 0 else 0))
        downwards = -1 if directions[up, row] > 0 else 1
        rightwards = -1 if directions[right, column] < 0 else 1
        index = np.s_[min(middle, patient.shape[cut] - 1), ::downwards, ::rightwards]
        views.append(_View((cut, row, column), index, patient.spacing[row] / patient.spacing[column]))
    return views


def _measures(result: Registration, unit: str) -> list[_Measure]:
    measures = [
        _Measure("log₂ size, patient to template", -np.log2(result.jacobian), "RdBu_r", -2, 2),
        _Measure("abnormality", result.abnormality, "magma", 0, max(0.2, result.abnormality.max())),
    ]
    if result.draws:
        errors = result.uncertainty[result.fit.original.patient.foreground]
        measures.append(_Measure(f"uncertainty ({unit})", result.uncertainty, "viridis", errors.min(), errors.max()))
    return measures


def _draw_carried(panel: Axes, view: _View, result: Registration) -> None:
    if result.labels is not None:
        labels = view.of(result.labels)
        zoom = _EDGE_ZOOM if len(labels) < _FEW_ROWS else 1
        is_edge = find_boundaries(np.kron(labels, np.ones((zoom, zoom), int)), mode="inner")
        edges = np.where(is_edge[..., None], _EDGE_COLOUR, 0)
        panel.imshow(edges, aspect=view.aspect, extent=panel.images[0].get_extent())
    if result.landmarks is not None and len(result.positions) == 2:
        rows, columns = result.landmarks.T
        panel.scatter(columns, rows, s=14, c="cyan")


def _draw_grid(panel: Axes, view: _View, result: Registration) -> None:
    pair = result.fit.original
    for axis in view.order[-2:]:
        # The template's own coordinate that runs along this axis of the patient.
        along = view.of(result.positions[abs(pair.placement[:-1, axis]).argmax()])
        levels = np.arange(along.min(), along.max(), max(pair.template.shape) / _GRID_LINES)
        panel.contour(along, levels, colors="deepskyblue", linewidths=0.6, linestyles="solid")


def write_overview(path: Path, result: Registration, title: str, unit: str) -> None:
    pair = result.fit.original
    patient = pair.patient.normalised[0]
    template = warped(pair.template.normalised[:1], result.positions)[0]
    measures = _measures(result, unit)
    titles = [
        "patient" if result.labels is None else "patient, with the carried labels",
        "warped template",
        "the template's grid",
        *(measure.title for measure in measures),
    ]
    views = _views(pair.patient)
    rows = 2 if len(views) == 1 else len(views)
    columns = 3 if len(views) == 1 else len(titles)
    tall, wide = views[0].of(patient).shape
    width = 4.4 if len(views) == 1 else 2.9
    height = width * np.clip(tall * views[0].aspect / wide, 0.4, 1.3)
    figure = Figure(figsize=(width * columns, height * rows + 0.7), layout="constrained")
    all_panels = figure.subplots(rows, columns).reshape(len(views), -1)
    for view, (carried, moved, grid, *others) in zip(views, all_panels, strict=True):
        for panel, image in ((carried, patient), (moved, template), (grid, patient)):
            panel.imshow(view.of(image), cmap="gray", vmin=0, vmax=1.1, aspect=view.aspect)
        _draw_carried(carried, view, result)
        _draw_grid(grid, view, result)
        for panel, measure in zip(others, measures, strict=False):
            values = view.of(measure.values)
            shown = panel.imshow(values, cmap=measure.colours, vmin=measure.low, vmax=measure.high, aspect=view.aspect)
            figure.colorbar(shown, ax=panel, shrink=0.7)
    for panel in all_panels.ravel():
        panel.set_axis_off()
    for panel, name in zip(all_panels[0], titles, strict=False):
        panel.set_title(name, fontsize=10)
    figure.suptitle(title, parse_math=False)
    write_figure(path, figure)
