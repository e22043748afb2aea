"""Small models, one for each structure that the step method finds in a graph."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pmjump as pj
from tests.models import SOME, T, Y

AT_LEAST_ONE = np.array([0.0, 0.2, 0.3, 0.3, 0.2])
PREDICTORS = np.random.default_rng(0).normal(size=(5, 12)) + np.random.default_rng(1).normal(size=12)
RESPONSE = 0.5 * PREDICTORS[1] + np.random.default_rng(2).normal(size=12)


def waves():
    """Two marks enter normal data linearly, and one has a prior that follows another mark."""
    marks = {
        "frequency": pm.Uniform.dist(0.2, 1.5),
        "a": pm.Normal.dist(0.2, 0.5),
        "b": lambda frequency: pm.Normal.dist(0, 0.3 + 0.2 * frequency),
    }
    scene = pj.Scene("s", pm.Categorical.dist(SOME), marks)
    signal = scene.sum(lambda frequency, a, b: a * pt.cos(frequency * T) + b * pt.sin(frequency * T))
    pm.Normal("y", 0.3 + signal, 1.3 + 0.05 * T, observed=Y)


def selected():
    scene = pj.Scene(
        "s",
        pm.Categorical.dist(SOME),
        {"index": pm.DiscreteUniform.dist(0, 4), "slope": pm.Normal.dist(0, 0.4)},
        interaction=lambda a, b: pt.switch(pt.eq(a.index, b.index), -np.inf, 0.0),
    )
    pm.Normal("y", scene.sum(lambda index, slope: slope * pt.as_tensor(PREDICTORS)[index]), 1.5, observed=RESPONSE)


def _changes():
    return pj.Scene("s", pm.Categorical.dist(SOME), {"at": pm.Uniform.dist(-1, 10), "level": pm.Normal.dist(0.5, 0.7)})


def stepped():
    pm.Normal("y", _changes().step_function(T, at="at", value="level", first=0.2), 1.2, observed=Y)


def stepped_counts():
    levels = _changes().step_function(T, at="at", value="level", first=0.2)
    pm.Poisson("y", 0.4 * pt.exp(0.6 * levels), observed=np.round(Y))


def nearest_on_a_line():
    marks = {"site": pm.Uniform.dist(0, 11), "level": pm.Uniform.dist(-0.5, 1.5)}
    scene = pj.Scene("s", pm.Categorical.dist(AT_LEAST_ONE), marks)
    pm.Normal("y", scene.nearest(T[::-1], by="site").level, 1.2, observed=Y[::-1])


def nearest_in_a_plane():
    points = np.random.default_rng(0).uniform(0, 1, (len(Y), 2))
    marks = {"site": pm.Uniform.dist(0, 1, shape=2), "level": pm.Normal.dist(0, 1)}
    scene = pj.Scene("s", pm.Categorical.dist(AT_LEAST_ONE), marks)
    pm.StudentT("y", nu=4, mu=scene.nearest(points, by="site").level, sigma=2, observed=2 * points[:, 0] - 1)


def tiled():
    points = np.random.default_rng(0).uniform(0, 1, (len(Y), 2))
    marks = {"level": pm.Uniform.dist(-1, 2), "site": pm.Uniform.dist(0, 1, shape=2)}
    scene = pj.Scene("s", pm.Categorical.dist(AT_LEAST_ONE), marks)
    pm.Normal("y", scene.nearest(points, by="site").level, 1.3, observed=3 * points[:, 0] - 1)


def mixture():
    x = np.array([-1.5, -1.2, 0.1, 1.4, 1.7])
    marks = {"weight": pm.Exponential.dist(1), "mean": pm.Normal.dist(0, 1.5), "spread": pm.Gamma.dist(6, 6)}
    scene = pj.Scene("s", pm.Categorical.dist(AT_LEAST_ONE), marks)
    density = scene.sum(lambda weight, mean, spread: weight / spread * pt.exp(-0.5 * ((x - mean) / spread) ** 2))
    pm.Potential("x", pt.log(density / scene.sum(lambda weight: weight)).sum())
