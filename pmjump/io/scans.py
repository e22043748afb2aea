"""Scans with their place in the world, and displacement fields as ITK and ANTs read them."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import imageio.v3 as iio
import nibabel
import numpy as np
from nibabel.openers import ImageOpener
from numpy.typing import NDArray

from pmjump.io.formats import MOST_CHANNELS, NIFTI, split_name
from pmjump.io.images import read_image, write_tiff

LARGEST_SCAN = {2: 4096**2, 3: 384**3}
_MILLIMETRES = {"meter": 1e3, "micron": 1e-3}


@dataclass(frozen=True)
class Scan:
    """`pixels` is (channels, *grid). `world` is the 4 x 4 RAS affine of the array that the file holds.

    A picture lies as ITK reads it: x is the column, and the axes are LPS.
    """

    pixels: NDArray
    world: NDArray
    suffix: str
    pixel_size: float | None = None
    # Whether the file states a NIfTI scan's orientation, or a picture's pixel size.
    is_placed: bool = True

    @property
    def is_nifti(self) -> bool:
        return self.suffix in NIFTI

    @property
    def affine(self) -> NDArray:
        """From an index and a 1 to the world, in as many axes as the grid has."""
        if self.pixels.ndim == 4:
            return self.world
        if not np.allclose(self.world[2, :2], 0, atol=1e-6):
            # A slice that is not axial has no place in a world of x and y.
            return np.diag([*np.linalg.norm(self.world[:3, :2], axis=0), 1])
        plane = self.world[np.ix_((0, 1, 3), (0, 1, 3))]
        return plane if self.is_nifti else plane[:, [1, 0, 2]]

    def _nifti(self, values: NDArray) -> Any:
        image = nibabel.Nifti1Image(values, self.world, dtype=values.dtype)
        image.set_qform(self.world, 1)
        image.set_sform(self.world, 1)
        image.header.set_xyzt_units("mm")
        return image

    def suffix_for(self, dtype: Any, channels: int = 1) -> str:
        """The input's format, or TIFF where that cannot hold such values exactly."""
        if self.suffix in (*NIFTI, ".npy", ".tif", ".tiff"):
            return self.suffix
        return (
            ".png" if (dtype == np.uint8 and channels in (1, 3)) or (dtype == np.uint16 and channels == 1) else ".tif"
        )

    def write_like(self, path: Path, values: NDArray) -> None:
        """`values` is (channels, *grid), on this scan's grid."""
        values = values[0] if len(values) == 1 else np.moveaxis(values, 0, -1)
        if split_name(path)[1] in NIFTI:
            nibabel.save(self._nifti(values[:, :, None] if values.ndim == self.pixels.ndim == 3 else values), path)
        elif path.suffix == ".npy":
            np.save(path, values)
        elif path.suffix == ".png":
            iio.imwrite(path, values)
        else:
            write_tiff(path, values, self.pixel_size)

    def write_shares(self, path: Path, count: int, maps: Iterable[NDArray]) -> None:
        """A NIfTI file of `count` maps from 0 to 1, along its fourth axis, written one at a time."""
        header = self._nifti(np.zeros((1, 1, 1), np.uint8)).header
        header.set_data_shape((*self._laid_out(self.pixels[0]).shape, count))
        header.set_slope_inter(1 / 255, 0)
        with ImageOpener(str(path), "wb") as file:
            header.write_to(file)
            for shares in maps:
                file.write(self._laid_out(np.rint(shares * 255).astype(np.uint8)).tobytes(order="F"))

    def _laid_out(self, values: NDArray) -> NDArray:
        return np.atleast_3d(values.T if values.ndim == 2 and not self.is_nifti else values)

    def write_displacement(self, path: Path, vectors: NDArray) -> None:
        """`vectors` is (axes, *grid), in RAS millimetres."""
        components = [self._laid_out(sign * v) for sign, v in zip((-1, -1, 1), vectors, strict=False)]
        image = self._nifti(np.stack(components, axis=-1, dtype=np.float32)[:, :, :, None])
        image.header.set_intent("vector")
        nibabel.save(image, path)


def _read_nifti(path: Path) -> Scan:
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist. Check the path.")
    try:
        image: Any = nibabel.load(path, mmap=False)
        grid = (*image.shape, 1)[:3]
        channels = int(np.prod(image.shape[3:]))
        if np.prod(grid) > LARGEST_SCAN[2 if 1 in grid else 3] or channels > MOST_CHANNELS:
            raise ValueError(f"its shape {image.shape} is past the limit of 384³ voxels and {MOST_CHANNELS} channels")
        pixels = np.moveaxis(np.asarray(image.dataobj).reshape(*grid, channels), -1, 0)
    except Exception as error:
        reason = " ".join(str(error).split())
        raise ValueError(f"{path} cannot be read as a NIfTI scan: {reason}.") from error
    world = np.diag([*[_MILLIMETRES.get(image.header.get_xyzt_units()[0], 1.0)] * 3, 1]) @ image.affine
    if not (is_placed := bool(image.header["sform_code"] or image.header["qform_code"])):
        # With no orientation, ITK lays the array along LPS from the origin, and so must the files written.
        world = np.diag([*(np.linalg.norm(world[:3, :3], axis=0) * (-1, -1, 1)), 1])
    if 1 in grid:
        axes = np.argsort(np.equal(grid, 1), kind="stable")
        pixels = pixels.transpose(0, *(axes + 1))[..., 0]
        world = world[:, [*axes, 3]]
    return Scan(pixels, world, split_name(path)[1], is_placed=is_placed)


def read_scan(path: Path, is_labels: bool = False) -> Scan:
    if split_name(path)[1] in NIFTI:
        return _read_nifti(path)
    if is_labels and path.suffix.lower() in (".jpg", ".jpeg"):
        raise ValueError(f"{path} is a JPEG, which does not keep exact values. Save labels and masks as PNG or TIFF.")
    image = read_image(path, keep_palette=is_labels, transparent=0)
    pixels = np.moveaxis(np.atleast_3d(image.pixels), -1, 0)
    side = 1.0 if image.pixel_size is None else image.pixel_size / 1000
    return Scan(pixels, np.diag([-side, -side, 1, 1]), split_name(path)[1], image.pixel_size, side != 1)
