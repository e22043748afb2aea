"""A picture of traced membranes."""

from pathlib import Path

import numpy as np
from matplotlib.collections import LineCollection
from numpy.typing import NDArray

from pmjump.applications.membranes.trace import Membranes
from pmjump.applications.micrographs.canvas import FAINT_DRAWS, canvas, inches_for, short_name
from pmjump.io.figures import write_figure


def write_membrane_overlay(path: Path, image: NDArray, result: Membranes, name: str, pixel_size: float | None) -> None:
    figure = canvas(image, inches_for(image), (0, 0.45), pixel_size)
    axes = figure.axes[0]
    shown = result.draws[:: -(-len(result.draws) // FAINT_DRAWS)]
    paths = [x[:, ::-1] for draw in shown for x in draw]
    axes.add_collection(LineCollection(paths, colors="deepskyblue", linewidths=0.8, alpha=0.35))
    axes.plot(
        *np.nonzero(result.centre_lines)[::-1],
        ".",
        color="yellow",
        markersize=max(1.5, 60 * inches_for(image) / max(image.shape[:2])),
    )
    axes.set_title(f"{short_name(name)}: centre lines in yellow, single draws in blue", parse_math=False)
    write_figure(path, figure)
