"""`segment`: from an image to its objects, with error bars."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray
from skimage.transform import resize

import pmjump as pj
from pmjump.applications.micrographs.intensity import (
    channels_of,
    checked,
    checked_map,
    normalised,
    tempered_map,
    zoomed,
)
from pmjump.applications.micrographs.measurements import class_table, measure_draws, object_table
from pmjump.applications.micrographs.model import MicrographModel
from pmjump.applications.micrographs.posterior import posterior_tree
from pmjump.applications.micrographs.sampling import LEAST_AREA, Effort
from pmjump.applications.micrographs.unlabelled import infer_model
from pmjump.applications.progress import Progress, silent
from pmjump.ops.polygons import shifted


@dataclass(frozen=True)
class Segmentation:
    """What `segment` finds.

    Attributes
    ----------
    labels
        The consensus labelling: 0 is background, and objects count from 1.
    objects
        A row for each label: its probability and place, and measurements with 90% intervals.
    low, high
        A 90% interval for the number of objects.
    pixel_probability
        For each pixel, the share of draws in which an object covers it.
    restored
        The image with each object and the background replaced by its mean, averaged over the posterior.
    explanations
        For each doubtful cluster of objects, its competing explanations and their odds.
    posterior
        The draws, for ArviZ.
    """

    labels: NDArray
    objects: pd.DataFrame
    low: int
    high: int
    pixel_probability: NDArray
    restored: NDArray
    explanations: pd.DataFrame
    posterior: xr.DataTree

    @property
    def count(self) -> int:
        return len(self.objects)

    @property
    def headline(self) -> str:
        return f"{self.count} objects (90% interval {self.low} to {self.high})"


def segment(
    image: ArrayLike,
    model: MicrographModel | None = None,
    *,
    probability: ArrayLike | None = None,
    diameter: float | None = None,
    pixel_size: float | None = None,
    draws: int = Effort.draws,
    seed: Any = 0,
    progress: Progress = silent,
) -> Segmentation:
    """Count, outline and measure the objects in an image.

    Parameters
    ----------
    image
        (rows, columns) or (rows, columns, channels), in any units of brightness.
    model
        From `train`. Without one, the textures and the objects' size are inferred from this image.
    probability
        Another tool's map, from 0 to 1, for a model with the texture "given".
    diameter
        A typical object's diameter in pixels. With a model, the image is rescaled to match it.
    pixel_size
        In micrometres. It sets the units, and rescales the image if the model knows its own.
    draws
        Draws in each of the four chains.
    progress
        Called with the stage of the work and the share of it that is done.
    """
    for name, value in (("diameter", diameter), ("pixel_size", pixel_size), ("draws", draws)):
        if value is not None and not 0 < value < np.inf:
            raise ValueError(f"{name} must be a positive number, not {value}.")
    rng, takes_any = np.random.default_rng(seed), model is None or model.kind == "given"
    pixels = checked(image, channels_of(image) if model is None or takes_any else model.texture.channels, "The image")
    if (probability is not None) != (model is not None and model.kind == "given"):
        raise ValueError("A probability map is needed with a model whose texture is 'given', and with no other.")
    if model is None:
        model, observed = infer_model(pixels, diameter)
    else:
        observed = _observed(pixels, probability, model, diameter, pixel_size)

    effort = Effort(tune=max(Effort.tune, draws // 2), draws=draws)
    sampled = model.sampler.run(observed, model.weighting, model.density, effort, rng, progress)
    scale = np.divide(pixels.shape[:2], observed.shape[:2])
    outlines = [(shifted(one, model.calibration.boundary_shift) + 0.5) * scale - 0.5 for one in sampled.outlines]
    found = pj.consensus(outlines, pixels.shape[:2], least_area=LEAST_AREA)
    evidence = resize(sampled.evidence, found.shape, order=1)
    verdict = model.calibration.judge(found, evidence, model.template.radius * scale.mean())
    measured = measure_draws(found, pixels, model.calibration.boundary_error * scale.mean(), pixel_size, rng)
    objects = object_table(found, verdict, measured, pixel_size)
    if model.texture.classes > 1:
        kinds = np.concatenate(sampled.kinds)[found.position]
        objects, measured["class"] = objects.join(class_table(found, verdict, kinds, model.texture.classes)), 1 + kinds
    return Segmentation(
        verdict.labels,
        objects,
        *model.calibration.count_interval(found, verdict),
        found.pixel_probability,
        found.restore(pixels),
        found.explanations(verdict.listed),
        posterior_tree(sampled, found, verdict, measured, "um" if pixel_size else "pixel"),
    )


def _observed(
    pixels: NDArray, probability: Any, model: MicrographModel, diameter: float | None, pixel_size: float | None
) -> NDArray:
    """What the model's texture sees, at the model's scale."""
    zoom = model.zoom * (pixel_size / model.pixel_size if pixel_size and model.pixel_size else 1.0)
    zoom = 2 * model.template.radius / diameter if diameter else zoom
    if probability is None:
        return zoomed(normalised(pixels, model.least_contrast), zoom)
    given = checked_map(probability, pixels.shape, "The probability map")
    return zoomed(tempered_map(given, model.most_confidence), zoom)
