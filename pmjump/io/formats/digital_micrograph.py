"""Gatan's DM3 and DM4."""

import io
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from pmjump.io.formats.pixel_size import micrometres, pixel_width
from pmjump.io.formats.stored import MOST_VALUES, Stored, require_size

_UNSIGNED_BYTES = 6
_BLUE_GREEN_RED = 23
_MOST_BYTES = 4 * MOST_VALUES


def read_digital_micrograph(path: Path) -> Stored:
    from nion.io.DM_IO import dm3_image_utils, parse_dm3

    # The shape is known only once the whole file is read.
    if path.stat().st_size > _MOST_BYTES:
        raise ValueError(f"it is past the limit of {_MOST_BYTES / 2**30:.0f} GiB; save the plane you want alone")
    try:
        # The parser prints its complaints.
        with path.open("rb") as file, redirect_stdout(io.StringIO()):
            tags = parse_dm3.dm_read_header(file)
    except (AssertionError, EOFError) as error:
        raise ValueError("it is cut short, damaged, or not from DigitalMicrograph") from error
    thumbnails = [thumbnail["ImageIndex"] for thumbnail in tags.get("Thumbnails", [])]
    images = [image["ImageData"] for index, image in enumerate(tags["ImageList"]) if index not in thumbnails]
    image = max(images, key=lambda one: np.prod(one["Dimensions"]))
    pixels = dm3_image_utils.imagedatadict_to_ndarray(image)
    require_size(pixels.shape)
    calibrations = dm3_image_utils.fix_strings(image.get("Calibrations", {}).get("Dimension", []))
    sides = [micrometres(axis.get("Scale"), axis.get("Units", "")) for axis in calibrations[:2]]
    width = pixel_width(*sides) if len(sides) == 2 else None
    axes = "TZYX"[-len(image["Dimensions"]) :]
    if image["DataType"] == _BLUE_GREEN_RED:
        return Stored(pixels[..., ::-1], f"{axes}S", width)
    # The library takes all bytes for signed.
    return Stored(pixels.view(np.uint8) if image["DataType"] == _UNSIGNED_BYTES else pixels, axes, width)
