"""A template and a patient, checked and put in the model's terms."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pmjump.applications.running.memory import require_memory
from pmjump.distributions.deformations.kernels.lattice import Lattice
from pmjump.io.formats import MOST_CHANNELS
from pmjump.io.scans import LARGEST_SCAN

_MOST_LABELS = 4096
_SAMPLE = 10_000
_BYTES_FOR_A_VOXEL = 100


def transformed(affine: NDArray, points: NDArray) -> NDArray:
    """`points` is (axes, ...)."""
    matrix = affine[: len(points)].astype(points.dtype)
    return np.tensordot(matrix[:, :-1], points, axes=1) + matrix[:, -1].reshape(-1, *[1] * (points.ndim - 1))


@dataclass(frozen=True)
class Subject:
    """`image` is (channels, *grid), `affine` maps an index and a 1 to the world, and `landmarks` are indices."""

    role: str
    image: NDArray
    affine: NDArray
    landmarks: NDArray | None = None
    labels: NDArray | None = None
    mask: NDArray | None = None

    @classmethod
    def checked(
        cls,
        role: str,
        image: Any,
        channel_axis: int | None,
        affine: Any,
        spacing: Any,
        landmarks: Any,
        labels: Any = None,
        mask: Any = None,
    ) -> "Subject":
        image = np.asarray(image)
        image = image[None] if channel_axis is None else np.moveaxis(image, channel_axis, 0)
        shape = image.shape[1:]
        _require_image(role, image)
        mask = None if mask is None else _on_grid(f"{role}'s mask", mask, shape) != 0
        _require_contrast(role, image if mask is None else image[:, mask])
        if labels is not None:
            labels = _on_grid(f"{role}'s label image", labels, shape)
            if not (np.isfinite(labels).all() and (labels == np.round(labels)).all()):
                raise ValueError(f"The {role}'s labels must be whole numbers. Was the label image interpolated?")
            labels = labels.astype(np.result_type(*(np.min_scalar_type(int(x)) for x in (labels.min(), labels.max()))))
        subject = cls(
            role, image, _affine(role, affine, spacing, len(shape)), _points(role, landmarks, shape), labels, mask
        )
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
    def voxel_volume(self) -> float:
        return abs(float(np.linalg.det(self.affine)))

    @cached_property
    def structures(self) -> NDArray:
        """The label values in order, with 0 among them."""
        assert self.labels is not None
        return np.union1d(np.unique(self.labels), np.zeros(1, self.labels.dtype))

    @cached_property
    def _stride(self) -> tuple[slice, ...]:
        step = max(1, int((np.prod(self.shape) / _SAMPLE) ** (1 / len(self.shape))))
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
            border = np.concatenate(
                [np.take(target[self._stride], [0, -1], axis).ravel() for axis in range(target.ndim)]
            )
            if np.median(border) > 0.7:
                np.subtract(1, target, target)
        # A hot pixel must not outweigh the anatomy.
        return np.clip(result, -0.5, 2, result)

    def _range(self, channel: NDArray) -> tuple[np.float32, np.float32]:
        for stride in (self._stride, ...):
            values = channel[stride].ravel() if self.mask is None else channel[stride][self.mask[stride]]
            if values.size and values.min() < values.max():
                break
        low, top = np.percentile(values := values.astype(float), [1, 99.9])
        if not low < top:
            return np.float32(values.min()), np.float32(values.max())
        return np.float32(low), np.float32(np.percentile(values[values > np.minimum(values, top).mean()], 99))

    @property
    def foreground(self) -> NDArray:
        image = self.normalised[0]
        return image >= np.median(image[image >= image.mean()]) / 4

    @cached_property
    def centroid(self) -> NDArray:
        weights = np.maximum(self.normalised[(slice(None), *self._stride)].sum(axis=0) - 0.05, 0) + 1e-9
        return np.tensordot(np.indices(weights.shape), weights, weights.ndim) / weights.sum() * self._stride[0].step

    def bounds(self, affine: NDArray) -> NDArray:
        corners = transformed(affine, np.array(list(product(*((-0.5, n - 0.5) for n in self.shape)))).T)
        return np.array([corners.min(axis=1), corners.max(axis=1)])


def _require_image(role: str, image: NDArray) -> None:
    shape = image.shape[1:]
    if image.dtype.kind not in "biuf":
        raise ValueError(f"The {role} holds {image.dtype} values, but real intensities are needed.")
    if len(shape) not in (2, 3) or min(shape) < 8 or not 1 <= len(image) <= MOST_CHANNELS:
        raise ValueError(
            f"The {role} has shape {shape} and {len(image)} channels, but 2 or 3 axes of at least 8 pixels are needed, "
            f"with up to {MOST_CHANNELS} channels. If an axis holds channels, pass channel_axis."
        )
    if np.prod(shape) > LARGEST_SCAN[len(shape)]:
        raise ValueError(f"The {role}'s shape {shape} is past the limit of 4096² pixels or 384³ voxels. Reduce it.")
    require_memory(_BYTES_FOR_A_VOXEL * np.prod(shape), f"A {role} of shape {shape}", "Reduce it.")


def _require_contrast(role: str, values: NDArray) -> None:
    if not values.size:
        raise ValueError(
            f"The {role}'s mask is empty, so there is nothing to match. It should be nonzero on the anatomy."
        )
    if not np.isfinite(values).all():
        raise ValueError(f"The {role} holds NaN or infinity. Replace those values, or hide a patient's with a mask.")
    for number, channel in enumerate(values):
        if channel.min() == channel.max():
            which = f"Channel {number} of the {role}" if len(values) > 1 else f"The {role}"
            raise ValueError(f"{which} is constant, at {channel.min()}, so there is nothing to match.")


def _on_grid(what: str, array: Any, shape: tuple[int, ...]) -> NDArray:
    if np.shape(array) != shape:
        raise ValueError(f"The {what} has shape {np.shape(array)}, but its image has {shape}. They must share a grid.")
    return np.asarray(array)


def _affine(role: str, affine: Any, spacing: Any, ndim: int) -> NDArray:
    if affine is None:
        if np.shape(spacing) not in ((), (ndim,)) or not np.all(np.asarray(spacing) > 0):
            raise ValueError(f"spacing must be one positive number, or one for each of {ndim} axes, not {spacing}.")
        affine = np.diag([*np.broadcast_to(spacing, ndim), 1])
    affine = np.asarray(affine, dtype=float)
    if affine.shape != (ndim + 1, ndim + 1) or not np.isfinite(affine).all() or np.linalg.det(affine) == 0:
        raise ValueError(
            f"The {role}'s affine must be an invertible {ndim + 1} x {ndim + 1} matrix, not {affine.tolist()}."
        )
    return affine


def _points(role: str, points: Any, shape: tuple[int, ...]) -> NDArray | None:
    if points is None:
        return None
    points = np.asarray(points, dtype=float)
    if points.ndim != 2 or points.shape[1] != len(shape):
        raise ValueError(f"The {role}'s landmarks must have shape (points, {len(shape)}), not {points.shape}.")
    if (stray := ~((points >= -1) & (points <= shape)).all(axis=1)).any():
        raise ValueError(
            f"The {role}'s landmark {points[stray][0].tolist()} is outside its image of shape {shape}. "
            "Landmarks are array indices from 0, rows first."
        )
    return points


@dataclass(frozen=True)
class Pair:
    """The model measures lengths in units in which a patient's voxel has volume 1."""

    template: Subject
    patient: Subject

    def __post_init__(self) -> None:
        template = self.template
        patient = self.patient
        if len(template.shape) != len(patient.shape):
            raise ValueError(
                f"The template is {len(template.shape)}-D, with shape {template.shape}, but the patient is "
                f"{len(patient.shape)}-D, with shape {patient.shape}. Their dimensions must match."
            )
        if len(template.image) != len(patient.image):
            raise ValueError(
                f"The template has {len(template.image)} channels, but the patient has {len(patient.image)}. "
                "Give both the same channels."
            )
        if patient.landmarks is not None and getattr(template.landmarks, "shape", None) != patient.landmarks.shape:
            raise ValueError("The patient's landmarks need as many of the template's, in the same order, to match.")

    def require_overlap(self) -> None:
        low, high = self.template.bounds(np.linalg.inv(self.patient.affine) @ self.template.affine)
        if (high <= -0.5).any() or (low >= np.array(self.patient.shape) - 0.5).any():
            places = [subject.bounds(subject.affine).round(1).tolist() for subject in (self.template, self.patient)]
            raise ValueError(
                f"The images do not overlap in space: the template spans {places[0]} and the patient {places[1]}. "
                "Check their origins and units, or pass --ignore-origin (ignore_origin=True)."
            )

    @property
    def unit(self) -> float:
        return float(np.exp(np.log(self.patient.spacing).mean()))

    @property
    def lattice(self) -> Lattice:
        return Lattice.of(self.patient.shape, self.patient.spacing / self.unit)

    @cached_property
    def placement(self) -> NDArray:
        """From the model's coordinates to the template's indices."""
        to_indices = np.diag([*(1 / np.array(self.lattice.spacing)), 1])
        return np.linalg.inv(self.template.affine) @ self.patient.affine @ to_indices

    def in_model(self, template_indices: NDArray) -> NDArray:
        return transformed(np.linalg.inv(self.placement), template_indices)
