"""A level that changes at unknown times."""

import numpy as np
import pymc as pm

import pmjump as pj

t = np.arange(400.0)
y = np.array([0, 1.5, 0.7, -1])[np.searchsorted([90, 210, 300], t)] + np.random.default_rng(0).normal(0, 0.7, 400)

with pm.Model():
    changes = pj.Scene("changes", pm.Poisson.dist(2), {"at": pm.Uniform.dist(0, 400), "level": pm.Normal.dist(0, 2)})
    levels = changes.step_function(t, at="at", value="level", first=pm.Normal("first", 0, 2))
    pm.Deterministic("times", changes.sorted("at").at, dims="slot")
    pm.Normal("y", levels, pm.HalfNormal("noise"), observed=y)
    idata = pm.sample(random_seed=0)
    pj.plot_function(idata, levels, t, observed=(t, y))

print(idata.posterior["times"].median(["chain", "draw"]).to_pandas())
