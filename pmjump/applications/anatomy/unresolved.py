"""The error in the modes that are too fine to sample, by a local Gaussian approximation."""

import numpy as np
from numpy.typing import NDArray

from pmjump.applications.anatomy.fitting import Fit
from pmjump.distributions.deformations.kernels.lattice import averaging, enlarged
from pmjump.distributions.deformations.kernels.separable import separable

_WINDOW = 1.5
_NOISE = 0.03
# How many independent pixels a window is worth.
_WORTH = 1.5
# The share of those modes' prior spread that is left even at a sharp edge that matches.
_LEAST = 0.25


def _prior_variance(fit: Fit, scale: float) -> float:
    return float(np.square(fit.search.target.prior_spreads(scale, fit.search.values)["local"][0]).sum())


def unresolved_error(fit: Fit, finest: float) -> NDArray:
    """Its standard deviation along each axis, at each pixel. It is small where the template is steep and fits well."""
    prior = _prior_variance(fit, 1.0) - _prior_variance(fit, finest)
    scale = fit.summary_scale
    overlay = fit.overlay(fit.template, scale)
    spacing = fit.pair.lattice.coarsened(scale).spacing
    windows = [averaging(length, length, _WINDOW) for length in overlay.visible.shape]
    slopes = np.gradient(overlay.warped, *spacing, axis=tuple(range(1, overlay.warped.ndim)))
    steepness = separable(np.square(slopes).sum(axis=0) * overlay.visible, windows)
    misfit = separable(np.square(overlay.warped - overlay.patient), windows) + _NOISE**2
    precision = _WORTH * (steepness / misfit).sum(axis=0, keepdims=True)
    variance = _LEAST**2 * prior + 1 / (1 / (prior + 1e-12) + precision)
    return enlarged(np.sqrt(variance), fit.pair.patient.shape)[0]
