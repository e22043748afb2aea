"""`Registration`: a template carried onto a patient."""

from dataclasses import dataclass
from functools import cached_property

import arviz_stats
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from pmjump.applications.anatomy import maps
from pmjump.applications.anatomy.abnormality import abnormality
from pmjump.applications.anatomy.search.fitting import Fit
from pmjump.applications.anatomy.uncertainty.corrections import FEWEST_FOR_DIAGNOSTICS, volume_table
from pmjump.applications.anatomy.uncertainty.draws import PosteriorDraws
from pmjump.distributions.deformations import enlarged

_MOST_R_HAT = 1.1
_MOST_NAMED = 3
# Chosen by hand. Two stains, or two contrasts, leave about half of the variance unexplained.
_POOR = 0.75
_MOST_LOST_LABELS = 0.25


@dataclass
class Registration:
    """What `register` found. Images are on the patient's grid, and each is worked out when it is first read.

    Attributes
    ----------
    positions
        (axes, *grid): the template's index that each of the patient's pixels matches. It folds nowhere.
    log_densities
        The log posterior density at each template's best estimate; `template` is the position of the largest.
    """

    positions: NDArray
    log_densities: NDArray
    fit: Fit
    draws: PosteriorDraws | None
    channel_axis: int | None

    @property
    def template(self) -> int:
        """The position, in the list of templates, of the one that was used."""
        return int(np.argmax(self.log_densities))

    @property
    def displacement(self) -> NDArray:
        """`positions` minus each pixel's own index: on a shared grid, x matches the template's x + displacement."""
        return self.positions - np.indices(self.positions.shape[1:], np.float32)

    @property
    def route(self) -> pd.DataFrame:
        """The modules that the search passed through, as in `Cascade.route`."""
        return pd.DataFrame(self.fit.search.route)

    @cached_property
    def warped(self) -> NDArray:
        """The template, with its own intensities, and 0 where the map leaves it."""
        image = maps.warped(self.fit.original.template.image, self.positions)
        return image[0] if self.channel_axis is None else np.moveaxis(image, 0, self.channel_axis)

    @cached_property
    def labels(self) -> NDArray | None:
        """The template's labels, carried over, if it has any."""
        labels = self.fit.original.template.labels
        return None if labels is None else maps.carried(labels, self.positions)

    @cached_property
    def landmarks(self) -> NDArray | None:
        """The template's landmarks, as the patient's indices."""
        landmarks = self.fit.original.template.landmarks
        return None if landmarks is None else self._inverse_at(landmarks.T).T.astype(float)

    def inverse(self) -> NDArray:
        """(axes, *template's grid): the patient's index that each of the template's pixels matches."""
        indices = np.indices(self.fit.pair.template.shape, np.float32)
        return self._inverse_at(indices.reshape(len(indices), -1)).reshape(indices.shape)

    def _inverse_at(self, indices: NDArray) -> NDArray:
        fit = self.fit
        spacing = np.array(self.fit.pair.lattice.spacing, np.float32)[:, None]
        fit.model.use_grid(fit.pair)

        def roughly(points: NDArray) -> NDArray:
            return fit.model.inverse(fit.search.values, fit.pair.in_model(points)) / spacing

        return maps.inverted(self.positions, roughly, indices.astype(np.float32))

    @cached_property
    def jacobian(self) -> NDArray:
        """The template's volume for each unit of the patient's: below 1 where the patient's anatomy is larger."""
        return maps.jacobian(self.positions) / np.float32(np.linalg.det(self.fit.pair.placement))

    @cached_property
    def abnormality(self) -> NDArray:
        """The misfit that no nearby part of the template explains, as a share of the range of intensity."""
        return abnormality(self.fit)

    def _drawn(self, what: str) -> PosteriorDraws:
        if self.draws is None:
            raise ValueError(f"{what} needs posterior draws. Register with draws above 0.")
        return self.draws

    @property
    def covariance(self) -> NDArray:
        """(axes, axes, *grid): of the error in `positions`."""
        draws = self._drawn("covariance")
        shape = self.positions.shape[1:]
        drawn = enlarged(np.concatenate(draws.covariance), shape).reshape(len(shape), len(shape), *shape)
        return drawn + np.multiply.outer(draws.to_indices @ draws.to_indices.T, draws.unresolved**2)

    @cached_property
    def uncertainty(self) -> NDArray:
        """The root mean square error of the matching point, in the unit of the template's affine or spacing."""
        draws = self._drawn("uncertainty")
        to_world = self.fit.pair.template.affine[:-1, :-1]
        drawn = enlarged(np.tensordot(to_world.T @ to_world, draws.covariance)[None], self.positions.shape[1:])[0]
        return np.sqrt(drawn + np.float32(np.square(to_world @ draws.to_indices).sum()) * draws.unresolved**2)

    def probability(self, label: int) -> NDArray:
        """The posterior probability that each pixel has this label."""
        if (counts := self._drawn("probability").label_counts) is None:
            raise ValueError("probability needs the template's labels. Pass them to register.")
        return counts.probability(label)

    @cached_property
    def volumes(self) -> pd.DataFrame | None:
        """Each `label`'s `volume`; with draws, a 90% interval from `low` to `high`, and `ess` and `r_hat`."""
        if self.labels is None:
            return None
        pair = self.fit.original
        draws = self.draws.volumes if self.draws else None
        return volume_table(self.labels, pair.template.structures, pair.patient.voxel_volume, draws)

    @cached_property
    def posterior(self) -> xr.DataTree:
        """The draws, for ArviZ."""
        return self._drawn("posterior").tree()

    @property
    def notes(self) -> list[str]:
        """What the user should know: images treated as unlike, a poor match, lost labels, and chains that disagree."""
        fit = self.fit
        notes = list(self.fit.notes)
        if (unexplained := fit.overlay(fit.template, 2 * fit.summary_scale).unexplained()) > _POOR:
            notes.append(
                f"THE MATCH IS POOR: {unexplained:.0%} of the variance is unexplained. Check that both images show the "
                "same anatomy, the same way up and in the same units"
            )
        if self.volumes is not None and (is_lost := self.volumes["volume"] == 0).mean() > _MOST_LOST_LABELS:
            notes.append(f"{is_lost.sum()} of the {len(is_lost)} labels land nowhere on the patient")
        if self.draws and self.draws.length >= FEWEST_FOR_DIAGNOSTICS:
            r_hats = self._r_hats()
            apart = r_hats[r_hats > _MOST_R_HAT].sort_values(ascending=False)
            if len(apart):
                more = f" and {len(apart) - _MOST_NAMED} more" if len(apart) > _MOST_NAMED else ""
                notes.append(
                    f"the chains disagree on {', '.join(apart.index[:_MOST_NAMED])}{more} "
                    f"(R-hat up to {apart.max():.2f}); more draws may settle it"
                )
        return notes

    def _r_hats(self) -> pd.Series:
        if self.volumes is not None:
            return self.volumes.set_index("label")["r_hat"].rename(lambda label: f"label {label}")
        logp = self.posterior["sample_stats"]["cascade_logp"].to_numpy()
        return pd.Series({"the log density": float(arviz_stats.rhat(logp, chain_axis=0, draw_axis=1))})

    def world_displacement(self, inverse: bool = False) -> NDArray:
        """From each of the patient's pixels to its match, in the affines' coordinates; or from the template's."""
        pair = self.fit.pair
        source = pair.template if inverse else pair.patient
        target = pair.patient if inverse else pair.template
        indices = self.inverse() if inverse else self.positions
        # The origins are subtracted first, in double precision, since they may be far larger than the result.
        relative = target.affine.copy()
        relative[:, -1] -= source.affine[:, -1]
        result = maps.transformed(relative, indices)
        for axis, length in enumerate(source.shape):
            steps = np.multiply.outer(source.affine[:-1, axis], np.arange(length)).astype(np.float32)
            result -= np.expand_dims(steps, tuple(other + 1 for other in range(len(indices)) if other != axis))
        return result
