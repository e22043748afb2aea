"""What would give a wrong answer in silence stops with the cause and the remedy."""

import pickle
import subprocess
import sys
from functools import cache

import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.step_methods.compound import BlockedStep

import pmjump as pj

QUIET = {"progressbar": False, "random_seed": 1, "cores": 1, "chains": 1, "compute_convergence_checks": False}
T = np.arange(100.0)
Y = sum(3 * np.exp(-0.5 * ((T - centre) / 3) ** 2) for centre in (30, 70)) + np.random.default_rng(1).normal(
    0, 0.5, 100
)


def peaks(noise=0.5, rate=0.3):
    """The typical scene is empty at this rate, so that no object shows a fault at the start."""
    scene = pj.Scene("s", pm.Poisson.dist(rate), {"h": pm.Uniform.dist(1, 5), "c": pm.Uniform.dist(0, 100)})
    reach, width = pm.Data("reach", 20.0), pm.Data("width", 3.0)
    signal = scene.sum(
        lambda t, h, c: h * pt.exp(-0.5 * ((t - c) / width) ** 2),
        over={"t": pm.Data("t", T)},
        window=lambda c: (c - reach, c + reach),
    )
    pm.Normal("y", signal, noise, observed=pm.Data("Y", Y))
    return scene


class Jitter(BlockedStep):
    """A user's own random walk, which compiles the model's density as it stands."""

    name = "jitter"

    def __init__(self, vars):
        self.vars, self.logp = vars, pm.modelcontext(None).compile_logp()

    def step(self, point):
        self.logp({name: value + self.rng.normal(0, 0.1, value.shape) for name, value in point.items()})
        return point, []


OTHER_INFERENCE = {
    "find_MAP": lambda: pm.find_MAP(progressbar=False),
    "find_MAP without gradients or jitter": lambda: pm.find_MAP(method="powell", jitter=False, progressbar=False),
    "fit": lambda: pm.fit(10, progressbar=False),
    "sample_smc": lambda: pm.sample_smc(50, chains=1, cores=1, progressbar=False),
    "NUTS": lambda: pm.sample(5, step=pm.NUTS(), **QUIET),
    "Metropolis": lambda: pm.sample(5, step=pm.Metropolis(), **QUIET),
    "Slice": lambda: pm.sample(5, step=pm.Slice(), **QUIET),
    "DEMetropolisZ": lambda: pm.sample(5, step=pm.DEMetropolisZ(), **QUIET),
    "uncompiled": lambda: pm.sample(5, step=pm.Metropolis(compile_kwargs={"mode": "FAST_COMPILE"}), **QUIET),
    "a user's step": lambda: pm.sample(5, step=Jitter(pm.modelcontext(None).value_vars), **QUIET),
}


@pytest.mark.parametrize("method", OTHER_INFERENCE)
def test_inference_that_cannot_jump_is_stopped(method):
    with pm.Model():
        scene = pj.Scene("s", pm.Poisson.dist(2), {"x": pm.Normal.dist()})
        pm.Normal("y", scene.sum(lambda x: x), pm.HalfNormal("noise"), observed=1.0)
        with pytest.raises(ValueError, match=r"frozen count.*pm\.sample\(\).*pj\.anneal"):
            OTHER_INFERENCE[method]()


@pytest.mark.slow
def test_another_step_may_take_the_other_variables():
    with pm.Model():
        noise = pm.HalfNormal("noise")
        peaks(noise)
        posterior = pm.sample(100, tune=200, step=pm.Slice([noise]), **QUIET).posterior
    assert posterior["s_count"].median() == 2
    assert posterior["noise"].mean() == pytest.approx(0.45, abs=0.08)


def test_a_model_unpickled_in_a_new_process_keeps_its_step_method():
    with pm.Model() as model:
        peaks()
    script = f"""
import pickle, sys, pymc as pm
model = pickle.load(sys.stdin.buffer)
print(int(pm.sample(50, tune=100, model=model, **{QUIET}).posterior["s_count"].median()))
"""
    run = subprocess.run(
        [sys.executable, "-c", script], input=cloudpickle.dumps(model), capture_output=True, check=True
    )
    assert run.stdout.split() == [b"2"]


def test_a_transformed_model_keeps_its_scene():
    with pm.Model() as model:
        peaks(pm.HalfNormal("noise"), rate=pm.Exponential("rate", 1))
    fixed = pm.do(model, {"noise": 0.5, "rate": 1.0})
    np.testing.assert_allclose(np.sort(pj.anneal(fixed, draws=40, chains=2, random_seed=0)["s"].c), [30, 70], atol=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"Y": np.tile(Y, 2)}, "100 points.*200"),
        ({"Y": Y[:50]}, "100 points.*50"),
        ({"t": T[:60]}, "60 points.*100"),
        ({"reach": np.nan}, "NaN"),
        ({"Y": np.where(T == 50, np.nan, Y)}, "NaN"),
        ({"width": np.nan}, "NaN"),
        ({"t": T[::-1]}, "increasing order"),
    ],
    ids=["long data", "short data", "short coordinates", "window", "missing data", "function", "order"],
)
def test_data_that_no_longer_fit_are_refused(change, message):
    with pm.Model() as model:
        peaks()
        step = pj.JumpDiffusion()
        pm.set_data(change)
        with pytest.raises((ValueError, AssertionError), match=message):
            pj.JumpDiffusion()
        with pytest.raises((ValueError, AssertionError), match=message):
            next(step.iterate({"s": model["s"].pack(h=[], c=[])}, tune=0, draws=1))


def test_a_window_that_is_nan_has_no_density():
    with pm.Model() as model:
        scene = peaks()
        pm.Potential("pairs", scene.sum_pairs(lambda a, b: -1.0, window=lambda c: (c, c + pm.Data("range", 1.0))))
    densities = model.compile_fn(model.logp([model["y"], model["pairs"]], sum=False), mode="FAST_COMPILE")
    value = {"s": scene.pack(h=[2.0], c=[30.0])}
    assert all(np.isfinite(density).all() for density in densities(value))
    pm.set_data({"range": np.nan}, model)
    with pytest.raises(ValueError, match="NaN"):
        pj.JumpDiffusion(model=model)
    pm.set_data({"reach": np.nan}, model)
    assert not any(np.isfinite(density).any() for density in densities(value))


@pytest.mark.parametrize("is_local", [True, False])
def test_nan_that_only_one_predictor_meets_is_refused_but_masked_nan_is_not(is_local):
    columns = np.random.default_rng(0).normal(size=(30, 20))
    y = np.where(np.arange(20) == 3, np.nan, 2 * columns[7])
    with pm.Model() as model:
        scene = pj.Scene("s", pm.Poisson.dist(0.3), {"j": pm.DiscreteUniform.dist(0, 29), "b": pm.Normal.dist(0, 2)})
        data = pm.Data("columns", columns)
        signal = (
            scene.sum(lambda j, b: b * data[j])
            if is_local
            else (scene.marks.b[:, None] * data[scene.marks.j]).sum(axis=0)
        )
        pm.Potential("fit", -pt.where(np.isnan(y), 0, (signal - y) ** 2).sum())
        step = pj.JumpDiffusion(diffusion="random_walk")
    *_, (point, _) = step.iterate(model.initial_point(), tune=50, draws=1, seed=0)
    assert 7 in scene.unpack(point["s"]).j
    columns[7, 11] = np.nan
    pm.set_data({"columns": columns}, model)
    with pytest.raises(ValueError, match="NaN"):
        next(step.iterate(model.initial_point(), tune=0, draws=1))


def test_an_image_of_another_shape_than_its_frame_is_refused():
    with pm.Model():
        cells = pj.Scene(
            "cells", pm.Poisson.dist(1), {"outline": pj.ClosedCurve.dist((14, 18), pj.Template.smooth(3.0))}
        )
        pj.GibbsTexture("image", cells, pj.GivenTexture(), observed=pm.Data("map", np.full((14, 18), 0.4)))
        pm.set_data({"map": np.full((30, 30), 0.4)})
        with pytest.raises(AssertionError, match="not the frame"):
            pj.JumpDiffusion()


@cache
def pattern():
    return dict(zip("xy", np.random.default_rng(0).random((2, 12)), strict=True))


def close_pairs(scene, term=1.0):
    return scene.sum_pairs(lambda a, b: pt.switch(abs(a.x - b.x) < 0.1, term, 0.0))


@pytest.mark.parametrize("observed", [None, pattern()], ids=["latent", "observed"])
@pytest.mark.parametrize("where", ["inside", "outside", "count"])
def test_a_free_variable_beside_a_pair_potential_is_refused(where, observed):
    with pm.Model() as model:
        free = pm.Uniform("free", 0, 1)
        marks = {name: pm.Uniform.dist(0, 1) for name in "xy"}
        scene = pj.Scene("s", pm.Poisson.dist(10 * free if where == "count" else 10), marks, observed=observed)
        pm.Potential(
            "pairs",
            close_pairs(scene, pt.log(free) if where == "inside" else -1.0) * (free if where == "outside" else 1),
        )
    with pytest.raises(ValueError, match=r"unknown normaliser.*'free'"):
        pm.sample(5, model=model, **QUIET)
    assert np.isfinite(pm.do(model, {"free": 0.5}).point_logps()["s"])


def test_an_observed_scenes_pairs_may_explain_other_data():
    with pm.Model() as model:
        scene = pj.Scene("s", pm.Poisson.dist(10), {name: pm.Uniform.dist(0, 1) for name in "xy"}, observed=pattern())
        pm.Normal("damage", pm.Normal("slope") * close_pairs(scene), observed=3.0)
    assert np.isfinite(model.point_logps()["damage"])


def test_a_minibatch_is_refused():
    with pm.Model():
        scene = pj.Scene("s", pm.Poisson.dist(2), {"x": pm.Normal.dist()})
        pm.Normal("y", scene.sum(lambda x: x), observed=pm.Minibatch(Y, batch_size=10), total_size=len(Y))
        with pytest.raises(ValueError, match=r"Minibatch.*all of the data"):
            pm.sample(5, **QUIET)


@pytest.mark.parametrize("at", [0, 7, 45], ids=["before the first draw", "in tuning", "after it"])
def test_restoring_the_sampling_state_repeats_the_draws(at):
    with pm.Model() as model:
        peaks(pm.HalfNormal("noise"))
        step, other = pj.JumpDiffusion(), pj.JumpDiffusion()

    def run(step, point, indices):
        for index in indices:
            if index == 40:
                step.stop_tuning()
            point, _ = step.step(point)
        return point

    step.setup_chain(np.random.default_rng(0), 40, 20)
    point = run(step, model.initial_point(), range(at))
    state, copy = pickle.loads(pickle.dumps(step.sampling_state)), cloudpickle.loads(cloudpickle.dumps(step))
    expected = run(step, point, range(at, 50))
    for restored in (step, other, other):
        restored.sampling_state = state
        np.testing.assert_equal(run(restored, point, range(at, 50)), expected)
    np.testing.assert_equal(run(copy, point, range(at, 50)), expected)
