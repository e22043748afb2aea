"""Matejic's figure 2, what look-ahead gains, and the coverage of a user's model: python -m benchmarks.cascade"""

import numpy as np
import pymc as pm
from scipy import ndimage, stats

import pmjump as pj

NOISE = 0.03


def phantom(shape, seed=0):
    """An oval of bright and dark patches on black, and its labels."""
    radius = np.linalg.norm(np.indices(shape).T / np.array(shape) * 2 - 1, axis=-1).T
    pattern = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), max(2, shape[0] / 32))
    labels = (radius < 0.72) * (1 + np.digitize(pattern / pattern.std(), [-0.5, 0.5]))
    return ndimage.gaussian_filter(np.array([0, 0.3, 0.6, 1.0])[labels], 1), labels


def figure_two(size, turn=0.1):
    """The paper's modules, with a rotation. The patient is data, to be set."""
    template, grid = phantom((size, size))[0], pj.Grid((size, size))
    landmarks = size * np.array([[0.3, 0.3], [0.3, 0.7], [0.5, 0.5], [0.7, 0.35], [0.7, 0.65]])
    with pm.Model() as model:
        deformation = pj.Deformation(
            pj.Scaling("scale", grid, 0.08),
            pj.Translation("translate", grid, size / 25),
            pj.Rotation("rotate", grid, pm.Data("turn", turn)),
            pj.Bend("bend", grid, size / 40),
            pj.Landmark("landmark", grid, landmarks, size / 80),
            pj.Local("local", grid, size / 100),
        )
        pm.Deterministic("positions", deformation.positions)
        warped = pm.Deterministic("warped", deformation.warp(template))
        pj.GaussianSensor("patient", grid, warped, NOISE, observed=pm.Data("observed", template))
    return model, template


def synthesise(model, count, seed):
    prior = pm.sample_prior_predictive(count, model=model, random_seed=seed, compile_kwargs={"mode": "FAST_COMPILE"})
    return zip(
        prior.prior_predictive["patient"][0].values,
        prior.prior["positions"][0].values,
        prior.prior["warped"][0].values,
        strict=True,
    )


def reader(model):
    outputs = model.replace_rvs_by_values([model["positions"], model["warped"]])
    return model.compile_fn(outputs, inputs=model.value_vars, mode="FAST_COMPILE")


def recover(model, step, read, patient, truth, clean):
    """The squared difference as a multiple of the noise's, the error on edges, and the evaluations spent."""
    model.set_data("observed", patient)
    best, route = step.search(step.start)
    positions, warped = read(best)
    edges = np.hypot(*np.gradient(clean)) > 0.05
    ratio = np.square(warped - patient).sum() / np.square(clean - patient).sum()
    return ratio, np.linalg.norm(positions - truth, axis=0)[edges].mean(), route["evaluations"].sum()


def coverage(model, step, read, count):
    covered = []
    for seed, (patient, truth, clean) in enumerate(synthesise(model, count, 2)):
        model.set_data("observed", patient)
        chain = step.iterate(step.search(step.start)[0], tune=150, draws=200, seed=seed)
        maps = np.array([read(point)[0][:, clean > 0.1] for point, _ in list(chain)[150:]])
        error, spread = truth[:, clean > 0.1] - maps.mean(axis=0), maps - maps.mean(axis=0)
        precision = np.linalg.inv(np.einsum("dip,djp->pij", spread, spread) / len(maps))
        covered.append(np.mean(np.einsum("ip,pij,jp->p", error, precision, error) < stats.chi2(2).ppf(0.9)))
    return np.array(covered)


if __name__ == "__main__":
    model, template = figure_two(128)
    read, steps = reader(model), {"look-ahead": pj.Cascade(model=model)}
    steps["fixed order"] = pj.Cascade(model=model, order=[rv.name for rv in model.free_RVs])
    print("90% regions cover", coverage(model, steps["look-ahead"], read, 6).round(2))
    for turn in (0.1, 0.5):
        model.set_data("turn", turn)
        patients = list(synthesise(model, 20, 1))
        before = np.median([np.square(template - p).sum() / np.square(clean - p).sum() for p, _, clean in patients])
        for name, step in steps.items():
            ratio, error, spent = np.transpose([recover(model, step, read, *patient) for patient in patients])
            print(
                f"rotation sd {turn}, {name}: {((ratio < 1.1) & (error < 0.5)).sum()} of 20 recovered; median squared "
                f"difference {np.median(ratio):.3f} of the noise's, from {before:.0f}; "
                f"error {np.median(error):.2f} px; {spent.mean():.0f} evaluations"
            )
