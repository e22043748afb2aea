"""A curve as the value of the nearest of an unknown number of sites."""

import numpy as np
import pymc as pm

import pmjump as pj

rng = np.random.default_rng(0)
x = rng.uniform(0, 10, 150)
y = np.sin(x) + 1.5 * (x > 6) + rng.normal(0, 0.3, 150)

with pm.Model():
    cells = pj.Scene(
        "cells", pm.DiscreteUniform.dist(1, 40), {"site": pm.Uniform.dist(0, 10), "level": pm.Normal.dist(0, 2)}
    )
    pm.Normal("y", cells.nearest(x, by="site").level, pm.HalfNormal("noise"), observed=y)
    idata = pm.sample(random_seed=0)
    grid = np.linspace(0, 10, 400)
    pj.plot_function(idata, cells.nearest(grid, by="site").level, grid, observed=(x, y))

print(pj.count_probabilities(idata))
