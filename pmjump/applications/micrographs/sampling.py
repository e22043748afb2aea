"""The paper's model of a micrograph, built once and then run on any number of images."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import NDArray

import pmjump as pj

LARGEST_COUNT = 20_000
_LEAST_CAPACITY = 256


@dataclass(frozen=True)
class Weighting:
    """How far the evidence is trusted: the arguments of `GibbsTexture` of the same names."""

    temperature: float
    offset: float = 0.0
    smoothing: float = 0.0


@dataclass(frozen=True)
class Population:
    """The prior for one image's objects. Centres may lie `margin` pixels outside it."""

    count: float
    radius: float
    radius_spread: float
    margin: float


@dataclass(frozen=True)
class Effort:
    chains: int
    tune: int
    draws: int
    moves: int


@dataclass(frozen=True)
class Draws:
    """Chain after chain, each draw's (objects, vertices, 2) outlines and its statistics."""

    chains: int
    outlines: list[NDArray]
    statistics: list[dict[str, float]]


class SceneSampler:
    def __init__(self, texture: pj.Texture, template: pj.Template) -> None:
        self.texture, self.template, self.capacity = texture, template, 0

    def _build(self, capacity: int, data: dict[str, Any]) -> None:
        if capacity > 2 * LARGEST_COUNT:
            raise pj.SceneFullError(f"The image holds more than {LARGEST_COUNT:,} objects. Cut it into parts.")
        with pm.Model(model=None) as self.model:
            given = {name: pm.Data(name, value) for name, value in data.items()}
            outline = pj.ClosedCurve.dist(
                given["frame"], self.template, **{name: given[name] for name in ("radius", "radius_spread", "margin")}
            )
            # A geometric count lets each image say how crowded it is.
            count = pm.NegativeBinomial.dist(mu=given["count"], alpha=1)
            self.scene = pj.Scene("objects", count=count, marks={"outline": outline}, max_count=capacity)
            weighting = {name: given[name] for name in ("temperature", "offset", "smoothing")}
            image = pj.GibbsTexture("image", self.scene, self.texture, observed=given["pixels"], **weighting)
            self.densities = image.owner.op.law.densities
            self.step = pj.JumpDiffusion([self.scene], initial_point=self._start(np.empty((0, self.template.vertices, 2))))
        self.capacity = capacity

    def _start(self, outlines: NDArray) -> dict[str, NDArray]:
        return {"objects": self.scene.pack(outline=outlines)}

    def run(
        self,
        pixels: NDArray,
        weighting: Weighting,
        population: Population,
        effort: Effort,
        rng: np.random.Generator,
        progress: Callable[[], object] = lambda: None,
    ) -> Draws:
        """Sample from empty scenes, with more slots whenever they run out."""
        numbers = {name: np.float64(value) for name, value in (vars(weighting) | vars(population)).items()}
        data = numbers | {"pixels": pixels.astype(float), "frame": np.array(pixels.shape[:2], dtype=float)}
        capacity = max(_LEAST_CAPACITY, 1 << int(2 * population.count).bit_length(), self.capacity)
        while True:
            if capacity > self.capacity:
                self._build(min(capacity, 1 << LARGEST_COUNT.bit_length()) if not self.capacity else capacity, data)
            pm.set_data(data, model=self.model)
            try:
                return self._sample(effort, rng, progress)
            except pj.SceneFullError:
                capacity = 2 * self.capacity

    def _sample(self, effort: Effort, rng: np.random.Generator, progress: Callable[[], object]) -> Draws:
        draws, start = Draws(effort.chains, [], []), self._start(np.empty((0, self.template.vertices, 2)))
        for seed in rng.spawn(effort.chains):
            chain = self.step.iterate(start, tune=effort.tune, draws=effort.draws, seed=seed, moves=effort.moves)
            for index, (point, statistics) in enumerate(chain):
                if index >= effort.tune:
                    draws.outlines.append(self.scene.unpack(point["objects"]).outline.astype(np.float32))
                    draws.statistics.append(statistics)
                progress()
        return draws
