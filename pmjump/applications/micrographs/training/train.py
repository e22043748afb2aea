"""`train`: from labelled images to a model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

import pmjump as pj
from pmjump.applications.micrographs.field_of_view import edge_of
from pmjump.applications.micrographs.intensity import channels_of
from pmjump.applications.micrographs.sampling import SceneSampler
from pmjump.applications.micrographs.trained import TEXTURES, MicrographModel, TextureKind, training_settings
from pmjump.applications.micrographs.training.data import LabelledImage, TrainingSet
from pmjump.applications.micrographs.training.network import ResumableTraining
from pmjump.applications.micrographs.training.temperature import WeightSearch
from pmjump.applications.running.progress import Progress, silent
from pmjump.distributions.curves import trace_labels
from pmjump.distributions.textures import DEFAULT_STEPS, NetworkTraining
from pmjump.io.checkpoint import checkpoint_for

# These were chosen by hand.
_HELD_BACK = 0.3
_LEAST_TILES = 4
# The share of its steps that the network takes before it sees the held-back tiles.
_STEPS_WITHOUT = 0.6
# The search for the temperature stops taking tiles at either of these, which bounds its time.
_MOST_PIXELS = 2_000_000
_MOST_OBJECTS = 500
_MAP_FLOOR = 0.05
# Long outlines get more vertices, about one in this many pixels.
_PIXELS_PER_VERTEX = 5.0
_LONG_QUANTILE = 0.9
_VERTICES = (32, 128)
_VERTICES_STEP = 16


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
        Each (rows, columns), or for a network also (rows, columns, channels). Padding and NaN are left out.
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
    tiles = data.tiles(least=_LEAST_TILES)
    # Tiles with objects come first, since only those say what the temperature should be.
    tiles = sorted((tiles[index] for index in rng.permutation(len(tiles))), key=lambda tile: tile.count == 0)
    # The temperature and the error bars are fitted with `pilot`, which has not seen the held-back tiles.
    pilot: pj.Texture
    fitted: pj.Texture
    if texture == "network":
        held_back = _within_budget(tiles[: max(1, round(_HELD_BACK * len(tiles)))])
        inputs = (array for image in data.images for array in (image.pixels, image.labels, image.classes))
        store = checkpoint_for(checkpoint, steps, seed, *inputs)
        training = ResumableTraining(
            NetworkTraining(channels_of(images[0]), steps, seed, data.classes), store, progress
        )
        pilot = training.until(round(_STEPS_WITHOUT * steps), *_columns(tiles[len(held_back) :] or tiles))
        fitted = training.until(steps, *_columns(data.images))
    else:
        # These textures have too few parameters to remember an image, so nothing need be held back.
        held_back = _within_budget(tiles)
        fitted = _classical_texture(texture, data)
        pilot = fitted
    weights, calibration = WeightSearch(SceneSampler(pilot, template), held_back, data.density, rng, progress).fit()
    if others := _within_budget(tiles[len(held_back) :]):
        # Where an edge is drawn differs from image to image, so the few held back would be a poor guide.
        search = WeightSearch(SceneSampler(fitted, template), others, data.density, rng, progress)
        shifts = [calibration.boundary_shift, search.boundary_shift(weights)]
        shift = np.average(shifts, weights=[len(held_back), len(others)])
        calibration = replace(calibration, boundary_shift=float(shift))
    return MicrographModel(
        fitted,
        template,
        weights,
        data.density,
        calibration,
        least_contrast=data.least_contrast,
        most_confidence=data.most_confidence,
        zoom=data.zoom,
        pixel_size=data.pixel_size,
        settings=training_settings(len(images), seed, steps if texture == "network" else None),
    )


def _classical_texture(kind: TextureKind, data: TrainingSet) -> pj.Texture:
    pixels, labels, _ = _columns(data.images)
    match kind:
        case "independent":
            return pj.IndependentTexture.fit(pixels, labels)
        case "pseudolikelihood":
            return pj.PseudolikelihoodTexture.fit(pixels, labels)
        case "gaussian":
            return pj.GaussianTexture.fit(pixels, labels)
    return pj.GivenTexture(_MAP_FLOOR)


def _require_arguments(
    images: Sequence[ArrayLike],
    labels: Sequence[ArrayLike],
    texture: str,
    probabilities: Sequence[ArrayLike] | None,
    steps: int,
) -> None:
    if texture not in TEXTURES:
        raise ValueError(f"texture must be one of {list(TEXTURES)}, not {texture!r}.")
    if not len(images) or np.ndim(images[0]) < 2 or len(labels) != len(images):
        raise ValueError("Give a list of images and an equally long list of label images, even for one image.")
    if (probabilities is not None) != (texture == "given") or (
        probabilities is not None and len(probabilities) != len(images)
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
    longest = np.quantile(
        [np.linalg.norm(np.diff(outline, axis=0), axis=1).sum() for outline in outlines], _LONG_QUANTILE
    )
    vertices = int(np.clip(_VERTICES_STEP * round(longest / _PIXELS_PER_VERTEX / _VERTICES_STEP), *_VERTICES))
    return pj.Template.from_outlines(outlines, vertices=vertices, mirror=True)


def _columns(tiles: Sequence[LabelledImage]) -> tuple[list[NDArray], list[NDArray], list[NDArray]]:
    return [tile.pixels for tile in tiles], [tile.labels for tile in tiles], [tile.classes for tile in tiles]


def _within_budget(tiles: list[LabelledImage]) -> list[LabelledImage]:
    spent = np.cumsum([max(tile.labels.size / _MOST_PIXELS, tile.count / _MOST_OBJECTS) for tile in tiles])
    return tiles[: 1 + int(np.searchsorted(spent, 1.0))]
