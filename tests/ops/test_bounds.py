"""No model reads or writes outside its arrays."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph.replace import vectorize_graph

import pmjump as pj
from pmjump.distributions.deformations.kernels.resampling import interpolate
from pmjump.distributions.tracks.kernels.snapshots import steering
from pmjump.ops.graphs import INTERPRETED
from pmjump.ops.objects import OccupiedRows


def batched(x, index):
    one = pt.lvector()
    return vectorize_graph(x[one].inc(1.0), {one: pt.stack([index, 0 * index])})


def within_an_op(x, index):
    inner = [x.type(), index.type()]
    return pytensor.OpFromGraph(inner, [inner[0][inner[1]]])(x, index)


INDEXING = {
    "fused read": lambda x, index: pt.exp(x[index, 0]).sum(),
    "take": lambda x, index: pt.take(x[:, 1], index),
    "set": lambda x, index: x[index].set(2.0),
    "gradient": lambda x, index: pt.grad((x[index] * index[:, None]).sum(), x),
    "single": lambda x, index: x[index[1]].inc(1.0),
    "batched": batched,
    "inner graph": within_an_op,
}


@pytest.mark.parametrize("name", INDEXING)
def test_an_index_is_checked_in_any_graph_that_holds_a_scene(name):
    slots = pt.matrix()
    index = pt.lvector()
    result = INDEXING[name](OccupiedRows()(slots), index)
    compiled = pytensor.function([slots, index], result, mode="NUMBA")
    rows = np.arange(8.0).reshape(4, 2)
    np.testing.assert_allclose(
        compiled(rows, [-4, 3]), pytensor.function([slots, index], result, mode=INTERPRETED)(rows, [-4, 3])
    )
    for outside in (4, -5):
        with pytest.raises(IndexError, match="out of bounds"):
            compiled(rows, [0, outside])


def test_a_mask_must_have_the_arrays_shape():
    slots = pt.matrix()
    mask = pt.vector(dtype="bool")
    compiled = pytensor.function([slots, mask], OccupiedRows()(slots)[:, 0][mask], mode="NUMBA")
    assert compiled(np.eye(2), [True, False]) == [1]
    with pytest.raises(IndexError, match="boolean mask"):
        compiled(np.eye(2), [True])


def test_a_pulse_stamped_past_the_end_stops_the_loop(capfd):
    with pm.Model() as model:
        scene = pj.Scene("s", pm.Poisson.dist(2), {"start": pm.DiscreteUniform.dist(0, 199)})
        pm.Normal("y", scene.sum(lambda start: pt.zeros(200)[start + np.arange(21)].inc(1.0)), observed=np.zeros(200))
        with pytest.raises(IndexError, match="narrow the prior, pad the array"):
            list(pj.JumpDiffusion().iterate(model.initial_point(), tune=50, draws=50, seed=0))
    assert "Exception ignored" not in capfd.readouterr().err


SQUARE = np.array([[0.0, 0], [0, 1], [1, 1], [1, 0]])
FIELD = np.zeros((1, 4, 4), np.float32)
ELEMENTS = np.zeros((2, 5))
MISFITS = {
    "outline of one column": lambda: pj.overlap_area(SQUARE, SQUARE[:, :1].copy()).eval(mode=INTERPRETED),
    "outline of no vertices": lambda: pj.region_integral(SQUARE[:0], np.ones((3, 3))).eval(mode=INTERPRETED),
    "positions of one axis": lambda: interpolate(FIELD, FIELD),
    "field of one row": lambda: interpolate(FIELD[:, :1].copy(), np.zeros((2, 4, 4), np.float32)),
    "sources of one axis": lambda: steering(ELEMENTS, np.zeros((3, 1)), 1.0),
}


@pytest.mark.parametrize("name", MISFITS)
def test_a_kernel_refuses_shapes_with_which_it_would_leave_its_arrays(name):
    with pytest.raises(ValueError, match=r"must have|needs"):
        MISFITS[name]()
