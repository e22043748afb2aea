"""Small matrices, written out, give what LAPACK gives."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph.traversal import ancestors

from pmjump.ops.unrolling import _is_algebra, unrolled

GRAPHS = {
    "cholesky": lambda matrix, points: pt.linalg.cholesky(matrix),
    "upper cholesky": lambda matrix, points: pt.linalg.cholesky(matrix, lower=False),
    "inverse": lambda matrix, points: pt.linalg.inv(matrix + pt.triu(matrix)),
    "determinant": lambda matrix, points: pt.linalg.det(matrix + pt.triu(matrix)),
    "triangular": lambda matrix, points: pt.linalg.solve_triangular(matrix, points, lower=False, b_ndim=1),
    "normal density": lambda matrix, points: pm.logp(pm.MvNormal.dist(matrix[0], tau=matrix), points),
}


@pytest.mark.parametrize("side", [2, 3])
@pytest.mark.parametrize("name", GRAPHS)
def test_values_are_the_same(name, side):
    rng = np.random.default_rng(side)
    matrix, points = pt.tensor(shape=(side, side)), pt.tensor(shape=(None, side))
    given = GRAPHS[name](matrix, points)
    [written_out] = unrolled([given])
    assert not any(variable.owner and _is_algebra(variable.owner) for variable in ancestors([written_out]))
    both = pytensor.function([matrix, points], [given, written_out], mode="FAST_COMPILE", on_unused_input="ignore")
    for root in rng.normal(size=(5, side, side + 2)):
        np.testing.assert_allclose(*both(root @ root.T, rng.normal(size=(11, side))), rtol=1e-9, atol=1e-12)
