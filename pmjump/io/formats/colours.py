"""Other ways to store colour, as red, green and blue. Each acts on (rows, columns, channels)."""

import numpy as np
from numpy.typing import NDArray

# ITU-R BT.601 at full range, which is TIFF's default.
_YCBCR_TO_RGB = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]], np.float32)


def from_palette(palette: NDArray, plane: NDArray) -> NDArray:
    """`palette` is (entries, channels)."""
    colours = np.take(palette, plane[..., 0], axis=0, mode="clip")
    return np.dstack([colours, plane[..., 1:]]) if plane.shape[2] > 1 else colours


def labels_from_palette(palette: NDArray, plane: NDArray) -> NDArray:
    """The entries' numbers; or their colours, where a program has moved the black background from the first entry."""
    uses = np.bincount(plane[..., 0].ravel(), minlength=len(palette))[: len(palette)]
    is_black = ~palette[:, :3].any(axis=1)
    is_reordered = not is_black[0] and uses[is_black].sum() > uses[0]
    return from_palette(palette[:, :3], plane) if is_reordered else plane


def from_white_as_zero(bits: int, plane: NDArray) -> NDArray:
    grey = plane[..., :1]
    if grey.dtype.kind == "u":
        shown = 2**bits - 1 - grey
    elif grey.dtype.kind == "f":
        shown = -grey
    else:
        shown = ~grey
    return np.dstack([shown, plane[..., 1:]]) if plane.shape[2] > 1 else shown


def from_cmyk(plane: NDArray) -> NDArray:
    full = np.iinfo(plane.dtype).max
    light = 1 - plane[..., :4] / np.float32(full)
    return np.rint(full * light[..., :3] * light[..., 3:]).astype(plane.dtype)


def from_ycbcr(plane: NDArray) -> NDArray:
    full = np.iinfo(plane.dtype).max
    centred = plane[..., :3] - np.array([0, 1, 1], np.float32) * ((full + 1) // 2)
    return np.rint(centred @ _YCBCR_TO_RGB).clip(0, full).astype(plane.dtype)
