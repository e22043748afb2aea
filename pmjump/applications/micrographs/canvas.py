"""A figure of an image, for results to be drawn on."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar
from numpy.typing import NDArray

from pmjump.applications.micrographs.field_of_view import FieldOfView
from pmjump.applications.micrographs.intensity import LEAST_SIDE, brightness_scale

FAINT_DRAWS = 8
_DPI = 100
_MOST_PIXELS_ACROSS = 3000


def _scale_bar(axes: Axes, columns: int, pixel_size: float) -> AnchoredSizeBar:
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


def canvas(image: NDArray, longest: float, margins: tuple[float, float], pixel_size: float | None) -> Figure:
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


def short_name(name: str) -> str:
    return name if len(name) <= 40 else f"{name[:19]}…{name[-20:]}"


def inches_for(image: NDArray) -> float:
    return float(np.clip(max(image.shape[:2]) / 50, 9, _MOST_PIXELS_ACROSS / _DPI))
