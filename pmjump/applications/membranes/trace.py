"""`trace`: from an image to the centre lines of its membranes."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from skimage.morphology import disk

import pmjump as pj
from pmjump.applications.membranes.model import ARC_LENGTH, MOST_ARCS, WIDTH, membrane_model, model_data
from pmjump.applications.membranes.skeleton import branches, centre_lines
from pmjump.applications.membranes.trained import MembraneModel
from pmjump.applications.micrographs.sampling import Seed
from pmjump.applications.running.chains import kept_draws
from pmjump.applications.running.progress import Progress, silent
from pmjump.io.checkpoint import checkpoint_for

# Each chain starts from the skeleton of the band at one of these probabilities. Chosen by hand, as are the rest.
_START_LEVELS = (0.3, 0.45)
_LEAST_BRANCH_PIXELS = 6
# A starting ribbon takes this share of its arcs, so that it can grow.
_START_SHARE = 2 / 3
_SPARE_RIBBONS = 10
_SLOTS_PER_RIBBON = 3
_TUNE = 12
_DRAWS = 16
_MOVES_PER_RIBBON = 20
_POINTS_PER_PIXEL = 3


@dataclass(frozen=True)
class Membranes:
    """The consensus centre lines; each pixel's share of draws in a ribbon; and each draw's paths of (row, column)."""

    centre_lines: NDArray
    probability: NDArray
    draws: list[list[NDArray]]

    @property
    def lengths(self) -> NDArray:
        """The total length in each draw, in pixels."""
        return np.array([sum(np.linalg.norm(np.diff(x, axis=0), axis=1).sum() for x in draw) for draw in self.draws])


def _start(band: NDArray, level: float) -> dict[str, NDArray]:
    """Ribbons along the skeleton of the band, each stopping short of the next."""
    paths = []
    arcs = []
    for line in branches(centre_lines(band > level), _LEAST_BRANCH_PIXELS):
        smooth = ndimage.gaussian_filter1d(line.astype(float), 1.0, axis=0, mode="nearest")[1:-1]
        for part in np.array_split(smooth, 1 + int(len(smooth) / (_START_SHARE * MOST_ARCS * ARC_LENGTH))):
            path, used = pj.OpenCurve.through(part, arc_length=ARC_LENGTH, most_arcs=MOST_ARCS)
            paths.append(path)
            arcs.append(used)
    return {"path": np.reshape(paths, (-1, MOST_ARCS + 1, 2)), "arcs": np.array(arcs)}


@cache
def _compiled(capacity: int) -> tuple[pm.Model, pj.JumpDiffusion]:
    blank = np.zeros((8, 8))
    with membrane_model(blank, mean_count=1, max_count=capacity) as model:
        scene = model["membranes"]
        return model, pj.JumpDiffusion([scene], initial_point={"membranes": scene.pack(**_start(blank, 1))})


def trace(
    image: ArrayLike,
    model: MembraneModel,
    *,
    seed: Seed = 0,
    checkpoint: str | Path | None = None,
    progress: Progress = silent,
) -> Membranes:
    """Find the membranes in an image at the scale of the training images. Padding and NaN are outside the image.

    The chains stream to the folder `checkpoint`, if there is one, and the same call goes on from there.
    """
    view, band = model.band_in_view(image)
    starts = [_start(band, level) for level in _START_LEVELS]
    rngs = np.random.default_rng(seed).spawn(len(starts))
    ribbons = _SPARE_RIBBONS + max(len(start["arcs"]) for start in starts)
    # Capacities are powers of two, so that few models need compiling.
    pymc_model, step = _compiled(1 << (_SLOTS_PER_RIBBON * ribbons).bit_length())
    pm.set_data(model_data(band, ribbons), model=pymc_model)
    scene = pymc_model["membranes"]
    store = checkpoint_for(checkpoint, band, repr(rngs[0].bit_generator.state))
    points = [{"membranes": scene.pack(**start)} for start in starts]
    options = {"tune": _TUNE, "draws": _DRAWS, "moves": _MOVES_PER_RIBBON * ribbons}
    draws = []
    covered = np.zeros(band.shape)
    for point, _ in kept_draws(step, points, rngs, store, "sampling", progress, **options):
        found = scene.unpack(point["membranes"])
        paths = [path[: arcs + 1] for path, arcs in zip(found.path, found.arcs, strict=True)]
        covered[_near(paths, band.shape)] += 1
        draws.append([path + view.corner for path in paths])
    probability = covered / len(draws)
    return Membranes(view.put_back(centre_lines(probability >= 0.5)), view.put_back(probability), draws)


def _near(paths: list[NDArray], shape: tuple[int, ...]) -> NDArray:
    """The pixels within half a ribbon's width of the paths, whose rounded ends close the gaps at junctions."""
    lines = np.zeros(shape, dtype=bool)
    if not paths:
        return lines
    shares = np.linspace(0, 1, int(_POINTS_PER_PIXEL * ARC_LENGTH))[:, None, None]
    points = np.rint(np.vstack([(x[:-1] + shares * np.diff(x, axis=0)).reshape(-1, 2) for x in paths])).astype(int)
    lines[tuple(points[((points >= 0) & (points < shape)).all(axis=1)].T)] = True
    return ndimage.binary_dilation(lines, disk(round(WIDTH / 2)))
