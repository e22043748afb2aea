"""Posterior draws about the best estimate, and what they say of each point and structure."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from scipy import stats

from pmjump.applications.anatomy.maps import transformed
from pmjump.applications.anatomy.search.fitting import Fit
from pmjump.applications.anatomy.uncertainty.corrections import unresolved_error
from pmjump.applications.anatomy.uncertainty.label_counts import LabelCounts
from pmjump.applications.running.chains import by_chain, kept_draws, stored_tree
from pmjump.applications.running.progress import Progress
from pmjump.distributions.deformations import enlarged
from pmjump.io.checkpoint import Checkpoint
from pmjump.steppers.cascade import Point, Search, leading

CHAINS = 4
MOST_DRAWS = 10_000
DEFAULT_DRAWS = {2: 300, 3: 50}
_TUNE = {2: 60, 3: 40}
# Chains read the images at least twice reduced, and at no more than this many pixels or this share of them.
_FINEST_SCALE = 2.0
_MOST_PIXELS = {2: 16_000, 3: 40_000}
_SHARE_OF_PIXELS = 1 / 128
# Neighbouring pixels share their errors, so a pixel counts as this much of an independent one. Fitted on the OASIS
# brains.
_PIXEL_WEIGHT = {2: 0.5, 3: 0.1}
# Chosen by hand: the scale of the finest modes that are sampled, in pixels, and at least this multiple of the images'.
# Finer modes have many optima, one for each way to match the smallest structures, and chains would not mix.
_FINEST_MODES = 8.0
_MODES_TO_IMAGES = 2.5


def _as_dataset(point: Point) -> xr.Dataset:
    dims = {name: [f"{name}_dim_{axis}" for axis in range(value.ndim)] for name, value in point.items()}
    return xr.Dataset({name: (dims[name], value.astype(np.float32)) for name, value in point.items()})


class PosteriorDraws:
    """Runs the chains, for `length` draws each. Lengths are in the template's indices.

    Attributes
    ----------
    covariance
        Of the drawn maps, as (axes, axes, *nodes).
    unresolved
        At each pixel, the standard deviation of the finer modes' error, in the model's unit; `to_indices` converts it.
    volumes
        Each structure's voxels, as (chain, draw, structure), if the template has labels.
    """

    def __init__(
        self, fit: Fit, positions: NDArray, length: int, seed: int, store: Checkpoint | None, progress: Progress
    ) -> None:
        self.fit = fit
        self.length = length
        ndim = len(positions)
        shape = positions.shape[1:]
        pixels = positions[0].size
        self.scale = max(_FINEST_SCALE, (pixels / max(_MOST_PIXELS[ndim], pixels * _SHARE_OF_PIXELS)) ** (1 / ndim))
        self.finest = max(_FINEST_MODES, _MODES_TO_IMAGES * self.scale)
        fit.load()
        self.unresolved = unresolved_error(fit, self.finest)
        self.to_indices = fit.pair.placement[:-1, :-1]
        *chain_seeds, jitter_seed = np.random.SeedSequence(seed).spawn(CHAINS + 1)
        halton = stats.qmc.Halton(ndim, rng=np.random.default_rng(jitter_seed))
        shifts = stats.qmc.MultivariateNormalQMC(np.zeros(ndim), engine=halton).random(CHAINS * length)
        template = fit.original.template
        self.label_counts = (
            None if template.labels is None else LabelCounts(template.labels, template.structures, shape)
        )
        self.points: list[Point] = []
        self.statistics: list[dict[str, float]] = []
        volumes = []
        squares = 0.0
        for change, shift in zip(self._changes(chain_seeds, store, progress), shifts, strict=True):
            squares = squares + change[:, None] * change
            if self.label_counts:
                moved = enlarged(change, shape)
                moved += positions
                volumes.append(self.label_counts.add(moved, self.to_indices @ shift, self.unresolved))
        self.covariance = np.asarray(squares) / (CHAINS * length)
        self.volumes = np.reshape(volumes, (CHAINS, length, -1))

    def _changes(
        self, seeds: Sequence[np.random.SeedSequence], store: Checkpoint | None, progress: Progress
    ) -> Iterator[NDArray]:
        """How each draw's map differs from the mode of the model that is sampled."""
        fit = self.fit
        model = fit.model
        model.set(temperature=fit.temperature / (_PIXEL_WEIGHT[model.ndim] * self.scale**2))
        search = Search(fit.search.target, fit.search.values, fit.search.steps)
        search.polish(self.scale)
        self.mode = search.values
        centre = model.nodes(self.mode, self.scale)
        local = self.mode["local"].copy()
        linear = fit.pair.placement * np.append(np.ones(model.ndim), 0)
        sampled = leading((model.ndim, *model.grid.level(self.finest).nodes.shape))
        draws = kept_draws(
            model.step,
            [self.mode] * CHAINS,
            seeds,
            store,
            "drawing deformations",
            progress,
            tune=_TUNE[model.ndim],
            draws=self.length,
            scale=self.scale,
            finest=self.finest,
        )
        for point, statistics in draws:
            self.points.append(point | {"local": point["local"].astype(np.float32)})
            self.statistics.append(statistics)
            local[sampled] = point["local"]
            yield transformed(linear, model.nodes(point | {"local": local}, self.scale) - centre)

    def tree(self) -> xr.DataTree:
        """The groups' values and the structures' volumes in each draw, with the best estimate beside them."""
        pair = self.fit.original
        drawn = by_chain(CHAINS, {name: [point[name] for point in self.points] for name in self.mode})
        if self.label_counts:
            structures = self.label_counts.structures
            volumes = self.volumes[..., structures != 0] * pair.patient.voxel_volume
            drawn["volume"] = (("chain", "draw", "label"), volumes)
            drawn = drawn.assign_coords(label=structures[structures != 0].astype(np.int64))
        grid = {"shape": pair.lattice.shape, "spacing": pair.lattice.spacing, "placement": pair.placement.ravel()}
        return stored_tree(
            {"scale": self.scale, "finest": self.finest, **grid},
            posterior=drawn,
            sample_stats=by_chain(CHAINS, dict(pd.DataFrame(self.statistics).items())),
            best=_as_dataset(self.fit.search.values),
            sampled_mode=_as_dataset(self.mode),
        )
