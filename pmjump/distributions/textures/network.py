"""`NetworkTexture`: a convolutional potential, learned from labelled images."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage, special

from pmjump.distributions.textures.classical import Texture
from pmjump.distributions.textures.log_ratios import between_objects, with_gaps

if TYPE_CHECKING:
    import jax

# The network's outputs: background, rim and core, and then any classes of object.
_REGIONS = 3
_REGION_OUTPUTS = np.s_[..., :_REGIONS]
_CLASS_OUTPUTS = np.s_[..., _REGIONS:]
# It works on blocks of 2 x 2 pixels, and its first layer sees 3 x 3 of those.
_PIXELS_IN_A_BLOCK = 4
_BLOCKS_IN_A_PATCH = 9

# The rest were chosen by hand. Stored networks depend on these three.
RIM = 0.35
_TYPICAL_BRIGHTNESS = 0.4
_INPUT_GAIN = 3

DEFAULT_STEPS = 2800
_CROP = 96
_BATCH = 6
# Crops are centred on one in this many labelled pixels. One in this many crops is centred on an object.
_PIXELS_PER_CENTRE = 7
_CROPS_PER_OBJECT = 3
_LEAST_CLASS_PROBABILITY = 0.01
# A pixel's weight in the loss is its object's smallness to this power, up to a limit; or that of a seam.
_EMPHASIS_POWER = 0.75
_MOST_EMPHASIS = 6.0
_SEAM_EMPHASIS = 3.0
_SEAM_WIDTH = 5
# In radii of a typical object, and in pixels.
_GAP_REACH = 0.5
_LEAST_GAP_REACH = 2

# Standard deviations of the random changes to a crop.
_LOG_ZOOM_DEVIATION = 0.26
_SHEAR_DEVIATION = 0.08
_BLUR_DEVIATION = 0.5
_LOG_GAMMA_DEVIATION = 0.3
_LOG_SHADING_DEVIATION = 0.15
_LOG_CONTRAST_DEVIATION = 0.2
_BRIGHTNESS_DEVIATION = 0.06
_MOST_NOISE = 0.05
_BLUR_PIXELS = 1.5
_SHADING_CELLS = 4
_CONTRAST_PIVOT = 0.3
# Where in a crop its chosen pixel may lie.
_CENTRE_RANGE = (0.2 * _CROP, 0.8 * _CROP)


def _heads(classes: int) -> list[tuple[EllipsisType, slice]]:
    return [_REGION_OUTPUTS, _CLASS_OUTPUTS] if classes > 1 else [_REGION_OUTPUTS]


def _depths(labels: NDArray) -> NDArray:
    """How far each object pixel lies inside its object, and inside its object's core. The frame is no border."""
    in_object = np.zeros(labels.shape, np.float32)
    in_core = np.full(labels.shape, -1, np.float32)
    for label, box in enumerate(ndimage.find_objects(np.maximum(labels, 0)), start=1):
        if box is not None:
            around = tuple(slice(max(0, span.start - 1), span.stop + 1) for span in box)
            inside = labels[around] == label
            perimeter = np.pi / 4 * max(1, np.diff(inside, axis=0).sum() + np.diff(inside, axis=1).sum())
            depth = ndimage.distance_transform_edt(inside)[inside]
            in_object[around][inside] = depth
            in_core[around][inside] = depth - RIM * 2 * len(depth) / perimeter
    return np.array([in_object, in_core])


def _emphasis(labels: NDArray, typical_area: float) -> NDArray:
    """Each pixel's weight in the loss. Small objects and the seams between objects have few pixels, but count."""
    objects = np.maximum(labels, 0)
    smallness = typical_area / np.maximum(np.bincount(objects.ravel()), 1)
    of_object = np.where(objects > 0, np.clip(smallness**_EMPHASIS_POWER, 1, _MOST_EMPHASIS)[objects], 1)
    of_seam = np.where(between_objects(objects, _SEAM_WIDTH), _SEAM_EMPHASIS, 0)
    return np.maximum(ndimage.maximum_filter(of_object, 3), of_seam)


def _centres(masks: Sequence[NDArray]) -> NDArray:
    """Rows of (image, row, column)."""
    places = (np.argwhere(mask)[::_PIXELS_PER_CENTRE] for mask in masks)
    return np.concatenate([np.insert(rows, 0, index, axis=1) for index, rows in enumerate(places)])


def _relit(image: NDArray, rng: np.random.Generator) -> NDArray:
    """With a random sharpness, gamma, shading, contrast, brightness and noise."""
    image = image + rng.normal(0, _BLUR_DEVIATION) * (ndimage.gaussian_filter(image, _BLUR_PIXELS, axes=(0, 1)) - image)
    image = np.sign(image) * abs(image) ** np.exp(rng.normal(0, _LOG_GAMMA_DEVIATION))
    log_shading = rng.normal(0, _LOG_SHADING_DEVIATION, (_SHADING_CELLS, _SHADING_CELLS))
    image = image * np.exp(ndimage.zoom(log_shading, _CROP / _SHADING_CELLS, order=1))[..., None]
    image = (image - _CONTRAST_PIVOT) * np.exp(rng.normal(0, _LOG_CONTRAST_DEVIATION)) + _CONTRAST_PIVOT
    image = image + rng.normal(0, _BRIGHTNESS_DEVIATION)
    return image + _MOST_NOISE * rng.random() ** 2 * rng.standard_normal(image.shape, np.float32)


class NetworkTraining:
    """Teaches a network to tell the background, the objects' rims and their cores apart, in stages."""

    def __init__(self, channels: int, steps: int, seed: int, classes: int = 1) -> None:
        from pmjump.distributions.textures import unet  # JAX takes a second to import.

        self.rng = np.random.default_rng(seed)
        self.steps = steps
        self.classes = classes if classes > 1 else 0

        def loss(logits: "jax.Array", targets: "jax.Array") -> "jax.Array | int":
            return sum(unet.cross_entropy(logits[head], targets[head]) for head in _heads(classes))

        self.learner = unet.Learner(unet.initial_weights(self.rng, channels, _REGIONS + self.classes), loss, steps)

    @property
    def done(self) -> int:
        return self.learner.done

    def snapshot(self) -> dict[str, ArrayLike]:
        return self.learner.snapshot() | {"rng": json.dumps(self.rng.bit_generator.state)}

    def restore(self, arrays: Mapping[str, NDArray]) -> None:
        self.learner.restore(arrays)
        self.rng.bit_generator.state = json.loads(arrays["rng"].item())

    def advance(
        self,
        images: Sequence[NDArray],
        labels: Sequence[NDArray],
        steps: int,
        progress: Callable[[], object],
        classes: Sequence[NDArray] | None = None,
    ) -> "NetworkTexture":
        """`classes` number each object's pixels from 1."""
        layers = []
        areas = np.concatenate([np.bincount(label[label > 0]) for label in labels])
        typical_area = float(np.median(areas[areas > 0])) if areas.any() else 1.0
        for image, label, kinds in zip(images, labels, classes or labels, strict=True):
            known = [label >= 0, _emphasis(label, typical_area), *(kinds == 1 + kind for kind in range(self.classes))]
            channels = np.moveaxis(np.atleast_3d(image), -1, 0)
            layers.append(np.concatenate([_depths(label), known, channels], dtype=np.float32))
        labelled = _centres([label >= 0 for label in labels])
        # Objects may be rare.
        on_objects = _centres([label > 0 for label in labels]) if areas.any() else labelled
        for _ in range(steps):
            pools = (labelled if position % _CROPS_PER_OBJECT else on_objects for position in range(_BATCH))
            crops = [self._crop(layers[index], centre) for index, *centre in map(self.rng.choice, pools)]
            self.learner.learn(*map(np.array, zip(*crops, strict=True)))
            progress()
        gap_reach = max(_LEAST_GAP_REACH, round(_GAP_REACH * np.sqrt(typical_area / np.pi)))
        return NetworkTexture(self.learner.weights, RIM, gap_reach)

    def _crop(self, layers: NDArray, centre: Sequence[int]) -> tuple[NDArray, NDArray]:
        """A randomly turned, stretched and relit patch, and its pixels' shares in the regions and the classes."""
        rng = self.rng
        angle = rng.uniform(0, 2 * np.pi)
        zoom = np.exp(rng.normal(0, _LOG_ZOOM_DEVIATION))
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        matrix = zoom * turn @ (np.diag([1, rng.choice([-1, 1])]) + rng.normal(0, _SHEAR_DEVIATION, (2, 2)))
        offset = centre - matrix @ rng.uniform(*_CENTRE_RANGE, 2)
        depth, core_depth, known, emphasis, *channels = (
            ndimage.affine_transform(layer, matrix, offset, (_CROP, _CROP), order=1, mode="reflect") for layer in layers
        )
        inside = np.clip(2 * depth - 0.5, 0, 1)
        core = np.clip(core_depth, 0, 1)
        core = np.minimum(core, inside)
        kinds = channels[: self.classes]
        image = _relit(np.stack(channels[self.classes :], axis=-1), rng)
        weight = np.where(np.isclose(known, 1, atol=0.01), emphasis, 0)
        targets = np.stack([1 - inside, inside - core, core, *kinds], axis=-1) * weight[..., None]
        return _centred(image), targets.astype(np.float32)


def _centred(image: NDArray) -> NDArray:
    return (_INPUT_GAIN * (image - _TYPICAL_BRIGHTNESS)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class NetworkTexture(Texture):
    """A U-Net's log probabilities that a pixel is background, in an object's rim, or in its core.

    The rim is what parts abutting objects. Images should span about 0 to 1, and may have channels on their
    last axis. The network describes no image, so this texture cannot simulate one.
    """

    weights: Mapping[str, NDArray]
    rim: float = RIM
    # Gaps between cores are sought up to twice this many pixels wide.
    gap_reach: int = 0

    @property
    def channels(self) -> int:
        return len(self.weights["stem"]) // (_PIXELS_IN_A_BLOCK * _BLOCKS_IN_A_PATCH)

    @property
    def classes(self) -> int:
        return max(1, len(self.weights["head_bias"]) // _PIXELS_IN_A_BLOCK - _REGIONS)

    @classmethod
    def fit(
        cls, images: Sequence[NDArray], labels: Sequence[NDArray], *, steps: int = DEFAULT_STEPS, seed: int = 0
    ) -> "NetworkTexture":
        """Train on instance labels, in which 0 is background and negative pixels are unlabelled."""
        training = NetworkTraining(np.atleast_3d(images[0]).shape[-1], steps, seed)
        return training.advance(images, [np.asarray(one, dtype=int) for one in labels], steps, lambda: None)

    def probabilities(self, image: NDArray) -> NDArray:
        """(rows, columns, outputs): of background, rim and core, and then of each class if there are several."""
        from pmjump.distributions.textures import unet

        def squash(logits: NDArray) -> NDArray:
            # Channels first, since NumPy is slow along a short last axis.
            heads = (np.ascontiguousarray(np.moveaxis(logits[part], -1, 0)) for part in _heads(self.classes))
            return np.moveaxis(np.concatenate([special.softmax(head, axis=0) for head in heads]), 0, -1)

        return unet.predict(self.weights, _centred(np.atleast_3d(image)), squash)

    def class_evidence(self, image: NDArray) -> NDArray:
        if self.classes == 1:
            return super().class_evidence(image)
        logs = np.log(
            np.moveaxis(self.probabilities(image)[_CLASS_OUTPUTS], -1, 0) + _LEAST_CLASS_PROBABILITY, dtype=float
        )
        return logs - logs.max(axis=0)

    def log_densities(self, image: NDArray) -> NDArray:
        return with_gaps(np.moveaxis(self.probabilities(image)[_REGION_OUTPUTS], -1, 0), self.gap_reach)

    def simulate(self, rng: np.random.Generator, inside: NDArray) -> NDArray:
        raise NotImplementedError("A network texture cannot simulate images. Leave the image out of var_names.")
