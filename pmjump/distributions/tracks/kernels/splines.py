"""Paths as quadratic B-splines in time. Rows of `knots` are control points, `spacing` steps apart."""

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.tensor import TensorLike, TensorVariable

from pmjump.ops.kernel import GeneralisedOp, kernel


def spline_basis(steps: int, spacing: int, knots: int) -> NDArray:
    """(steps, knots). Step t depends on the three knots from t // spacing."""
    distance = abs((np.arange(steps)[:, None] + 0.5) / spacing + 0.5 - np.arange(knots))
    return np.where(distance < 0.5, 0.75 - distance**2, 0.5 * np.maximum(1.5 - distance, 0) ** 2)


def bends_outside(knots: TensorVariable, low: TensorLike, high: TensorLike) -> TensorVariable:
    """For each knot before `low` or after `high`, how far it is from the straight line through its two inner
    neighbours; 0 for the others."""
    bends = knots[2:] - 2 * knots[1:-1] + knots[:-2]
    index = np.arange(knots.type.shape[0])[:, None]
    nothing = np.zeros((2, knots.type.shape[1]))
    before = pt.concatenate([bends, nothing])
    after = pt.concatenate([nothing, bends])
    return pt.where(index < low, before, pt.where(index > high, after, 0))


@kernel
def extended(knots: NDArray, ends: NDArray, bends: NDArray) -> NDArray:
    """The inverse: the knots outside `ends` made anew from `bends`."""
    if bends.shape != knots.shape:
        raise ValueError("A track needs one bend for each of its knots.")
    result = knots.copy()
    low = int(ends[0])
    high = int(ends[1])
    for axis in range(knots.shape[1]):
        for knot in range(max(high + 1, 2), len(knots)):
            result[knot, axis] = 2 * result[knot - 1, axis] - result[knot - 2, axis] + bends[knot, axis]
        for knot in range(min(low, len(knots) - 2) - 1, -1, -1):
            result[knot, axis] = 2 * result[knot + 1, axis] - result[knot + 2, axis] + bends[knot, axis]
    return result


class Extended(GeneralisedOp):
    run = extended
    gufunc_signature = "(n,c),(e),(n,c)->(n,c)"
