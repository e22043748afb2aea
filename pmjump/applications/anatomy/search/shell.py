"""Finding a shell, such as skull and scalp, that surrounds the anatomy beyond a dark gap."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pmjump.applications.anatomy.padding import largest_piece
from pmjump.distributions.deformations import Lattice, enlarged, reduced

_MOST_ACROSS = {2: 256, 3: 96}
# All shares were chosen by hand. Above this normalised intensity a pixel is part of the silhouette.
_FAINTEST = 0.1
# Tried in turn: thresholds as shares of the interior's brightness, and half-widths of the bridges to cut as shares
# of the silhouette's depth.
_THRESHOLDS = (0.35, 0.5, 0.65)
_BRIDGES = (0.03, 0.06, 0.1)
# Shares of the silhouette.
_LEAST_SHELL = 0.06
_LEAST_CORE = 0.25
# The share of the core's rim that may lie on the silhouette's outline.
_MOST_EXPOSED = 0.1


def _filled(mask: NDArray) -> NDArray:
    """Slice by slice too, since a head is open where the scan cuts the neck."""
    for axis in range(mask.ndim if mask.ndim == 3 else 1):
        structure = ndimage.generate_binary_structure(mask.ndim, 1)
        if mask.ndim == 3:
            np.moveaxis(structure, axis, 0)[[0, 2]] = False
        mask = ndimage.binary_fill_holes(mask, structure)
    return mask


def within_shell(image: NDArray, lattice: Lattice) -> NDArray | None:
    """From 1 on what a shell encloses to 0 outside, or None if there is no shell. `image` is normalised."""
    coarse = lattice.spaced(lattice.extent.max() / _MOST_ACROSS[len(lattice.shape)])
    values = reduced(image, coarse.shape).mean(axis=0)
    step = max(coarse.spacing)

    def depth(mask: NDArray) -> NDArray:
        return ndimage.distance_transform_edt(mask, coarse.spacing)

    silhouette = largest_piece(_filled(values > _FAINTEST))
    if silhouette.all() or not silhouette.any():
        return None
    inwards = depth(silhouette)
    interior = np.median(values[inwards > inwards.max() / 3])
    for threshold in _THRESHOLDS:
        bright = values > threshold * interior
        thickness = depth(bright)
        for bridge in np.maximum(np.multiply(_BRIDGES, inwards.max()), step):
            core = _filled(bright & (depth(~largest_piece(thickness > bridge)) <= bridge + step / 2))
            if core.sum() < _LEAST_CORE * silhouette.sum():
                break
            rim = core & ~ndimage.binary_erosion(core, border_value=1)
            is_enclosed = (inwards[rim] <= 2 * step).sum() < _MOST_EXPOSED * rim.sum()
            if is_enclosed and (bright & silhouette & ~core).sum() > _LEAST_SHELL * silhouette.sum():
                closed = _filled(depth(depth(~core) <= 3 * bridge) > 3 * bridge - step)
                return enlarged((closed | core)[None], lattice.shape)[0]
    return None
