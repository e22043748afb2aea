"""Groups, deformations and sensors against direct formulas. The graphs are interpreted, which compiles only kernels."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import ndimage, stats

import pmjump as pj
from pmjump.applications.anatomy.maps import jacobian, unfolded
from pmjump.distributions.deformations.groups import action_of
from pmjump.distributions.deformations.kernels.lattice import averaging, interpolation
from pmjump.distributions.deformations.kernels.resampling import interpolate, resample, twice
from pmjump.distributions.deformations.kernels.separable import separable
from pmjump.ops.graphs import INTERPRETED, evaluate, substitute

SHAPES = [(13, 17), (7, 9, 8)]


def drawn(outputs, seed=0):
    return pm.draw(outputs, random_seed=seed, mode="FAST_COMPILE")


def velocity(group, value):
    return evaluate([action_of(group).velocity(pt.as_tensor(value))])[0].astype(float)


@pytest.mark.parametrize("shape", SHAPES)
def test_interpolation_matches_scipy_inside_and_out(shape):
    rng = np.random.default_rng(0)
    field, positions = rng.random((2, *shape), "f"), rng.uniform(-2, 18, (len(shape), *shape)).astype("f")
    expected = [ndimage.map_coordinates(channel, positions, order=1, mode="nearest") for channel in field]
    np.testing.assert_allclose(interpolate(field, positions), expected, atol=1e-5)
    assert np.isfinite(interpolate(field, positions * np.float32(np.nan))).all()


@pytest.mark.parametrize("shape", [(90, 260), (50, 9, 130)])
def test_banded_and_dense_matrices_act_along_their_axes(shape):
    rng = np.random.default_rng(0)
    field = rng.random((2, *shape), "f")
    for make in (lambda n: rng.random((5, n)), lambda n: interpolation(2 * n, n), lambda n: averaging(n // 2, n, 1.0)):
        expected, matrices = field, [make(n) for n in shape]
        for matrix in matrices:
            expected = np.tensordot(expected, matrix, (1, 1))
        np.testing.assert_allclose(separable(field, matrices), expected, rtol=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
def test_kernels_have_the_derivatives_of_their_values(shape):
    rng, size = np.random.default_rng(1), (len(shape), *shape)
    shift, indices = pt.tensor(dtype="float32", shape=(None,) * len(size)), np.indices(shape, "f")
    moved = resample(separable(shift, [averaging(n, n, 1.0) for n in shape]), indices + twice(shift, indices))
    total = (moved * rng.normal(size=size)).sum()
    function = pytensor.function([shift], [total, pt.grad(total, shift)], mode=INTERPRETED)
    # Every point stays within one cell, where the interpolant is smooth.
    at = rng.uniform(0.15, 0.35, size).astype("f")
    for direction in rng.choice(np.float32([-0.01, 0.01]), (3, *size)):
        change = (function(at + direction)[0] - function(at - direction)[0]) / 2
        assert (function(at)[1] * direction).sum() == pytest.approx(change, rel=0.01, abs=2e-4)


def test_the_local_prior_is_the_papers_energy():
    group = pj.Local.dist(pj.Grid((12, 15), detail=1), 2.0, reach=3.0)
    ratios = []
    for seed in range(3):
        value = drawn(group, seed)
        field = velocity(group, value)
        forces = field / 9 - np.array([ndimage.laplace(axis, mode="reflect") for axis in field])
        ratios.append(np.square(value / evaluate([group.owner.inputs[3]])[0]).sum() / np.square(forces).sum())
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-3)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", [pj.Local, pj.LaplacianField])
def test_sigma_is_the_root_mean_square_velocity(shape, kind):
    group = kind.dist(pj.Grid(shape, 2.0, detail=1), 1.5)
    spreads = evaluate([group.owner.inputs[3]])[0]
    signs = np.random.default_rng(0).choice([-1, 1], spreads.shape)
    assert np.sqrt(np.mean(velocity(group, signs * spreads) ** 2)) == pytest.approx(1.5, rel=1e-3)


def test_the_elastic_prior_is_the_energy_of_equation_37():
    lame, rng = 3.0, np.random.default_rng(0)
    group = pj.Elastic.dist(pj.Grid((96, 80), detail=1), 1.0, lame_ratio=lame, reach=1e4)
    spreads, ratios = evaluate([group.owner.inputs[3]])[0], []
    for _ in range(4):
        value = np.zeros(spreads.shape)
        value[:, 1:4, 1:4] = rng.normal(size=(2, 3, 3))
        slopes = np.array([np.gradient(axis) for axis in velocity(group, value)])
        strain = (slopes + slopes.transpose(1, 0, 2, 3)) / 2
        ratios.append(
            (lame / 2 * np.trace(slopes) ** 2 + np.square(strain).sum(axis=(0, 1))).sum()
            / np.square(value / spreads).sum()
        )
    np.testing.assert_allclose(ratios, ratios[0], rtol=0.01)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_landmark_moves_space_by_its_greens_function(shape):
    point = (3, 5, 2)[: len(shape)]
    group = pj.Landmark.dist(pj.Grid(shape, detail=1), [point], [1.0], reach=2.0)
    field = velocity(group, np.full((1, len(shape)), 0.7))[0]
    forces = field / 4 - ndimage.laplace(field, mode="reflect")
    assert field[point] == pytest.approx(0.7, rel=1e-4)
    assert np.argwhere(abs(forces) > 1e-4).tolist() == [list(point)]


def test_a_bend_moves_the_ends_of_an_axis_against_its_middle():
    field = velocity(pj.Bend.dist(pj.Grid((9, 13), detail=1), 1.0), np.array([[0.0, 3.0], [0.0, 0.0]]))
    np.testing.assert_allclose(field[1], np.outer(3 * np.linspace(-1, 1, 9) ** 2 - 1, np.ones(13)), atol=1e-5)
    assert not field[0].any()


def test_a_calibration_scales_and_shifts_each_channel():
    grid, template = pj.Grid((6, 7)), np.random.default_rng(0).random((2, 6, 7))
    group = pj.Calibration.dist(grid, channels=2)
    value, warped = drawn([group, pj.Deformation(group).warp(template)])
    np.testing.assert_allclose(warped, (1 + value[0, :, None, None]) * template + value[1, :, None, None], atol=1e-5)


def test_rigid_groups_act_in_the_order_given():
    grid = pj.Grid((11, 21), spacing=(2, 1))
    groups = pj.Translation.dist(grid, 1), pj.Rotation.dist(grid), pj.Scaling.dist(grid)
    values = map(pt.as_tensor, (np.array([1.0, 2.0]), np.array([np.pi / 2]), np.log([3.0, 1.0])))
    moved = substitute([pj.Deformation(*groups)([[11.0, 10.0]])], dict(zip(groups, values, strict=True)))
    np.testing.assert_allclose(evaluate(moved)[0], [[11, 15]], atol=1e-4)


@pytest.mark.parametrize("shape", [(48, 40), (20, 24, 22)])
def test_large_deformations_do_not_fold_and_have_an_inverse(shape):
    # The nodes must resolve the field, or its samples can fold though its flow does not.
    grid, points = pj.Grid(shape, detail=1), np.random.default_rng(0).uniform(0.35, 0.65, (30, len(shape))) * shape
    local = pj.LaplacianField.dist(grid, shape[0] / 14, power=2, smoothing=3)
    rigid = pj.Translation.dist(grid, 1), pj.Rotation.dist(grid), pj.Scaling.dist(grid), pj.Shear.dist(grid)
    deformation = pj.Deformation(*rigid, pj.Bend.dist(grid, 1), local)
    positions, moved, back, added = drawn(
        [
            deformation.positions,
            deformation(points),
            deformation.inverse(deformation(points)),
            action_of(local).velocity(local),
        ]
    )
    assert jacobian(np.indices(added.shape[1:]) + added / grid.level().detail).min() < 0 < jacobian(positions).min()
    assert np.linalg.norm(back - points, axis=1).mean() < 0.08 * np.linalg.norm(moved - points, axis=1).mean()


@pytest.mark.parametrize("shape", [(30, 40), (16, 18, 20)])
def test_folds_are_smoothed_away_where_they_are(shape):
    positions = np.indices(shape, "f")
    positions[(0, *[slice(1, 4)] * len(shape))] += 3
    mended = unfolded(positions.copy())
    assert jacobian(positions).min() < 0 < jacobian(mended).min()
    np.testing.assert_allclose(mended[..., -4:], positions[..., -4:], atol=1e-3)


def test_sensors_have_the_densities_of_their_noise():
    rng, grid = np.random.default_rng(0), pj.Grid((9, 8))
    expected, mask = rng.uniform(1, 5, (2, 9, 8)), rng.random((9, 8)) < 0.7
    counts = rng.poisson(expected)
    with pm.Model() as model:
        pj.GaussianSensor("normal", grid, expected, [1.0, 2.0], mask=mask, observed=np.where(mask, counts, np.nan))
        pj.PoissonSensor("poisson", grid, expected[0], temperature=2.0, observed=counts[0])
    normal, poisson = evaluate(model.logp(sum=False))
    np.testing.assert_allclose(normal, mask * stats.norm.logpdf(counts, expected, [[[1]], [[2]]]), atol=1e-4)
    np.testing.assert_allclose(poisson, stats.poisson.logpmf(counts[0], expected[0]) / 2, atol=1e-4)


def test_the_contrast_sensor_prefers_an_inverted_match_to_a_shifted_one():
    image = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(40, 40)), 1.5) * 2

    def logp(patient):
        return evaluate([pm.logp(pj.ContrastSensor.dist(pj.Grid(image.shape), image, offset_weight=0), patient).sum()])[
            0
        ]

    assert logp(image) > logp(3 - image) > logp(np.roll(image, 2, axis=0)) + 100


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda grid: pj.Grid((5,)), "2 or 3 axes"),
        (lambda grid: pj.Grid((8, 8), spacing=0), "spacing must be"),
        (lambda grid: pj.Local.dist(grid, -1), "must be positive"),
        (lambda grid: pj.Landmark.dist(grid, [[1, 2, 3]], 1), r"\(landmarks, 2\)"),
        (lambda grid: pj.Deformation(pm.Normal.dist()), "not a group"),
        (lambda grid: pj.Deformation(pj.Shear.dist(grid), pj.Shear.dist(pj.Grid((8, 8)))), "same pj.Grid"),
        (lambda grid: pj.GaussianSensor("y", grid, np.ones((8, 8)), 1, observed=np.full((8, 8), np.nan)), "mask="),
    ],
)
def test_mistakes_are_named(build, message):
    with pm.Model(), pytest.raises((ValueError, TypeError), match=message):
        build(pj.Grid((8, 8)))
