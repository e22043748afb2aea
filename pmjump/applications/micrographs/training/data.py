"""Labelled images, checked, brought to one scale and cut into tiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from skimage.measure import label as connected_pieces

from pmjump.applications.micrographs import intensity
from pmjump.applications.micrographs.field_of_view import FieldOfView, edge_of

# Objects are rescaled to a median radius in this range, which the textures' reach suits.
_RADII = (4.0, 16.0)
_LARGEST_TILE = 512
_LEAST_OBJECTS = 3
_MOST_CLASSES = 32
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

    def cut(self, rows: int, columns: int) -> list["LabelledImage"]:
        edges = (
            np.linspace(0, n, parts + 1).astype(int)
            for n, parts in zip(self.labels.shape, (rows, columns), strict=True)
        )
        boxes = product(*([slice(*ends) for ends in pairwise(along)] for along in edges))
        return [
            LabelledImage(self.pixels[box], _numbered(self.labels[box]), self.classes[box], self.outside[box])
            for box in boxes
            if self.labels[box].max() >= 0
        ]


@dataclass(frozen=True)
class TrainingSet:
    """`scaling` holds the fields of `MicrographModel` that bring another image to the tiles' scale."""

    images: list[LabelledImage]
    scaling: dict[str, Any]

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
        pixels = [image.pixels for image in seen]
        numbered = [image.labels for image in seen]
        scaling: dict[str, Any] = {}
        if probabilities is None:
            with_objects = [x for x, one in zip(pixels, numbered, strict=True) if one.max() > 0]
            scaling["least_contrast"] = intensity.least_contrast(with_objects or pixels)
            pixels = [intensity.normalised(x, scaling["least_contrast"]) for x in pixels]
        else:
            scaling["most_confidence"] = float(np.median([intensity.confidence(one) for one in pixels]))
            pixels = [intensity.tempered_map(one, scaling["most_confidence"]) for one in pixels]

        known = [size for size in pixel_sizes if size]
        scaling["pixel_size"] = float(np.median(known)) if known else None
        zooms = [size / scaling["pixel_size"] if size else 1.0 for size in pixel_sizes]
        areas = np.concatenate([z**2 * np.bincount(x[x > 0])[1:] for z, x in zip(zooms, numbered, strict=True)])
        if len(areas) < _LEAST_OBJECTS:
            raise ValueError(f"The labels hold {len(areas)} objects, and training needs {_LEAST_OBJECTS}. Label more.")
        radius = np.sqrt(np.median(areas) / np.pi)
        zoom = scaling["zoom"] = float(np.clip(radius, *_RADII) / radius)
        scaled = []
        for x, image, own in zip(pixels, seen, zooms, strict=True):
            one, kind, outside = (
                intensity.zoomed(numbers, zoom * own, is_labels=True)
                for numbers in (image.labels, image.classes, image.outside)
            )
            scaled.append(LabelledImage(intensity.zoomed(x, zoom * own), _numbered(one), kind, outside))
        return cls(scaled, scaling)

    @property
    def density(self) -> float:
        return sum(image.count for image in self.images) / sum(int((image.labels >= 0).sum()) for image in self.images)

    @property
    def classes(self) -> int:
        return max(int(image.classes.max()) for image in self.images)

    def tiles(self, least: int) -> list[LabelledImage]:
        """Parts of moderate size, and quarters of those if there would be fewer than `least`."""
        tiles = [tile for x in self.images for tile in x.cut(*(-(-n // _LARGEST_TILE) for n in x.labels.shape))]
        if len(tiles) >= least:
            return tiles
        return [part for tile in tiles for part in tile.cut(*(1 + (n >= 32) for n in tile.labels.shape))]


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
