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
from pmjump.applications.anatomy.fitting import Fit
from pmjump.applications.anatomy.pair import transformed
from pmjump.applications.anatomy.spread import Spread
from pmjump.applications.anatomy.volumes import volume_table
from pmjump.distributions.deformations.kernels.lattice import enlarged

_AGREEING = 1.1
# Two stains, or two contrasts, leave about half of the variance unexplained.
_POOR = 0.75
_MANY_LOST = 0.25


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
    spread: Spread | None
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

    def _drawn(self, what: str) -> Spread:
        if self.spread is None:
            raise ValueError(f"{what} needs posterior draws. Register with draws above 0.")
        return self.spread

    @property
    def covariance(self) -> NDArray:
        """(axes, axes, *grid): of the error in `positions`."""
        spread = self._drawn("covariance")
        shape = self.positions.shape[1:]
        drawn = enlarged(np.concatenate(spread.covariance), shape).reshape(len(shape), len(shape), *shape)
        return drawn + np.multiply.outer(spread.to_indices @ spread.to_indices.T, spread.unresolved**2)

    @cached_property
    def uncertainty(self) -> NDArray:
        """The root mean square error of the matching point, in the unit of the template's affine or spacing."""
        spread = self._drawn("uncertainty")
        to_world = self.fit.pair.template.affine[:-1, :-1]
        drawn = enlarged(np.tensordot(to_world.T @ to_world, spread.covariance)[None], self.positions.shape[1:])[0]
        return np.sqrt(drawn + np.float32(np.square(to_world @ spread.to_indices).sum()) * spread.unresolved**2)

    def probability(self, label: int) -> NDArray:
        """The posterior probability that each pixel has this label."""
        if (tally := self._drawn("probability").tally) is None:
            raise ValueError("probability needs the template's labels. Pass them to register.")
        return tally.probability(label)

    @cached_property
    def volumes(self) -> pd.DataFrame | None:
        """Each `label`'s `volume`; with draws, a 90% interval from `low` to `high`, and `ess` and `r_hat`."""
        if self.labels is None:
            return None
        pair = self.fit.original
        draws = self.spread.volumes if self.spread else None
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
        if self.volumes is not None and (is_lost := self.volumes["volume"] == 0).mean() > _MANY_LOST:
            notes.append(f"{is_lost.sum()} of the {len(is_lost)} labels land nowhere on the patient")
        if self.spread and self.spread.draws >= 4:
            if self.volumes is None:
                logp = self.posterior["sample_stats"]["cascade_logp"].to_numpy()
                r_hats = pd.Series({"the log density": float(arviz_stats.rhat(logp, chain_axis=0, draw_axis=1))})
            else:
                r_hats = self.volumes.set_index("label")["r_hat"].rename(lambda label: f"label {label}")
            if len(apart := r_hats[r_hats > _AGREEING].sort_values(ascending=False)):
                more = f" and {len(apart) - 3} more" if len(apart) > 3 else ""
                notes.append(
                    f"the chains disagree on {', '.join(apart.index[:3])}{more} (R-hat up to {apart.iloc[0]:.2f}); "
                    "more draws may settle it"
                )
        return notes

    def world_displacement(self, inverse: bool = False) -> NDArray:
        """From each of the patient's pixels to its match, in the affines' coordinates; or from the template's."""
        source, target = (self.fit.pair.patient, self.fit.pair.template)[:: -1 if inverse else 1]
        indices = self.inverse() if inverse else self.positions
        # The origins are subtracted first, in double precision, since they may be far larger than the result.
        relative = target.affine - source.affine * (np.arange(len(indices) + 1) == len(indices))
        result = transformed(relative, indices)
        for axis, length in enumerate(source.shape):
            steps = np.multiply.outer(source.affine[:-1, axis], np.arange(length)).astype(np.float32)
            result -= np.expand_dims(steps, tuple(other + 1 for other in range(len(indices)) if other != axis))
        return result
