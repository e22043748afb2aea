"""NumPy arrays, and NIfTI files taken as pictures."""

from pathlib import Path
from typing import cast

import numpy as np

from pmjump.io.formats.pixel_size import MILLIMETRE, micrometres, pixel_width
from pmjump.io.formats.stored import Stored, require_size


def read_numpy(path: Path) -> Stored:
    pixels = np.load(path, mmap_mode="r")
    require_size(pixels.shape)
    return Stored(pixels, "?" * pixels.ndim)


def read_nifti(path: Path) -> Stored:
    import nibabel
    from numpy.lib.recfunctions import structured_to_unstructured

    image = cast(nibabel.Nifti1Image, nibabel.load(path, mmap=False))
    require_size(image.shape)
    unit, _ = image.header.get_xyzt_units()
    width = pixel_width(*(micrometres(side, unit) for side in image.header.get_zooms()[:2]))
    # ITK states 1 mm for a picture that has no size.
    width = None if width == MILLIMETRE else width
    pixels = np.asarray(image.dataobj)
    axes = "YXZCCCC"[: pixels.ndim]
    if pixels.dtype.names:
        return Stored(structured_to_unstructured(pixels), f"{axes}S", width)
    return Stored(pixels, axes, width)
