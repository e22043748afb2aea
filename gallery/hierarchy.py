"""Forty spectra, each with peaks of its own, which share their rate and width."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pmjump as pj

rng = np.random.default_rng(0)
t = np.arange(100.0)
centres = [rng.uniform(0, 100, (count, 1)) for count in rng.poisson(2, 40)]
y = np.array([3 * np.exp(-0.5 * ((t - one) / 3) ** 2).sum(axis=0) for one in centres]) + rng.normal(0, 0.5, (40, 100))

with pm.Model(coords={"spectrum": [f"S{number}" for number in range(40)]}):
    rate, width = pm.Gamma("rate", 2, 1), pm.LogNormal("width", 1, 0.5)
    marks = {"height": pm.Uniform.dist(2, 5), "centre": pm.Uniform.dist(0, 100)}
    peaks = pj.Scene("peaks", pm.Poisson.dist(rate), marks, dims="spectrum")
    signals = peaks.sum(lambda height, centre: height * pt.exp(-0.5 * ((t - centre) / width) ** 2))
    pm.Normal("y", signals, pm.HalfNormal("noise"), observed=y)
    idata = pm.sample(random_seed=0)

pj.plot_count(idata)
print(pj.catalogue(idata).head(), idata.posterior["width"].mean().item(), sep="\n")
