"""Layers of rock from travel times down a borehole, through a forward model in plain NumPy."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

import pmjump as pj

depths = np.linspace(2, 100, 50)


@pytensor.wrap_py(itypes=[pt.dvector, pt.dvector], otypes=[pt.dvector])
def travel_times(interfaces, speeds):
    edges = np.concatenate([[0], interfaces, [np.inf]])
    return np.diff(np.minimum(edges, depths[:, None])) @ (1 / speeds)


y = travel_times(pt.as_tensor([30.0, 65.0], dtype=float), pt.as_tensor([1.0, 2.5, 1.6], dtype=float)).eval(
    mode="FAST_COMPILE"
)
y += np.random.default_rng(0).normal(0, 0.3, 50)

with pm.Model():
    layers = pj.Scene("layers", pm.Poisson.dist(2), {"top": pm.Uniform.dist(0, 100), "speed": pm.Uniform.dist(0.5, 4)})
    first, ordered = pm.Uniform("first", 0.5, 4), layers.sorted("top")
    pm.Normal("y", travel_times(ordered.top, pt.concatenate([first[None], ordered.speed])), 0.3, observed=y)
    idata = pm.sample(random_seed=0)
    grid = np.linspace(0, 100, 300)
    pj.plot_function(idata, layers.step_function(grid, at="top", value="speed", first=first), grid)

print(pj.catalogue(idata))
