"""How many animals were never caught in six visits, if each has its own chance of capture."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pmjump as pj

rng = np.random.default_rng(0)
captures = rng.binomial(6, rng.beta(4, 12, 150))
seen = captures[captures > 0]

with pm.Model():
    abundance = pm.Gamma("abundance", 4, 0.025)
    mean, precision = pm.Beta("mean", 2, 4), pm.Gamma("precision", 8, 0.5)
    shapes = mean * precision, (1 - mean) * precision
    # The seen and the unseen animals are two parts of one Poisson process.
    pm.Potential("seen", (pt.log(abundance) + pm.logp(pm.BetaBinomial.dist(*shapes, 6), seen)).sum())
    unseen = pj.Scene("unseen", pm.Poisson.dist(abundance), {"chance": pm.Beta.dist(*shapes)})
    pm.Potential("missed", unseen.sum(lambda chance: 6 * pt.log1p(-chance)))
    idata = pm.sample(random_seed=0)

pj.plot_count(idata)
print(len(seen), "seen, and", float(idata.posterior["unseen_count"].mean()), "unseen, of 150")
