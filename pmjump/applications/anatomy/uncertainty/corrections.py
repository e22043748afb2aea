"""What is added to the draws' error bars: the modes that are too fine to sample, and the error of labels."""

import arviz_stats
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from pmjump.applications.anatomy.search.fitting import Fit
from pmjump.distributions.deformations import enlarged, local_means

# Chosen by hand: a window's standard deviation in pixels, how many independent pixels it is worth, and their noise.
_WINDOW = 1.5
_INDEPENDENT_PIXELS = 1.5
_NOISE = 0.03
# Chosen by hand: the share of the fine modes' prior standard deviation that is left even at a sharp edge that matches.
_LEAST_SHARE = 0.25
# In voxels, fitted on the OASIS brains. Two people's labels put the same boundary in slightly different places, which
# no image shows.
_BOUNDARY_ERROR = {2: 0.22, 3: 0.12}
_LEVEL = 0.9
FEWEST_FOR_DIAGNOSTICS = 4


def _prior_variance(fit: Fit, scale: float) -> float:
    """Of the displacement along one axis, from the modes of this scale."""
    return float(np.square(fit.search.target.prior_spreads(scale, fit.search.values)["local"][0]).sum())


def unresolved_error(fit: Fit, finest: float) -> NDArray:
    """The standard deviation of the modes beyond `finest`, along each axis at each pixel, as if they were Gaussian.

    It is small where the template is steep and fits well.
    """
    prior = _prior_variance(fit, 1.0) - _prior_variance(fit, finest)
    scale = fit.summary_scale
    overlay = fit.overlay(fit.template, scale)
    spacing = fit.pair.lattice.coarsened(scale).spacing
    slopes = np.gradient(overlay.warped, *spacing, axis=tuple(range(1, overlay.warped.ndim)))
    steepness = local_means(np.where(overlay.visible, np.square(slopes).sum(axis=0), 0), _WINDOW)
    misfit = local_means(np.square(overlay.warped - overlay.patient), _WINDOW) + _NOISE**2
    precision = _INDEPENDENT_PIXELS * (steepness / misfit).sum(axis=0, keepdims=True)
    variance = _LEAST_SHARE**2 * prior + 1 / (1 / (prior + 1e-12) + precision)
    return enlarged(np.sqrt(variance), fit.pair.patient.shape)[0]


def _faces(codes: NDArray, count: int) -> NDArray:
    """How many voxel faces each code shares with another."""
    total = np.zeros(count)
    for axis in range(codes.ndim):
        before = np.moveaxis(codes, axis, 0)[:-1]
        after = np.moveaxis(codes, axis, 0)[1:]
        differs = before != after
        total += np.bincount(before[differs], minlength=count) + np.bincount(after[differs], minlength=count)
    return total


def volume_table(labels: NDArray, structures: NDArray, voxel_volume: float, draws: NDArray | None) -> pd.DataFrame:
    """Each structure's volume, with an interval if there are `draws` of its voxels, as (chain, draw, structure)."""
    codes = np.searchsorted(structures, labels)
    voxels = np.bincount(codes.ravel(), minlength=len(structures))
    table = pd.DataFrame({"label": structures.astype(np.int64), "volume": voxels * voxel_volume})
    if draws is not None:
        boundary = _BOUNDARY_ERROR[labels.ndim] * _faces(codes, len(structures))
        variance = np.square(draws - voxels).mean(axis=(0, 1)) + boundary**2
        half_width = stats.norm.ppf((1 + _LEVEL) / 2) * np.sqrt(variance)
        table["low"] = np.maximum(voxels - half_width, 0) * voxel_volume
        table["high"] = (voxels + half_width) * voxel_volume
        is_enough = draws.shape[1] >= FEWEST_FOR_DIAGNOSTICS
        with np.errstate(all="ignore"):
            for name, measure in (("ess", arviz_stats.ess), ("r_hat", arviz_stats.rhat)):
                table[name] = measure(draws.astype(float), chain_axis=0, draw_axis=1) if is_enough else np.nan
    return table[table["label"] != 0].reset_index(drop=True)
