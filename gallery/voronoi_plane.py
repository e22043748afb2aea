"""A map from scattered measurements, as the mean of many Voronoi tessellations."""

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import pmjump as pj

rng = np.random.default_rng(0)
points = rng.uniform(0, 1, (200, 2))
y = 2.0 * (np.hypot(*(points - 0.35).T) < 0.22) - (points.sum(axis=1) > 1.4) + rng.normal(0, 0.8, 200)

with pm.Model():
    marks = {"site": pm.Uniform.dist(0, 1, shape=2), "level": pm.Normal.dist(0, 2)}
    cells = pj.Scene("cells", pm.DiscreteUniform.dist(1, 100), marks)
    pm.Normal("y", cells.nearest(points, by="site").level, 0.8, observed=y)
    idata = pm.sample(random_seed=0)
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 60)] * 2), axis=-1).reshape(-1, 2)
    pm.Deterministic("map", cells.nearest(grid, by="site").level)
    maps = pm.compute_deterministics(idata.posterior.to_dataset().thin(draw=10), var_names=["map"])["map"]

plt.colorbar(plt.imshow(maps.mean(["chain", "draw"]).values.reshape(60, 60), origin="lower", extent=(0, 1, 0, 1)))
plt.scatter(*points.T, c="white", s=2)
print(pj.count_probabilities(idata))
