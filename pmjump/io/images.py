"""Image files: micrographs, their labels and probability maps."""

from dataclasses import dataclass
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import tifffile
from numpy.typing import NDArray
from skimage.measure import label as connected_pieces
from skimage.util import img_as_float

LARGEST_IMAGE = 4096 * 4096
_TIFF = (".tif", ".tiff")
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".npy", *_TIFF)
_MICROMETRES = {"nm": 1e-3, "um": 1.0, "µm": 1.0, "\\u00B5m": 1.0, "micron": 1.0, "microns": 1.0, "mm": 1e3}
UNLABELLED_16_BIT = 65535


@dataclass(frozen=True)
class Image:
    """Pixels as (rows, columns) or (rows, columns, channels), and their width in micrometres if known."""

    pixels: NDArray
    pixel_size: float | None


def _require_size(shape: tuple[int, ...]) -> None:
    if np.prod(sorted(shape)[-2:]) > LARGEST_IMAGE or np.prod(shape) > 8 * LARGEST_IMAGE:
        raise ValueError(f"its shape {shape} is past the limit of 4096 x 4096 pixels; cut it into parts")


def _read_tiff(path: Path) -> Image:
    with tifffile.TiffFile(path) as file:
        series = file.series[0]
        _require_size(series.shape)
        pixels, page = series.asarray(), series.keyframe
        if len(series.axes) == 3 and series.axes[0] in "CS":
            pixels = np.moveaxis(pixels, 0, -1)
        micrometres = _MICROMETRES.get((file.imagej_metadata or {}).get("unit", ""))
        if micrometres is None and page.resolutionunit == tifffile.RESUNIT.CENTIMETER:
            micrometres = 1e4
        across, down = page.resolution
        return Image(
            pixels, micrometres / across if micrometres and across and np.isclose(across, down, rtol=0.01) else None
        )


def _read(path: Path, keep_palette: bool = False) -> Image:
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist. Check the path.")
    try:
        if path.suffix.lower() in _TIFF:
            return _read_tiff(path)
        if path.suffix.lower() == ".npy":
            pixels = np.load(path, mmap_mode="r")
            _require_size(pixels.shape)
            return Image(np.array(pixels), None)
        with iio.imopen(path, "r", plugin="pillow") as file:
            _require_size(file.properties(index=0).shape)
            indexed = keep_palette and file.metadata(index=0)["mode"] == "P"
            return Image(iio.imread(path, plugin="pillow", index=0, mode="P" if indexed else None), None)
    except Exception as error:
        raise ValueError(f"{path} cannot be read as an image: {error}. Formats: {', '.join(SUFFIXES)}.") from error


def _plain(path: Path, pixels: NDArray) -> NDArray:
    """Without a constant alpha channel, and as one channel if all are equal."""
    pixels = np.squeeze(pixels)
    if pixels.dtype.kind not in "biuf" or not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] <= 8)):
        raise ValueError(
            f"{path} holds {pixels.dtype} values of shape {pixels.shape}, but one 2-D image is needed, "
            "with any channels last. Save one plane of it."
        )
    if pixels.ndim == 3 and pixels.shape[2] in (2, 4) and (img_as_float(pixels[..., -1]) == 1).all():
        pixels = pixels[..., :-1]
    return pixels[..., 0] if pixels.ndim == 3 and (pixels == pixels[..., :1]).all() else pixels


def read_image(path: Path, channel: int | None = None) -> Image:
    image = _read(path)
    pixels = _plain(path, image.pixels)
    if channel is not None and pixels.ndim == 3:
        if not 0 <= channel < pixels.shape[2]:
            raise ValueError(f"{path} has channels 0 to {pixels.shape[2] - 1}, so there is no channel {channel}.")
        pixels = pixels[..., channel]
    return Image(pixels, image.pixel_size)


def read_probability(path: Path) -> NDArray:
    """Integers are taken as shares of their type's full scale."""
    return img_as_float(_plain(path, _read(path).pixels))


def read_classes(path: Path) -> NDArray:
    return _plain(path, _read(path, keep_palette=True).pixels)


def read_labels(path: Path) -> NDArray:
    """Instance labels, in which 0 is background and -1 unlabelled. A mask's connected pieces are its objects."""
    labels = _plain(path, _read(path, keep_palette=True).pixels)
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
    )
