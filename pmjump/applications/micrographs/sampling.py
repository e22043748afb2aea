"""The paper's model of a micrograph, built once and then run on any number of images."""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from filelock import FileLock
from numpy.typing import NDArray
from scipy import ndimage

import pmjump as pj
from pmjump.applications.micrographs.initialise import basins, local_radius, outlines_of, seams
from pmjump.applications.running.progress import Progress, silent
from pmjump.distributions.curves.kernels.regions import covered_pixels
from pmjump.distributions.textures.log_ratios import Remembered, log_ratios
from pmjump.steppers.backends import Backend, compile_kwargs, one_thread

LARGEST_COUNT = 20_000
# Outlines that cover fewer pixels of the image are not counted.
LEAST_AREA = 6
_TOO_MANY = f"One tile of the image holds more than {LARGEST_COUNT:,} objects. Check the objects' size."
_LEAST_CAPACITY = 128
# How far outside the frame a centre may lie, in radii.
_MARGIN = 0.5
_TEMPERATURE_RANGE = (0.25, 8.0)
# The temperature of padding; how many radii into it an object may reach; and the nats that one pays further out.
_IGNORED = 1e9
_FREE_REACH = 1.5
_STRAY_COST = 10.0


@dataclass(frozen=True)
class LikelihoodWeights:
    """How far the evidence is trusted: the arguments of `GibbsTexture` of the same names.

    A texture errs alike all over an object, so the temperature follows the nearest object's radius, relative
    to the template's, to the power `size_power`. A texture without a rim sees no gap between abutting objects,
    so covering one as long as a radius, where a watershed of the evidence finds it, costs `merge_penalty` nats.
    """

    temperature: float
    offset: float = 0.0
    smoothing: float = 0.0
    size_power: float = 0.0
    merge_penalty: float = 0.0


@dataclass(frozen=True)
class ChainLengths:
    chains: int = 4
    tune: int = 20
    draws: int = 30
    moves_per_object: int = 10


@dataclass(frozen=True)
class Draws:
    """Chain after chain, each draw's (objects, vertices, 2) outlines, their classes from 0, and its statistics.

    `evidence` is each pixel's gain in log likelihood from being covered, before the temperature divides it.
    """

    chains: int
    outlines: list[NDArray]
    kinds: list[NDArray]
    statistics: list[dict[str, float]]
    evidence: NDArray


class SceneSampler:
    model: Any
    scene: Any
    step: Any

    def __init__(self, texture: pj.Texture, template: pj.Template, backend: Backend = "numba") -> None:
        self.texture = texture
        self.template = template
        self.backend = backend
        self.capacity = 0
        self.densities = Remembered(texture)
        self.built = dict[int, Any]()

    def _use(self, capacity: int, data: dict[str, Any]) -> None:
        """Each capacity keeps its own model, so that an image's draws do not depend on the images before it."""
        if capacity not in self.built:
            # Workers take turns, so that one compiles and the others read its work.
            with FileLock(Path(pytensor.config.base_compiledir) / "pmjump.lock"):
                self._build(capacity, data)
            self.built[capacity] = self.model, self.scene, self.step
        (self.model, self.scene, self.step) = self.built[capacity]
        self.capacity = capacity

    def _build(self, capacity: int, data: dict[str, Any]) -> None:
        with pm.Model(model=None) as self.model:
            given = {name: pm.Data(name, value) for name, value in data.items()}
            outline = pj.ClosedCurve.dist(given["frame"], self.template, radius=given["radius"], margin=given["margin"])
            # A geometric count lets each image say how crowded it is.
            count = pm.NegativeBinomial.dist(mu=given["count"], alpha=1)
            kinds = {"kind": pm.DiscreteUniform.dist(0, self.texture.classes - 1)} if self.texture.classes > 1 else {}
            self.scene = pj.Scene("objects", count=count, marks={"outline": outline, **kinds}, max_count=capacity)
            weighting = {name: given[name] for name in ("temperature", "offset", "smoothing")}
            pj.GibbsTexture("image", self.scene, self.densities, observed=given["pixels"], **weighting)
            empty = {"objects": self._packed(np.empty((0, self.template.vertices, 2)))}
            self.step = pj.JumpDiffusion([self.scene], initial_point=empty, compile_kwargs=compile_kwargs(self.backend))

    def _packed(self, outlines: NDArray) -> NDArray:
        """Objects start in the class that the evidence under them favours."""
        if self.texture.classes == 1:
            return self.scene.pack(outline=outlines)
        evidence = self.densities.class_evidence(self.model["pixels"].get_value())
        totals = covered_pixels(outlines, evidence.shape[1:]) @ evidence.reshape(len(evidence), -1).T
        return self.scene.pack(outline=outlines, kind=totals.argmax(axis=1))

    def ratios(self, pixels: NDArray, weighting: LikelihoodWeights) -> NDArray:
        """Each region's log ratio to the one around it, smoothed and offset."""
        ratios = log_ratios(self.densities.log_densities(pixels), weighting.smoothing)
        ratios[0] += weighting.offset
        return ratios

    def run(
        self,
        pixels: NDArray,
        weighting: LikelihoodWeights,
        density: float,
        lengths: ChainLengths,
        rng: np.random.Generator,
        progress: Progress = silent,
        radius: float | None = None,
        outside: NDArray | None = None,
    ) -> Draws:
        """Sample an image with a prior of `density` objects a pixel, with more slots whenever they run out.

        `radius` takes the place of the template's. Pixels that are `outside` count for nothing.
        """
        pixels = pixels.astype(float)
        radius = radius or self.template.radius
        trust_dips = weighting.merge_penalty > 0
        ratios = self.ratios(pixels, weighting)
        levels = (np.arange(lengths.chains) + 0.5) / lengths.chains
        labels = [basins(ratios, radius, level, trust_dips=trust_dips) for level in levels]
        has_padding = outside is not None and outside.any()
        beyond = ndimage.distance_transform_edt(outside) / radius if has_padding else np.zeros(pixels.shape[:2])
        starts = [outlines_of(_countable(np.where(beyond > _MARGIN, 0, one)), self.template.vertices) for one in labels]
        area = pixels.shape[0] * pixels.shape[1]
        found = max(map(len, starts))
        numbers = {"smoothing": weighting.smoothing}
        numbers |= {"count": max(1, density * area), "radius": radius, "margin": _MARGIN * radius}
        data: dict[str, Any] = {name: np.float64(value) for name, value in numbers.items()}
        data |= {"pixels": pixels, "frame": np.array(pixels.shape[:2], dtype=float)}
        sizes = (local_radius(basins(ratios, radius, trust_dips=trust_dips), radius) / radius) ** weighting.size_power
        data["temperature"] = weighting.temperature * np.clip(ndimage.gaussian_filter(sizes, 1), *_TEMPERATURE_RANGE)
        gaps = np.mean([seams(one) for one in labels], axis=0) if weighting.merge_penalty else 0.0
        data["offset"] = weighting.offset - weighting.merge_penalty / (2 * radius) * data["temperature"] * gaps
        if has_padding:
            # As at the frame, an object may reach out of the image for nothing, but not wander off.
            data["temperature"][outside] = _IGNORED
            cost = _STRAY_COST / (np.pi * radius**2) * _IGNORED
            data["offset"] = np.where(beyond > _FREE_REACH, -cost, data["offset"])
        capacity = max(_LEAST_CAPACITY, 1 << int(1.5 * found).bit_length())
        while capacity <= 2 * LARGEST_COUNT:
            self._use(capacity, data)
            pm.set_data(data, model=self.model)
            draws = Draws(lengths.chains, [], [], [], ratios[0] + np.maximum(ratios[1:], 0).sum(axis=0))
            try:
                with one_thread():
                    return self._sample(draws, starts, lengths, lengths.moves_per_object * (found + 20), rng, progress)
            except pj.SceneFullError:
                capacity = 2 * self.capacity
        raise pj.SceneFullError(_TOO_MANY)

    def _sample(
        self,
        draws: Draws,
        starts: list[NDArray],
        lengths: ChainLengths,
        moves: int,
        rng: np.random.Generator,
        progress: Progress,
    ) -> Draws:
        points = [{"objects": self._packed(start)} for start in starts]
        rows = []
        options: Any = {
            "tune": lengths.tune,
            "draws": lengths.draws,
            "seeds": rng.spawn(lengths.chains),
            "moves": moves,
        }
        for index, row in enumerate(self.step.iterate_together(points, **options)):
            if index >= lengths.tune:
                rows.append([(self.scene.unpack(point["objects"]), statistics) for point, statistics in row])
            progress("sampling", (index + 1) / (lengths.tune + lengths.draws))
        for marks, statistics in chain.from_iterable(zip(*rows, strict=True)):
            draws.outlines.append(marks.outline.astype(np.float32))
            draws.kinds.append(marks.get("kind", np.zeros(len(marks.outline), dtype=int)))
            draws.statistics.append(statistics)
        return draws


def _countable(labels: NDArray) -> NDArray:
    if len(np.unique(labels)) > LARGEST_COUNT:
        raise pj.SceneFullError(_TOO_MANY)
    return labels
