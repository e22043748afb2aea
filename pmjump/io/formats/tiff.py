"""TIFF, with ImageJ's and OME's additions."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, RESUNIT, TiffFile, TiffPage, TiffPageSeries

from pmjump.io.formats import colours, ome
from pmjump.io.formats.orientation import orientation_of
from pmjump.io.formats.pixel_size import micrometres, width_from_resolution
from pmjump.io.formats.stored import Conversion, Stored, require_size, unchanged

# Larger TIFFs are decoded onto disk, and read from there a tile at a time.
_MOST_BYTES_IN_MEMORY = 2**26
# A series of less than this share of the largest one's area is a thumbnail.
_THUMBNAIL_AREA = 1 / 8
# Neighbouring entries of a lookup table for display differ by less than this, out of 255.
_SMOOTH_STEP = 8
_IMAGEJ_SIGNED_OFFSET = -32768
_UNITS: dict[int, str] = {
    RESUNIT.INCH: "inch",
    RESUNIT.CENTIMETER: "cm",
    RESUNIT.MILLIMETER: "mm",
    RESUNIT.MICROMETER: "um",
}
_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)


@contextmanager
def _complaints() -> Iterator[list[logging.LogRecord]]:
    """Of a cut-off stack, tifffile logs an error and returns the first page, which would pass for the whole image."""
    handler = BufferingHandler(10**6)
    handler.setLevel(logging.ERROR)
    tifffile.logger().addHandler(handler)
    try:
        yield handler.buffer
    finally:
        tifffile.logger().removeHandler(handler)


def _is_smaller_copy(page: TiffPage, largest: TiffPage) -> bool:
    """Whether it is a thumbnail, or a level of a pyramid."""
    if page.imagewidth == largest.imagewidth and page.imagelength == largest.imagelength:
        return page.is_mask
    is_halved = (
        abs(2 * page.imagewidth - largest.imagewidth) < 2 and abs(2 * page.imagelength - largest.imagelength) < 2
    )
    return page.is_reduced or is_halved or _area(page) <= _THUMBNAIL_AREA * _area(largest)


def _area(page: TiffPage) -> int:
    return page.imagelength * page.imagewidth


def _images(file: TiffFile) -> list[TiffPageSeries]:
    """The file's series, such as a microscope's positions."""
    largest = max((series.keyframe for series in file.series), key=_area)
    images = [series for series in file.series if not _is_smaller_copy(series.keyframe, largest)]
    if len({(series.shape, series.dtype) for series in images}) > 1:
        raise ValueError(f"it holds {len(images)} images of different shapes or types; save the one you want alone")
    return images


def _present_planes(series: TiffPageSeries) -> NDArray:
    """The part of a series that this file holds, with as many axes as the series."""
    page_shape = series.keyframe.shape
    is_present = np.reshape([page is not None for page in series.pages], series.shape[: -len(page_shape)])
    shape = [len(np.unique(indices)) for indices in np.argwhere(is_present).T]
    pages = [page for page in series.pages if page is not None]
    if np.prod(shape) != len(pages):
        raise ValueError("it holds some channels of a plane, and another file the rest; save the plane you want alone")
    require_size((*shape, *page_shape))
    return np.reshape([page.asarray() for page in pages], (*shape, *page_shape))


def _pixel_size(file: TiffFile, page: TiffPage, xml: str | None) -> float | None:
    if xml and (widths := ome.stated_widths(xml, page.imagewidth)):
        return widths.pop() if len(widths) == 1 else None
    across, down = page.resolution
    if not (across > 0 and down > 0):
        return None
    described = file.imagej_metadata or (file.shaped_metadata or [{}])[0]
    unit = str(described.get("unit", _UNITS.get(page.resolutionunit, "")))
    down *= micrometres(1, unit) / micrometres(1, str(described.get("yunit", unit)))
    return width_from_resolution(across, down, unit)


def _palette(colormap: NDArray) -> NDArray:
    """(entries, 3). Most programs scale colours of 8 bits to 16, in one of two ways, and some not at all."""
    palette = colormap.T
    if (palette % 256 == 0).all() or (palette % 257 == 0).all():
        palette = palette >> 8
    return palette.astype(np.uint8) if palette.max() < 256 else palette


def _signed(plane: NDArray) -> NDArray:
    return (plane.astype(np.int32) + _IMAGEJ_SIGNED_OFFSET).astype(np.int16)


def _conversions(file: TiffFile, page: TiffPage) -> tuple[Conversion, Conversion]:
    """To a picture, and to labels. ImageJ measures the stored values, whatever table it shows them through."""
    imagej = file.imagej_metadata or {}
    if (imagej.get("c0"), imagej.get("c1"), page.dtype) == (_IMAGEJ_SIGNED_OFFSET, 1, np.uint16):
        return _signed, _signed
    match page.photometric:
        case PHOTOMETRIC.PALETTE if page.colormap is not None:
            palette = _palette(page.colormap)
            steps = abs(np.diff(palette.astype(int), axis=0)).max(axis=1)
            if imagej and steps.mean() < _SMOOTH_STEP:
                return unchanged, unchanged
            return partial(colours.from_palette, palette), partial(colours.labels_from_palette, palette)
        case PHOTOMETRIC.MINISWHITE if not imagej and "PhotometricInterpretation" in page.tags:
            return partial(colours.from_white_as_zero, page.bitspersample), unchanged
        case PHOTOMETRIC.SEPARATED if page.samplesperpixel - len(page.extrasamples) == 4:
            return colours.from_cmyk, colours.from_cmyk
        case PHOTOMETRIC.YCBCR if page.compression not in _JPEG:
            return colours.from_ycbcr, colours.from_ycbcr
        case PHOTOMETRIC.CIELAB | PHOTOMETRIC.ICCLAB | PHOTOMETRIC.ITULAB:
            raise ValueError("its colours are stored as L*a*b*; save it as RGB or grey")
    return unchanged, unchanged


def read_tiff(path: Path) -> Stored:
    """Of a set of files, only this one's pixels."""
    with _complaints() as complaints:
        with TiffFile(path) as file:
            xml = file.ome_metadata
        own_xml = xml and ome.own_part(xml, path.name)
        # Micro-Manager's own indices would lead to the other files too.
        with TiffFile(path, omexml=own_xml, is_mmstack=False, is_ndtiff=False) as file:
            images = _images(file)
            pages = (page for series in images for page in series.pages if page is not None)
            end = max(np.add(page.dataoffsets, page.databytecounts).max() for page in pages)
            has_complained = any(re.search("page offset|corrupted", record.getMessage()) for record in complaints)
            if end > file.filehandle.size or has_complained:
                raise ValueError("it is cut short or damaged")
            return _stored(file, images, own_xml or xml, is_part_of_set=bool(own_xml))


def _stored(file: TiffFile, images: list[TiffPageSeries], xml: str | None, is_part_of_set: bool) -> Stored:
    first, *others = images
    if is_part_of_set:
        pixels = np.stack([_present_planes(series) for series in images])
    elif others:
        require_size((len(images), *first.shape))
        pixels = np.stack([series.asarray() for series in images])
    else:
        require_size(first.shape)
        pixels = first.asarray(out="memmap" if first.nbytes > _MOST_BYTES_IN_MEMORY else None)[None]
    page = first.keyframe
    return Stored(
        pixels,
        "Z" + "".join(axis if axis in "TYXCS" else "?" if axis == "Q" else "Z" for axis in first.axes),
        _pixel_size(file, page, xml),
        orientation_of(page.tags.valueof("Orientation")),
        *_conversions(file, page),
        has_alpha=page.photometric != PHOTOMETRIC.SEPARATED
        and page.extrasamples in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,)),
    )
