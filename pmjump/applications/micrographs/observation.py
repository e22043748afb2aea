"""An image as the model takes it: its pixels, how far each is trusted, and scenes to start from."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

import pmjump as pj
from pmjump.applications.micrographs.initialise import basins, nearest_object_radius, outlines_of, seams
from pmjump.distributions.curves import covered_pixels
from pmjump.distributions.textures import smoothed_log_ratios

LARGEST_COUNT = 20_000
TOO_MANY = f"One tile of the image holds more than {LARGEST_COUNT:,} objects. Check the objects' size."
CHAINS = 4
_LEAST_CAPACITY = 128
_SLOTS_PER_OBJECT = 1.5
# How far outside the frame a centre may lie, in radii.
_MARGIN = 0.5
_SIZE_FACTOR_RANGE = (0.25, 8.0)
# The temperature of padding; how many radii into it an object may reach; and the log likelihood lost further out.
_PADDING_TEMPERATURE = 1e9
_FREE_REACH = 1.5
_STRAY_COST = 10.0


@dataclass(frozen=True)
class LikelihoodWeights:
    """How far a texture's log likelihood ratios are trusted.

    Attributes
    ----------
    temperature, offset, smoothing
        The arguments of `GibbsTexture`.
    size_power
        A texture errs alike all over an object, so the temperature follows the nearest object's radius, relative to
        the template's, to this power.
    merge_penalty
        A texture without a rim sees no gap between abutting objects. An outline that covers a seam as long as a
        radius, where a watershed finds one, loses this much log likelihood.
    """

    temperature: float
    offset: float = 0.0
    smoothing: float = 0.0
    size_power: float = 0.0
    merge_penalty: float = 0.0

    def log_ratios(self, texture: pj.Texture, pixels: NDArray) -> NDArray:
        """Each region's log likelihood ratio to the one around it, smoothed and offset."""
        ratios = smoothed_log_ratios(texture.log_densities(pixels), self.smoothing)
        ratios[0] += self.offset
        return ratios


@dataclass(frozen=True, eq=False)
class Observation:
    """What `MicrographModel.observe` makes of an image, for `micrograph_model`.

    Attributes
    ----------
    texture, template
        Those of the trained model.
    data
        The values of the model's `pm.Data`. Its "pixels" are at the trained model's scale, and so are outlines.
    starts
        For each chain, the marks of a scene to start from, for the scene's `pack`.
    log_ratio
        Each pixel's gain in log likelihood from being covered, before the temperature divides it.
    """

    texture: pj.Texture
    template: pj.Template
    data: dict[str, NDArray]
    starts: list[dict[str, NDArray]]
    log_ratio: NDArray

    @property
    def start_count(self) -> int:
        """The most objects in a starting scene."""
        return max(len(start["outline"]) for start in self.starts)

    @property
    def capacity(self) -> int:
        """Enough slots to begin with. It is a power of two, so that few models need compiling."""
        return max(_LEAST_CAPACITY, 1 << int(_SLOTS_PER_OBJECT * self.start_count).bit_length())


def observation_of(
    pixels: NDArray,
    texture: pj.Texture,
    template: pj.Template,
    weights: LikelihoodWeights,
    density: float,
    *,
    chains: int = CHAINS,
    radius: float | None = None,
    outside: NDArray | None = None,
) -> Observation:
    """`density` is the prior's objects a pixel, and `radius` replaces the template's. Pixels `outside` say nothing.

    The temperature and the offset depend on watersheds of this same image, which is empirical Bayes.
    """
    pixels = pixels.astype(float)
    rows, columns = pixels.shape[:2]
    radius = radius or template.radius
    ratios = weights.log_ratios(texture, pixels)
    trust_dips = weights.merge_penalty > 0
    levels = (np.arange(chains) + 0.5) / chains
    labellings = [basins(ratios, radius, level, trust_dips=trust_dips) for level in levels]
    temperature = _temperature(basins(ratios, radius, trust_dips=trust_dips), weights, radius)
    on_seam = np.mean([seams(labels) for labels in labellings], axis=0) if trust_dips else 0.0
    offset = weights.offset - weights.merge_penalty / (2 * radius) * temperature * on_seam
    if outside is not None and outside.any():
        # As at the frame, an object may reach out of the image for nothing, but not wander off.
        radii_outside = ndimage.distance_transform_edt(outside) / radius
        temperature[outside] = _PADDING_TEMPERATURE
        offset[radii_outside > _FREE_REACH] = -_STRAY_COST / (np.pi * radius**2) * _PADDING_TEMPERATURE
        labellings = [np.where(radii_outside > _MARGIN, 0, labels) for labels in labellings]
    data = {
        "pixels": pixels,
        "frame": np.array([rows, columns], dtype=float),
        "temperature": temperature,
        "offset": offset,
        "smoothing": np.array(weights.smoothing, dtype=float),
        "mean_count": np.array(max(1, density * (rows * columns)), dtype=float),
        "radius": np.array(radius, dtype=float),
        "margin": np.array(_MARGIN * radius),
    }
    starts = [_start(labels, pixels, texture, template) for labels in labellings]
    covered, *in_core = ratios
    return Observation(texture, template, data, starts, covered + np.maximum(in_core, 0).sum(axis=0))


def _temperature(labels: NDArray, weights: LikelihoodWeights, radius: float) -> NDArray:
    relative_size = nearest_object_radius(labels, default=radius) / radius
    size_factor = ndimage.gaussian_filter(relative_size**weights.size_power, 1)
    return weights.temperature * np.clip(size_factor, *_SIZE_FACTOR_RANGE)


def _start(labels: NDArray, pixels: NDArray, texture: pj.Texture, template: pj.Template) -> dict[str, NDArray]:
    """Objects start in the class that the pixels under them favour."""
    if len(np.unique(labels)) > LARGEST_COUNT:
        raise pj.SceneFullError(TOO_MANY)
    outlines = outlines_of(labels, template.vertices)
    if texture.classes == 1:
        return {"outline": outlines}
    of_class = texture.class_evidence(pixels).reshape(texture.classes, -1)
    totals = covered_pixels(outlines, labels.shape) @ of_class.T
    return {"outline": outlines, "kind": totals.argmax(axis=1)}
