"""Scans with their place in the world, and displacement fields as ITK and ANTs read them."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import imageio.v3 as iio
import nibabel
import numpy as np
from nibabel.nifti1 import Nifti1Header, Nifti1Image
from nibabel.openers import ImageOpener
from numpy.typing import DTypeLike, NDArray

from pmjump.io.formats import MOST_CHANNELS, NIFTI, split_name
from pmjump.io.images import read_image, write_tiff
from pmjump.io.nifti_world import copy_geometry, set_world, stated_worlds, world_of

LARGEST_SCAN = {2: 4096**2, 3: 384**3}
_PLANES = ("sagittal", "coronal", "axial")
_RAS_TO_LPS = (-1, -1, 1)
# Chosen by hand: a size of 1 mm is believed if the two images then come out this close in width.
_MOST_WIDTH_RATIO = 2.0


@dataclass(frozen=True)
class Scan:
    """An image of two or three axes, and the file that it came from.

    Attributes
    ----------
    pixels
        (channels, *grid).
    world
        4 x 4, from an index of the grid and a 1 to RAS millimetres. A slice's third column is across the slice. A
        picture lies as ITK reads it: x is the column, and the axes are LPS.
    pixel_size
        A picture's, in micrometres, if its file states one.
    header
        A NIfTI file's.
    """

    pixels: NDArray
    world: NDArray
    suffix: str
    pixel_size: float | None = None
    header: Nifti1Header | None = None

    @property
    def ndim(self) -> int:
        return self.pixels.ndim - 1

    @property
    def is_nifti(self) -> bool:
        return self.header is not None

    @property
    def is_oriented(self) -> bool:
        return self.header is not None and bool(stated_worlds(self.header))

    @property
    def spacing(self) -> NDArray:
        return np.linalg.norm(self.world[:3, : self.ndim], axis=0)

    @property
    def has_default_size(self) -> bool:
        """Whether it has 1 mm pixels from the origin, which is what ITK and others write when they know no size."""
        return bool(np.allclose(self.spacing, 1, rtol=1e-6) and not self.world[:3, 3].any())

    @property
    def unit(self) -> str:
        """Of its lengths."""
        return "pixel" if self.ndim == 2 and self.has_default_size else "mm"

    @property
    def _normal(self) -> NDArray:
        normal = np.cross(*self.world[:3, :2].T)
        return normal / np.linalg.norm(normal)

    @property
    def plane(self) -> str:
        """The anatomical plane that a slice is nearest to."""
        return _PLANES[np.argmax(abs(self._normal))]

    @property
    def _plane_axes(self) -> NDArray:
        """(3, 2): the world's two axes in that plane, turned the shortest way into the slice."""
        upright = np.delete(np.eye(3), _PLANES.index(self.plane), axis=1)
        left, _, right = np.linalg.svd(upright - np.outer(self._normal, self._normal @ upright), full_matrices=False)
        return left @ right

    @property
    def _is_level(self) -> bool:
        """Whether it is a slice that has a place in ITK's 2-D world of x and y."""
        return self.ndim == 2 and np.allclose(self.world[2, :2], 0, atol=1e-6)

    @property
    def affine(self) -> NDArray:
        """From an index and a 1 to the world, or for a slice to the world's coordinates within it."""
        if self.ndim == 3:
            return self.world
        columns = self.world[:3, [0, 1, 3]]
        return np.vstack([columns[:2] if self._is_level else self._plane_axes.T @ columns, [0, 0, 1]])

    def shares_grid(self, other: "Scan") -> bool:
        """Whether two files of one shape lie alike. A program that derives one from another may keep either form."""
        if self.header is None or other.header is None:
            return True
        own, others = ([world_of(header), *stated_worlds(header).values()] for header in (self.header, other.header))
        return any(np.allclose(one, another, atol=1e-3) for one in own for another in others)

    def suffix_for(self, dtype: DTypeLike, channels: int = 1) -> str:
        """The input's format, or TIFF where that cannot hold such values exactly."""
        if self.suffix in (*NIFTI, ".npy", ".tif", ".tiff"):
            return self.suffix
        fits_png = (dtype == np.uint8 and channels in (1, 3)) or (dtype == np.uint16 and channels == 1)
        return ".png" if fits_png else ".tif"

    def _laid_out(self, values: NDArray) -> NDArray:
        """Values on the grid, in the three axes of a NIfTI file."""
        if self.header is None:
            return values.T[:, :, None]
        return values.reshape((*self.header.get_data_shape(), 1)[:3])

    def _nifti(self, values: NDArray) -> Nifti1Image:
        image = Nifti1Image(values, None, dtype=values.dtype)
        if self.header is None:
            set_world(image.header, self.world[:, [1, 0, 2, 3]])
        else:
            copy_geometry(self.header, image.header)
        return image

    def write_like(self, path: Path, values: NDArray) -> None:
        """`values` is (channels, *grid), on this scan's grid."""
        if self.header is not None:
            stacked = np.stack([self._laid_out(channel) for channel in values], axis=-1)
            shape = self.header.get_data_shape()[:3] if len(values) == 1 else stacked.shape
            nibabel.save(self._nifti(stacked.reshape(shape)), path)
            return
        pixels = values[0] if len(values) == 1 else np.moveaxis(values, 0, -1)
        if path.suffix == ".npy":
            np.save(path, pixels)
        elif path.suffix == ".png":
            iio.imwrite(path, pixels)
        else:
            write_tiff(path, pixels, self.pixel_size)

    def write_shares(self, path: Path, count: int, maps: Iterable[NDArray]) -> None:
        """A NIfTI file of `count` maps from 0 to 1, along its fourth axis, written one at a time."""
        header = self._nifti(np.zeros((1, 1, 1), np.uint8)).header
        header.set_data_shape((*self._laid_out(self.pixels[0]).shape, count))
        header.set_slope_inter(1 / 255, 0)
        with ImageOpener(str(path), "wb") as file:
            header.write_to(file)
            for shares in maps:
                file.write(self._laid_out(np.rint(shares * 255).astype(np.uint8)).tobytes(order="F"))

    def write_displacement(self, path: Path, vectors: NDArray, target: "Scan") -> None:
        """`vectors` is (axes, *grid), from each pixel to its match in `target`, in the coordinates of `affine`."""
        if self.ndim == 3 or (self._is_level and target._is_level):
            components = [self._laid_out(sign * part) for sign, part in zip(_RAS_TO_LPS, vectors, strict=False)]
            image = self._nifti(np.stack(components, axis=-1, dtype=np.float32)[:, :, :, None])
        else:
            # ITK takes a field whose third axis is one voxel long for 2-D, so that axis goes second.
            in_space = np.moveaxis(self._in_space(vectors, target), 0, -1) * _RAS_TO_LPS
            image = Nifti1Image(in_space[:, None, :, None].astype(np.float32), None)
            set_world(image.header, self.world[:, [0, 2, 1, 3]])
        image.header.set_intent("vector")
        nibabel.save(image, path)

    def _in_space(self, vectors: NDArray, target: "Scan") -> NDArray:
        """A slice's displacement with all three of the world's components."""
        indices = np.stack([*np.indices(vectors.shape[1:]), np.ones(vectors.shape[1:])])
        matched = np.tensordot(self.affine, indices, axes=1)
        matched[:2] += vectors
        ends = np.tensordot(target.world[:3, [0, 1, 3]] @ np.linalg.inv(target.affine), matched, axes=1)
        return ends - np.tensordot(self.world[:3, [0, 1, 3]], indices, axes=1)


def _read_nifti(path: Path) -> Scan:
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist. Check the path.")
    try:
        image = nibabel.load(path, mmap=False)
        if not isinstance(image, Nifti1Image):
            raise ValueError("it holds no grid of voxels")
        grid = (*image.shape, 1)[:3]
        channels = int(np.prod(image.shape[3:]))
        if np.prod(grid) > LARGEST_SCAN[2 if 1 in grid else 3] or channels > MOST_CHANNELS:
            raise ValueError(f"its shape {image.shape} is past the limit of 384³ voxels and {MOST_CHANNELS} channels")
        world = world_of(image.header)
        pixels = np.moveaxis(np.asarray(image.dataobj).reshape(*grid, channels), -1, 0)
    except Exception as error:
        reason = " ".join(str(error).split())
        raise ValueError(f"{path} cannot be read as a NIfTI scan: {reason}.") from error
    if 1 in grid:
        axes = np.argsort(np.equal(grid, 1), kind="stable")
        pixels = pixels.transpose(0, *(axes + 1))[..., 0]
        world = world[:, [*axes, 3]]
    return Scan(pixels, world, split_name(path)[1], header=image.header)


def read_scan(path: Path, is_labels: bool = False) -> Scan:
    if split_name(path)[1] in NIFTI:
        return _read_nifti(path)
    if is_labels and path.suffix.lower() in (".jpg", ".jpeg"):
        raise ValueError(f"{path} is a JPEG, which does not keep exact values. Save labels and masks as PNG or TIFF.")
    image = read_image(path, keep_palette=is_labels, transparent=0)
    pixels = np.moveaxis(np.atleast_3d(image.pixels), -1, 0)
    side = 1.0 if image.pixel_size is None else image.pixel_size / 1000
    world = np.diag([-side, -side, 1, 1])[:, [1, 0, 2, 3]]
    return Scan(pixels, world, split_name(path)[1], image.pixel_size)


def require_one_world(template: Scan, patient: Scan) -> None:
    """Where only one file says how it lies, a guess could swap left and right, or be a thousand times too large."""
    if template.is_nifti and patient.is_nifti and template.is_oriented != patient.is_oriented:
        lacking = "patient" if template.is_oriented else "template"
        raise ValueError(f"The {lacking}'s file states no orientation, but the other does. Save both with one.")
    if template.ndim == patient.ndim == 2 and template.plane != patient.plane:
        raise ValueError(
            f"The template lies as a slice in the {template.plane} plane, but the patient in the {patient.plane} one. "
            "Save both with their orientation, or both as pictures."
        )
    if template.has_default_size == patient.has_default_size:
        return
    lacking = "template" if template.has_default_size else "patient"
    unsized = template if template.has_default_size else patient
    sized = patient if template.has_default_size else template
    widths = [max(scan.spacing * scan.pixels.shape[1:]) for scan in (unsized, sized)]
    is_picture = not unsized.is_nifti and not np.allclose(sized.spacing, 1, rtol=0.01)
    if is_picture or max(widths) > _MOST_WIDTH_RATIO * min(widths):
        raise ValueError(
            f"The {lacking}'s file states no pixel size, or only the 1 mm that stands for none, but the other states "
            f"{sized.spacing[0]:.3g} mm. Save both with their size, or neither."
        )
