"""Image files: micrographs, their labels and probability maps."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray
from skimage.measure import label as connected_pieces
from skimage.util import img_as_float

from pmjump.io.formats import MOST_CHANNELS, READERS, Stored, split_name
from pmjump.io.rois import read_rois

UNLABELLED_16_BIT = 65535


@dataclass(frozen=True)
class Image:
    """Pixels as (rows, columns) or (rows, columns, channels), and their width in micrometres if known."""

    pixels: NDArray
    pixel_size: float | None


@dataclass(frozen=True)
class Choice:
    """Which channel, and which plane of a stack, counted from 0."""

    channel: int | None = None
    plane: int | None = None


_ALL = Choice()


def _read(path: Path, keep_palette: bool) -> Stored:
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist. Check the path.")
    if (reader := READERS.get(split_name(path)[1])) is None:
        raise ValueError(f"{path} is not named as an image. The formats are {', '.join(READERS)}.")
    try:
        return reader(path, keep_palette)
    except Exception as error:
        reason = " ".join(str(error).split()).rstrip(".") if path.stat().st_size else "it is empty"
        raise ValueError(
            f"{path} cannot be read as an image: {reason}. Check that it is whole, and named for its format."
        ) from error


def _planes(path: Path, stored: Stored) -> NDArray:
    """As (planes, rows, columns, channels)."""
    pixels = np.squeeze(stored.pixels)
    axes = "".join(axis for axis, length in zip(stored.axes, stored.pixels.shape, strict=True) if length != 1)
    if pixels.ndim == 3 and "?" in axes and "C" not in axes and pixels.shape[2] <= MOST_CHANNELS:
        axes = "YXC"
    elif "Y" not in axes or "X" not in axes:
        axes = "Z" * (pixels.ndim - 2) + "YX"
    if pixels.dtype.kind not in "biuf" or pixels.ndim < 2:
        raise ValueError(f"{path} holds {pixels.dtype} values of shape {pixels.shape}, which are not an image.")
    order = np.argsort(["Z?YXC".index(axis) for axis in axes], kind="stable")
    channels = np.prod([length for axis, length in zip(axes, pixels.shape, strict=True) if axis == "C"], dtype=int)
    return pixels.transpose(order).reshape(-1, pixels.shape[axes.index("Y")], pixels.shape[axes.index("X")], channels)


def _chosen(path: Path, count: int, index: int | None, what: str) -> int:
    if count > 1 and index is None:
        raise ValueError(f"{path} is a stack of {count} {what}s. Choose one {what} with --{what}, counted from 0.")
    if count > 1 and index is not None and index >= count:
        raise ValueError(f"{path} has {what}s 0 to {count - 1}, so there is no {what} {index}.")
    return index if count > 1 and index else 0


def read_image(path: Path, choice: Choice = _ALL, keep_palette: bool = False) -> Image:
    """One plane, without a constant alpha channel, and as one channel if all are equal."""
    stored = _read(path, keep_palette)
    planes = _planes(path, stored)
    pixels = planes[_chosen(path, len(planes), choice.plane, "plane")]
    if (
        pixels.shape[2] in (2, 4)
        and pixels[..., -1].min() == pixels[..., -1].max()
        and img_as_float(pixels[:1, 0, -1]) == 1
    ):
        pixels = pixels[..., :-1]
    if all(np.array_equal(pixels[..., 0], pixels[..., other]) for other in range(1, pixels.shape[2])):
        pixels = pixels[..., 0]
    elif choice.channel is not None or pixels.shape[2] > MOST_CHANNELS:
        pixels = pixels[..., _chosen(path, pixels.shape[2], choice.channel, "channel")]
    return Image(pixels, stored.pixel_size)


def read_probability(path: Path) -> NDArray:
    """Integers are taken as shares of their type's full scale."""
    return img_as_float(read_image(path).pixels)


def read_classes(path: Path) -> NDArray:
    return read_image(path, keep_palette=True).pixels


def read_labels(path: Path, shape: tuple[int, ...] | None = None) -> NDArray:
    """Instance labels, in which 0 is background and -1 unlabelled. A mask's connected pieces are its objects.

    A zip of ImageJ regions needs the image's `shape`.
    """
    if path.suffix.lower() == ".zip" and shape is not None:
        return read_rois(path, shape)
    labels = read_classes(path)
    if labels.ndim == 3:
        labels = labels[..., :3].astype(np.int64) @ (1 << 16) ** np.arange(min(3, labels.shape[2]))
        if labels.min() > 0:
            raise ValueError(f"{path} is in colour with no black background. Save it as one channel of integers.")
    if path.suffix.lower() in (".jpg", ".jpeg") or not (np.isfinite(labels) & (labels == np.round(labels))).all():
        raise ValueError(f"{path} must hold exact whole numbers, one for each object. Save labels as PNG or TIFF.")
    labels = labels.astype(np.int64)
    if len(np.unique(labels[labels > 0])) > 1:
        labels[labels == UNLABELLED_16_BIT] = -1
    is_mask = len(np.unique(labels[labels > 0])) == 1
    pieces = connected_pieces(np.maximum(labels, 0), connectivity=1 if is_mask else 2)
    return np.where(labels < 0, -1, pieces)


def write_tiff(path: Path, pixels: NDArray, pixel_size: float | None) -> None:
    planes = np.moveaxis(pixels, -1, 0) if pixels.ndim == 3 else pixels
    metadata = {"axes": "CYX"[-pixels.ndim :]} | ({"unit": "um"} if pixel_size else {})
    resolution = (1 / pixel_size, 1 / pixel_size) if pixel_size else None
    is_for_imagej = pixels.dtype in (np.uint8, np.uint16, np.int16, np.float32)
    tifffile.imwrite(
        path,
        planes,
        imagej=is_for_imagej,
        photometric="minisblack",
        metadata=metadata,
        resolution=resolution,
        compression="zlib",
        compressionargs={"level": 1},
    )
