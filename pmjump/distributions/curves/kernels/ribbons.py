"""Paths of (row, column) vertices, of which only the first `arcs` arcs count, and the ribbons around them."""

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.tensor import TensorLike, TensorVariable


def _vertex_numbers(path: TensorVariable) -> NDArray:
    return np.arange(path.type.shape[0])


def lengths(edges: TensorVariable) -> TensorVariable:
    return pt.sqrt(edges[:, 0] ** 2 + edges[:, 1] ** 2)


def turns(edges: TensorVariable) -> TensorVariable:
    """The angle from each edge to the next."""
    before = edges[:-1]
    after = edges[1:]
    return pt.arctan2(before[:, 1] * after[:, 0] - before[:, 0] * after[:, 1], (before * after).sum(axis=1))


def active_part(path: TensorVariable, arcs: TensorLike) -> TensorVariable:
    """The path with its last active vertex repeated to the end."""
    return path[pt.clip(_vertex_numbers(path), 0, pt.maximum(arcs, 1))]


def ribbon(path: TensorVariable, arcs: TensorLike, width: TensorLike) -> TensorVariable:
    """Remark 4's outline of constant `width` around the first `arcs` arcs, with mitred joints.

    `path` is a tensor of n (row, column) vertices in pixels, and the outline has 2n.
    """
    size = path.type.shape[0]
    edges = path[1:] - path[:-1]
    normals = edges[:, ::-1] * np.array([1.0, -1.0]) / lengths(edges)[:, None]
    last = pt.clip(arcs, 1, size - 1)
    vertex = pt.minimum(_vertex_numbers(path), last)
    before = normals[pt.maximum(vertex - 1, 0)]
    after = normals[pt.minimum(vertex, last - 1)]
    mitres = 0.5 * width * (before + after) / (1 + (before * after).sum(axis=1, keepdims=True))
    return pt.specify_shape(pt.concatenate([path[vertex] - mitres, (path[vertex] + mitres)[::-1]]), (2 * size, 2))


def continued(
    path: TensorVariable, arcs: TensorLike, arc_lengths: TensorVariable, arc_turns: TensorVariable
) -> TensorVariable:
    """The path with new arcs after vertex `arcs`. Entry k of the last two belongs to the arc that ends at vertex k."""
    last = pt.clip(arcs, 1, path.type.shape[0] - 1)
    is_new = _vertex_numbers(path) > last
    edge = path[last] - path[last - 1]
    headings = pt.arctan2(edge[0], edge[1]) + pt.cumsum(pt.where(is_new, arc_turns, 0))
    steps = pt.where(is_new, arc_lengths, 0)[:, None] * pt.stack([pt.sin(headings), pt.cos(headings)], axis=1)
    return pt.specify_shape(active_part(path, last) + pt.cumsum(steps, axis=0), path.type.shape)


def points_around(outline: TensorVariable, start: TensorVariable, shares: TensorLike) -> TensorVariable:
    """The points at these shares of a closed outline's length, from its vertex `start`."""
    size = outline.type.shape[0]
    ring = outline[(np.arange(size + 1) + start) % size]
    edges = ring[1:] - ring[:-1]
    ends = pt.cumsum(lengths(edges))
    edge = pt.minimum(pt.searchsorted(ends, shares * ends[-1]), size - 1)
    return ring[edge + 1] - ((ends[edge] - shares * ends[-1]) / lengths(edges)[edge])[:, None] * edges[edge]
