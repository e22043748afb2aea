"""Pictures of a segmentation: the outlines over the image, and the chain in motion."""

from pathlib import Path

import imageio.v3 as iio
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from numpy.typing import NDArray

from pmjump.applications.micrographs.canvas import FAINT_DRAWS, canvas, inches_for, short_name
from pmjump.applications.micrographs.segment import Segmentation
from pmjump.io.figures import write_figure
from pmjump.io.rois import pixel_borders

_MOST_NUMBERED = 300
_FRAMES = 40


def _closed(outlines: NDArray) -> list[NDArray]:
    present = outlines[~np.isnan(outlines[:, 0, 0])]
    return list(np.concatenate([present, present[:, :1]], axis=1)[..., ::-1])


def _drawn(result: Segmentation) -> NDArray:
    outlines = result.posterior["posterior"]["objects_outline"].to_numpy()
    return outlines.reshape(-1, *outlines.shape[2:])


def write_overlay(path: Path, image: NDArray, result: Segmentation, name: str, pixel_size: float | None) -> None:
    figure = canvas(image, inches_for(image), (0.7, 0.45), pixel_size)
    axes = figure.axes[0]
    colours = ScalarMappable(Normalize(0, 1), "spring")
    drawn = _drawn(result)
    for outlines in drawn[:: -(-len(drawn) // FAINT_DRAWS)]:
        axes.add_collection(LineCollection(_closed(outlines), colors="deepskyblue", linewidths=0.6, alpha=0.35))
    borders = [np.vstack([border, border[:1]])[:, ::-1] for border in pixel_borders(result.labels)]
    axes.add_collection(LineCollection(borders, colors=colours.to_rgba(result.objects["probability"]), linewidths=1.1))
    if result.count <= _MOST_NUMBERED:
        box = {"facecolor": "black", "alpha": 0.45, "pad": 0.6, "linewidth": 0}
        for label, row, column in result.objects[["label", "row", "column"]].itertuples(index=False):
            axes.text(column, row, label, color="white", size=6, ha="center", va="center", bbox=box, clip_on=True)
    axes.set_title(f"{short_name(name)}: {result.headline}", parse_math=False)
    bar = figure.add_axes((0.25, 0.48 / figure.get_figheight(), 0.5, 0.12 / figure.get_figheight()))
    figure.colorbar(colours, bar, orientation="horizontal", label="probability of the object; single draws in blue")
    write_figure(path, figure)


def write_animation(path: Path, image: NDArray, result: Segmentation, pixel_size: float | None) -> None:
    figure = canvas(image, 6, (0, 0.4), pixel_size)
    drawn = _drawn(result)
    frames = []
    axes = figure.axes[0]
    renderer = FigureCanvasAgg(figure)
    length = result.posterior["posterior"].sizes["draw"]
    axes.add_collection(lines := LineCollection([], colors="yellow", linewidths=1))
    for index in range(0, len(drawn), -(-len(drawn) // _FRAMES)):
        lines.set_segments(outlines := _closed(drawn[index]))
        axes.set_title(f"chain {index // length}, draw {index % length}: {len(outlines)} outlines")
        renderer.draw()
        frames.append(np.array(renderer.buffer_rgba())[..., :3])
    iio.imwrite(path, np.array(frames), extension=".gif", duration=150, loop=0)
