"""Image files: micrographs, their labels and probability maps."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray
from skimage.measure import label as connected_pieces
from skimage.util import dtype_limits, img_as_float

from pmjump.io.formats import MOST_CHANNELS, READERS, Stored, split_name
from pmjump.io.formats.orientation import UPRIGHT, as_shown
from pmjump.io.rois import ONLY_PLANE, StackPlace

UNLABELLED_16_BIT = 65535
# Programs mark any fourth channel as opacity. A real one is wholly clear or opaque on at least this share of pixels.
_LEAST_CLEAR_OR_OPAQUE = 0.9


@dataclass(frozen=True)
class Image:
    """One plane of a file, as it is shown.

    Attributes
    ----------
    pixels
        (rows, columns) or (rows, columns, channels). Transparent ones are NaN.
    pixel_size
        In micrometres, if it is known.
    orientation
        How the stored pixels were turned, as a value of TIFF's tag.
    imagej_orientation
        What remains to be turned of the picture that ImageJ shows, since it heeds no such tag.
    place
        Where the plane lies in its stack.
    """

    pixels: NDArray
    pixel_size: float | None
    orientation: int = UPRIGHT
    imagej_orientation: int = UPRIGHT
    place: StackPlace = ONLY_PLANE


@dataclass(frozen=True)
class Choice:
    """Which channel, and which plane of a stack, counted from 0."""

    channel: int | None = None
    plane: int | None = None


_ALL = Choice()


def _read(path: Path) -> Stored:
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist. Check the path.")
    if (reader := READERS.get(split_name(path)[1])) is None:
        raise ValueError(f"{path} is not named as an image. The formats are {', '.join(READERS)}.")
    try:
        return reader(path)
    except Exception as error:
        reason = " ".join(str(error).split()).rstrip(".") if path.stat().st_size else "it is empty"
        raise ValueError(
            f"{path} cannot be read as an image: {reason}. Check that it is whole, and named for its format."
        ) from error


def _chosen(path: Path, count: int, index: int | None, what: str) -> int:
    if count > 1 and index is None:
        raise ValueError(f"{path} is a stack of {count} {what}s. Choose one {what} with --{what}, counted from 0.")
    if count > 1 and index is not None and index >= count:
        raise ValueError(f"{path} has {what}s 0 to {count - 1}, so there is no {what} {index}.")
    return index if count > 1 and index else 0


def _plane(path: Path, stored: Stored, index: int | None) -> tuple[NDArray, StackPlace]:
    """As (rows, columns, channels)."""
    pixels = np.squeeze(stored.pixels)
    axes = "".join(axis for axis, length in zip(stored.axes, stored.pixels.shape, strict=True) if length != 1)
    if pixels.dtype.kind not in "biuf" or pixels.ndim < 2:
        raise ValueError(f"{path} holds {pixels.dtype} values of shape {pixels.shape}, which are not an image.")
    if pixels.ndim == 3 and "?" in axes and not set(axes) & set("CS") and pixels.shape[2] <= MOST_CHANNELS:
        axes = "YXS"
    elif "Y" not in axes or "X" not in axes:
        axes = "Z" * (pixels.ndim - 2) + "YX"

    def length(letters: str) -> int:
        return int(np.prod([size for axis, size in zip(axes, pixels.shape, strict=True) if axis in letters]))

    # Planes are counted in the order in which they are stored.
    order = np.argsort(["YXCS".find(axis) for axis in axes], kind="stable")
    stack = pixels.transpose(order)
    stack_shape = stack.shape[: sum(axis in "TZ?" for axis in axes)]
    number = _chosen(path, length("TZ?"), index, "plane")
    plane = stack[np.unravel_index(number, stack_shape)].reshape(length("Y"), length("X"), -1)
    if 0 <= axes.find("Z") < axes.find("T"):
        depth, time = divmod(number, length("T"))
    else:
        time, depth = divmod(number, length("Z?"))
    return plane, StackPlace(depth, time, length("Z?"), length("T"), length("C"))


def _split_alpha(plane: NDArray, has_alpha: bool) -> tuple[NDArray, NDArray | None]:
    """The channels without any opacity, and which pixels are transparent if some are."""
    if plane.shape[2] not in (2, 4):
        return plane, None
    colours = plane[..., :-1]
    alpha = plane[..., -1]
    _, opaque = dtype_limits(np.empty(0, alpha.dtype.type))
    if alpha.min() == alpha.max():
        return colours if has_alpha or alpha.max() == opaque else plane, None
    if has_alpha and (colours == colours[0, 0]).all():
        return plane[..., -1:], None
    if has_alpha and alpha.max() == opaque and np.mean((alpha == 0) | (alpha == opaque)) >= _LEAST_CLEAR_OR_OPAQUE:
        return colours, alpha < opaque / 2
    return plane, None


def read_image(path: Path, choice: Choice = _ALL, keep_palette: bool = False, transparent: float = np.nan) -> Image:
    """One plane, as one channel if all are equal. With `keep_palette`, it is read as labels."""
    stored = _read(path)
    plane, place = _plane(path, stored, choice.plane)
    plane = stored.as_labels(plane) if keep_palette else stored.as_picture(plane)
    pixels, is_clear = _split_alpha(as_shown(plane, stored.orientation), stored.has_alpha)
    if is_clear is not None and is_clear.any():
        pixels = np.where(is_clear[..., None], transparent, pixels)
    first = pixels[..., 0]
    if all(np.array_equal(first, pixels[..., other], equal_nan=True) for other in range(1, pixels.shape[2])):
        pixels = first
    elif choice.channel is not None or pixels.shape[2] > MOST_CHANNELS:
        pixels = pixels[..., _chosen(path, pixels.shape[2], choice.channel, "channel")]
    imagej_orientation = UPRIGHT if split_name(path)[1] in (".mrc", ".mrcs") else stored.orientation
    return Image(pixels, stored.pixel_size, stored.orientation, imagej_orientation, place)


def read_probability(path: Path, plane: int | None = None) -> NDArray:
    """Integers are taken as shares of their type's full scale."""
    return img_as_float(read_image(path, Choice(plane=plane)).pixels)


def read_classes(path: Path, plane: int | None = None) -> NDArray:
    return read_image(path, Choice(plane=plane), keep_palette=True, transparent=0).pixels


def read_labels(path: Path, plane: int | None = None) -> NDArray:
    """Instance labels, in which 0 is background and -1 unlabelled. A mask's connected pieces are its objects."""
    labels = read_classes(path, plane)
    if labels.ndim == 3:
        labels = labels[..., :3].astype(np.int64) @ (1 << 16) ** np.arange(min(3, labels.shape[2]))
        if labels.min() > 0:
            raise ValueError(f"{path} is in colour with no black background. Save it as one channel of integers.")
    labels = np.where(np.isnan(labels), -1, labels) if labels.dtype.kind == "f" else labels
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
        resolutionunit="none",
        compression="zlib",
        compressionargs={"level": 1},
    )
