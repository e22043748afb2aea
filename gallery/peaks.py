"""Peaks of unknown number, height and place, with a shared width."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pmjump as pj

t = np.arange(300.0)
y = np.array([3, 2, 1.5]) @ np.exp(-0.5 * ((t - np.array([[70], [190], [207]])) / 6) ** 2)
y += np.random.default_rng(0).normal(0, 0.5, len(t))

with pm.Model():
    width = pm.LogNormal("width", np.log(5), 0.5)
    peaks = pj.Scene("peaks", pm.Poisson.dist(3), {"height": pm.Gamma.dist(4, 2), "centre": pm.Uniform.dist(0, 300)})
    signal = peaks.sum(lambda height, centre: height * pt.exp(-0.5 * ((t - centre) / width) ** 2))
    pm.Normal("y", signal, pm.HalfNormal("noise"), observed=y)
    idata = pm.sample(random_seed=0)
    pj.plot_function(idata, signal, t, observed=(t, y))

print(pj.catalogue(idata))
