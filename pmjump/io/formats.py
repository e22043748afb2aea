"""A reader for each file format: the pixels as they are stored, what their axes are, and a pixel's width."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import imageio.v3 as iio
import numpy as np
import tifffile
from numpy.typing import NDArray

LARGEST_SIDE = 16384
MOST_CHANNELS = 8
NIFTI = (".nii", ".nii.gz")
_MOST_VALUES = 4 * LARGEST_SIDE**2
# Larger TIFFs are decoded onto disk, and read from there a tile at a time.
_MOST_BYTES_IN_MEMORY = 2**26
_MICROMETRES = {
    "Å": 1e-4,
    "nm": 1e-3,
    "um": 1.0,
    "µm": 1.0,
    "μm": 1.0,
    "\\u00B5m": 1.0,
    "micron": 1.0,
    "microns": 1.0,
    "mm": 1e3,
}


@dataclass(frozen=True)
class Stored:
    """`axes` has a letter for each: Y, X, C for channels, Z for planes, or ? if the file does not say."""

    pixels: NDArray
    axes: str
    pixel_size: float | None = None


def require_size(shape: tuple[int, ...], name: str = "it") -> None:
    if np.prod(sorted(shape)[-2:], dtype=float) > LARGEST_SIDE**2 or np.prod(shape, dtype=float) > _MOST_VALUES:
        raise ValueError(
            f"{name} has shape {shape}, past the limit of {LARGEST_SIDE} x {LARGEST_SIDE} pixels; cut it into parts"
        )


def _width(sides: Any, unit: str) -> float | None:
    """In micrometres, if the pixels are square and the unit is one of length."""
    across, down = sides
    is_known = unit in _MICROMETRES and across and down and np.isclose(float(across), float(down), rtol=0.01)
    return float(f"{float(across) * _MICROMETRES[unit]:.7g}") if is_known else None


def _tiff_pixel_size(file: tifffile.TiffFile) -> float | None:
    if file.ome_metadata:
        images = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
        about = (images[0] if isinstance(images, list) else images)["Pixels"]
        return _width([about.get(f"PhysicalSize{axis}") for axis in "XY"], about.get("PhysicalSizeXUnit", "µm"))
    page = file.series[0].keyframe
    if not all(page.resolution):
        return None
    if page.resolutionunit == tifffile.RESUNIT.CENTIMETER:
        is_a_screens = np.isclose(2.54 * page.resolution[0], (72, 96), rtol=0.002).any()
        return None if is_a_screens else _width(np.divide(10, page.resolution), "mm")
    return _width(np.divide(1, page.resolution), (file.imagej_metadata or {}).get("unit", ""))


@contextmanager
def _tiff_complaints() -> Iterator[list[logging.LogRecord]]:
    """Of a cut-off stack, tifffile logs an error and returns the first page, which would pass for the whole image."""
    handler = BufferingHandler(10**6)
    handler.setLevel(logging.ERROR)
    tifffile.logger().addHandler(handler)
    try:
        yield handler.buffer
    finally:
        tifffile.logger().removeHandler(handler)


def _images(file: tifffile.TiffFile) -> list[Any]:
    """The file's series, such as a microscope's positions, without any thumbnails."""
    areas = [np.prod(sorted(series.keyframe.shape)[-2:]) for series in file.series]
    images = [series for series, area in zip(file.series, areas, strict=True) if area > max(areas) / 8]
    if len({(series.shape, series.dtype) for series in images}) > 1:
        raise ValueError(f"it holds {len(images)} images of different shapes or types; save the one you want alone")
    return images


def _tiff(path: Path, keep_palette: bool) -> Stored:
    with _tiff_complaints() as complaints, tifffile.TiffFile(path) as file:
        first, *others = images = _images(file)
        pages = (page for series in images for page in series.pages if page is not None)
        end = max(np.add(page.dataoffsets, page.databytecounts).max() for page in pages)
        if end > file.filehandle.size or any(re.search("page offset|corrupted", x.getMessage()) for x in complaints):
            raise ValueError("it is cut short or damaged")
        require_size((len(images), *first.shape) if others else first.shape)
        axes = "".join({"S": "C", "C": "C", "Y": "Y", "X": "X", "Q": "?"}.get(axis, "Z") for axis in first.axes)
        if others:
            pixels = np.stack([series.asarray() for series in images])
            axes = f"Z{axes}"
        else:
            pixels = first.asarray(out="memmap" if first.nbytes > _MOST_BYTES_IN_MEMORY else None)
        is_inverted = first.keyframe.photometric == tifffile.PHOTOMETRIC.MINISWHITE and pixels.dtype.kind in "bu"
        if is_inverted and not (keep_palette or file.is_imagej):
            pixels = ~pixels
        return Stored(pixels, axes, _tiff_pixel_size(file))


def _numpy(path: Path, keep_palette: bool) -> Stored:
    pixels = np.load(path, mmap_mode="r")
    require_size(pixels.shape)
    return Stored(pixels, "?" * pixels.ndim)


def _picture(path: Path, keep_palette: bool) -> Stored:
    with iio.imopen(path, "r", plugin="pillow") as file:
        require_size(file.properties(index=0).shape)
        indexed = keep_palette and file.metadata(index=0)["mode"] == "P"
    pixels = iio.imread(path, plugin="pillow", index=0, mode="P" if indexed else None)
    return Stored(pixels, "YXC"[: pixels.ndim])


def _mrc(path: Path, keep_palette: bool) -> Stored:
    import mrcfile

    with mrcfile.mmap(path) as file:
        require_size(file.data.shape)
        # Programs that know no pixel size write 0 or 1 Å.
        size = None if file.voxel_size.x == 1 else _width((file.voxel_size.x, file.voxel_size.y), "Å")
        mapped = np.memmap(path, file.data.dtype, "r", file.data.offset, file.data.shape)
        return Stored(mapped, "ZZYX"[-mapped.ndim :], size)


def _digital_micrograph(path: Path, keep_palette: bool) -> Stored:
    from ncempy.io.dm import fileDM

    with fileDM(path, on_memory=False) as file:
        require_size((int(file.ySize[-1]), int(file.xSize[-1])))
        found = file.getDataset(0)
    pixels = found["data"]
    return Stored(pixels, "ZZYX"[-pixels.ndim :], _width(found["pixelSize"][-2:], found["pixelUnit"][-1]))


def _nifti(path: Path, keep_palette: bool) -> Stored:
    import nibabel

    image: Any = nibabel.load(path, mmap=False)
    require_size(image.shape)
    unit = {"mm": "mm", "micron": "um"}.get(image.header.get_xyzt_units()[0], "")
    pixels = np.asarray(image.dataobj)
    return Stored(pixels, "YXZCCCC"[: pixels.ndim], _width(image.header.get_zooms()[:2], unit))


READERS: dict[str, Callable[[Path, bool], Stored]] = {
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".bmp"), _picture),
    **dict.fromkeys((".tif", ".tiff"), _tiff),
    **dict.fromkeys((".mrc", ".mrcs"), _mrc),
    **dict.fromkeys((".dm3", ".dm4"), _digital_micrograph),
    **dict.fromkeys(NIFTI, _nifti),
    ".npy": _numpy,
}


def split_name(path: Path) -> tuple[str, str]:
    """The name and its suffix in lower case, of which .nii.gz is one."""
    length = len(".nii.gz") if path.name.lower().endswith(".nii.gz") else len(path.suffix)
    return path.name[: len(path.name) - length], path.name[len(path.name) - length :].lower()
