"""The JAX back end, on JAX's CPU device, against the Numba path and against known answers."""

import jax.scipy.stats
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import pmjump as pj
from pmjump.ops.graphs import INTERPRETED
from pmjump.ops.polygons import IsSimple
from pmjump.steppers import object_array
from pmjump.steppers.backends import uses_jax
from tests.exactness import LIMIT, worst_error
from tests.test_anatomy import TEMPLATE, deformed, error
from tests.test_micrographs import BRIGHT, SHAPES, micrograph

JAX = {"mode": "JAX"}


def test_outline_kernels_agree_with_numbas():
    assert uses_jax(JAX)
    rng, (one, other) = np.random.default_rng(0), (pt.tensor(shape=(SHAPES.vertices, 2)) for _ in range(2))
    total = pj.region_integral(one, rng.normal(size=(20, 24))) + pj.overlap_area(one, other)
    outputs = [total, *pt.grad(total, [one, other]), IsSimple()(one + 3 * pt.sin(7 * other)), IsSimple()(one)]
    functions = [pytensor.function([one, other], outputs, mode=mode) for mode in (INTERPRETED, "JAX")]
    for _ in range(40):
        outlines = rng.uniform(-4, 26, 2) + rng.normal(0, 3, (2, 1, 2)) + 7 * SHAPES.draw(rng, 2)
        for expected, found in zip(*(function(*outlines) for function in functions), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.slow
def test_registration_finds_the_same_map():
    patient, labels, truth = deformed()
    on_cpu, on_device = (pj.register(TEMPLATE, patient, draws=4, backend=backend) for backend in ("numba", "jax"))
    assert error(on_device, truth, labels) < 0.5
    assert error(on_device, on_cpu.positions, labels) < 0.15
    assert on_device.uncertainty.mean() == pytest.approx(on_cpu.uncertainty.mean(), rel=0.25)


def test_sample_takes_a_cascade_to_jax():
    grid = pj.Grid(TEMPLATE.shape)
    with pm.Model():
        warped = pj.Deformation(pj.Translation("shift", grid, 3)).warp(TEMPLATE)
        pj.GaussianSensor("patient", grid, warped, 0.5, observed=np.roll(TEMPLATE, 2, axis=0))
        draws = pm.sample(30, tune=30, chains=1, backend="jax", cascade={"leaps": 4}, random_seed=0, progressbar=False)
    np.testing.assert_allclose(draws.posterior["shift"].mean(("chain", "draw")), [-2, 0], atol=0.1)


def array_of(model, start):
    step = pj.JumpDiffusion(model=model, initial_point=start, compile_kwargs=JAX, moves=20)
    step.setup_chain(np.random.default_rng(0), 20, 0)
    for _ in range(20):
        start, _ = step.step(start)
    return step.sampler.arrays[0], start


def repelling_error():
    """Three points that repel, moved by the array alone in 4,000 chains, against importance sampling."""
    with pm.Model() as model:
        scene = pj.Scene(
            "s",
            pm.DiracDelta.dist(3),
            {"x": pm.Normal.dist()},
            interaction=lambda a, b: -4 * pt.maximum(1 - (a.x - b.x) ** 2, 0) ** 2,
            interaction_window=lambda x: (x - 0.5, x + 0.5),
        )
    array, rng = array_of(model, {"s": scene.pack(x=[-1.0, 0.0, 1.0])})[0], np.random.default_rng(0)

    def summaries(x):
        gaps = np.diff(np.sort(x), axis=1)
        return np.column_stack([(x**2).mean(axis=1), gaps.min(axis=1), gaps.min(axis=1) < 0.7])

    prior = rng.normal(size=(400_000, 3))
    weights = np.exp(-4 * (np.maximum(1 - (prior - np.roll(prior, 1, axis=1)) ** 2, 0) ** 2).sum(axis=1))
    moved = array.diffuse(rng.normal(size=(4000, 3, 1)), np.ones((4000, 3), bool), 400)[0]
    return worst_error(summaries(np.asarray(moved)[..., 0]), np.average(summaries(prior), axis=0, weights=weights))


def test_the_object_array_keeps_the_posterior_and_a_wrong_ratio_does_not(monkeypatch):
    assert repelling_error() < LIMIT
    monkeypatch.setattr(jax.scipy.stats.norm, "logpdf", lambda value, mean, deviation: 0 * value)
    assert repelling_error() > LIMIT


def test_outlines_diffuse_on_the_device_under_the_loops_own_density():
    image = micrograph(0)[0]
    with pm.Model() as model:
        scene = pj.Scene("s", pm.Poisson.dist(7), {"outline": pj.ClosedCurve.dist(image.shape, SHAPES)}, max_count=32)
        pj.GibbsTexture("image", scene, BRIGHT, observed=image)
    outlines = np.array([[20, 20], [28, 24], [60, 70]])[:, None] + 7 * SHAPES.draw(np.random.default_rng(0), 3)
    array = array_of(model, {"s": scene.pack(outline=outlines)})[0]
    chain, program = array.block.chain, array.block.program
    members = chain.order[: chain.count]
    data = [*array.static, *object_array.unpack(chain.dynamic, program.dynamic_inputs)]
    np.testing.assert_allclose(
        object_array._Sweeper(program).facts(data, chain.coordinates[members]), chain.facts[members], atol=1e-5
    )
    assert array.diffuse(chain.coordinates[None, members], np.ones((1, chain.count), bool), 20)[2] > 2 * chain.count
