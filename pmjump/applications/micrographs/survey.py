"""What is learned from a whole image before its tiles are segmented: its brightness, and its objects' size."""

from dataclasses import replace
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pmjump.applications.micrographs.intensity import brightness_scale, tempering
from pmjump.applications.micrographs.patch import ImageSettings
from pmjump.applications.micrographs.tiles import Tile, tiles_of
from pmjump.applications.micrographs.unlabelled import infer_model, polarity

_SAMPLED_SIDE = 2048
_PIECE = 128
# A tile's core, at the model's scale; and the most that it may be in the image's own pixels.
_TILE = 896
_LARGEST_TILE = 2048
# An image is left whole up to this many times a tile's area.
_WHOLE_UP_TO = 1.6
_LEAST_HALO = 32


def _sample(image: NDArray) -> NDArray:
    """All of a small image, or a mosaic of evenly spread pieces of a large one, which keeps its noise as it is."""
    axes = []
    for length in image.shape[:2]:
        starts = np.linspace(0, length - _PIECE, _SAMPLED_SIDE // _PIECE).astype(int)
        axes.append(np.arange(length) if length <= _SAMPLED_SIDE else (starts[:, None] + np.arange(_PIECE)).ravel())
    return np.asarray(image[np.ix_(*axes)], dtype=float)


def _busiest_part(image: NDArray) -> NDArray:
    corners = product(*(np.linspace(0, max(0, n - _TILE), 5).astype(int) for n in image.shape[:2]))
    parts = (image[row : row + _TILE, column : column + _TILE] for row, column in corners)
    return np.asarray(
        max(parts, key=lambda part: ndimage.uniform_filter(part[::4, ::4].astype(float), 2).std()), dtype=float
    )


def is_large(shape: tuple[int, ...]) -> bool:
    return shape[0] * shape[1] > _WHOLE_UP_TO * _TILE**2


def surveyed(
    settings: ImageSettings, image: NDArray, probability: NDArray | None, tile: int | None
) -> tuple[ImageSettings, list[Tile]]:
    """`tile` is the side of a tile's core, if the user chose one."""
    model = settings.model
    diameter = settings.diameter
    if model is not None:
        zoom = model.zoom * (
            settings.pixel_size / model.pixel_size if settings.pixel_size and model.pixel_size else 1.0
        )
        zoom = 2 * model.template.radius / diameter if diameter else zoom
        low, span = (
            brightness_scale(_sample(image), model.least_contrast)
            if probability is None
            else (0.0, 1 / tempering(_sample(probability), model.most_confidence))
        )
        settings = replace(settings, zoom=zoom, low=low, span=span)
    elif tile or is_large(image.shape):
        part = _busiest_part(image)
        model, observed = infer_model(part, diameter, sign := polarity(part))
        zoom = len(observed) / len(part)
        settings = replace(settings, sign=sign, diameter=diameter or 2 * model.template.radius / zoom)
    else:
        return settings, tiles_of(image.shape, max(image.shape), 0)
    largest = 2 * model.template.radius * np.exp(2.5 * model.template.radius_spread)
    halo = int(min(_LARGEST_TILE / 4, max(_LEAST_HALO, largest) / zoom))
    side = tile or int(np.clip(_TILE / zoom, _LEAST_HALO, _LARGEST_TILE))
    is_whole = not tile and image.shape[0] * image.shape[1] <= _WHOLE_UP_TO * side**2
    return settings, tiles_of(image.shape, max(image.shape) if is_whole else side, halo)
