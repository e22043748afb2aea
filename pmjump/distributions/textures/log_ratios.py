"""From textures to maps of evidence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import sha256

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.morphology import closing, disk

from pmjump.distributions.textures.classical import Texture

_REMEMBERED_VALUES = 10_000_000
_LEAST_PROBABILITY = 0.01
_GAP_NATS = 15.0


def require_image(image: NDArray, channels: int, name: str = "The image") -> None:
    """Refuse what a texture of this many channels cannot read. An error calls the image `name`."""
    if image.ndim < 2 or image.shape[2:] != ((channels,) if channels > 1 else ()) or min(image.shape[:2]) < 4:
        wanted = "(rows, columns)" if channels == 1 else f"(rows, columns, {channels})"
        raise ValueError(
            f"{name} has shape {image.shape}, but the texture needs {wanted}, at least 4 pixels each way. "
            "Choose one plane, and the channels that the texture was fitted to; a command takes --plane and --channel."
        )
    if bad := int((~np.isfinite(image)).sum()):
        raise ValueError(f"{name} has {bad} NaN or infinite pixels. Crop them away, or fill them with the background.")


class Remembered(Texture):
    """A texture that keeps its last results, since every chain asks for them and a network takes a while."""

    def __init__(self, texture: Texture) -> None:
        self.texture = texture
        self.rim = texture.rim
        self._known = dict[bytes, NDArray]()

    @property
    def channels(self) -> int:
        return self.texture.channels

    @property
    def classes(self) -> int:
        return self.texture.classes

    def log_densities(self, image: NDArray) -> NDArray:
        return self._recall(self.texture.log_densities, image)

    def class_evidence(self, image: NDArray) -> NDArray:
        return self._recall(self.texture.class_evidence, image)

    def _recall(self, method: Callable[[NDArray], NDArray], image: NDArray) -> NDArray:
        require_image(image, self.channels)
        key = sha256(f"{method.__name__}{image.shape}".encode() + image.astype(float).tobytes()).digest()
        if key not in self._known:
            if sum(known.size for known in self._known.values()) > _REMEMBERED_VALUES:
                self._known.clear()
            self._known[key] = method(image.astype(float))
        return self._known[key]

    def simulate(self, rng: np.random.Generator, inside: NDArray) -> NDArray:
        return self.texture.simulate(rng, inside)


def between_objects(labels: NDArray, width: int) -> NDArray:
    """The pixels whose square of this width holds two different objects."""
    lowest = ndimage.minimum_filter(np.where(labels > 0, labels, labels.max() + 1), width)
    return lowest < ndimage.maximum_filter(labels, width)


def with_gaps(probabilities: NDArray, reach: int) -> NDArray:
    """Log densities from the probabilities of background, rim and core, in which no core may span a gap.

    A gap between two cores has few pixels, and on its own evidence would lose to the prior's cost of a second object.
    """
    densities = np.log(probabilities + _LEAST_PROBABILITY, dtype=float)
    core = probabilities[2]
    if reach:
        densities[2] -= _GAP_NATS * (closing(core, disk(reach, decomposition="crosses")) - core)
    return densities


def log_ratios(log_densities: NDArray, smoothing: float) -> NDArray:
    """Each region's smoothed log ratio to the one around it."""
    return ndimage.gaussian_filter(np.diff(log_densities, axis=0), smoothing, axes=(1, 2))


@dataclass(frozen=True, eq=False)
class ClassTextures(Texture):
    """A texture for each class of object. The background, and any rim, are the first one's."""

    textures: Sequence[Texture]

    def __post_init__(self) -> None:
        object.__setattr__(self, "rim", self.textures[0].rim)

    @property
    def channels(self) -> int:
        return self.textures[0].channels

    @property
    def classes(self) -> int:
        return sum(texture.classes for texture in self.textures)

    def _ratios(self, image: NDArray) -> NDArray:
        ratios = [np.diff(x.log_densities(image)[:2], axis=0) + x.class_evidence(image) for x in self.textures]
        return np.concatenate(ratios)

    def log_densities(self, image: NDArray) -> NDArray:
        outside, inside, *core = self.textures[0].log_densities(image)
        best = outside + self._ratios(image).max(axis=0)
        return np.array([outside, best, *(best + one - inside for one in core)])

    def class_evidence(self, image: NDArray) -> NDArray:
        ratios = self._ratios(image)
        return ratios - ratios.max(axis=0)

    def simulate(self, rng: np.random.Generator, inside: NDArray) -> NDArray:
        image = self.textures[0].simulate(rng, inside == 1)
        for number, texture in enumerate(self.textures[1:], start=2):
            image[inside == number] = texture.simulate(rng, inside == number)[inside == number]
        return image
