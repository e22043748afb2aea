"""`NetworkTexture`: a convolutional potential, learned from labelled images."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, special

from pmjump.distributions.textures.classical import Texture
from pmjump.distributions.textures.log_ratios import between_objects, with_gaps

_CROP = 96
_BATCH = 6
_FLOOR = 0.01
_RIM = 0.35
_MOST_EMPHASIS = 6.0
_SEAM_EMPHASIS = 3.0
# The network's outputs: the three regions, and then any classes of object.
_HEADS = (np.s_[..., :3], np.s_[..., 3:])
DEFAULT_STEPS = 2800


def _depths(labels: NDArray, rim: float) -> NDArray:
    """How far each object pixel lies inside its object, and inside its object's core. The frame is no border."""
    depths = np.zeros((2, *labels.shape), np.float32)
    depths[1] = -1
    for label, box in enumerate(ndimage.find_objects(np.maximum(labels, 0)), start=1):
        if box is not None:
            around = tuple(slice(max(0, span.start - 1), span.stop + 1) for span in box)
            inside = labels[around] == label
            perimeter = np.pi / 4 * max(1, np.diff(inside, axis=0).sum() + np.diff(inside, axis=1).sum())
            depth = ndimage.distance_transform_edt(inside)[inside]
            depths[0][around][inside] = depth
            depths[1][around][inside] = depth - rim * 2 * len(depth) / perimeter
    return depths


def _emphasis(labels: NDArray, typical_area: float) -> NDArray:
    """Each pixel's weight in the loss. Small objects and the seams between objects have few pixels, but count."""
    objects = np.maximum(labels, 0)
    of_object = np.clip((typical_area / np.maximum(np.bincount(objects.ravel()), 1)) ** 0.75, 1, _MOST_EMPHASIS)
    of_object[0] = 1
    return np.maximum(ndimage.maximum_filter(of_object[objects], 3), _SEAM_EMPHASIS * between_objects(objects, 5))


class NetworkTraining:
    """Teaches a network to tell the background, the objects' rims and their cores apart, in stages."""

    def __init__(self, channels: int, steps: int, seed: int, classes: int = 1) -> None:
        from pmjump.distributions.textures import unet  # JAX takes a second to import.

        self.rng = np.random.default_rng(seed)
        self.steps = steps
        self.classes = classes if classes > 1 else 0

        def loss(logits: NDArray, targets: NDArray) -> object:
            return sum(unet.cross_entropy(logits[part], targets[part]) for part in _HEADS[: 1 + (classes > 1)])

        self.learner = unet.Learner(unet.initial_weights(self.rng, channels, 3 + self.classes), loss, steps)

    @property
    def done(self) -> int:
        return self.learner.done

    def snapshot(self) -> dict[str, Any]:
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
            layers.append(np.concatenate([_depths(label, _RIM), known, channels], dtype=np.float32))
        # Crops are centred on labelled pixels, and a third of them on objects, which may be rare.
        places = [
            np.concatenate([np.insert(np.argwhere(wanted(label))[::7], 0, i, axis=1) for i, label in enumerate(labels)])
            for wanted in (lambda label: label >= 0, lambda label: label > 0)
        ]
        for _ in range(steps):
            chosen = (places[position % 3 == 0 and len(places[1]) > 0] for position in range(_BATCH))
            crops = [self._crop(layers[index], centre) for index, *centre in (self.rng.choice(p) for p in chosen)]
            self.learner.learn(np.array([crop[0] for crop in crops]), np.array([crop[1] for crop in crops]))
            progress()
        return NetworkTexture(self.learner.weights, _RIM, max(2, round(0.5 * np.sqrt(typical_area / np.pi))))

    def _crop(self, layers: NDArray, centre: Sequence[int]) -> tuple[NDArray, NDArray]:
        """A randomly turned, stretched and relit patch, and its pixels' shares in the regions and the classes."""
        rng = self.rng
        angle = rng.uniform(0, 2 * np.pi)
        zoom = np.exp(rng.normal(0, 0.26))
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        matrix = zoom * turn @ (np.diag([1, rng.choice([-1, 1])]) + rng.normal(0, 0.08, (2, 2)))
        offset = centre - matrix @ rng.uniform(0.2 * _CROP, 0.8 * _CROP, 2)
        depth, core_depth, known, emphasis, *channels = (
            ndimage.affine_transform(layer, matrix, offset, (_CROP, _CROP), order=1, mode="reflect") for layer in layers
        )
        inside = np.clip(2 * depth - 0.5, 0, 1)
        core = np.clip(core_depth, 0, 1)
        core = np.minimum(core, inside)
        kinds = channels[: self.classes]
        image = np.stack(channels[self.classes :], axis=-1)
        image = image + rng.normal(0, 0.5) * (ndimage.gaussian_filter(image, 1.5, axes=(0, 1)) - image)
        image = np.sign(image) * abs(image) ** np.exp(rng.normal(0, 0.3))
        image = image * np.exp(ndimage.zoom(rng.normal(0, 0.15, (4, 4)), _CROP / 4, order=1))[..., None]
        image = (image - 0.3) * np.exp(rng.normal(0, 0.2)) + 0.3 + rng.normal(0, 0.06)
        image = image + 0.05 * rng.random() ** 2 * rng.standard_normal(image.shape, np.float32)
        targets = np.stack([1 - inside, inside - core, core, *kinds], axis=-1) * (emphasis * (known > 0.99))[..., None]
        return _centred(image), targets.astype(np.float32)


def _centred(image: NDArray) -> NDArray:
    return (3 * (image - 0.4)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class NetworkTexture(Texture):
    """A U-Net's log probabilities that a pixel is background, in an object's rim, or in its core.

    The rim is what parts abutting objects. Images should span about 0 to 1, and may have channels on their
    last axis. The network describes no image, so this texture cannot simulate one.
    """

    weights: Mapping[str, NDArray]
    rim: float = _RIM
    # Valleys between cores are sought up to twice this many pixels wide.
    gap_reach: int = 0

    @property
    def channels(self) -> int:
        return len(self.weights["stem"]) // 36

    @property
    def classes(self) -> int:
        return max(1, len(self.weights["head_bias"]) // 4 - 3)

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
            heads = (
                np.ascontiguousarray(np.moveaxis(logits[part], -1, 0)) for part in _HEADS[: 1 + (self.classes > 1)]
            )
            return np.moveaxis(np.concatenate([special.softmax(head, axis=0) for head in heads]), 0, -1)

        return unet.predict(self.weights, _centred(np.atleast_3d(image)), squash)

    def class_evidence(self, image: NDArray) -> NDArray:
        if self.classes == 1:
            return super().class_evidence(image)
        logs = np.log(np.moveaxis(self.probabilities(image)[_HEADS[1]], -1, 0) + _FLOOR, dtype=float)
        return logs - logs.max(axis=0)

    def log_densities(self, image: NDArray) -> NDArray:
        return with_gaps(np.moveaxis(self.probabilities(image)[_HEADS[0]], -1, 0), self.gap_reach)

    def simulate(self, rng: np.random.Generator, inside: NDArray) -> NDArray:
        raise NotImplementedError("A network texture cannot simulate images. Leave the image out of var_names.")
