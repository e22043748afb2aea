"""The JAX back end, on JAX's CPU device, against the Numba path and against known answers."""

import jax.scipy.stats
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import pmjump as pj
from benchmarks.problems import pulses
from pmjump.analysis.scoring import f1_score
from pmjump.distributions.curves.kernels.polygons import IsSimple
from pmjump.distributions.textures import unet
from pmjump.ops.graphs import INTERPRETED
from pmjump.steppers.jump_diffusion import object_array
from tests.applications.test_anatomy import TEMPLATE, deformed, error
from tests.applications.test_micrographs import BRIGHT, SHAPES, micrograph
from tests.applications.test_scale import MODEL
from tests.exactness import LIMIT, worst_error

JAX = {"mode": "JAX"}


def test_outline_kernels_agree_with_numbas():
    rng, (one, other) = np.random.default_rng(0), (pt.tensor(shape=(SHAPES.vertices, 2)) for _ in range(2))
    total = pj.region_integral(one, rng.normal(size=(20, 24))) + pj.overlap_area(one, other)
    outputs = [total, *pt.grad(total, [one, other]), IsSimple()(one + 3 * pt.sin(7 * other)), IsSimple()(one)]
    functions = [pytensor.function([one, other], outputs, mode=mode) for mode in (INTERPRETED, "JAX")]
    for _ in range(40):
        outlines = rng.uniform(-4, 26, 2) + rng.normal(0, 3, (2, 1, 2)) + 7 * SHAPES.draw(rng, 2)
        for expected, found in zip(*(function(*outlines) for function in functions), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.exhaustive
def test_registration_finds_the_same_map():
    patient, labels, truth = deformed()
    on_cpu, on_device = (pj.register(TEMPLATE, patient, draws=4, backend=backend) for backend in ("numba", "jax"))
    assert error(on_device, truth, labels) < 0.5
    assert error(on_device, on_cpu.positions, labels) < 0.15
    assert on_device.uncertainty.mean() == pytest.approx(on_cpu.uncertainty.mean(), rel=0.25)


def test_sample_takes_a_cascade_to_jax_in_processes_of_their_own():
    grid = pj.Grid(TEMPLATE.shape)
    with pm.Model():
        warped = pj.Deformation(pj.Translation("shift", grid, 3)).warp(TEMPLATE)
        pj.GaussianSensor("patient", grid, warped, 0.5, observed=np.roll(TEMPLATE, 2, axis=0))
        options = {"cascade": {"leaps": 4}, "random_seed": 0, "quiet": True}
        draws = pm.sample(30, tune=30, chains=2, cores=2, backend="jax", **options)
    np.testing.assert_allclose(draws.posterior["shift"].mean(("chain", "draw")), [-2, 0], atol=0.1)


def test_sample_takes_a_scene_and_nuts_to_jax():
    """With no data, the count, the hyperparameter and the marks must all keep their priors."""
    with pm.Model():
        scene = pj.Scene("s", pm.Poisson.dist(3), {"x": pm.Normal.dist(pm.Normal("middle"), 2)}, max_count=20)
        pm.Deterministic("squares", scene.sum(lambda x: x**2))
        draws = pm.sample(1500, tune=200, chains=1, backend="jax", random_seed=0, quiet=True).posterior
    series = np.column_stack([draws["s_count"][0], draws["middle"][0] ** 2, draws["squares"][0]])
    assert worst_error(series, [3, 1, 15]) < LIMIT


def test_a_sum_over_a_signal_has_the_same_density_and_gradient_under_jax():
    model = pulses(np.random.default_rng(0).normal(size=60), 5, free=True)
    point = model.initial_point()
    for compiled in (model.compile_logp, lambda **mode: model.compile_dlogp([model["noise"]], **mode)):
        np.testing.assert_allclose(compiled(mode="JAX")(point), compiled(mode=INTERPRETED)(point))


def array_of(model, start):
    step = pj.JumpDiffusion(model=model, initial_point=start, compile_kwargs=JAX, moves=20)
    step.setup_chain(np.random.default_rng(0), 20, 0)
    for _ in range(20):
        start, _ = step.step(start)
    return step.ensemble.arrays[0]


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
    array, rng = array_of(model, {"s": scene.pack(x=[-1.0, 0.0, 1.0])}), np.random.default_rng(0)

    def summaries(x):
        gaps = np.diff(np.sort(x), axis=1)
        return np.column_stack([(x**2).mean(axis=1), gaps.min(axis=1), gaps.min(axis=1) < 0.7])

    prior = rng.normal(size=(400_000, 3))
    weights = np.exp(-4 * (np.maximum(1 - (prior - np.roll(prior, 1, axis=1)) ** 2, 0) ** 2).sum(axis=1))
    array.blocks *= 4000
    moved = array.diffuse(rng.normal(size=(4000, 3, 1)), np.ones((4000, 3), bool), 400)[0]
    return worst_error(summaries(np.asarray(moved)[..., 0]), np.average(summaries(prior), axis=0, weights=weights))


def test_the_object_array_keeps_the_posterior_and_a_wrong_ratio_does_not(monkeypatch):
    assert repelling_error() < LIMIT
    monkeypatch.setattr(jax.scipy.stats.norm, "logpdf", lambda value, mean, deviation: 0 * value)
    assert repelling_error() > LIMIT


@pytest.mark.slow
def test_outlines_diffuse_on_the_device_under_the_loops_own_density():
    image = micrograph(0)[0]
    with pm.Model() as model:
        scene = pj.Scene("s", pm.Poisson.dist(7), {"outline": pj.ClosedCurve.dist(image.shape, SHAPES)}, max_count=32)
        pj.GibbsTexture("image", scene, BRIGHT, observed=image)
    outlines = np.array([[20, 20], [28, 24], [78, 94]])[:, None] + 7 * SHAPES.draw(np.random.default_rng(0), 3)
    array = array_of(model, {"s": scene.pack(outline=outlines)})
    chain = array.blocks[0].chain
    scene = chain.scene
    members = scene.order[: scene.count]
    data = [*array.static, *object_array.unpack(chain.target.dynamic, array.program.dynamic_inputs)]
    with object_array.graph_precision():
        facts = np.asarray(array.sweeper.cache(data, scene.coordinates[members]))
    np.testing.assert_allclose(facts, scene.cache[members], atol=1e-5)
    assert array.diffuse(scene.coordinates[None, members], np.ones((1, scene.count), bool), 20)[2] > 2 * scene.count


@pytest.mark.exhaustive
def test_segment_moves_all_chains_in_one_call_that_is_compiled_once(monkeypatch):
    model, calls, diffuse = pj.MicrographModel.load(MODEL), [], object_array.ObjectArray.diffuse

    def counted(array, coordinates, *rest):
        moved = diffuse(array, coordinates, *rest)
        calls.append((len(coordinates), array.sweeper.run_chains._cache_size(), int(moved[2].min())))
        return moved

    monkeypatch.setattr(object_array.ObjectArray, "diffuse", counted)
    for shape in ((80, 96), (90, 70)):
        image, labels = micrograph(0, shape=shape)
        on_cpu, on_device = (pj.segment(image, model, draws=8, backend=backend) for backend in ("numba", "jax"))
        assert f1_score([(labels, on_device.labels)]) == 1
        assert on_device.objects["area"].sum() == pytest.approx(on_cpu.objects["area"].sum(), rel=0.03)
    chains, programs, accepted = np.transpose(calls)
    assert (set(chains), set(programs)) == ({4}, {1}) and accepted.mean() > 7


def test_a_network_gives_the_same_on_a_larger_canvas():
    rng = np.random.default_rng(0)
    weights, tile = unet.initial_weights(rng, 2, 3), rng.normal(size=(48, 80, 2)).astype(np.float32)
    weights |= {name: value + np.float32(0.1) for name, value in weights.items() if name.endswith("bias")}
    np.testing.assert_allclose(
        unet._tile_logits(weights, tile), jax.jit(unet.logits)(weights, tile[None])[0], atol=1e-4
    )
