"""The sensors of TRACKS against direct formulas."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import trimesh

import pmjump as pj
from benchmarks.tracks import rotations
from pmjump.distributions.tracks.sensor_array import as_parts
from pmjump.ops.graphs import INTERPRETED


def check_gradient(total, variables, values):
    function, rng = (
        pytensor.function(variables, [total, *pt.grad(total, variables)], mode=INTERPRETED),
        np.random.default_rng(0),
    )
    for position, (value, slope) in enumerate(zip(values, function(*values)[1:], strict=True)):
        step = 1e-6 * value * rng.normal(size=value.shape)
        ends = [function(*values[:position], value + sign * step, *values[position + 1 :])[0] for sign in (1, -1)]
        assert (slope * step).sum() == pytest.approx((ends[0] - ends[1]) / 2, rel=1e-4)
    return function(*values)[0]


@pytest.mark.parametrize("near_field", [False, True])
def test_snapshots_have_the_dense_complex_normal_density_and_its_gradient(near_field):
    rng = np.random.default_rng(0)
    elements, wavelengths, noise = rng.uniform(-2, 2, (11, 2)), np.array([1.0, 0.6]), np.array([0.5, 2.0])
    array, positions = pj.SensorArray(elements, wavelengths, near_field=near_field), rng.uniform(0.1, 0.7, (3, 4, 2))
    snr = rng.uniform(0.2, 3, (3, 4)) * (rng.random((3, 4)) < 0.7)
    y, expected = array.simulate(positions, snr, 5, noise, seed=1), 0.0
    for step, frequency in np.ndindex(4, 2):
        at = positions[:, step]
        paths, gains = at @ elements.T, 1.0
        if near_field:
            paths = -np.linalg.norm(at[:, None] - elements, axis=-1)
            gains = -np.linalg.norm(at - elements.mean(axis=0), axis=1, keepdims=True) / paths
        heard = gains * np.exp(2j * np.pi * paths / wavelengths[frequency])
        covariance = noise[frequency] * (np.eye(11) + (heard.T * snr[:, step]) @ heard.conj())
        for one in y[step, frequency]:
            expected -= np.linalg.slogdet(np.pi * covariance)[1] + (one.conj() @ np.linalg.solve(covariance, one)).real
    variables = [pt.dtensor3(), pt.dmatrix(), pt.dvector()]
    total = pm.logp(pj.ArraySnapshots.dist(array, *variables, snapshots=5), as_parts(y))
    assert check_gradient(total, variables, [positions, snr, noise]) == pytest.approx(expected, rel=1e-7)


def test_drawn_snapshots_have_the_stated_power():
    draw = pm.draw(
        pj.ArraySnapshots.dist(pj.SensorArray.cross(4), np.full((1, 50, 2), 0.3), np.full((1, 50), 3.0), 2.0, 40),
        random_seed=0,
        mode="FAST_COMPILE",
    )
    assert np.square(draw).sum(axis=3).mean() == pytest.approx(8, rel=0.07)


def test_a_mesh_is_seen_turned_as_it_flies(tmp_path):
    trimesh.creation.box([12, 3, 0.1]).export(tmp_path / "plank.stl")
    camera = pj.Camera([pj.Mesh.load(tmp_path / "plank.stl")], (21, 21), 1.0)
    overhead = np.array([[[0, 0, 5e3, yaw, 0, 0] for yaw in (0, np.pi / 2)]])
    east, north = camera.simulate(overhead, np.ones((1, 2)), np.zeros(1), 0)
    assert -np.log(1 - east).sum() == pytest.approx(75, rel=0.01)
    assert east[10, 15] > 0.6 > 0.01 > east[15, 10]
    np.testing.assert_allclose(north, np.rot90(east, -1), atol=1e-9)
    states, weights = pt.dtensor3(), np.random.default_rng(0).normal(size=(2, 21, 21))
    check_gradient(
        (camera.images(states, np.ones((1, 2)), np.zeros(1)) * weights).sum(),
        [states],
        [overhead + np.array([900, -700, 0, 0.3, 0.2, 0.4])],
    )


def test_a_rigid_body_flies_where_it_points():
    states = pj.simulate_flights(40, 40)["states"][:, 15:25]
    velocities = np.gradient(states[..., :3], axis=1).reshape(-1, 3)
    in_body = rotations(states[..., 3:].reshape(-1, 3)).inv().apply(velocities)
    assert in_body[:, 0].mean() > 8 * in_body[:, 1:].std()
