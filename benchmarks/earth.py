"""Two models of the kind that BayesBay is made for, beside it: python -m benchmarks.earth layers|cells [CPU_SECONDS]

Layers are seen through a black box, and scored by its calls for an effective draw of the count. Cells in a plane are
scored by the ESS of the count a CPU second. Burn-in is left out for both samplers.
"""

import logging
import random
import sys
import time

import arviz as az
import bayesbay as bb
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

import pmjump as pj
from pmjump.steppers.comparison import timed_sample

logging.getLogger("pymc").setLevel(logging.ERROR)
RNG = np.random.default_rng(0)
DEPTHS = np.linspace(2, 100, 50)
POINTS = RNG.uniform(0, 1, (1000, 2))
LAYER_NOISE, CELL_NOISE = 0.5, 0.5
calls = 0


def travel_times(sites, speeds):
    """Down through the cells of sorted sites."""
    global calls
    calls += 1
    edges = np.concatenate([[0], (sites[1:] + sites[:-1]) / 2, [np.inf]])
    return np.diff(np.minimum(edges, DEPTHS[:, None])) @ (1 / speeds)


TIMES = travel_times(np.array([8.0, 30, 55, 85]), np.array([1.0, 2.2, 1.5, 3])) + RNG.normal(
    0, LAYER_NOISE, len(DEPTHS)
)
HEIGHTS = 1.5 * np.sin(9 * POINTS[:, 0]) * np.cos(7 * POINTS[:, 1]) + 2 * (POINTS.sum(axis=1) > 1.2)
HEIGHTS += RNG.normal(0, CELL_NOISE, len(POINTS))


def run_bayesbay(space, forward, observed, noise, seconds, thinning):
    """The count's ESS, and the forward calls and CPU seconds that it took."""
    random.seed(0)
    np.random.seed(0)
    target = bb.likelihood.Target("y", observed, covariance_mat_inv=noise**-2)
    likelihood = bb.likelihood.LogLikelihood(target, forward)
    [chain] = bb.BayesianInversion(
        bb.parameterization.Parameterization(space), likelihood, n_chains=1, save_dpred=False
    ).chains
    quiet = {"begin_iteration": lambda chain: None, "end_iteration": lambda chain: None}
    for share in (0.25, 0.75):
        chain.saved_states.clear()
        start, before = time.process_time(), calls
        while time.process_time() - start < share * seconds:
            chain.advance_chain(2000, 0, thinning, False, **quiet)
    counts = np.array([chain.saved_states["cells.n_dimensions"]], dtype=float)
    return counts.mean(), float(az.ess(counts)), calls - before, time.process_time() - start


def layers(seconds):
    with pm.Model():
        marks = {"site": pm.Uniform.dist(0, 100), "speed": pm.Uniform.dist(0.5, 4)}
        ordered = pj.Scene("cells", pm.DiscreteUniform.dist(2, 15), marks).sorted("site")
        forward = pytensor.wrap_py(itypes=[pt.dvector] * 2, otypes=[pt.dvector])(travel_times)
        pm.Normal("y", forward(ordered.site, ordered.speed), LAYER_NOISE, observed=TIMES)
        made = []
        idata = pm.sample(3000, chains=1, random_seed=0, quiet=True, callback=lambda trace, draw: made.append(calls))
    counts = idata.posterior["cells_count"].to_numpy().astype(float)
    own = (made[-1] - made[999]) / az.ess(counts)
    print(f"pmjump: mean count {counts.mean():.2f}, ESS {az.ess(counts):.0f}, {own:.0f} calls for each", flush=True)
    for step in (0.05, 0.15, 0.4):
        speed = bb.prior.UniformPrior("speed", 0.5, 4, perturb_std=step)
        space = bb.discretization.Voronoi1D("cells", 0, 100, 20 * step, None, 2, 15, parameters=[speed])

        def of_state(state):
            return travel_times(state["cells"]["discretization"], state["cells"]["speed"])

        mean, ess, used, _ = run_bayesbay(space, of_state, TIMES, LAYER_NOISE, seconds / 3, 20)
        print(f"BayesBay, step {step}: count {mean:.2f}, ESS {ess:.0f}; ours need {own * ess / used:.2f} of its calls")


def cells(seconds):
    with pm.Model():
        marks = {"site": pm.Uniform.dist(0, 1, shape=2), "level": pm.Uniform.dist(-3, 5)}
        scene = pj.Scene("cells", pm.DiscreteUniform.dist(2, 150), marks)
        pm.Normal("y", scene.nearest(POINTS, by="site").level, CELL_NOISE, observed=HEIGHTS)
        idata, spent = timed_sample(3000, tune=1000, chains=1, random_seed=0)
    counts = idata.posterior["cells_count"].to_numpy().astype(float)
    own = az.ess(counts) / spent
    print(f"pmjump: mean count {counts.mean():.1f}, ESS {az.ess(counts):.0f}, {own:.2f} a second", flush=True)
    level = bb.prior.UniformPrior("level", -3, 5, perturb_std=0.3)
    space = bb.discretization.Voronoi2D(
        "cells",
        [0, 0],
        [1, 1],
        perturb_std=0.015,
        n_dimensions_max=150,
        parameters=[level],
        interpolation_positions=POINTS,
    )

    def of_state(state):
        return space.get_interpolated_values(state["cells"], "level")

    if seconds:
        mean, ess, _, spent = run_bayesbay(space, of_state, HEIGHTS, CELL_NOISE, seconds, 100)
        print(
            f"BayesBay: mean count {mean:.1f}, ESS {ess:.0f}; pmjump has {own * spent / ess:.1f} times its ESS a second"
        )


if __name__ == "__main__":
    {"layers": layers, "cells": cells}[sys.argv[1]](float(sys.argv[2]) if sys.argv[2:] else 200)
