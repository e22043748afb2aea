"""Through pm.sample, as users meet the step method."""

import logging
import warnings

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pmjump as pj
from benchmarks import problems
from tests import models
from tests.exactness import LIMIT, worst_error

QUIET = {"progressbar": False, "random_seed": 1, "cores": 1}


def with_free_noise():
    marks = {"height": pm.Gamma.dist(3, 3), "centre": pm.Uniform.dist(0, 10)}
    scene = pj.Scene("s", count=pm.Poisson.dist(2), marks=marks)
    signal = scene.sum(lambda height, centre: models.bump(models.T, height, centre))
    pm.Normal("y", signal, pm.Gamma("noise", 10, 10), observed=models.Y + np.random.default_rng(0).normal(0, 0.8, 21))


class TestBesideNuts:
    def test_results_are_named_and_padded(self, caplog):
        with models.built(with_free_noise), caplog.at_level(logging.INFO), warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            idata = pm.sample(chains=4, random_seed=1, cores=1)
        assert "JumpDiffusion: [s, noise]" in caplog.text and "NUTS" not in caplog.text
        assert "rhat" not in caplog.text and "effective sample size" not in caplog.text
        centres = idata.posterior["s_centre"]
        assert centres.dims == ("chain", "draw", "slot")
        assert (centres.notnull().sum("slot") == idata.posterior["s_count"]).all()

    @pytest.mark.parametrize("context", ["fork", "spawn"])
    def test_one_seed_gives_the_same_draws_in_any_process(self, context):
        options = QUIET | {"draws": 30, "tune": 60, "chains": 2, "compute_convergence_checks": False}

        def both_ways(step):
            with models.built(with_free_noise):
                runs = [pm.sample(step=step(), **options | more) for more in ({}, {"cores": 2, "mp_ctx": context})]
            return [run.posterior["s"] for run in runs]

        one, other = both_ways(pj.JumpDiffusion)
        np.testing.assert_array_equal(one, other)
        assert not np.array_equal(*one, equal_nan=True)
        # PyTensor's freshly compiled density for NUTS rounds differently from the copy that it reads from disk.
        np.testing.assert_allclose(*both_ways(lambda: None), rtol=1e-8, atol=1e-8)

    def test_predictive_draws(self):
        with models.built(with_free_noise):
            prior = pm.sample_prior_predictive(1500, random_seed=0)
            idata = pm.sample(300, tune=200, chains=1, **QUIET)
            predicted = pm.sample_posterior_predictive(idata, random_seed=0, progressbar=False).posterior_predictive
        assert worst_error(np.arange(4) == prior.prior["s_count"].values.T, stats.poisson(2).pmf(range(4))) < LIMIT
        heights, centres = (idata.posterior[f"s_{name}"].values[0, ..., None] for name in ("height", "centre"))
        signals = np.nansum(heights * np.exp(-0.5 * (models.T - centres) ** 2), axis=1)
        residuals = (predicted["y"].values[0] - signals) / idata.posterior["noise"].values[0, :, None]
        assert stats.kstest(residuals.ravel(), "norm").pvalue > 1e-3


def test_chains_frozen_in_different_scenes_get_a_warning(caplog):
    with pm.Model():
        scene = pj.Scene("s", count=pm.DiscreteUniform.dist(2, 2), marks={"x": pm.Uniform.dist(0, 10)})
        pm.Potential("wells", scene.sum(lambda x: 500 * pt.cos(2 * np.pi * x)))
        starts = [{"s": scene.pack(x=x)} for x in ([1, 9], [4, 6], [2, 8], [3, 7])]
        with caplog.at_level(logging.INFO):
            pm.sample(
                200,
                tune=0,
                chains=4,
                initvals=starts,
                jump={"births": "none", "split_merge": False, "step_size": 1e-5},
                **QUIET,
            )
    assert "rhat" in caplog.text


def test_without_data_outlines_keep_their_prior():
    template = pj.Template.smooth(5.0, roughness=0.55, vertices=12)
    assert template.simple_probability < 0.9
    with pm.Model():
        outline = pj.ClosedCurve.dist((30, 40), template)
        pj.Scene("s", count=pm.Poisson.dist(2), marks={"outline": outline})
        posterior = pm.sample(6000, tune=300, chains=1, **QUIET).posterior
    counts = posterior["s_count"].values[0]
    assert worst_error(counts[:, None] == np.arange(6), stats.poisson(2).pmf(range(6))) < LIMIT

    def features(outlines):
        edges = np.linalg.norm(outlines - np.roll(outlines, 1, axis=-2), axis=-1)
        return np.stack([pj.outline_area(outlines), edges.sum(-1), edges.std(-1), outlines[..., 0, 1] ** 2], axis=-1)

    direct = features(pm.draw(pj.ClosedCurve.dist((30, 40), template, shape=(40_000, 12, 2)), random_seed=0))
    totals = np.nansum(features(posterior["s_outline"].values[0]), axis=1)
    assert worst_error(totals, 2 * direct.mean(axis=0), 2 * stats.sem(direct)) < LIMIT


@pytest.mark.exhaustive
@pytest.mark.parametrize(("name", "problem", "draws"), [("small", "pulses_small", 100_000), ("coal", "coal", 120_000)])
def test_count_probabilities_match_the_reference(data, name, problem, draws):
    with problems.build(name):
        idata = pm.sample(draws // 2, chains=2, compute_convergence_checks=False, **QUIET)
    [counts] = (values.values for variable, values in idata.posterior.items() if variable.endswith("_count"))
    expected = problems.reference(problem)
    assert az.ess(counts) > 40_000
    np.testing.assert_allclose([np.mean(counts == k) for k in expected.index], expected, atol=0.01)


def test_a_full_scene_names_max_count():
    with pm.Model(), pytest.raises(pj.SceneFullError, match="max_count"):
        pj.Scene("s", count=pm.Poisson.dist(6), marks={"x": pm.Normal.dist()}, max_count=4)
        pm.sample(200, tune=50, chains=1, **QUIET)
