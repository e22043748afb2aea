"""Results hold no slot that is always empty, and PyMC reads them back whatever slots they have."""

import arviz as az
import matplotlib
import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy import stats

import pmjump as pj
from tests import models

QUIET = {"progressbar": False, "random_seed": 1, "cores": 1, "compute_convergence_checks": False}


def peaks(**options):
    with pm.Model() as model:
        marks = {"height": pm.Gamma.dist(3, 3), "centre": pm.Uniform.dist(0, 10)}
        scene = pj.Scene("s", pm.Poisson.dist(2), marks, **options)
        pm.Normal("y", scene.sum(lambda height, centre: models.bump(models.T, height, centre)), 1, observed=models.Y)
    return model


@pytest.fixture(scope="module")
def idata():
    return pm.sample(60, tune=40, chains=2, model=peaks(), discard_tuned_samples=False, **QUIET)


def test_the_summary_lists_only_slots_in_use(idata):
    most = int(idata.posterior["s_count"].max())
    assert peaks()["s"].prior.capacity > 10 * most
    assert len(az.summary(idata, var_names=["s_centre"], kind="stats")) == most
    assert idata.posterior["s"][..., -1].notnull().any()
    assert idata.warmup_posterior.sizes["slot"] == idata.warmup_posterior["s_count"].max()


def test_no_object_is_lost(idata):
    scene = peaks()["s"]
    for draw in range(60):
        one = idata.posterior.isel(chain=1, draw=draw)
        centres = scene.unpack(one["s"]).centre
        assert len(centres) == one["s_count"]
        np.testing.assert_array_equal(centres, one["s_centre"].dropna("slot"))


def test_a_model_with_other_slots_reads_them(idata):
    with peaks(max_count=40):
        found = pm.compute_log_likelihood(idata.copy(), progressbar=False).log_likelihood["y"]
        again = pm.sample_posterior_predictive(idata, var_names=["y", "s_centre"], progressbar=False)
    heights, centres = (idata.posterior[f"s_{name}"].values[..., None] for name in ("height", "centre"))
    signals = np.nansum(heights * np.exp(-0.5 * (models.T - centres) ** 2), axis=2)
    np.testing.assert_allclose(found, stats.norm.logpdf(models.Y, signals))
    np.testing.assert_array_equal(again.posterior_predictive["s_centre"][..., : centres.shape[2]], centres[..., 0])


def test_a_draw_starts_a_chain_once_it_is_packed(idata):
    last = idata.posterior["s"].values[0, -1]
    with peaks() as model:
        with pytest.raises(ValueError, match=r"scene.pack\(\*\*scene.unpack"):
            pm.sample(1, tune=0, chains=1, initvals={"s": last}, **QUIET)
        pm.sample(1, tune=0, chains=1, initvals={"s": model["s"].pack(**model["s"].unpack(last))}, **QUIET)


def test_sorted_marks_are_recorded_and_predictions_come_in_any_order():
    matplotlib.use("agg")
    points = pytensor.shared(np.array([7.0, 1, 4]))
    with peaks() as model:
        scene = model["s"]
        pm.Deterministic("doubled", 2 * scene.sorted("centre").centre, dims="slot")
        idata = pm.sample(40, tune=20, chains=1, **QUIET)
        curve = scene.sum(models.bump, over={"t": points}, window=lambda centre: (centre - 20, centre + 20))
        [line] = pj.plot_function(idata, curve, points.get_value()).get_target("scene", {}).lines
    heights, centres = (idata.posterior[f"s_{name}"].values[0] for name in ("height", "centre"))
    np.testing.assert_array_equal(idata.posterior["doubled"][0], 2 * np.sort(centres))
    expected = np.nansum(heights[..., None] * np.exp(-0.5 * ([1, 4, 7] - centres[..., None]) ** 2), axis=1)
    np.testing.assert_allclose(line.get_xydata().T, [[1, 4, 7], expected.mean(axis=0)])
