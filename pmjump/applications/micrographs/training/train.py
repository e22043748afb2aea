"""`train`: from labelled images to a model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import pmjump as pj
from pmjump.applications.micrographs.field_of_view import edge_of
from pmjump.applications.micrographs.intensity import channels_of
from pmjump.applications.micrographs.sampling import SceneSampler
from pmjump.applications.micrographs.trained import TEXTURES, MicrographModel, TextureKind, training_settings
from pmjump.applications.micrographs.training.data import LabelledImage, TrainingSet
from pmjump.applications.micrographs.training.network import ResumableTraining
from pmjump.applications.micrographs.training.temperature import WeightSearch
from pmjump.applications.running.progress import Progress, silent
from pmjump.distributions.curves.template import trace_labels
from pmjump.distributions.textures.network import DEFAULT_STEPS, NetworkTraining
from pmjump.io.checkpoint import checkpoint_for

_HELD_BACK = 0.3
# The share of its steps that the network takes before it sees the held-back tiles.
_STEPS_WITHOUT = 0.6
# WeightSearch stops taking tiles at either of these, which bounds its time.
_MOST_PIXELS = 2_000_000
_MOST_OBJECTS = 500
_MAP_FLOOR = 0.05
# Long outlines get more vertices, about one in this many pixels.
_ARC_LENGTH = 5.0


def train(
    images: Sequence[ArrayLike],
    labels: Sequence[ArrayLike],
    *,
    texture: TextureKind = "network",
    probabilities: Sequence[ArrayLike] | None = None,
    classes: Sequence[ArrayLike] | None = None,
    pixel_size: float | Sequence[float | None] | None = None,
    steps: int = DEFAULT_STEPS,
    names: Sequence[str] | None = None,
    seed: int = 0,
    checkpoint: str | Path | None = None,
    progress: Progress = silent,
) -> MicrographModel:
    """Fit the textures, the priors on shape and count, the temperature and the error bars.

    Parameters
    ----------
    images
        Each (rows, columns), or for a network also (rows, columns, channels).
    labels
        For each image: 0 on background, a number of its own on each object, and -1 where it is not labelled.
    texture
        "network", "independent", "pseudolikelihood", "gaussian", or "given" with `probabilities`.
    probabilities
        For each image, another tool's map from 0 to 1.
    classes
        For each image, the class of each object's pixels, from 1, if a network is to tell classes apart.
    pixel_size
        In micrometres, for all images or for each. They are rescaled to the median.
    steps
        Gradient steps of the network.
    names
        What messages call the images.
    checkpoint
        A folder that keeps the network as it learns, from which the same call goes on.
    progress
        Called with the stage of the work and the share of it that is done.
    """
    _require_arguments(images, labels, texture, probabilities, steps)
    if classes is not None and (texture != "network" or len(classes) != len(images)):
        raise ValueError("Classes need the texture 'network', and an image of classes for each image.")
    sizes = np.broadcast_to(np.array(pixel_size, dtype=object), len(images)).tolist()
    if not all(size is None or 0 < size < np.inf for size in sizes):
        raise ValueError(f"pixel_size must be a positive number, not {pixel_size}.")
    names = names or [f"image {index}" for index in range(len(images))]
    data = TrainingSet.prepare(images, labels, probabilities, None if classes is None else list(classes), sizes, names)
    rng = np.random.default_rng(seed)
    template = _template(data)
    tiles = data.tiles(least=4)
    # Tiles with objects come first, since only those can be weighed.
    tiles = sorted((tiles[index] for index in rng.permutation(len(tiles))), key=lambda tile: tile.count == 0)
    if texture == "network":
        held_back = _within_budget(tiles[: max(1, round(_HELD_BACK * len(tiles)))])
        inputs = (array for image in data.images for array in vars(image).values())
        training = NetworkTraining(channels_of(images[0]), steps, seed, data.classes)
        resumable = ResumableTraining(training, checkpoint_for(checkpoint, steps, seed, *inputs), progress)
        weighed: pj.Texture = resumable.until(
            round(_STEPS_WITHOUT * steps), *_columns(tiles[len(held_back) :] or tiles)
        )
        fitted: pj.Texture = resumable.until(steps, *_columns(data.images))
    else:
        # These textures have too few parameters to remember an image, so nothing need be held back.
        held_back = _within_budget(tiles)
        fitted = (
            pj.GivenTexture(_MAP_FLOOR) if texture == "given" else TEXTURES[texture].fit(*_columns(data.images)[:2])
        )
        weighed = fitted
    weighting, calibration = WeightSearch(SceneSampler(weighed, template), held_back, data.density, rng, progress).fit()
    if others := _within_budget(tiles[len(held_back) :]):
        # Where an edge is drawn differs from image to image, so the few held back would be a poor guide.
        shift = WeightSearch(SceneSampler(fitted, template), others, data.density, rng, progress).boundary_shift(
            weighting
        )
        shift = np.average([calibration.boundary_shift, shift], weights=[len(held_back), len(others)])
        calibration = replace(calibration, boundary_shift=float(shift))
    settings = training_settings(len(images), seed, steps if texture == "network" else None)
    return MicrographModel(fitted, template, weighting, data.density, calibration, settings=settings, **data.scaling)


def _require_arguments(images: Any, labels: Any, texture: str, probabilities: Any, steps: int) -> None:
    if texture not in TEXTURES:
        raise ValueError(f"texture must be one of {list(TEXTURES)}, not {texture!r}.")
    if not len(images) or np.ndim(images[0]) < 2 or len(labels) != len(images):
        raise ValueError("Give a list of images and an equally long list of label images, even for one image.")
    if (probabilities is not None) != (texture == "given") or (
        texture == "given" and len(probabilities) != len(images)
    ):
        raise ValueError("The texture 'given' needs a probability map for each image, and no other texture takes any.")
    if texture not in ("network", "given") and channels_of(images[0]) > 1:
        raise ValueError(f"The texture {texture!r} takes one channel. Choose a channel, or the texture 'network'.")
    if steps < 2:
        raise ValueError(f"steps must be at least 2, not {steps}.")


def _template(data: TrainingSet) -> pj.Template:
    outlines = []
    for image in data.images:
        is_whole = (image.labels > 0) & ~np.isin(image.labels, image.labels[edge_of(image.outside)])
        outlines += trace_labels(np.where(is_whole, image.labels, 0))
    if len(outlines) < 2:
        raise ValueError(
            "Fewer than 2 labelled objects are clear of the frame, so shapes cannot be learned. Label more."
        )
    longest = np.quantile([np.linalg.norm(np.diff(outline, axis=0), axis=1).sum() for outline in outlines], 0.9)
    vertices = int(np.clip(16 * round(longest / _ARC_LENGTH / 16), 32, 128))
    return pj.Template.from_outlines(outlines, vertices=vertices, mirror=True)


def _columns(tiles: Sequence[LabelledImage]) -> tuple[list[Any], list[Any], list[Any]]:
    return [tile.pixels for tile in tiles], [tile.labels for tile in tiles], [tile.classes for tile in tiles]


def _within_budget(tiles: list[LabelledImage]) -> list[LabelledImage]:
    spent = np.cumsum([max(tile.labels.size / _MOST_PIXELS, tile.count / _MOST_OBJECTS) for tile in tiles])
    return tiles[: 1 + int(np.searchsorted(spent, 1.0))]
