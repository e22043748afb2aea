"""This folder's kernels for PyTensor's JAX back end. Densities are graphs of these, so they are not written again."""

import jax
import jax.numpy as jnp
from jax import Array

from pmjump.distributions.curves.kernels import harmonics, polygons, regions
from pmjump.ops.jax_host import lowers, pullback


@lowers(harmonics.Synthesise)
def _synthesise(weights: Array, table: Array, roots: Array) -> Array:
    parts = jnp.reshape(table, (-1, 2, harmonics.HARMONIC_WIDTH))
    amplitudes = weights[:, None] * (parts[..., harmonics.REAL] + 1j * parts[..., harmonics.IMAGINARY])
    frequencies = parts[..., harmonics.FREQUENCY].astype(int)
    points = jnp.fft.ifft(jnp.zeros(len(roots), complex).at[frequencies].add(amplitudes), norm="forward")
    return jnp.stack([points.imag, points.real], axis=1)


@lowers(harmonics.Analyse)
def _analyse(points: Array, table: Array, roots: Array) -> Array:
    return pullback(_synthesise, 0)(jnp.zeros(len(table)), table, roots, points)


def _edges(polygon: Array) -> tuple[Array, Array]:
    """Each edge's start, and the step to its end, which is the vertex of the same number."""
    starts = jnp.roll(polygon, 1, axis=0)
    return starts, polygon - starts


def _cross(one: Array, other: Array) -> Array:
    return one[..., 1] * other[..., 0] - one[..., 0] * other[..., 1]


def _boundary_gradient(steps: Array, masses: Array, moments: Array) -> Array:
    """Theorem 3, from the integrals along each edge of a density, and of t times it."""
    normals = jnp.stack([-steps[:, 1], steps[:, 0]], axis=1)
    return normals * moments[:, None] + jnp.roll(normals * (masses - moments)[:, None], -1, axis=0)


def _along_edge(layers: Array, layer: Array, start: Array, step: Array) -> Array:
    rows = layers.shape[1]
    columns = layers.shape[2] - 1

    def cross_pixel(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        begin, totals = carry
        cell = jnp.floor(start + (begin + 1e-12) * step)
        # Outside the image, the next border that matters is the image's own.
        cell = jnp.clip(cell, -1, jnp.array([rows, columns]))
        reached = jnp.where(step != 0, (jnp.where(step > 0, cell + 1, cell) - start) / step, 2.0)
        end = jnp.minimum(jnp.where(reached > begin, reached, 2.0).min(), 1.0)
        row, column = cell.astype(int)
        length = end - begin
        middle = (end + begin) / 2
        left = layers[layer, row, jnp.maximum(column, 0)]
        value = layers[layer, row, jnp.minimum(column + 1, columns)] - left
        found = jnp.stack([left + (start[1] + middle * step[1] - column) * value, value, middle * value])
        return end, totals + jnp.where((row >= 0) & (row < rows), length * found, 0)

    def is_unfinished(carry: tuple[Array, Array]) -> Array:
        begin, _ = carry
        return begin < 1

    _, totals = jax.lax.while_loop(is_unfinished, cross_pixel, (jnp.zeros(()), jnp.zeros(3)))
    return totals


@lowers(regions.RegionIntegral)
def _region_integral(polygon: Array, layers: Array, layer: Array) -> tuple[Array, Array]:
    starts, steps = _edges(polygon + 0.5)
    index = jnp.asarray(layer).astype(int)
    totals, masses, moments = jax.vmap(_along_edge, (None, None, 0, 0))(jnp.asarray(layers), index, starts, steps).T
    integral = jnp.where((index >= 0) & (index < len(layers)), totals @ steps[:, 0], jnp.nan)
    return integral, _boundary_gradient(steps, masses, moments)


def _crossings(one: Array, other: Array) -> tuple[Array, Array, Array]:
    """For each edge of `one` and of `other`: whether they cross, how far along the first, and whether inwards."""
    starts, steps = _edges(one)
    their_starts, their_steps = _edges(other)
    before, after = (_cross(their_steps, x[:, None] - their_starts) for x in (starts, one))
    theirs = [_cross(steps[:, None], x - starts[:, None]) > 0 for x in (their_starts, other)]
    crosses = ((before > 0) != (after > 0)) & (theirs[0] != theirs[1])
    return crosses, jnp.where(crosses, before / (before - after), 1), after > 0


@lowers(polygons.IsSimple)
def _is_simple(polygon: Array) -> Array:
    apart = abs(jnp.arange(len(polygon))[:, None] - jnp.arange(len(polygon)))
    crosses, _, _ = _crossings(polygon, polygon)
    are_neighbours = (apart <= 1) | (apart == len(polygon) - 1)
    return (polygons.outline_area(polygon) > 0) & ~(crosses & ~are_neighbours).any()


@lowers(polygons.Bounds)
def _bounds(polygon: Array) -> Array:
    return jnp.stack([polygon.min(axis=0), polygon.max(axis=0)], axis=1).ravel()


def _covered_part(one: Array, other: Array) -> tuple[Array, Array]:
    """The shoelace sum over the parts of the edges of `one` that `other` covers, and its gradient."""
    starts, steps = _edges(one)
    their_starts, their_steps = _edges(other)
    passes = (their_starts[:, 0] <= starts[:, :1]) != (other[:, 0] <= starts[:, :1])
    rises = their_steps[:, 0] > 0
    is_inside_edge = _cross(their_steps, starts[:, None] - their_starts) > 0
    winding = jnp.where(passes & (is_inside_edge == rises), jnp.where(rises, 1, -1), 0).sum(axis=1)
    crosses, at, inwards = _crossings(one, other)
    signs = jnp.where(crosses, jnp.where(inwards, 1, -1), 0)
    shares = winding + (signs * (1 - at)).sum(axis=1)
    moments = (winding + (signs * (1 - at**2)).sum(axis=1)) / 2
    return shares @ _cross(starts, steps) / 2, _boundary_gradient(steps, shares, moments)


@lowers(polygons.Overlap)
def _overlap(one: Array, other: Array) -> tuple[Array, Array, Array]:
    origin = one[0]
    one = one - origin + jnp.array(polygons.NUDGE)
    other = other - origin
    mine, by_one = _covered_part(one, other)
    theirs, by_other = _covered_part(other, one)
    return mine + theirs, by_one, by_other
