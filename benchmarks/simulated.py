"""Error bars and a change of size between groups, on simulated scenes: python -m benchmarks.simulated"""

import sys

import numpy as np
import pandas as pd
import pymc as pm

import pmjump as pj
from benchmarks.micrographs import error_bars, object_rows, show
from pmjump.applications.micrographs.demo import simulate

TEXTURE = pj.GaussianTexture(np.array([0.0, 0.8]), np.ones(2), np.zeros((2, 0)))
SHAPE, RADIUS, IMAGES = (160, 160), 7.0, 30


def group(rng, radius, images):
    template = pj.Template.smooth(radius, radius_spread=0.2)
    return zip(*(simulate(rng, TEXTURE, template, rng.integers(12, 28), SHAPE) for _ in range(images)), strict=True)


def mean_log_area(labels):
    return np.log(np.concatenate([np.bincount(one.ravel())[1:] for one in labels])).mean()


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    model = pj.train(*group(rng, RADIUS, 20), texture=sys.argv[1] if sys.argv[1:] else "network")
    (control, known), (treated, larger) = (group(rng, RADIUS * change, IMAGES) for change in (1, 1.2))
    results = [pj.segment(image, model) for image in (*control, *treated)]
    counts = pd.DataFrame(
        [(x.max(), r.low, r.high) for x, r in zip(known, results, strict=False)], columns=["truth", "low", "high"]
    )
    show("like the training images", error_bars(counts, pd.concat(map(object_rows, known, results))))
    areas = pj.Measurements.read(results)
    with pm.Model():
        level = pm.Normal("level", 5, 2, shape=2)
        areas.observe("area", pm.LogNormal.dist(level[areas.image // IMAGES], pm.HalfNormal("spread")))
        found = pm.sample(500, tune=500, chains=1, random_seed=0, quiet=True).posterior["level"].mean(["chain", "draw"])
    changes = np.array([np.diff(found)[0], mean_log_area(larger) - mean_log_area(known)])
    print("change of radius: found {:.1%}, true {:.1%}".format(*np.expm1(changes / 2)))
