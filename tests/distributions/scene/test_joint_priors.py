"""Priors under which objects are not independent: distinct marks, weights, and marks that follow the count."""

from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import betaln, logsumexp, softmax

import pmjump as pj
from tests.exactness import LIMIT, worst_error

QUIET = {"progressbar": False, "random_seed": 1, "cores": 1, "compute_convergence_checks": False}


@pytest.mark.slow
def test_selection_with_a_free_scale_and_share_matches_enumeration():
    rng = np.random.default_rng(0)
    terms = rng.normal(size=(10, 40)) + 0.7 * rng.normal(size=40)
    y = np.array([0.8, -0.4, 0.3]) @ terms[[1, 4, 7]] + rng.normal(size=40)
    with pm.Model():
        marks = {"index": pm.DiscreteUniform.dist(0, 9), "slope": pm.Normal.dist(0, pm.LogNormal("scale", -1, 0.7))}
        scene = pj.Scene("s", pm.Binomial.dist(10, pm.Beta("share", 1, 2)), marks, distinct="index")
        pm.Normal("y", scene.sum(lambda index, slope: slope * pt.as_tensor(terms)[index]), 1, observed=y)
        indices = pm.sample(25_000, chains=1, **QUIET).posterior["s_index"].values[0]
    scales = stats.lognorm(0.7, scale=np.exp(-1)).ppf((np.arange(200) + 0.5) / 200)[:, None]

    def log_weight(held):
        values, vectors = np.linalg.eigh(terms[held].T @ terms[held])
        by_scale = stats.norm.logpdf(y @ vectors, 0, np.sqrt(1 + scales**2 * values.clip(0))).sum(axis=1)
        return logsumexp(by_scale) + betaln(1 + held.sum(), 2 + 10 - held.sum())

    subsets = np.array(list(product([False, True], repeat=10)))
    exact = softmax(list(map(log_weight, subsets))) @ subsets
    held = (indices[..., None] == np.arange(10)).any(axis=1)
    assert worst_error(held, exact, 1e-4) < LIMIT
    np.testing.assert_allclose(held.mean(axis=0), exact, atol=0.01)


def test_distinct_marks_have_a_normalised_density_and_never_repeat():
    scene = pj.Scene.dist(pm.Binomial.dist(4, 0.5), {"index": pm.DiscreteUniform.dist(2, 5)}, distinct="index")
    value = pt.dvector()
    density = pt.exp(pm.logp(scene, value)).eval
    lists = [one for count in range(5) for one in product(range(2, 6), repeat=count)]
    assert sum(density({value: scene.pack(index=one)}, mode="FAST_COMPILE") for one in lists) == pytest.approx(1)
    for draw in pm.draw(scene, 50, random_seed=0, mode="FAST_COMPILE"):
        assert len(set(scene.unpack(draw).index)) == len(scene.unpack(draw).index)
    with pytest.raises(ValueError, match=r"Binomial.dist\(4"):
        pj.Scene.dist(pm.Poisson.dist(2), {"index": pm.DiscreteUniform.dist(2, 5)}, distinct="index")


def test_weights_are_dirichlet_and_marks_follow_the_count():
    with pm.Model():
        marks = {"weight": pm.Gamma.dist(2, 1), "x": lambda count: pm.Normal.dist(count, 1 / count)}
        scene = pj.Scene("s", pm.DiscreteUniform.dist(1, 3), marks, weights="weight")
        pm.Deterministic("mean", scene.sum(lambda weight, x: weight * x))
        pm.Deterministic("squares", scene.sum(lambda weight: weight**2))
        groups = pm.sample(8000, chains=1, **QUIET).posterior, pm.sample_prior_predictive(1500, random_seed=0).prior
    counts = np.arange(1, 4)
    for draws in groups:
        np.testing.assert_allclose(draws["s_weight"].sum("slot"), 1)
        np.testing.assert_allclose((draws["s_weight"] * draws["s_x"]).sum("slot"), draws["mean"])
        standardised = ((draws["s_x"] - draws["s_count"]) * draws["s_count"]) ** 2
        found = np.column_stack([x.values[0] for x in (draws["s_count"], draws["squares"], standardised.mean("slot"))])
        assert worst_error(found, [2, np.mean(3 / (2 * counts + 1)), 1]) < LIMIT


def test_a_range_that_follows_the_count_is_refused():
    with pytest.raises(ValueError, match="range"):
        pj.Scene.dist(pm.Poisson.dist(2), {"x": lambda count: pm.Uniform.dist(0, count)})
