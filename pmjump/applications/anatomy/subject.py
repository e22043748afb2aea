"""One image of a registration, checked, with its place in the world."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pmjump.applications.anatomy.maps import transformed
from pmjump.applications.anatomy.padding import without_padding
from pmjump.applications.running.memory import require_memory
from pmjump.io.formats import MOST_CHANNELS
from pmjump.io.scans import LARGEST_SCAN

type Role = Literal["template", "patient"]

FEWEST_PIXELS = 8
_MOST_LABELS = 4096
_SAMPLED_PIXELS = 10_000
_BYTES_FOR_A_VOXEL = 100
# Normalised intensities, chosen by hand: above the first a border is a bright background, up to the second a pixel is
# noise, and the range keeps a hot pixel from outweighing the anatomy.
_BRIGHT_BACKGROUND = 0.7
_NOISE_FLOOR = 0.05
_CLIPPED_TO = (-0.5, 2)


@dataclass(frozen=True)
class Subject:
    """`image` is (channels, *grid), `affine` maps an index and a 1 to the world, and `landmarks` are indices.

    `mask` is the user's. `outside` is where the array held padding or NaN, which `image` has filled in.
    """

    role: Role
    image: NDArray
    affine: NDArray
    landmarks: NDArray | None = None
    labels: NDArray | None = None
    mask: NDArray | None = None
    outside: NDArray | None = None

    @classmethod
    def checked(
        cls,
        role: Role,
        image: ArrayLike,
        channel_axis: int | None,
        affine: ArrayLike | None,
        spacing: ArrayLike,
        landmarks: ArrayLike | None,
        labels: ArrayLike | None = None,
        mask: ArrayLike | None = None,
    ) -> Self:
        if np.ma.is_masked(image):
            image = np.ma.filled(np.ma.asarray(image, np.float32), np.nan)
        pixels = np.asarray(image)[None] if channel_axis is None else np.moveaxis(np.asarray(image), channel_axis, 0)
        shape = pixels.shape[1:]
        _require_image(role, pixels)
        pixels, outside = without_padding(pixels)
        subject = cls(
            role,
            pixels,
            _affine(role, affine, spacing, len(shape)),
            None if landmarks is None else _points(role, landmarks, shape),
            None if labels is None else _labels(role, labels, shape),
            None if mask is None else _on_grid(f"{role}'s mask", mask, shape) != 0,
            outside,
        )
        _require_contrast(role, pixels if subject.visible is None else pixels[:, subject.visible])
        if labels is not None and len(subject.structures) > _MOST_LABELS:
            raise ValueError(f"The {role} has {len(subject.structures)} labels, and the limit is {_MOST_LABELS}.")
        return subject

    @property
    def shape(self) -> tuple[int, ...]:
        return self.image.shape[1:]

    @property
    def spacing(self) -> NDArray:
        return np.linalg.norm(self.affine[:-1, :-1], axis=0)

    @property
    def width(self) -> float:
        """Its longest side, in the world."""
        return float(np.max(self.spacing * self.shape))

    @property
    def voxel_volume(self) -> float:
        return abs(float(np.linalg.det(self.affine)))

    @cached_property
    def visible(self) -> NDArray | None:
        """The pixels that are to be matched, unless all are."""
        if self.outside is None:
            return self.mask
        return ~self.outside if self.mask is None else self.mask & ~self.outside

    @cached_property
    def structures(self) -> NDArray:
        """The label values in order, with 0 among them."""
        assert self.labels is not None
        return np.union1d(np.unique(self.labels), np.zeros(1, self.labels.dtype))

    @cached_property
    def _stride(self) -> tuple[slice, ...]:
        step = max(1, int((np.prod(self.shape) / _SAMPLED_PIXELS) ** (1 / len(self.shape))))
        return (slice(None, None, step),) * len(self.shape)

    @cached_property
    def normalised(self) -> NDArray:
        """Each channel from about 0 to 1, with the background at the dark end."""
        result = np.empty(self.image.shape, np.float32)
        for channel, target in zip(self.image, result, strict=True):
            low, high = self._range(channel)
            target[...] = (channel - low) / (high - low)
            if self.mask is not None:
                target[~self.mask] = 0
            sides = [np.take(target[self._stride], [0, -1], axis).ravel() for axis in range(target.ndim)]
            if np.median(np.concatenate(sides)) > _BRIGHT_BACKGROUND:
                np.subtract(1, target, target)
        return np.clip(result, *_CLIPPED_TO, out=result)

    def _range(self, channel: NDArray) -> tuple[np.float32, np.float32]:
        """From the 1st percentile to the 99th of the brighter part."""
        for stride in (self._stride, ...):
            values = channel[stride].ravel() if self.visible is None else channel[stride][self.visible[stride]]
            if values.size and values.min() < values.max():
                break
        values = values.astype(float)
        low, top = np.percentile(values, [1, 99.9])
        if not low < top:
            return np.float32(values.min()), np.float32(values.max())
        return np.float32(low), np.float32(np.percentile(values[values > np.minimum(values, top).mean()], 99))

    @property
    def foreground(self) -> NDArray:
        image = self.normalised[0]
        return image >= np.median(image[image >= image.mean()]) / 4

    @cached_property
    def centroid(self) -> NDArray:
        weights = np.maximum(self.normalised[:, *self._stride].sum(axis=0) - _NOISE_FLOOR, 0) + 1e-9
        return np.tensordot(np.indices(weights.shape), weights, weights.ndim) / weights.sum() * self._stride[0].step

    def bounds(self, affine: NDArray) -> NDArray:
        """The least and the greatest coordinates of its corners under `affine`."""
        corners = transformed(affine, np.array(list(product(*((-0.5, n - 0.5) for n in self.shape)))).T)
        return np.array([corners.min(axis=1), corners.max(axis=1)])


def _require_image(role: Role, image: NDArray) -> None:
    shape = image.shape[1:]
    if image.dtype.kind not in "biuf":
        raise ValueError(f"The {role} holds {image.dtype} values, but real intensities are needed.")
    if len(shape) not in (2, 3) or min(shape) < FEWEST_PIXELS or not 1 <= len(image) <= MOST_CHANNELS:
        raise ValueError(
            f"The {role} has shape {shape} and {len(image)} channels, but 2 or 3 axes of at least {FEWEST_PIXELS} "
            f"pixels are needed, with up to {MOST_CHANNELS} channels. If an axis holds channels, pass channel_axis."
        )
    if np.prod(shape) > LARGEST_SCAN[len(shape)]:
        raise ValueError(f"The {role}'s shape {shape} is past the limit of 4096² pixels or 384³ voxels. Reduce it.")
    require_memory(_BYTES_FOR_A_VOXEL * np.prod(shape), f"A {role} of shape {shape}", "Reduce it.")


def _require_contrast(role: Role, values: NDArray) -> None:
    if not values.size:
        raise ValueError(
            f"The {role}'s mask is empty, so there is nothing to match. It should be nonzero on the anatomy."
        )
    if not np.isfinite(values).all():
        raise ValueError(f"The {role} is NaN or infinite everywhere, so there is nothing to match.")
    for number, channel in enumerate(values):
        if channel.min() == channel.max():
            which = f"Channel {number} of the {role}" if len(values) > 1 else f"The {role}"
            raise ValueError(f"{which} is constant, at {channel.min()}, so there is nothing to match.")


def _on_grid(what: str, array: ArrayLike, shape: tuple[int, ...]) -> NDArray:
    """Labels or a mask, in which NaN is background."""
    values = np.asarray(array)
    if values.shape != shape:
        raise ValueError(f"The {what} has shape {values.shape}, but its image has {shape}. They must share a grid.")
    return np.where(np.isnan(values), 0, values) if values.dtype.kind == "f" else values


def _labels(role: Role, given: ArrayLike, shape: tuple[int, ...]) -> NDArray:
    """In the smallest type that holds them."""
    labels = _on_grid(f"{role}'s label image", given, shape)
    if not (np.isfinite(labels).all() and (labels == np.round(labels)).all()):
        raise ValueError(f"The {role}'s labels must be whole numbers. Was the label image interpolated?")
    return labels.astype(np.result_type(*(np.min_scalar_type(int(end)) for end in (labels.min(), labels.max()))))


def _affine(role: Role, given: ArrayLike | None, spacing: ArrayLike, ndim: int) -> NDArray:
    if given is None:
        sides = np.asarray(spacing, dtype=float)
        if sides.shape not in ((), (ndim,)) or not np.all(sides > 0):
            raise ValueError(f"spacing must be one positive number, or one for each of {ndim} axes, not {sides}.")
        given = np.diag([*np.broadcast_to(sides, ndim), 1])
    affine = np.asarray(given, dtype=float)
    if affine.shape != (ndim + 1, ndim + 1) or not np.isfinite(affine).all() or np.linalg.det(affine) == 0:
        raise ValueError(
            f"The {role}'s affine must be an invertible {ndim + 1} x {ndim + 1} matrix, not {affine.tolist()}."
        )
    return affine


def _points(role: Role, given: ArrayLike, shape: tuple[int, ...]) -> NDArray:
    points = np.asarray(given, dtype=float)
    if points.ndim != 2 or points.shape[1] != len(shape):
        raise ValueError(f"The {role}'s landmarks must have shape (points, {len(shape)}), not {points.shape}.")
    if (stray := ~((points >= -1) & (points <= shape)).all(axis=1)).any():
        raise ValueError(
            f"The {role}'s landmark {points[stray][0].tolist()} is outside its image of shape {shape}. "
            "Landmarks are array indices from 0, rows first."
        )
    return points
