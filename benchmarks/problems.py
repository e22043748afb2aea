"""The counting problems that the benchmarks and tests share."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

import pmjump as pj
from benchmarks import DATA


def read(name):
    return pd.read_csv(DATA / "counts" / f"{name}.csv")


def reference(problem):
    return read("reference_pk").query("problem == @problem").set_index("k").p


def pulse(t, amplitude, centre, width):
    return amplitude * pt.exp(-0.5 * ((t - centre) / width) ** 2)


def pulses(y, most, amplitudes=(0.5, 3), free=False, window=True):
    """Gaussian pulses in noise of level 1 or, if `free`, of unknown level and with one shared width."""
    t = np.arange(len(y)) + 0.5
    with pm.Model() as model:
        marks = {"amplitude": pm.Uniform.dist(*amplitudes), "centre": pm.Uniform.dist(0, len(y))}
        if free:
            width, noise = pm.Uniform("width", 3, 15), pm.HalfNormal("noise", 2)
            scene = pj.Scene("pulses", count=pm.DiscreteUniform.dist(1, most), marks=marks)
            signal = scene.sum(
                lambda t, amplitude, centre: pulse(t, amplitude, centre, width),
                over={"t": t},
                window=lambda centre: (centre - 6 * width, centre + 6 * width),
            )
        else:
            marks["width"], noise = pm.Uniform.dist(3, 15), 1.0
            scene = pj.Scene("pulses", count=pm.DiscreteUniform.dist(1, most), marks=marks)
            reach = (lambda centre, width: (centre - 6 * width, centre + 6 * width)) if window else None
            signal = scene.sum(pulse, over={"t": t}, window=reach)
        pm.Normal("y", signal, noise, observed=y)
    return model


def crowded_signal(seed=3):
    """Eight pulses about 50 times the noise, on 300 points, so that most overlap."""
    rng = np.random.default_rng(seed)
    truth = rng.uniform([30, 20, 3], [70, 280, 15], size=(8, 3))
    t = np.arange(300) + 0.5
    return sum(a * np.exp(-0.5 * ((t - c) / w) ** 2) for a, c, w in truth) + rng.normal(size=300), truth


def coal(days, length=40907.0):
    """Green's (1995) change points in the rate of a Poisson process."""
    with pm.Model() as model:
        changes = pj.Scene(
            "changes",
            count=pm.Poisson.dist(3),
            marks={"day": pm.Uniform.dist(0, length), "rate": pm.Gamma.dist(1, 200)},
        )
        ordered, k = changes.sorted("day"), changes.count
        edges = pt.concatenate([[0.0], ordered.day, [length]])
        rates = pt.concatenate([[pm.Gamma("first_rate", 1, 200)], ordered.rate])
        spans, events = pt.diff(edges), pt.diff(pt.searchsorted(days, edges))
        pm.Potential("spacing", pt.gammaln(2 * k + 2) - pt.gammaln(k + 1) + pt.log(spans / length).sum())
        pm.Potential("likelihood", (events * pt.log(rates) - rates * spans).sum())
    return model


def galaxy(velocities):
    """Richardson and Green's (1997) mixture of normals."""
    span, middle = np.ptp(velocities), (velocities.min() + velocities.max()) / 2
    with pm.Model() as model:
        beta = pm.Gamma("beta", 0.2, 10 / span**2)
        groups = pj.Scene(
            "groups",
            count=pm.DiscreteUniform.dist(1, 30),
            marks={
                "weight": pm.Exponential.dist(1),
                "mean": pm.Normal.dist(middle, span),
                "precision": pm.Gamma.dist(2, beta),
            },
        )
        density = groups.sum(
            lambda weight, mean, precision: (
                weight * pt.sqrt(precision) * pt.exp(-0.5 * precision * (velocities - mean) ** 2)
            )
        )
        pm.Potential("likelihood", pt.log(density / groups.sum(lambda weight: weight)).sum())
    return model


def build(name):
    if name == "coal":
        return coal(read("coal").day.to_numpy(float))
    if name == "galaxy":
        return galaxy(read("galaxy").velocity.to_numpy())
    if name == "crowded":
        return pulses(crowded_signal()[0], 20, amplitudes=(1, 100))
    size = name.removesuffix("_free")
    return pulses(read(f"pulses_{size}").y.to_numpy(), {"small": 10, "large": 80}[size], free=size != name)
