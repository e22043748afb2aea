"""What every reader returns, and the limit on its size."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pmjump.io.formats.orientation import UPRIGHT

LARGEST_SIDE = 16384
MOST_CHANNELS = 8
MOST_VALUES = 4 * LARGEST_SIDE**2

# Acts on one plane of (rows, columns, channels), so that a stack on disk is never converted whole.
type Conversion = Callable[[NDArray], NDArray]


def unchanged(plane: NDArray) -> NDArray:
    return plane


@dataclass(frozen=True)
class Stored:
    """A file's pixels as they are stored, and how to show them.

    Attributes
    ----------
    axes
        A letter for each: Y, X, Z for planes, T for times, C for channels, S for a pixel's colour samples, or ? if the
        file does not say.
    pixel_size
        In micrometres.
    orientation
        A value of TIFF's tag of that name.
    as_picture, as_labels
        From stored values to brightness, and to the numbers of objects.
    has_alpha
        Whether the file says that the picture's last channel is its opacity.
    """

    pixels: NDArray
    axes: str
    pixel_size: float | None = None
    orientation: int = UPRIGHT
    as_picture: Conversion = unchanged
    as_labels: Conversion = unchanged
    has_alpha: bool = False


def require_size(shape: tuple[int, ...], name: str = "it") -> None:
    if np.prod(sorted(shape)[-2:], dtype=float) > LARGEST_SIDE**2 or np.prod(shape, dtype=float) > MOST_VALUES:
        raise ValueError(
            f"{name} has shape {shape}, past the limit of {LARGEST_SIDE} x {LARGEST_SIDE} pixels; cut it into parts"
        )
