"""Whether diffusion beats plain Metropolis as an object's dimension grows: python -m benchmarks.dimension

Outlines of more and more vertices are fitted to one image. Both samplers run in the same compiled loop.
"""

import logging

import arviz as az
import numpy as np
import pymc as pm

import pmjump as pj
from pmjump.applications.micrographs.demo import simulate
from pmjump.applications.micrographs.initialise import outlines_of
from pmjump.steppers.comparison import timed_sample

logging.getLogger("pymc").setLevel(logging.ERROR)
TEXTURE = pj.GaussianTexture(np.array([0.0, 1.0]), np.ones(2), np.zeros((2, 0)))
image, labels = simulate(np.random.default_rng(0), TEXTURE, pj.Template.smooth(12.0, radius_spread=0.1), 3, (80, 80))

for vertices in (8, 16, 32, 64, 128):
    with pm.Model():
        outline = pj.ClosedCurve.dist(image.shape, pj.Template.smooth(12.0, vertices=vertices))
        cells = pj.Scene("cells", count=pm.DiscreteUniform.dist(3, 3), marks={"outline": outline})
        pj.GibbsTexture("image", cells, TEXTURE, observed=image)
        start, rates = {"cells": cells.pack(outline=outlines_of(labels, vertices))}, {}
        for diffusion in ("langevin", "random_walk"):
            step = pj.JumpDiffusion(diffusion=diffusion, births="none", split_merge=False, moves=400)
            idata, seconds = timed_sample(1000, tune=400, chains=1, step=step, initvals=start, random_seed=0)
            rates[diffusion] = az.ess(pj.outline_area(idata.posterior["cells_outline"].values).sum(axis=2)) / seconds
    print(
        f"dimension {2 * vertices}: ESS of the area a second {rates['langevin']:.0f} and {rates['random_walk']:.0f}",
        flush=True,
    )
