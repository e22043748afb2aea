"""Eccentric orbits of HD 10180, with five marks a planet, with default settings: python -m benchmarks.kepler [SEED]"""

import sys
import time

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pmjump as pj
from benchmarks import DATA

NEWTON_STEPS = 4


def keplerian(t, y, error):
    def orbit(log_period, amplitude, eccentricity, periastron, longitude):
        mean_anomaly = 2 * np.pi * t * pt.exp(-log_period) + longitude - periastron
        anomaly = mean_anomaly + eccentricity * pt.sin(mean_anomaly)
        for _ in range(NEWTON_STEPS):
            anomaly -= (anomaly - eccentricity * pt.sin(anomaly) - mean_anomaly) / (1 - eccentricity * pt.cos(anomaly))
        distance = 1 - eccentricity * pt.cos(anomaly)
        cosine = (pt.cos(anomaly) - eccentricity) / distance
        sine = pt.sqrt(1 - eccentricity**2) * pt.sin(anomaly) / distance
        return amplitude * ((cosine + eccentricity) * pt.cos(periastron) - sine * pt.sin(periastron))

    with pm.Model() as model:
        marks = {
            "log_period": pm.Uniform.dist(np.log(1.1), np.log(5000)),
            "amplitude": pm.HalfNormal.dist(4),
            # Kipping (2013).
            "eccentricity": pm.Beta.dist(0.867, 3.03),
            "periastron": pm.Uniform.dist(-np.pi, np.pi),
            "longitude": pm.Uniform.dist(-np.pi, np.pi),
        }
        planets = pj.Scene("planets", pm.Poisson.dist(2), marks)
        deviation = pt.sqrt(error**2 + pm.HalfNormal("jitter", 5) ** 2)
        pm.Normal("y", planets.sum(orbit) + pm.Normal("offset", 0, 10), deviation, observed=y)
    return model


if __name__ == "__main__":
    start = time.process_time()
    model = keplerian(*np.loadtxt(DATA / "problems/planets.csv", delimiter=",", skiprows=1).T)
    idata = pm.sample(4000, model=model, chains=4, cores=1, random_seed=int(*sys.argv[1:]), progressbar=False)
    print(f"{time.process_time() - start:.0f} CPU seconds; rungs {idata.sample_stats['jump_rungs'][:, 0].values}")
    print(pj.diagnose(idata).round(3), pj.count_probabilities(idata).round(3), sep="\n")
    print(pj.catalogue(idata).assign(period=lambda rows: np.exp(rows["log_period"]))[["probability", "period"]])
