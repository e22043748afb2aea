"""A mixture of an unknown number of normal distributions."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pmjump as pj

rng = np.random.default_rng(0)
x = np.concatenate([rng.normal(-3, 0.7, 60), rng.normal(0.5, 1, 120), rng.normal(4, 0.4, 30)])

with pm.Model():
    marks = {"weight": pm.Gamma.dist(1, 1), "mean": pm.Normal.dist(0, 4), "spread": pm.LogNormal.dist(0, 0.6)}
    groups = pj.Scene("groups", pm.DiscreteUniform.dist(1, 15), marks, weights="weight")

    def density(points):
        return groups.sum(lambda weight, mean, spread: weight * pt.exp(pm.logp(pm.Normal.dist(mean, spread), points)))

    pm.Potential("x", pt.log(density(x)).sum())
    idata = pm.sample(random_seed=0)
    grid = np.linspace(-6, 6, 200)
    pj.plot_function(idata, density(grid), grid, observed=(x, 0 * x))

print(pj.count_probabilities(idata))
