"""A reader for each file format. The standard for each is what the format's own viewers show."""

from collections.abc import Callable
from pathlib import Path

from pmjump.io.formats.arrays import read_nifti, read_numpy
from pmjump.io.formats.digital_micrograph import read_digital_micrograph
from pmjump.io.formats.mrc import read_mrc
from pmjump.io.formats.pictures import read_picture
from pmjump.io.formats.stored import LARGEST_SIDE, MOST_CHANNELS, Stored, require_size
from pmjump.io.formats.tiff import read_tiff

__all__ = ["LARGEST_SIDE", "MOST_CHANNELS", "NIFTI", "READERS", "Stored", "require_size", "split_name"]

NIFTI = (".nii", ".nii.gz")
READERS: dict[str, Callable[[Path], Stored]] = {
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".bmp"), read_picture),
    **dict.fromkeys((".tif", ".tiff"), read_tiff),
    **dict.fromkeys((".mrc", ".mrcs"), read_mrc),
    **dict.fromkeys((".dm3", ".dm4"), read_digital_micrograph),
    **dict.fromkeys(NIFTI, read_nifti),
    ".npy": read_numpy,
}


def split_name(path: Path) -> tuple[str, str]:
    """The name and its suffix in lower case, of which .nii.gz is one."""
    length = len(".nii.gz") if path.name.lower().endswith(".nii.gz") else len(path.suffix)
    return path.name[: len(path.name) - length], path.name[len(path.name) - length :].lower()
