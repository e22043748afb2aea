"""Posterior draws about the best estimate, and what they say of each point and structure."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from scipy import stats

from pmjump.applications.anatomy.fitting import Fit
from pmjump.applications.anatomy.pair import transformed
from pmjump.applications.anatomy.tally import Tally
from pmjump.applications.anatomy.unresolved import unresolved_error
from pmjump.applications.running.chains import by_chain, kept_draws, stored_tree
from pmjump.applications.running.progress import Progress
from pmjump.distributions.deformations.kernels.lattice import enlarged
from pmjump.io.checkpoint import Checkpoint
from pmjump.steppers.cascade.search import Search
from pmjump.steppers.cascade.target import Point, leading

CHAINS = 4
MOST_DRAWS = 10_000
DEFAULT_DRAWS = {2: 300, 3: 50}
_TUNE = {2: 60, 3: 40}
# Chains read the images at least twice reduced, and at no more than this many pixels or 1 / 128 of them.
_MOST_PIXELS = {2: 16_000, 3: 40_000}
# Neighbouring pixels share their errors, so a pixel counts as this much of an independent one.
_EVIDENCE = {2: 0.5, 3: 0.1}
# Finer modes have many optima, one for each way to match the smallest structures, and chains would not mix.
_FINEST_MODES = 8.0


class Spread:
    """Runs the chains. Lengths are in the template's indices.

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
        self, fit: Fit, positions: NDArray, draws: int, seed: int, store: Checkpoint | None, progress: Progress
    ) -> None:
        self.fit = fit
        self.draws = draws
        ndim = len(positions)
        pixels = positions[0].size
        self.scale = max(2.0, (pixels / max(_MOST_PIXELS[ndim], pixels / 128)) ** (1 / ndim))
        self.finest = max(_FINEST_MODES, 2.5 * self.scale)
        fit.load()
        self.unresolved = unresolved_error(fit, self.finest)
        self.to_indices = fit.pair.placement[:-1, :-1]
        *chain_seeds, jitter_seed = np.random.SeedSequence(seed).spawn(CHAINS + 1)
        shifts = stats.qmc.MultivariateNormalQMC(
            np.zeros(ndim), engine=stats.qmc.Halton(ndim, rng=np.random.default_rng(jitter_seed))
        )
        template = fit.original.template
        self.tally = (
            None if template.labels is None else Tally(template.labels, template.structures, positions.shape[1:])
        )
        self.records: list[Point] = []
        self.statistics: list[dict[str, float]] = []
        volumes = []
        squares = 0.0
        for change, shift in zip(
            self._changes(chain_seeds, store, progress), shifts.random(CHAINS * draws), strict=True
        ):
            squares = squares + change[:, None] * change
            if self.tally:
                moved = enlarged(change, positions.shape[1:])
                volumes.append(
                    self.tally.add(np.add(moved, positions, moved), self.to_indices @ shift, self.unresolved)
                )
        self.covariance = np.asarray(squares) / (CHAINS * draws)
        self.volumes = np.reshape(volumes, (CHAINS, draws, -1))

    def _changes(self, seeds: list[Any], store: Checkpoint | None, progress: Progress) -> Iterator[NDArray]:
        """How each draw's map differs from the mode of the model that is sampled."""
        fit = self.fit
        model = self.fit.model
        model.set(temperature=fit.data.get("temperature", 1.0) / (_EVIDENCE[model.ndim] * self.scale**2))
        search = Search(fit.search.target, fit.search.values, fit.search.steps)
        search.polish(self.scale)
        self.mode = search.values
        centre = model.nodes(self.mode, self.scale)
        local = self.mode["local"].copy()
        linear = fit.pair.placement * np.append(np.ones(model.ndim), 0)
        sampled = leading((model.ndim, *model.grid.level(self.finest).nodes.shape))
        options: Any = {"tune": _TUNE[model.ndim], "draws": self.draws, "scale": self.scale, "finest": self.finest}
        starts = [self.mode] * CHAINS
        for point, statistics in kept_draws(
            model.step, starts, seeds, store, "drawing deformations", progress, **options
        ):
            self.records.append(point | {"local": point["local"].astype(np.float32)})
            self.statistics.append(statistics)
            local[sampled] = point["local"]
            yield transformed(linear, model.nodes(point | {"local": local}, self.scale) - centre)

    def tree(self) -> xr.DataTree:
        """The groups' values and the structures' volumes in each draw, with the best estimate beside them."""

        def point(values: Point) -> xr.Dataset:
            dims = {name: [f"{name}_dim_{axis}" for axis in range(value.ndim)] for name, value in values.items()}
            return xr.Dataset({name: (dims[name], value.astype(np.float32)) for name, value in values.items()})

        pair = self.fit.original
        drawn = by_chain(CHAINS, {name: [r[name] for r in self.records] for name in self.mode})
        if self.tally:
            is_structure = self.tally.structures != 0
            drawn["volume"] = ("chain", "draw", "label"), self.volumes[..., is_structure] * pair.patient.voxel_volume
            drawn = drawn.assign_coords(label=self.tally.structures[is_structure].astype(np.int64))
        grid = {"shape": pair.lattice.shape, "spacing": pair.lattice.spacing, "placement": pair.placement.ravel()}
        return stored_tree(
            {"scale": self.scale, "finest": self.finest} | grid,
            posterior=drawn,
            sample_stats=by_chain(CHAINS, dict(pd.DataFrame(self.statistics).items())),
            best=point(self.fit.search.values),
            sampled_mode=point(self.mode),
        )
