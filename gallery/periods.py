"""Sinusoids in nightly observations, where a period and its alias fit about equally."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pmjump as pj

rng = np.random.default_rng(1)
t = np.sort(rng.choice(400, 70, replace=False)) - 200 + rng.normal(0, 0.01, 70)
y = 3 * np.cos(2 * np.pi * t / 4.3) + 1.5 * np.sin(2 * np.pi * t / 31) + rng.normal(size=70)

with pm.Model():
    marks = {"frequency": pm.Uniform.dist(0.01, 0.9), "a": pm.Normal.dist(0, 3), "b": pm.Normal.dist(0, 3)}
    waves = pj.Scene("waves", pm.Poisson.dist(1), marks)

    def wave(frequency, a, b):
        return a * pt.cos(2 * np.pi * frequency * t) + b * pt.sin(2 * np.pi * frequency * t)

    pm.Normal("y", waves.sum(wave), pm.HalfNormal("noise", 3), observed=y)
    idata = pm.sample(random_seed=0)

pj.plot_intensity(idata, "frequency")
print(pj.catalogue(idata)[["probability", "frequency"]])
