"""Many spectra that share their peaks' rate and width, as a batch: python -m benchmarks.hierarchy [SPECTRA ...]"""

import sys
import time

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pmjump as pj

T = np.arange(100.0)


def hierarchy(size):
    rng = np.random.default_rng(0)
    peaks = [rng.uniform([1, 0], [5, 100], (count, 2)) for count in rng.poisson(2, size)]
    y = np.array([one[:, 0] @ np.exp(-0.5 * ((T - one[:, 1:]) / 3) ** 2) for one in peaks])
    with pm.Model() as model:
        rate, width = pm.Gamma("rate", 2, 1), pm.LogNormal("width", 1, 0.5)
        marks = {"height": pm.Uniform.dist(1, 5), "centre": pm.Uniform.dist(0, 100)}
        scenes = pj.Scene("peaks", pm.Poisson.dist(rate), marks, shape=size)
        signals = scenes.sum(lambda height, centre: height * pt.exp(-0.5 * ((T - centre) / width) ** 2))
        pm.Normal("y", signals, pm.HalfNormal("noise"), observed=y + rng.normal(0, 0.5, y.shape))
    return model


def measure(size):
    times = []
    start = time.process_time()
    idata = pm.sample(
        400,
        tune=400,
        chains=2,
        cores=1,
        model=hierarchy(size),
        random_seed=0,
        quiet=True,
        callback=lambda trace, draw: times.append(time.process_time() - start),
    )
    print(f"{size} spectra: first draw after {times[0]:.1f} CPU s, all after {time.process_time() - start:.1f}")
    print(az.summary(idata, var_names=["rate", "width", "noise"])[["mean", "sd", "ess_bulk", "r_hat"]], flush=True)


if __name__ == "__main__":
    for size in map(int, sys.argv[1:] or (200, 2000)):
        measure(size)
