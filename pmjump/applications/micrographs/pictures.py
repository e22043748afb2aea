"""Pictures of a segmentation: the outlines over the image, and the chain in motion."""

from pathlib import Path
from typing import Any

import imageio.v3 as iio
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar
from numpy.typing import NDArray

from pmjump.applications.membranes.trace import Membranes
from pmjump.applications.micrographs.field_of_view import FieldOfView
from pmjump.applications.micrographs.intensity import LEAST_SIDE, brightness_scale
from pmjump.applications.micrographs.segment import Segmentation
from pmjump.io.figures import write_figure
from pmjump.io.rois import pixel_borders

_DPI = 100
_MOST_PIXELS_ACROSS = 3000
_MOST_NUMBERED = 300
_FAINT_DRAWS = 8
_FRAMES = 40


def _scale_bar(axes: Any, columns: int, pixel_size: float) -> AnchoredSizeBar:
    length = MaxNLocator(1, steps=[1, 2, 5, 10]).tick_values(0, columns * pixel_size / 8)[1]
    label = EngFormatter("m")(length * 1e-6)
    style = {"pad": 0.5, "borderpad": 0.6, "sep": 4, "size_vertical": columns / 200}
    return AnchoredSizeBar(axes.transData, length / pixel_size, label, "lower right", **style)


def _stretched(image: NDArray) -> NDArray:
    """From 0 to 1 over the range of the image without its padding. NaN is black."""
    low, span = brightness_scale(
        image.astype(float) if min(image.shape[:2]) < LEAST_SIDE else FieldOfView.of(image).cut_out(image)
    )
    return np.clip(np.nan_to_num((image - low) / span), 0, 1).astype(np.float32)


def _canvas(image: NDArray, longest: float, margins: tuple[float, float], pixel_size: float | None) -> Figure:
    """The image, `longest` inches long, with inches of room below it and above."""
    height, width = np.maximum(longest * np.array(image.shape[:2]) / max(image.shape[:2]), (0.5, 4.5))
    total = height + sum(margins)
    figure = Figure(figsize=(width, total), dpi=_DPI)
    axes = figure.add_axes((0, margins[0] / total, 1, height / total))
    stride = -(-max(image.shape[:2]) // _MOST_PIXELS_ACROSS)
    shown = _stretched(image[::stride, ::stride])
    extent = -0.5, image.shape[1] - 0.5, image.shape[0] - 0.5, -0.5
    axes.imshow(
        shown if shown.shape[2:] == (3,) else np.atleast_3d(shown).mean(axis=2),
        cmap="gray",
        vmin=0,
        vmax=1,
        extent=extent,
        interpolation_stage="data",
    )
    axes.set_axis_off()
    axes.autoscale(False)
    if pixel_size:
        axes.add_artist(_scale_bar(axes, image.shape[1], pixel_size))
    return figure


def _short(name: str) -> str:
    return name if len(name) <= 40 else f"{name[:19]}…{name[-20:]}"


def _inches(image: NDArray) -> float:
    return float(np.clip(max(image.shape[:2]) / 50, 9, _MOST_PIXELS_ACROSS / _DPI))


def _closed(outlines: NDArray) -> list[NDArray]:
    present = outlines[~np.isnan(outlines[:, 0, 0])]
    return list(np.concatenate([present, present[:, :1]], axis=1)[..., ::-1])


def _drawn(result: Segmentation) -> NDArray:
    outlines = result.posterior["posterior"]["objects_outline"].to_numpy()
    return outlines.reshape(-1, *outlines.shape[2:])


def write_overlay(path: Path, image: NDArray, result: Segmentation, name: str, pixel_size: float | None) -> None:
    figure = _canvas(image, _inches(image), (0.7, 0.45), pixel_size)
    axes = figure.axes[0]
    colours = ScalarMappable(Normalize(0, 1), "spring")
    drawn = _drawn(result)
    for outlines in drawn[:: -(-len(drawn) // _FAINT_DRAWS)]:
        axes.add_collection(LineCollection(_closed(outlines), colors="deepskyblue", linewidths=0.6, alpha=0.35))
    borders = [np.vstack([border, border[:1]])[:, ::-1] for border in pixel_borders(result.labels)]
    axes.add_collection(LineCollection(borders, colors=colours.to_rgba(result.objects["probability"]), linewidths=1.1))
    if result.count <= _MOST_NUMBERED:
        box = {"facecolor": "black", "alpha": 0.45, "pad": 0.6, "linewidth": 0}
        for label, row, column in result.objects[["label", "row", "column"]].itertuples(index=False):
            axes.text(column, row, label, color="white", size=6, ha="center", va="center", bbox=box, clip_on=True)
    axes.set_title(f"{_short(name)}: {result.headline}", parse_math=False)
    bar = figure.add_axes((0.25, 0.48 / figure.get_figheight(), 0.5, 0.12 / figure.get_figheight()))
    figure.colorbar(colours, bar, orientation="horizontal", label="probability of the object; single draws in blue")
    write_figure(path, figure)


def write_membrane_overlay(path: Path, image: NDArray, result: Membranes, name: str, pixel_size: float | None) -> None:
    figure = _canvas(image, _inches(image), (0, 0.45), pixel_size)
    axes = figure.axes[0]
    shown = result.draws[:: -(-len(result.draws) // _FAINT_DRAWS)]
    paths = [x[:, ::-1] for draw in shown for x in draw]
    axes.add_collection(LineCollection(paths, colors="deepskyblue", linewidths=0.8, alpha=0.35))
    axes.plot(
        *np.nonzero(result.centre_lines)[::-1],
        ".",
        color="yellow",
        markersize=max(1.5, 60 * _inches(image) / max(image.shape[:2])),
    )
    axes.set_title(f"{_short(name)}: centre lines in yellow, single draws in blue", parse_math=False)
    write_figure(path, figure)


def write_animation(path: Path, image: NDArray, result: Segmentation, pixel_size: float | None) -> None:
    figure = _canvas(image, 6, (0, 0.4), pixel_size)
    drawn = _drawn(result)
    frames = []
    axes = figure.axes[0]
    canvas = FigureCanvasAgg(figure)
    length = result.posterior["posterior"].sizes["draw"]
    axes.add_collection(lines := LineCollection([], colors="yellow", linewidths=1))
    for index in range(0, len(drawn), -(-len(drawn) // _FRAMES)):
        lines.set_segments(outlines := _closed(drawn[index]))
        axes.set_title(f"chain {index // length}, draw {index % length}: {len(outlines)} outlines")
        canvas.draw()
        frames.append(np.array(canvas.buffer_rgba())[..., :3])
    iio.imwrite(path, np.array(frames), extension=".gif", duration=150, loop=0)
