"""Bringing images to the one scale of brightness and size that a model works in."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from skimage.transform import resize, resize_local_mean

from pmjump.io.formats import MOST_CHANNELS

LEAST_SIDE = 4
# A scale that differs by less than this is left alone.
_SAME_SCALE = 0.05
_LARGEST_ZOOM = 100
_LARGEST_WHOLE = 4096 * 4096
# An image's range runs between these percentiles.
_RANGE = (1, 99.8)
# The rest were chosen by hand. Pure noise has a contrast of 5.
_NEAR_NOISE = 12.0
_FAINT_QUANTILE = 0.1
# In spans of the image, from its middle.
_FAR_OUTSIDE = 3.0
# A lone pixel is this many times as far out as its neighbours.
_LONE = 4


def channels_of(image: ArrayLike) -> int:
    return np.shape(image)[2] if np.ndim(image) == 3 and np.shape(image)[2] <= MOST_CHANNELS else 1


def checked(image: ArrayLike, channels: int, name: str) -> NDArray:
    """As floats, for work that holds the whole image at once."""
    if np.ndim(image) > 1:
        require_area(np.shape(image), name)
    return as_image(image, channels, name).astype(float, copy=False)


def as_image(image: ArrayLike, channels: int, name: str) -> NDArray:
    """With NaN for masked pixels, and no axis for a single channel. A memory map stays on disk."""
    pixels = np.ma.filled(image.astype(float), np.nan) if isinstance(image, np.ma.MaskedArray) else np.asarray(image)
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    if pixels.dtype.kind not in "biuf":
        raise ValueError(f"{name} holds {pixels.dtype} values, which are not brightness. Give real numbers.")
    if (
        pixels.ndim < 2
        or pixels.shape[2:] != ((channels,) if channels > 1 else ())
        or min(pixels.shape[:2]) < LEAST_SIDE
    ):
        wanted = "(rows, columns)" if channels == 1 else f"(rows, columns, {channels})"
        raise ValueError(
            f"{name} has shape {pixels.shape}, but must be {wanted}, at least {LEAST_SIDE} pixels each way. "
            "Choose one plane, and the channels that the model was trained on; a command takes --plane and --channel."
        )
    return pixels


def require_area(shape: tuple[int, ...], name: str) -> None:
    if shape[0] * shape[1] > _LARGEST_WHOLE:
        raise ValueError(f"{name} has {shape[0]} x {shape[1]} pixels; the limit is 4096 x 4096. Cut it into parts.")


def without_hot_pixels(image: NDArray) -> NDArray:
    """A lone pixel far outside the image's range, such as a camera's dead or saturated one, becomes its neighbours'."""
    low, span = intensity_range(image)
    heights = abs(image - low - span / 2)
    if not (is_far := heights > _FAR_OUTSIDE * span).any():
        return image
    around = ndimage.median_filter(image, 3, axes=(0, 1))
    return np.where(is_far & (abs(around - low - span / 2) < heights / _LONE), around, image)


def noise_level(image: NDArray) -> NDArray:
    """Each channel's standard deviation of white noise, from second differences."""
    return np.sqrt(np.mean(np.diff(np.diff(without_hot_pixels(image), axis=0), axis=1) ** 2, axis=(0, 1))) / 2


def intensity_range(image: NDArray) -> tuple[NDArray, NDArray]:
    low, high = np.percentile(image, _RANGE, axis=(0, 1))
    return low, high - low


def contrast(image: NDArray) -> NDArray:
    """Each channel's range in units of its noise."""
    _, span = intensity_range(image)
    return span / np.maximum(noise_level(image), 1e-30)


def least_contrast(images: list[NDArray]) -> NDArray:
    """For `normalised`. Near the contrast of noise, an image gets no more gain than these had."""
    faint = np.quantile([contrast(image) for image in images], _FAINT_QUANTILE, axis=0)
    return np.clip(_NEAR_NOISE, faint / 2, faint)


def brightness_scale(image: NDArray, least_contrast: NDArray | float = 0.0) -> tuple[NDArray, NDArray]:
    """The 1st percentile, and the span to the 99.8th, or `least_contrast` times the noise if that is more.

    Stretching an empty image to full contrast would turn its noise into objects.
    """
    low, span = intensity_range(image)
    return low, np.maximum(span, np.maximum(least_contrast * noise_level(image), 1e-30))


def normalised(image: NDArray, least_contrast: NDArray | float = 0.0) -> NDArray:
    low, span = brightness_scale(image, least_contrast)
    return (without_hot_pixels(image) - low) / span


def confidence(probability: NDArray) -> float:
    """The mean probability of the pixels that a map takes for objects."""
    return float((probability**2).sum() / max(probability.sum(), 1e-30))


def tempering(probability: NDArray, most_confidence: float) -> float:
    """Scales a map down to the confidence of those in training, so that a threshold fitted there still holds."""
    return min(1.0, most_confidence / max(confidence(probability), 1e-30))


def tempered_map(probability: NDArray, most_confidence: float) -> NDArray:
    return probability * tempering(probability, most_confidence)


def checked_map(probability: ArrayLike, shape: tuple[int, ...], name: str) -> NDArray:
    if np.shape(probability) != shape[:2]:
        raise ValueError(
            f"{name} has shape {np.shape(probability)}, but the image {shape[:2]}. Give one value for each pixel."
        )
    values = as_image(probability, 1, name)
    low = np.fmin.reduce(values, axis=None)
    high = np.fmax.reduce(values, axis=None)
    if low < 0 or high > 1:
        raise ValueError(f"{name} must lie in [0, 1], but spans {low:g} to {high:g}. Divide it by its full scale.")
    return values


def require_zoom(zoom: float) -> None:
    if not 1 / _LARGEST_ZOOM <= zoom <= _LARGEST_ZOOM:
        raise ValueError(
            f"The image would be rescaled {zoom:.3g} times to match the model. Check its pixel size, which a file "
            "may state wrongly, and any diameter."
        )


def zoomed(image: NDArray, zoom: float, *, is_labels: bool = False) -> NDArray:
    if abs(np.log(zoom)) < _SAME_SCALE:
        return image
    require_zoom(zoom)
    shape = tuple(max(LEAST_SIDE, round(zoom * length)) for length in image.shape[:2])
    require_area(shape, f"Enlarged {zoom:.3g} times to match the model, the image")
    if zoom < 1 and not is_labels:
        return resize_local_mean(image, shape, preserve_range=True).clip(image.min(), image.max())
    return resize(image, shape, order=0 if is_labels else 1, preserve_range=True, anti_aliasing=False)
