"""A crowded star field, from the model to the catalogue: python -m benchmarks.stars"""

import time

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import pmjump as pj

SIDE, STARS, WIDTH, FAINTEST, SLOPE = 512, 1000, 1.3, 1.5, 1.2
# A listed star is real if a true one lies within this many pixels.
MATCH = 2.5
AXIS = np.arange(float(SIDE))


def field(rng):
    """Peak heights follow a power law from 1.5 times the noise."""
    places, heights = rng.uniform(0, SIDE - 1, (STARS, 2)), FAINTEST * (1 + rng.pareto(SLOPE, STARS))
    rows, columns = np.exp(-0.5 * ((AXIS - places.T[..., None]) / WIDTH) ** 2)
    return (rows.T * heights) @ columns + rng.normal(size=(SIDE, SIDE)), places


def model(image):
    with pm.Model() as result:
        place = pm.Uniform.dist(0, SIDE - 1)
        marks = {"height": pm.Pareto.dist(SLOPE, FAINTEST), "row": place, "column": place}
        stars = pj.Scene("stars", count=pm.Poisson.dist(STARS), marks=marks)
        light = stars.sum(
            lambda y, x, height, row, column: height * pt.exp(-0.5 * ((y - row) ** 2 + (x - column) ** 2) / WIDTH**2),
            over={"y": AXIS, "x": AXIS},
            window=lambda row, column: ((row - 7, row + 7), (column - 7, column + 7)),
        )
        pm.Normal("image", light, 1.0, observed=image)
    return result


if __name__ == "__main__":
    image, places = field(np.random.default_rng(0))
    start = time.process_time()
    with model(image):
        idata = pm.sample(
            200, tune=200, chains=2, cores=1, random_seed=0, progressbar=False, compute_convergence_checks=False
        )
    sampled = time.process_time()
    found = pj.catalogue(idata)
    print(f"{time.process_time() - start:.0f} CPU seconds, of which the catalogue {time.process_time() - sampled:.1f}")
    distances = cdist(found[["row", "column"]], places)
    listed, true = linear_sum_assignment(
        np.where(distances < MATCH, distances / 10 - found[["probability"]].to_numpy() - 1, 0)
    )
    found["real"] = np.isin(found.index, listed[distances[listed, true] < MATCH])
    bins = found.groupby(np.digitize(found["probability"], [0.1, 0.3, 0.5, 0.7, 0.9]))
    print(bins.agg(stars=("real", "size"), probability=("probability", "mean"), real=("real", "mean")).round(3))
    print(f"calibration error {abs(bins['real'].sum() - bins['probability'].sum()).sum() / len(found):.3f}")
    print(pj.diagnose(idata).loc["count"].round(2).to_dict())
