"""What is learned from a whole image before its tiles are segmented: its brightness, and its objects' size."""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy import ndimage

from pmjump.applications.micrographs.field_of_view import ImagePart, filled
from pmjump.applications.micrographs.patch import ImageSettings
from pmjump.applications.micrographs.unlabelled import infer_model, polarity
from pmjump.distributions.textures import Tile, even_tiles

_SAMPLED_SIDE = 2048
_PIECE = 128
# A tile's core, at the model's scale; and the most that it may be in the image's own pixels.
_TILE = 896
_LARGEST_TILE = 2048
# An image is left whole up to this many times a tile's area.
_WHOLE_UP_TO = 1.6
_LEAST_HALO = 32
# The halo is as wide as an object whose log radius is this many standard deviations above the mean.
_LARGEST_IN_SPREADS = 2.5
# The busiest part is sought at this many places along each axis, on pixels this far apart.
_PLACES = 5
_STRIDE = 4


def _sample(image: ImagePart) -> ImagePart:
    """All of a small image, or a mosaic of evenly spread pieces of a large one, which keeps its noise as it is."""
    axes = []
    for length in image.outside.shape:
        starts = np.linspace(0, length - _PIECE, _SAMPLED_SIDE // _PIECE).astype(int)
        axes.append(np.arange(length) if length <= _SAMPLED_SIDE else (starts[:, None] + np.arange(_PIECE)).ravel())
    return image.within(np.ix_(*axes))


def _busiest_part(image: ImagePart) -> ImagePart:
    def variation(window: tuple[slice, slice]) -> float:
        outside = image.outside[window][::_STRIDE, ::_STRIDE]
        return ndimage.uniform_filter(filled(image.pixels[window][::_STRIDE, ::_STRIDE], outside), 2).std() * np.mean(
            ~outside
        )

    corners = product(*(np.linspace(0, max(0, n - _TILE), _PLACES).astype(int) for n in image.outside.shape))
    return image.within(
        max((np.s_[row : row + _TILE, column : column + _TILE] for row, column in corners), key=variation)
    )


def is_large(shape: tuple[int, ...]) -> bool:
    return shape[0] * shape[1] > _WHOLE_UP_TO * _TILE**2


def surveyed(settings: ImageSettings, image: ImagePart, tile: int | None) -> tuple[ImageSettings, list[Tile]]:
    """`tile` is the side of a tile's core, if the user chose one."""
    shape = image.outside.shape
    model = settings.model
    diameter = settings.diameter
    if model is not None:
        settings = replace(settings, rescaling=model.rescaling(_sample(image), diameter, settings.pixel_size))
        zoom = settings.rescaling.zoom
    elif tile or is_large(shape):
        part = _busiest_part(image)
        pixels = filled(part.pixels, part.outside)
        sign = polarity(pixels)
        model, observed = infer_model(pixels, part.outside, diameter, sign)
        zoom = len(observed) / len(pixels)
        settings = replace(settings, polarity=sign, diameter=diameter or 2 * model.template.radius / zoom)
    else:
        return settings, even_tiles(shape, shape)
    largest = 2 * model.template.radius * np.exp(_LARGEST_IN_SPREADS * model.template.radius_spread)
    halo = int(min(_LARGEST_TILE / 4, max(_LEAST_HALO, largest) / zoom))
    side = tile or int(np.clip(_TILE / zoom, _LEAST_HALO, _LARGEST_TILE))
    is_whole = not tile and shape[0] * shape[1] <= _WHOLE_UP_TO * side**2
    return settings, even_tiles(shape, shape if is_whole else side, halo)
