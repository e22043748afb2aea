"""A broken line with an unknown number of knots."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pmjump as pj

rng = np.random.default_rng(0)
x = np.linspace(0, 10, 150)
y = np.interp(x, [0, 3, 4.5, 8, 10], [0, 0.5, 3, 2, 4]) + rng.normal(0, 0.4, 150)

with pm.Model():
    knots = pj.Scene("knots", pm.Poisson.dist(2), {"at": pm.Uniform.dist(0, 10), "bend": pm.Normal.dist(0, 2)})
    line = pm.Normal("start", 0, 3) + pm.Normal("slope", 0, 2) * x
    curve = line + knots.sum(lambda at, bend: bend * pt.maximum(x - at, 0))
    pm.Normal("y", curve, pm.HalfNormal("noise"), observed=y)
    idata = pm.sample(random_seed=0)
    pj.plot_function(idata, curve, x, observed=(x, y))

print(pj.catalogue(idata))
