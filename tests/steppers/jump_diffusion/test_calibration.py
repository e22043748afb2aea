"""Simulation-based calibration: the truth's rank among the draws is uniform over simulated data sets."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pmjump as pj

T = np.linspace(0, 20, 40)
DATA_SETS, KEPT, THINNING = 120, 19, 8


def hierarchical(observed):
    rate, level = pm.Gamma("rate", 6, 2), pm.Normal("level", 0.5, 0.5)
    marks = {"height": pm.LogNormal.dist(level, 0.3), "centre": pm.Uniform.dist(0, 20)}
    scene = pj.Scene("s", count=pm.Poisson.dist(rate), marks=marks)
    signal = scene.sum(lambda height, centre: height * pt.exp(-0.5 * (T - centre) ** 2))
    pm.Normal("y", signal, 0.7, observed=observed)


def spectrum(observed):
    background, width = pm.Gamma("background", 8, 2), pm.Uniform("width", 0.5, 1.2)
    marks = {"height": pm.LogNormal.dist(2.5, 0.8), "centre": pm.Uniform.dist(0, 20)}
    scene = pj.Scene("s", count=pm.Poisson.dist(2), marks=marks)
    lines = scene.sum(
        lambda t, height, centre: height * pt.exp(-0.5 * ((t - centre) / width) ** 2),
        over={"t": T},
        window=lambda centre: (centre - 5 * width, centre + 5 * width),
    )
    pm.Poisson("y", background + lines, observed=observed)


@pytest.mark.parametrize("define", [hierarchical, spectrum])
@pytest.mark.slow
def test_ranks_are_uniform(define):
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        define(pm.Data("observed", np.ones(len(T), dtype=int if define is spectrum else float)))
        step = pj.JumpDiffusion()
    scene, others = model["s"], model.free_RVs[:2]
    quantities = pt.stack([*others, scene.count, scene.sum(lambda height: height), scene.sum(lambda centre: centre)])
    of_point = model.compile_fn(model.replace_rvs_by_values([quantities])[0], inputs=model.value_vars)
    ranks, start = [], model.initial_point()
    for truth, y in zip(*pm.draw([quantities, model["y"]], DATA_SETS, random_seed=1), strict=True):
        pm.set_data({"observed": y}, model=model)
        chain = [point for point, _ in step.iterate(start, tune=60, draws=KEPT * THINNING, seed=rng, moves=200)]
        draws = np.array([of_point(point) for point in chain[60::THINNING]])
        ranks.append((draws < truth).sum(axis=0) + rng.integers((draws == truth).sum(axis=0) + 1))
    histograms = [np.bincount(column // 4, minlength=5) for column in np.transpose(ranks)]
    assert min(stats.chisquare(histogram).pvalue for histogram in histograms) > 5e-4
