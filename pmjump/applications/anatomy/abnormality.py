"""Where a patient departs from normal variation: Grenander and Miller's external understanding (section 2.3)."""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from pmjump.applications.anatomy.search.fitting import Fit
from pmjump.distributions.deformations import enlarged, local_means

# Chosen by hand, in compared pixels: the width of a patch, and how far a normal structure may lie from its place.
_PATCH = {2: 2.5, 3: 1.5}
_SHIFTS = {2: range(-8, 9, 2), 3: range(-4, 5, 2)}
# A flexible map can grow a lesion out of a normal structure, so a map of only this scale's modes is asked too.
_STIFF_SCALE = 8.0


def _least_misfit(warped: NDArray, patient: NDArray, visible: NDArray) -> NDArray:
    """For each of the patient's patches, the mean square difference from the best of the template's nearby."""
    ndim = visible.ndim
    shape = visible.shape
    margin = _SHIFTS[ndim][-1]
    padded = np.pad(warped, [(0, 0), *[(margin, margin)] * ndim], mode="edge")
    least = np.full(shape, np.inf, np.float32)
    for shift in product(_SHIFTS[ndim], repeat=ndim):
        moved = padded[:, *(slice(margin + s, margin + s + n) for s, n in zip(shift, shape, strict=True))]
        misfit = np.where(visible, np.square(patient - moved).mean(axis=0, keepdims=True), 0)
        np.minimum(least, local_means(misfit, _PATCH[ndim])[0], out=least)
    return least


def abnormality(fit: Fit) -> NDArray:
    """The misfit that no normal deformation removes, as a share of the image's range of intensity."""
    shape = fit.pair.patient.shape
    channels = len(fit.original.patient.image)
    scale = fit.summary_scale
    overlays = [fit.overlay(fit.template, scale, modes) for modes in (fit.search.scale, _STIFF_SCALE * scale)]
    flexible, stiff = (_least_misfit(o.warped[:channels], o.patient[:channels], o.visible) for o in overlays)
    return enlarged((flexible * stiff)[None] ** 0.25, shape)[0]
