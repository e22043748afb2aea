"""Running the chains of a micrograph's model, which is compiled once for any number of images."""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor
from filelock import FileLock
from numpy.typing import NDArray

import pmjump as pj
from pmjump.applications.micrographs.model import micrograph_model
from pmjump.applications.micrographs.observation import LARGEST_COUNT, TOO_MANY, Observation
from pmjump.applications.running.progress import Progress, silent
from pmjump.distributions.textures import CachedTexture
from pmjump.steppers import Backend, compile_kwargs, one_thread

type Seed = int | np.integer | np.random.SeedSequence | np.random.Generator | None

_MOVES_PER_OBJECT = 10
# Moves are made for this many more objects than a chain starts with.
_SPARE_OBJECTS = 20


@dataclass(frozen=True)
class ChainLengths:
    tune: int = 20
    draws: int = 30


@dataclass(frozen=True)
class Draws:
    """Chain after chain, each draw's (objects, vertices, 2) outlines, their classes from 0, and its statistics."""

    outlines: list[NDArray]
    kinds: list[NDArray]
    statistics: list[dict[str, float]]


class SceneSampler:
    """Samples observations that were made with its `texture` and `template`."""

    def __init__(self, texture: pj.Texture, template: pj.Template, backend: Backend = "numba") -> None:
        self.texture = CachedTexture(texture)
        self.template = template
        self.backend = backend
        # Each capacity keeps its own model, so that an image's draws do not depend on the images before it.
        self._compiled = dict[int, tuple[pm.Model, pj.JumpDiffusion]]()

    def run(
        self, observation: Observation, lengths: ChainLengths, rng: np.random.Generator, progress: Progress = silent
    ) -> Draws:
        """A chain from each of the observation's starts, with more slots whenever they run out."""
        capacity = observation.capacity
        while capacity <= 2 * LARGEST_COUNT:
            if capacity not in self._compiled:
                self._compiled[capacity] = self._compile(observation, capacity)
            model, step = self._compiled[capacity]
            pm.set_data(observation.data, model=model)
            try:
                with one_thread():
                    return _sample(model, step, observation, lengths, rng, progress)
            except pj.SceneFullError:
                capacity *= 2
        raise pj.SceneFullError(TOO_MANY)

    def _compile(self, observation: Observation, capacity: int) -> tuple[pm.Model, pj.JumpDiffusion]:
        # Workers take turns, so that one compiles and the others read its work.
        lock = FileLock(Path(pytensor.config.base_compiledir) / "pmjump.lock")
        with lock, micrograph_model(observation, max_count=capacity) as model:
            scene = model["objects"]
            empty = {"objects": scene.pack(**{name: mark[:0] for name, mark in observation.starts[0].items()})}
            return model, pj.JumpDiffusion([scene], initial_point=empty, compile_kwargs=compile_kwargs(self.backend))


def _sample(
    model: pm.Model,
    step: pj.JumpDiffusion,
    observation: Observation,
    lengths: ChainLengths,
    rng: np.random.Generator,
    progress: Progress,
) -> Draws:
    scene = model["objects"]
    points = [{"objects": scene.pack(**start)} for start in observation.starts]
    moves = _MOVES_PER_OBJECT * (observation.start_count + _SPARE_OBJECTS)
    seeds = rng.spawn(len(points))
    kept = []
    for index, of_chains in enumerate(
        step.iterate_together(points, tune=lengths.tune, draws=lengths.draws, seeds=seeds, moves=moves)
    ):
        if index >= lengths.tune:
            kept.append([(scene.unpack(point["objects"]), statistics) for point, statistics in of_chains])
        progress("sampling", (index + 1) / (lengths.tune + lengths.draws))
    draws = Draws([], [], [])
    for marks, statistics in chain.from_iterable(zip(*kept, strict=True)):
        draws.outlines.append(marks.outline.astype(np.float32))
        draws.kinds.append(marks.get("kind", np.zeros(len(marks.outline), dtype=int)))
        draws.statistics.append(statistics)
    return draws
