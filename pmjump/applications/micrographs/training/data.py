"""Labelled images, checked, brought to one scale and cut into tiles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from skimage.measure import label as connected_pieces

from pmjump.applications.micrographs import intensity
from pmjump.applications.micrographs.field_of_view import FieldOfView, edge_of
from pmjump.distributions.textures import even_tiles

# Objects are rescaled to a median radius in this range, which the textures' reach suits.
_RADII = (4.0, 16.0)
_LARGEST_TILE = 512
_LEAST_TILE = 16
_LEAST_OBJECTS = 3
_MOST_CLASSES = 32
# A label that covers more of the frame than this is a background.
_MOST_OF_FRAME = 0.6


@dataclass(frozen=True)
class LabelledImage:
    pixels: NDArray
    labels: NDArray
    classes: NDArray
    outside: NDArray

    @property
    def count(self) -> int:
        return int(self.labels.max(initial=0))

    def cut(self, sides: int | Sequence[int]) -> list["LabelledImage"]:
        """Equal parts with at most these sides, but for those that are wholly unlabelled."""
        boxes = (tile.window for tile in even_tiles(self.labels.shape, sides))
        return [
            LabelledImage(self.pixels[box], _numbered(self.labels[box]), self.classes[box], self.outside[box])
            for box in boxes
            if self.labels[box].max() >= 0
        ]

    def quartered(self) -> list["LabelledImage"]:
        return self.cut([math.ceil(side / 2) if side >= 2 * _LEAST_TILE else side for side in self.labels.shape])

    def zoomed(self, zoom: float) -> "LabelledImage":
        labels, classes, outside = (
            intensity.zoomed(numbers, zoom, is_labels=True) for numbers in (self.labels, self.classes, self.outside)
        )
        return LabelledImage(intensity.zoomed(self.pixels, zoom), _numbered(labels), classes, outside)


@dataclass(frozen=True)
class TrainingSet:
    """The images at one brightness and scale. The other fields, as in `MicrographModel`, bring another image to it."""

    images: list[LabelledImage]
    least_contrast: NDArray | float
    most_confidence: float
    zoom: float
    pixel_size: float | None

    @classmethod
    def prepare(
        cls,
        images: Sequence[ArrayLike],
        labels: Sequence[ArrayLike],
        probabilities: Sequence[ArrayLike] | None,
        classes: Sequence[ArrayLike] | None,
        pixel_sizes: Sequence[float | None],
        names: Sequence[str],
    ) -> "TrainingSet":
        channels = intensity.channels_of(images[0])
        seen = []
        for index, (given, name) in enumerate(zip(images, names, strict=True)):
            probability = None if probabilities is None else probabilities[index]
            kinds = None if classes is None else classes[index]
            whole = intensity.checked(given, channels, name)
            seen.append(_field_of_view(whole, labels[index], probability, kinds, name))
        least_contrast: NDArray | float = 0.0
        most_confidence = 1.0
        if probabilities is None:
            with_objects = [image for image in seen if image.count] or seen
            least_contrast = intensity.least_contrast([image.pixels for image in with_objects])
            seen = [replace(image, pixels=intensity.normalised(image.pixels, least_contrast)) for image in seen]
        else:
            most_confidence = float(np.median([intensity.confidence(image.pixels) for image in seen]))
            seen = [replace(image, pixels=intensity.tempered_map(image.pixels, most_confidence)) for image in seen]

        known = [size for size in pixel_sizes if size]
        pixel_size = float(np.median(known)) if known else None
        own_zooms = [size / pixel_size if size and pixel_size else 1.0 for size in pixel_sizes]
        zoom = _common_zoom(seen, own_zooms)
        scaled = [image.zoomed(zoom * own) for image, own in zip(seen, own_zooms, strict=True)]
        return cls(scaled, least_contrast, most_confidence, zoom, pixel_size)

    @property
    def density(self) -> float:
        return sum(image.count for image in self.images) / sum(int((image.labels >= 0).sum()) for image in self.images)

    @property
    def classes(self) -> int:
        return max(int(image.classes.max()) for image in self.images)

    def tiles(self, least: int) -> list[LabelledImage]:
        """Parts of moderate size, and quarters of those if there would be fewer than `least`."""
        tiles = [tile for image in self.images for tile in image.cut(_LARGEST_TILE)]
        return tiles if len(tiles) >= least else [part for tile in tiles for part in tile.quartered()]


def _common_zoom(images: Sequence[LabelledImage], own_zooms: Sequence[float]) -> float:
    """What brings the median radius into range, once each image's own zoom has brought it to the same pixel size."""
    areas = np.concatenate(
        [own**2 * np.bincount(image.labels[image.labels > 0])[1:] for image, own in zip(images, own_zooms, strict=True)]
    )
    if len(areas) < _LEAST_OBJECTS:
        raise ValueError(f"The labels hold {len(areas)} objects, and training needs {_LEAST_OBJECTS}. Label more.")
    radius = np.sqrt(np.median(areas) / np.pi)
    return float(np.clip(radius, *_RADII) / radius)


def _field_of_view(
    pixels: NDArray, labels: ArrayLike, probability: ArrayLike | None, classes: ArrayLike | None, name: str
) -> LabelledImage:
    """The image, or its map if it has one, without its padding. What is left of that is unlabelled."""
    numbers = _checked_labels(labels, pixels.shape, name)
    kinds = _checked_classes(numbers > 0 if classes is None else classes, numbers, name)
    if probability is not None:
        probability = intensity.checked_map(probability, pixels.shape, f"The probability map of {name}")
    field = FieldOfView.of(pixels, probability, name)
    numbers = _numbered(np.where(field.outside, -1, numbers[field.box]))
    _require_background(numbers[edge_of(field.outside) & ~field.outside], name)
    observed = field.cut_out(pixels if probability is None else probability)
    return LabelledImage(observed, numbers, np.where(field.outside, 0, kinds[field.box]), field.outside)


def _numbered(labels: NDArray) -> NDArray:
    return np.where(labels < 0, -1, connected_pieces(np.maximum(labels, 0)))


def _checked_labels(labels: ArrayLike, shape: tuple[int, ...], name: str) -> NDArray:
    values = np.asarray(labels)
    if values.shape != shape[:2]:
        raise ValueError(
            f"{name} has shape {shape[:2]}, but its labels {values.shape}. They must match pixel for pixel."
        )
    if not (np.isfinite(values) & (values == np.round(values.astype(float)))).all():
        raise ValueError(f"The labels of {name} must be whole numbers: 0 for background, and one for each object.")
    return values.astype(np.int64)


def _require_background(edge: NDArray, name: str) -> None:
    """`edge` holds the labels along the edge of the image."""
    if (commonest := np.argmax(np.bincount(np.maximum(edge, 0)))) and (edge == commonest).mean() > _MOST_OF_FRAME:
        raise ValueError(
            f"In the labels of {name}, one object surrounds the rest. The background must be 0; invert them."
        )


def _checked_classes(classes: ArrayLike, labels: NDArray, name: str) -> NDArray:
    values = np.asarray(classes)
    if values.shape != labels.shape or not np.isin(values[labels > 0], range(_MOST_CLASSES + 1)).all():
        raise ValueError(
            f"The classes of {name} must be an image of its shape, with a number from 1 to {_MOST_CLASSES} on each "
            "object, or 0 where the class is unknown."
        )
    return np.where(labels > 0, values, 0).astype(np.uint8)
