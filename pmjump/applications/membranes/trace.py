"""`train_membranes` and `trace`: membranes as a scene of ribbons."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

import pmjump as pj
from pmjump.applications.membranes.skeleton import branches, centre_lines
from pmjump.applications.micrographs import intensity
from pmjump.applications.micrographs.field_of_view import FieldOfView
from pmjump.applications.micrographs.trained import training_settings
from pmjump.applications.micrographs.training.network import ResumableTraining
from pmjump.applications.running.chains import kept_draws
from pmjump.applications.running.progress import Progress, silent
from pmjump.distributions.textures.network import DEFAULT_STEPS, NetworkTraining
from pmjump.io.archive import read_archive, write_archive
from pmjump.io.checkpoint import checkpoint_for
from pmjump.io.digests import digest_of_arrays

_WIDTH = 4.0
_ARC_LENGTH = 5.0
_MOST_ARCS = 12
_TURNING = 0.35
# A network that is unsure of a line's place spreads its probability, so a ribbon pays from a third on.
_OFFSET = 0.7
_TEMPERATURE = 1.5
_CHAINS = 2
_TUNE = 12
_DRAWS = 16
_MOVES_PER_RIBBON = 20


@dataclass(frozen=True, eq=False)
class MembraneModel:
    """What `train_membranes` returns and `trace` takes.

    It holds a network that finds a band around membranes' centre lines, the scale of brightness that this expects, and
    the `settings` that it was trained with.
    """

    network: pj.NetworkTexture
    least_contrast: NDArray
    settings: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def digest(self) -> str:
        return digest_of_arrays([self.least_contrast, *(array for _, array in sorted(self.network.weights.items()))])

    def save(self, path: str | Path) -> None:
        """Write one file, whole or not at all. It holds no pickle."""
        arrays = {"least_contrast": self.least_contrast, **self.network.weights}
        write_archive(Path(path), {"kind": "membranes", "settings": self.settings}, arrays)

    @classmethod
    def load(cls, path: str | Path) -> "MembraneModel":
        """Read what `save` or `pmjump train` wrote."""
        header, arrays = read_archive(Path(path))
        if header["kind"] != "membranes":
            raise ValueError(f"{path} is a model of objects, for pmjump segment. Train with --membranes for this.")
        least_contrast = arrays.pop("least_contrast")
        return cls(pj.NetworkTexture(arrays), least_contrast, header.get("settings", {}))

    def band(self, image: ArrayLike) -> NDArray:
        """Each pixel's probability of lying within half a ribbon's width of a centre line."""
        view, band = self.band_in_view(image)
        return view.put_back(band)

    def band_in_view(self, image: ArrayLike) -> tuple[FieldOfView, NDArray]:
        pixels = intensity.checked(image, self.network.channels, "The image")
        view = FieldOfView.of(pixels)
        background = self.network.probabilities(intensity.normalised(view.cut_out(pixels), self.least_contrast))[..., 0]
        return view, np.where(view.outside, 0, np.clip(1 - background, 0, 1)).astype(float)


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
        near = ndimage.distance_transform_edt(~centre_lines(marked > 0)) < _WIDTH / 2
        bands.append(np.where(marked < 0, -1, near & (marked > 0).any()))
    if not any(band.max() > 0 for band in bands):
        raise ValueError("The masks mark no membrane. They must be positive on membranes.")
    least_contrast = intensity.least_contrast(pixels)
    pixels = [intensity.normalised(x, least_contrast) for x in pixels]
    store = checkpoint_for(checkpoint, steps, seed, *pixels, *bands)
    network = ResumableTraining(NetworkTraining(channels, steps, seed), store, progress).until(steps, pixels, bands)
    return MembraneModel(network, least_contrast, training_settings(len(images), seed, steps))


def _start(band: NDArray, level: float) -> dict[str, NDArray]:
    """Ribbons along the skeleton of the band, each stopping short of the next."""
    paths = []
    arcs = []
    for line in branches(centre_lines(band > level), least_pixels=6):
        smooth = ndimage.gaussian_filter1d(line.astype(float), 1.0, axis=0, mode="nearest")[1:-1]
        for part in np.array_split(smooth, 1 + int(1.5 * len(smooth) / (_ARC_LENGTH * _MOST_ARCS))):
            path, used = pj.OpenCurve.through(part, arc_length=_ARC_LENGTH, most_arcs=_MOST_ARCS)
            paths.append(path)
            arcs.append(used)
    return {"path": np.reshape(paths, (-1, _MOST_ARCS + 1, 2)), "arcs": np.array(arcs)}


@cache
def _ribbons(capacity: int) -> tuple[Any, Any]:
    """The model and its step. An image is data, so that one compiled model serves a batch."""
    with pm.Model(model=None) as model:
        frame = pm.Data("frame", np.full(2, 8.0))
        mean = pm.Data("mean", 1.0)
        band = pm.Data("pixels", np.zeros((8, 8)))
        path = pj.OpenCurve.dist(
            frame, arc_length=_ARC_LENGTH, width=_WIDTH, turning=_TURNING, most_arcs=_MOST_ARCS, margin=_WIDTH
        )
        marks = {"path": path, "arcs": pm.DiscreteUniform.dist(1, _MOST_ARCS)}
        scene = pj.Scene("membranes", count=pm.Poisson.dist(mean), marks=marks, max_count=capacity)
        texture = pj.GivenTexture()
        pj.GibbsTexture("band", scene, texture, temperature=_TEMPERATURE, offset=_OFFSET, overlap=1, observed=band)
        return model, pj.JumpDiffusion([scene], initial_point={"membranes": scene.pack(**_start(np.zeros((8, 8)), 1))})


def trace(
    image: ArrayLike,
    model: MembraneModel,
    *,
    seed: Any = 0,
    checkpoint: str | Path | None = None,
    progress: Progress = silent,
) -> Membranes:
    """Find the membranes in an image at the scale of the training images.

    The chains stream to the folder `checkpoint`, if there is one, and the same call goes on from there.
    """
    view, band = model.band_in_view(image)
    rngs = np.random.default_rng(seed).spawn(_CHAINS)
    starts = [_start(band, level) for level in np.linspace(0.3, 0.45, _CHAINS)]
    ribbons = 10 + max(len(start["arcs"]) for start in starts)
    built, step = _ribbons(1 << (3 * ribbons).bit_length())
    pm.set_data({"frame": np.array(band.shape, dtype=float), "mean": float(ribbons), "pixels": band}, model=built)
    scene = built["membranes"]
    store = checkpoint_for(checkpoint, band, repr(rngs[0].bit_generator.state))
    points = [{"membranes": scene.pack(**start)} for start in starts]
    options = {"tune": _TUNE, "draws": _DRAWS, "moves": _MOVES_PER_RIBBON * ribbons}
    draws = []
    covered = np.zeros(band.shape)
    for point, _ in kept_draws(step, points, rngs, store, "sampling", progress, **options):
        found = scene.unpack(point["membranes"])
        draws.append([path[: arcs + 1] for path, arcs in zip(found.path, found.arcs, strict=True)])
        covered += _near(draws[-1], band.shape)
    probability = covered / len(draws)
    placed = [[path + view.corner for path in draw] for draw in draws]
    return Membranes(view.put_back(centre_lines(probability >= 0.5)), view.put_back(probability), placed)


def _near(paths: list[NDArray], shape: tuple[int, ...]) -> NDArray:
    """The pixels within half a ribbon's width of the paths, whose rounded ends close the gaps at junctions."""
    lines = np.zeros(shape, dtype=bool)
    if not paths:
        return lines
    shares = np.linspace(0, 1, 3 * int(_ARC_LENGTH))[:, None, None]
    points = np.rint(np.vstack([(x[:-1] + shares * np.diff(x, axis=0)).reshape(-1, 2) for x in paths])).astype(int)
    lines[tuple(points[((points >= 0) & (points < shape)).all(axis=1)].T)] = True
    return ndimage.binary_dilation(lines, np.hypot(*np.mgrid[-2:3, -2:3]) <= _WIDTH / 2)
