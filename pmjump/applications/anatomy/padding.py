"""What lies outside an image though it is in the array: NaN, and a constant border from padding or rotation.

A constant border may also be the image's own background, as around a brain that was cut out of its skull. It is
padding if it frames a picture that has a different background of its own. All shares here were chosen by hand.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

# The decision is made on at most this many pixels along each axis.
_SAMPLED = {2: 256, 3: 64}
# Shares of the picture's range of intensity: how flat a background is, and how near to an end of that range.
_FLAT = 0.1
_NEAR = 0.15
# A background covers this much of the picture's edge, and of its area.
_LEAST_OF_EDGE = 0.55
_LEAST_OF_AREA = 0.15
# Padding covers this much of the array's border, and leaves this much of a box unless the picture was turned.
_LEAST_OF_BORDER = 0.1
_LEAST_OF_BOX = 0.97


def _border(shape: tuple[int, ...]) -> NDArray:
    border = np.ones(shape, bool)
    border[(slice(1, -1),) * len(shape)] = False
    return border


def _reached_from_border(region: NDArray) -> NDArray:
    pieces, count = ndimage.label(region)
    is_reached = np.zeros(count + 1, bool)
    is_reached[pieces[_border(region.shape) & region]] = True
    return is_reached[pieces]


def largest_piece(region: NDArray) -> NDArray:
    pieces, _ = ndimage.label(region)
    return region & (pieces == np.argmax(np.bincount(pieces.ravel(), region.ravel())))


def _sampled(image: NDArray) -> NDArray:
    shape = image.shape[1:]
    indices = [np.linspace(0, length - 1, min(length, _SAMPLED[len(shape)])).round().astype(int) for length in shape]
    return image[:, *np.ix_(*indices)]


def _equals(image: NDArray, colour: NDArray) -> NDArray:
    return np.all([channel == value for channel, value in zip(image, colour, strict=True)], axis=0)


def _background(image: NDArray, picture: NDArray) -> NDArray | None:
    """Each channel's level along the edge of the `picture`, if that is flat and the darkest or brightest there is."""
    # The outermost pixels may be a blend with what lies beyond.
    inner = ndimage.binary_erosion(picture)
    edge = inner & ~ndimage.binary_erosion(inner)
    if not edge.any():
        return None
    levels = np.median(image[:, edge], axis=1)
    for channel, level in zip(image, levels, strict=True):
        low, high = np.percentile(channel[inner], [1, 99])
        is_level = abs(channel - level) <= _FLAT * (high - low)
        is_extreme = min(level - low, high - level) < _NEAR * (high - low)
        if is_extreme and is_level[edge].mean() > _LEAST_OF_EDGE and is_level[inner].mean() > _LEAST_OF_AREA:
            return levels
    return None


def _is_framed(picture: NDArray) -> bool:
    """Whether it is a box, or reaches the array's sides along two axes, as a turned or a round picture does."""
    [box] = ndimage.find_objects(picture.astype(np.uint8))
    spanned = [side for side, length in zip(box, picture.shape, strict=True) if side.stop - side.start >= length - 2]
    return len(spanned) >= 2 or picture[box].mean() > _LEAST_OF_BOX


def _padding_colour(image: NDArray, known: NDArray) -> NDArray | None:
    border = _border(known.shape)
    if not (border & known).any():
        return None
    colours, counts = np.unique(image[:, border & known], axis=1, return_counts=True)
    # Padding along one side is not the commonest colour of the border, if the background is constant too.
    for colour in colours.T[counts > _LEAST_OF_BORDER * border.sum()]:
        picture = largest_piece(known & ~_reached_from_border(_equals(image, colour)))
        if picture.any() and _is_framed(picture) and (background := _background(image, picture)) is not None:
            low, high = np.percentile(image[:, picture], [1, 99], axis=1)
            if (abs(colour - background) > _NEAR * (high - low)).any():
                return colour
    return None


def without_padding(image: NDArray) -> tuple[NDArray, NDArray | None]:
    """`image`, of shape (channels, *grid), with its background continued over what is outside; and where that is.

    Where an image has no background but NaN, the NaN is its background, and is read as 0 as ITK reads it. Holes of NaN
    within it take their nearest pixel's value.
    """
    known = np.isfinite(image).all(axis=0)
    sample = _sampled(image).astype(float)
    colour = _padding_colour(sample, np.isfinite(sample).all(axis=0))
    if not known.any() or (colour is None and known.all()):
        return image, None
    beyond = _reached_from_border(~known)
    holes = ~known & ~beyond
    if colour is not None:
        # Lettering in a strip of padding is outside too.
        beyond = ~largest_piece(~beyond & ~_reached_from_border(_equals(image, colour)))
    filled = image.copy()
    if holes.any():
        nearest = ndimage.distance_transform_edt(~known, return_distances=False, return_indices=True)
        filled[:, holes] = image[:, *nearest[:, holes]]
    background = _background(_sampled(filled).astype(float), ~_sampled(beyond[None])[0])
    if background is None and colour is None:
        filled[:, beyond] = np.minimum(image[:, known].min(axis=1, keepdims=True), 0)
        return filled, holes if holes.any() else None
    filled[:, beyond] = (np.median(image[:, known & ~beyond], axis=1) if background is None else background)[:, None]
    return filled, beyond | holes
