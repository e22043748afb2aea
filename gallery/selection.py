"""Which of 30 predictors matter, with the share that do and the size of their effects unknown."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pmjump as pj

rng = np.random.default_rng(0)
X = rng.normal(size=(30, 120))
y = np.array([1, -0.6, 0.3]) @ X[[2, 11, 23]] + rng.normal(size=120)

with pm.Model():
    share, scale = pm.Beta("share", 1, 4), pm.LogNormal("scale", -0.5, 0.5)
    marks = {"index": pm.DiscreteUniform.dist(0, 29), "slope": pm.Normal.dist(0, scale)}
    terms = pj.Scene("terms", pm.Binomial.dist(30, share), marks, distinct="index")
    pm.Normal(
        "y", terms.sum(lambda index, slope: slope * pt.as_tensor(X)[index]), pm.HalfNormal("noise", 2), observed=y
    )
    idata = pm.sample(random_seed=0)

pj.plot_intensity(idata, "index", bins=np.arange(31) - 0.5)
print(pj.catalogue(idata))
