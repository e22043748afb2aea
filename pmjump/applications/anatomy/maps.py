"""Maps stored as a position for each pixel, of shape (axes, *grid): their Jacobian, repair and inverse."""

from collections.abc import Callable
from functools import reduce

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pmjump.distributions.deformations import interpolate

# Of the map's mean Jacobian. Clear of zero, so that rounding in a file cannot fold it.
_LEAST_JACOBIAN = 0.01
_REFINEMENTS = 6
# In pixels: a point of the inverse is left alone once it is this close.
_CLOSE_ENOUGH = 0.02
_CHUNK = 2**21
# By how much the smoothing widens each time that a fold outlasts it.
_WIDENING = 1.15


def transformed(affine: NDArray, points: NDArray) -> NDArray:
    """`points` is (axes, ...)."""
    matrix = affine[: len(points)].astype(points.dtype)
    return np.tensordot(matrix[:, :-1], points, axes=1) + matrix[:, -1].reshape(-1, *[1] * (points.ndim - 1))


def jacobian(positions: NDArray) -> NDArray:
    """The determinant, by central differences."""
    first, second, *third = (np.gradient(component) for component in positions)
    if not third:
        return first[0] * second[1] - first[1] * second[0]
    terms = (third[0][k] * (first[k - 2] * second[k - 1] - first[k - 1] * second[k - 2]) for k in range(3))
    return reduce(np.add, terms)


def _relaxed(positions: NDArray) -> NDArray:
    """Smoothed so that an affine map stays as it is, at the border too."""
    ndim = len(positions)
    padded = np.pad(positions, [(0, 0), *[(1, 1)] * ndim], mode="reflect", reflect_type="odd")
    return ndimage.uniform_filter(padded, (1, *[3] * ndim))[(slice(None), *[slice(1, -1)] * ndim)]


def unfolded(positions: NDArray) -> NDArray:
    """Smooth `positions`, in place, wherever it is close to folding.

    A flow cannot fold, but its samples on a lattice can where it squeezes many nodes into one cell.
    """
    determinants = jacobian(positions)
    typical = determinants.mean()
    reach = 1.0
    while (folded := determinants / typical < _LEAST_JACOBIAN).any():
        if reach > max(folded.shape):
            raise RuntimeError("No map without folds was found. Check that both images show the same anatomy.")
        for box in ndimage.find_objects(ndimage.label(folded, np.ones((3,) * folded.ndim))[0]):
            margin = int(2 * reach) + 1
            around = tuple(slice(max(0, side.start - margin), side.stop + margin) for side in box)
            weights = np.exp(-2 * (ndimage.distance_transform_edt(~folded[around]) / margin * 1.5) ** 2)
            patch = positions[(slice(None), *around)]
            for _ in range(int(reach)):
                patch += 0.5 * weights * (_relaxed(patch) - patch)
        determinants = jacobian(positions)
        reach *= _WIDENING
    return positions


def _read_at(field: NDArray, points: NDArray) -> NDArray:
    """`field` is (channels, *grid), and `points` is (axes, points) in indices."""
    shaped = np.require(points, np.float32, ["C", "W"]).reshape(*points.shape, *[1] * (len(points) - 1))
    return interpolate(field, shaped).reshape(len(field), -1)


def inverted(positions: NDArray, roughly: Callable[[NDArray], NDArray], targets: NDArray) -> NDArray:
    """The indices, as (axes, points), at which `positions` equals `targets`, refined from a rough inverse."""
    results = []
    for chunk in np.array_split(targets, 1 + targets.shape[1] // _CHUNK, axis=1):
        first = roughly(chunk)
        best = first.copy()
        reached = _read_at(positions, first)
        error = np.linalg.norm(reached - chunk, axis=0)
        unsolved = np.arange(chunk.shape[1])
        # Beyond the patient's grid the map is not stored, and the rough inverse stands.
        error[((first < 0) | (first > np.array(positions.shape[1:])[:, None] - 1)).any(axis=0)] = 0
        damping = np.ones(len(error), np.float32)
        for _ in range(_REFINEMENTS):
            unsolved = unsolved[error[unsolved] > _CLOSE_ENOUGH]
            if not len(unsolved):
                break
            trial = best[:, unsolved] + damping[unsolved] * (first[:, unsolved] - roughly(reached[:, unsolved]))
            arrived = _read_at(positions, trial)
            missed = np.linalg.norm(arrived - chunk[:, unsolved], axis=0)
            better = missed < error[unsolved]
            damping[unsolved[~better]] /= 2
            kept = unsolved[better]
            best[:, kept] = trial[:, better]
            reached[:, kept] = arrived[:, better]
            error[kept] = missed[better]
        results.append(best)
    return np.concatenate(results, axis=1)


def _within(positions: NDArray, shape: tuple[int, ...]) -> NDArray:
    """As ITK has it: up to half a pixel beyond the outer centres."""
    return np.all(
        [(axis >= -0.5) & (axis < length - 0.5) for axis, length in zip(positions, shape, strict=True)], axis=0
    )


def warped(image: NDArray, positions: NDArray) -> NDArray:
    """`image` is (channels, *grid), and counts as 0 outside."""
    values = interpolate(np.require(image, np.float32, ["C", "W"]), positions)
    return np.where(_within(positions, image.shape[1:]), values, 0)


def carried(labels: NDArray, positions: NDArray) -> NDArray:
    """The label nearest to each position, and 0 outside."""
    nearest = tuple(
        np.floor(axis + 0.5).astype(np.int32).clip(0, n - 1) for axis, n in zip(positions, labels.shape, strict=True)
    )
    return np.where(_within(positions, labels.shape), labels[nearest], 0)
