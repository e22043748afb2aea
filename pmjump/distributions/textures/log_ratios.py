"""From textures to maps of each pixel's log likelihood ratio."""

from collections.abc import Sequence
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


def require_image(image: NDArray, channels: int, name: str = "The image", ndim: int = 2) -> None:
    """Refuse what a texture of this many channels cannot read. An error calls the image `name`."""
    axes = ["planes", "rows", "columns"][-ndim:] + ([str(channels)] if channels > 1 else [])
    if image.ndim != len(axes) or image.shape[ndim:] not in ((), (channels,)) or min(image.shape[ndim - 2 : ndim]) < 4:
        raise ValueError(
            f"{name} has shape {image.shape}, but the texture needs ({', '.join(axes)}), at least 4 pixels each way. "
            "Choose one plane, and the channels that the texture was fitted to; a command takes --plane and --channel."
        )
    if bad := np.count_nonzero(~np.isfinite(image)):
        raise ValueError(f"{name} has {bad} NaN or infinite pixels. Crop them away, or fill them with the background.")


class _Wrapped(Texture):
    """Another texture, with the same channels, classes and rim."""

    def __init__(self, texture: Texture) -> None:
        self.texture = texture
        self.rim = texture.rim

    @property
    def channels(self) -> int:
        return self.texture.channels

    @property
    def classes(self) -> int:
        return self.texture.classes


class CachedTexture(_Wrapped):
    """A texture that keeps its last results, since every chain asks for them and a network takes a while.

    All of the latest image's are kept, however large: a forked chain that called JAX for them would hang.
    """

    def __init__(self, texture: Texture, ndim: int = 2) -> None:
        super().__init__(texture)
        self.ndim = ndim
        self._known = dict[bytes, dict[str, NDArray]]()

    def log_densities(self, image: NDArray) -> NDArray:
        return self._results(image)["log_densities"]

    def class_evidence(self, image: NDArray) -> NDArray:
        results = self._results(image)
        return results["class_evidence"] if self.classes > 1 else np.zeros_like(results["log_densities"][:1])

    def _results(self, image: NDArray) -> dict[str, NDArray]:
        require_image(image, self.channels, ndim=self.ndim)
        image = image.astype(float)
        key = sha256(str(image.shape).encode() + image.tobytes()).digest()
        if key not in self._known:
            if sum(maps.size for results in self._known.values() for maps in results.values()) > _REMEMBERED_VALUES:
                self._known.clear()
            results = {"log_densities": self.texture.log_densities(image)}
            if self.classes > 1:
                results["class_evidence"] = self.texture.class_evidence(image)
            self._known[key] = results
        return self._known[key]

    def simulate(self, rng: np.random.Generator, inside: NDArray) -> NDArray:
        return self.texture.simulate(rng, inside)


class PlaneByPlane(_Wrapped):
    """A texture of volumes, whose planes are independent given the objects."""

    def log_densities(self, image: NDArray) -> NDArray:
        return np.stack([self.texture.log_densities(plane) for plane in image], axis=1)

    def class_evidence(self, image: NDArray) -> NDArray:
        return np.stack([self.texture.class_evidence(plane) for plane in image], axis=1)

    def simulate(self, rng: np.random.Generator, inside: NDArray) -> NDArray:
        return np.stack([self.texture.simulate(rng, plane) for plane in inside])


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


def smoothed_log_ratios(log_densities: NDArray, smoothing: float) -> NDArray:
    """Each region's smoothed log ratio to the one around it."""
    return ndimage.gaussian_filter(np.diff(log_densities, axis=0), smoothing, axes=range(1, log_densities.ndim))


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
