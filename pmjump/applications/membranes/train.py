"""`train_membranes`: from masks to a model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from pmjump.applications.membranes.model import WIDTH
from pmjump.applications.membranes.skeleton import centre_lines
from pmjump.applications.membranes.trained import MembraneModel
from pmjump.applications.micrographs import intensity
from pmjump.applications.micrographs.field_of_view import FieldOfView
from pmjump.applications.micrographs.trained import training_settings
from pmjump.applications.micrographs.training.network import ResumableTraining
from pmjump.applications.running.progress import Progress, silent
from pmjump.distributions.textures import DEFAULT_STEPS, NetworkTraining
from pmjump.io.checkpoint import checkpoint_for


def train_membranes(
    images: Sequence[ArrayLike],
    masks: Sequence[ArrayLike],
    *,
    steps: int = DEFAULT_STEPS,
    names: Sequence[str] | None = None,
    seed: int = 0,
    checkpoint: str | Path | None = None,
    progress: Progress = silent,
) -> MembraneModel:
    """Learn from masks that are positive on membranes, as lines or bands, and negative where unlabelled.

    The other arguments are those of `train`.
    """
    if not len(images) or len(images) != len(masks):
        raise ValueError("Give a list of images and an equally long list of membrane masks.")
    channels = intensity.channels_of(images[0])
    pixels = []
    bands = []
    for index, (image, mask) in enumerate(zip(images, map(np.asarray, masks), strict=True)):
        name = names[index] if names else f"image {index}"
        whole = intensity.checked(image, channels, name)
        if mask.shape != whole.shape[:2]:
            raise ValueError(f"{name} has shape {whole.shape[:2]}, but its mask {mask.shape}. They must match.")
        view = FieldOfView.of(whole, name=name)
        pixels.append(view.cut_out(whole))
        marked = np.where(view.outside, -1, mask[view.box].astype(float))
        near = ndimage.distance_transform_edt(~centre_lines(marked > 0)) < WIDTH / 2
        bands.append(np.where(marked < 0, -1, near & (marked > 0).any()))
    if not any(band.max() > 0 for band in bands):
        raise ValueError("The masks mark no membrane. They must be positive on membranes.")
    least_contrast = intensity.least_contrast(pixels)
    pixels = [intensity.normalised(x, least_contrast) for x in pixels]
    store = checkpoint_for(checkpoint, steps, seed, *pixels, *bands)
    network = ResumableTraining(NetworkTraining(channels, steps, seed), store, progress).until(steps, pixels, bands)
    return MembraneModel(network, least_contrast, training_settings(len(images), seed, steps))
