"""This folder's kernels for PyTensor's JAX back end. Densities are graphs of these, so they are not written again."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.ndimage import map_coordinates

from pmjump.distributions.deformations.kernels import resampling, separable
from pmjump.ops.jax_host import lowers, pullback


@lowers(resampling.Resample)
def _resample(field: Array, positions: Array) -> Array:
    return jax.vmap(lambda channel: map_coordinates(channel, list(positions), order=1, mode="nearest"))(field)


@lowers(resampling.Twice)
def _twice(shift: Array, indices: Array) -> Array:
    return shift + _resample(shift, indices + shift)


lowers(resampling.ResampleFieldPullback)(pullback(_resample, 0))
lowers(resampling.ResamplePositionsPullback)(pullback(_resample, 1))
lowers(resampling.TwicePullback)(pullback(_twice, 0))


@lowers(separable.Separable)
def _separable(field: Array, first: Array, middle: Array, last: Array) -> Array:
    for matrix in (first, middle, last) if field.ndim == 4 else (first, last):
        # A GPU would otherwise round the factors to ten bits.
        field = jnp.tensordot(field, matrix, (1, 1), precision="highest")
    return field
