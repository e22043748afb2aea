"""Diagnostics, catalogues, plots, annealing and the comparison of samplers."""

import subprocess
import sys
import warnings

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import optimize, stats

import pmjump as pj
from tests import models
from tests.exactness import LIMIT

QUIET = {"progressbar": False, "random_seed": 1, "cores": 1}
T = np.arange(0, 30, 0.25)
Y = sum(h * np.exp(-0.5 * (T - c) ** 2) for h, c in ((4, 8), (3, 20))) + np.random.default_rng(0).normal(0, 0.5, len(T))


def peaks(count=None):
    marks = {"height": pm.Uniform.dist(0.3, 6), "centre": pm.Uniform.dist(0, 30)}
    scene = pj.Scene("s", count=pm.Poisson.dist(2) if count is None else count, marks=marks)
    signal = scene.sum(models.bump, over={"t": T}, window=lambda centre: (centre - 6, centre + 6))
    pm.Normal("y", signal, pm.HalfNormal("noise"), observed=Y)


def tree(**marks):
    count = np.isfinite(next(iter(marks.values()))).sum(axis=2)
    variables = {f"s_{name}": (("chain", "draw", "slot"), values) for name, values in marks.items()}
    dataset = xr.Dataset(variables | {"s_count": (("chain", "draw"), count)}, {"chain": range(len(count))})
    return xr.DataTree.from_dict({"posterior": dataset})


@pytest.fixture(scope="module")
def idata():
    with models.built(peaks):
        result = pm.sample(500, tune=500, chains=2, **QUIET)
        pm.compute_log_likelihood(result, progressbar=False)
    return result


class TestOnAPosterior:
    def test_a_healthy_run_is_diagnosed_as_such(self, idata):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            table = pj.diagnose(idata)
        assert (table["r_hat"] < 1.05).all() and (table["ess"] > 100).all() and "greatest centre" in table.index

    def test_the_catalogue_holds_the_peaks(self, idata):
        found = pj.catalogue(idata).query("probability > 0.9")
        assert len(found) == 2
        np.testing.assert_allclose(found[["centre", "height"]], [[8, 4], [20, 3]], atol=0.5)
        assert (found["centre_high"] - found["centre_low"]).between(0.1, 0.8).all()

    def test_plots_show_the_draws(self, idata):
        def area(collection):
            [bars] = collection.get_target("scene", {}).collections[:1]
            return abs(pj.outline_area(bars.get_paths()[0].vertices))

        assert area(pj.plot_count(idata)) == pytest.approx(1.0)
        assert area(pj.plot_intensity(idata, "centre")) == pytest.approx(idata.posterior["s_count"].mean().item())
        assert len(pj.plot_count_trace(idata).get_target("s_count", {}).lines) == 2
        assert pj.plot_intensity(idata, ["centre", "height"]).get_target("scene", {}).get_ylabel() == "height"

    def test_arviz_works_on_a_posterior_reloaded_in_a_new_process(self, idata, tmp_path):
        idata.to_netcdf(tmp_path / "saved.nc")
        script = f"""
import arviz as az, pymc as pm, pmjump as pj
from tests.analysis.test_analysis import peaks
idata = az.from_netcdf({str(tmp_path / "saved.nc")!r})
assert abs(az.summary(idata, round_to="none").loc["s_count", "mean"] - idata.posterior["s_count"].mean()) < 1e-9
assert len(pj.catalogue(idata)) >= 2
with pm.Model():
    peaks()
    idata.update(pm.sample_posterior_predictive(idata, progressbar=False))
az.plot_ppc_dist(idata, backend="none")
residuals = idata.posterior_predictive["y"].mean(["chain", "draw"]) - idata.observed_data["y"]
print(az.loo(idata).elpd, abs(residuals).mean().item())
"""
        output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
        assert output.returncode == 0, output.stderr
        elpd, misfit = map(float, output.stdout.split()[-2:])
        assert elpd == pytest.approx(az.loo(idata).elpd) and misfit < 0.45

    def test_model_comparison_prefers_enough_peaks(self, idata):
        with pm.Model():
            peaks(pm.DiscreteUniform.dist(0, 1))
            one = pm.compute_log_likelihood(pm.sample(200, tune=200, chains=2, **QUIET), progressbar=False)
        assert az.compare({"one": one, "any": idata}).index[0] == "any"

    def test_annealing_finds_the_least_squares_fit(self):
        best = pj.anneal(models.built(peaks), random_seed=0)
        order = np.argsort(best["s"].centre)

        def residuals(x):
            return x[0] * np.exp(-0.5 * (T - x[2]) ** 2) + x[1] * np.exp(-0.5 * (T - x[3]) ** 2) - Y

        fit = optimize.least_squares(residuals, [4, 3, 8, 20])
        np.testing.assert_allclose([*best["s"].height[order], *best["s"].centre[order]], fit.x, atol=0.01)
        mode = optimize.brentq(lambda s: 2 * fit.cost / s**3 - len(T) / s - s, 0.1, 2)
        assert best["noise"] == pytest.approx(mode, abs=0.001)


@pytest.mark.slow
def test_three_samplers_agree():
    table = pj.compare_samplers(models.built(models.windowed), draws=1500, tune=300, chains=2, random_seed=0)
    assert len(table) == 3 and (table["difference_in_mcse"] < LIMIT).all() and (table["mcse"] < 0.06).all()
    assert table["difference"].iloc[1:].min() > 0


def test_bayes_factor_and_monte_carlo_error():
    counts = np.random.default_rng(0).poisson(3, (4, 5000))
    idata = tree(x=np.where(np.arange(20) < counts[..., None], 0.5, np.nan))
    row = pj.count_probabilities(idata).loc[2]
    assert row["mcse"] == pytest.approx(np.sqrt(row["probability"] * (1 - row["probability"]) / counts.size), rel=0.1)
    value, error = pj.bayes_factor(idata, 4, 2, prior=pm.Poisson.dist(1.5))
    assert abs(value - 4) < LIMIT * error < 0.5
    with pytest.raises(ValueError, match="No draw"):
        pj.bayes_factor(idata, 19, 2, prior=pm.Poisson.dist(1.5))


def test_a_stuck_count_is_reported():
    rng = np.random.default_rng(0)
    counts = np.vstack([rng.integers(2, 5, (3, 200)), np.full((1, 200), 3)])
    with pytest.warns(UserWarning, match="stuck.*chain 3 at 3"):
        table = pj.diagnose(tree(x=np.where(np.arange(5) < counts[..., None], rng.random((4, 200, 5)), np.nan)))
    assert table.attrs["stuck_chains"] == [3]


def test_the_catalogue_recovers_probabilities_and_intervals():
    rng, chances = np.random.default_rng(0), np.array([1, 0.7, 0.3, 1, 0.5])
    places = rng.normal([10, 12, 30, 50, 70], [0.1, 0.2, 0.4, 0.05, 0.3], (2, 800, 5))
    sizes = np.array([10, 1e6, 30, 1e3, 10]) * rng.lognormal(0, 0.2, places.shape)
    absent, order = rng.random(places.shape) > chances, rng.random(places.shape).argsort(axis=2)
    marks = {
        name: np.take_along_axis(np.where(absent, np.nan, x), order, 2) for name, x in (("x", places), ("size", sizes))
    }
    found = pj.catalogue(tree(**marks)).sort_values("x")
    np.testing.assert_allclose(found["probability"], 1 - absent.mean(axis=(0, 1)), atol=0.01)
    np.testing.assert_allclose(
        found["x_high"] - found["x"], stats.norm.ppf(0.95) * np.array([0.1, 0.2, 0.4, 0.05, 0.3]), rtol=0.2
    )
    assert pj.catalogue(tree(x=np.full((2, 10, 3), np.nan))).empty


def test_the_catalogue_keeps_vague_objects_whole_but_makes_none_of_a_haze():
    rng, size = np.random.default_rng(0), (2, 400)
    certain = rng.normal([50, 120, 200, 280, 350], [0.02, 0.02, 0.02, 1, 2], (*size, 5))
    haze = np.where(rng.random((*size, 20)) < 0.05, rng.uniform(400, 900, (*size, 20)), np.nan)
    found = pj.catalogue(tree(x=np.concatenate([certain, haze], axis=2)))
    np.testing.assert_allclose(found["probability"], np.ones(5), atol=0.01)
    np.testing.assert_allclose(found["x_high"] - found["x_low"], 3.29 * certain.std(axis=(0, 1)), rtol=0.1)


def test_the_catalogue_matches_by_whole_numbered_places_and_by_angles():
    rng = np.random.default_rng(0)
    times = rng.permuted(np.broadcast_to([30.0, 70.0, 110.0], (2, 200, 3)), axis=2)
    found = pj.catalogue(tree(time=times, step=rng.normal(2, 0.1, times.shape)))
    assert found[["probability", "time_low", "time_high"]].to_numpy().tolist() == [[1, t, t] for t in (30, 70, 110)]
    [found] = pj.catalogue(tree(phase=rng.vonmises(3.1, 100, (2, 400, 1)))).itertuples()
    assert (found.probability, found.phase_low, found.phase_high) == pytest.approx((1, 2.935, 3.265), abs=0.03)


@pytest.mark.parametrize("shares", [[0.6, 0.4], [0.5, 0.5], [0.4, 0.3, 0.3]])
def test_the_catalogue_gives_each_alias_its_own_probability(shares):
    rng = np.random.default_rng(0)
    modes = rng.choice(len(shares), (2, 500, 1), p=shares)
    marks = {"f": rng.normal(0.24 + 0.3 * modes, 1e-5), "a": rng.normal(4, 0.2, modes.shape)}
    found = pj.catalogue(tree(**marks)).sort_values("f")
    np.testing.assert_allclose(found["probability"], np.bincount(modes.ravel()) / modes.size, atol=0.01)


def selected(held, sizes, rng, copies=0.0):
    """The marks of the predictors that are `held`, a share of which is split over two objects."""
    is_split = held & (rng.random(held.shape) < copies)
    total, part = rng.normal(sizes, 0.05, held.shape), np.where(is_split, rng.normal(0, 0.3, held.shape), 0)
    present, index = np.concatenate([held, is_split], axis=2), np.tile(np.arange(held.shape[2]), 2)
    marks = {"j": index, "b": np.concatenate([total - part, part], axis=2)}
    return {name: np.where(present, mark, np.nan) for name, mark in marks.items()}


@pytest.mark.parametrize("predictors", [8, 64])
@pytest.mark.parametrize("copies", [0.0, 0.12])
@pytest.mark.parametrize("by", [None, "j"])
def test_the_catalogue_lists_each_predictor_once(predictors, copies, by):
    rng, chances, sizes = np.random.default_rng(0), np.full(predictors, 0.02), np.zeros(predictors)
    chances[:8], sizes[:8] = [1, 0.02, 1, 0.6, 0.02, 1, 0.02, 0.3], [0.5, 0, 0.5, 0.3, 0.3, 0.5, 0, 0.12]
    held = rng.random((2, 500, predictors)) < chances
    # Two neighbours are so correlated that a draw holds one or the other.
    held[..., 4] = ~held[..., 3]
    found = pj.catalogue(tree(**selected(held, sizes, rng, copies)), by=by)
    assert found["j"].tolist() == found["j_low"].tolist() == found["j_high"].tolist() == [0, 2, 3, 4, 5, 7]
    np.testing.assert_allclose(found["probability"], held.mean(axis=(0, 1))[[0, 2, 3, 4, 5, 7]])


def test_the_catalogue_lists_each_edge_of_a_graph_once():
    rng, edges = np.random.default_rng(0), np.array([[0, 1], [0, 2], [1, 2], [1, 3.0]])
    held = rng.random((2, 300, 4)) < [1, 0.9, 0.5, 1]
    marks = {"tail": edges[:, 0], "head": edges[:, 1], "weight": rng.normal(1, 0.1, held.shape)}
    found = pj.catalogue(tree(**{name: np.where(held, mark, np.nan) for name, mark in marks.items()}))
    np.testing.assert_array_equal(found[["tail", "head"]], edges)


def test_the_catalogue_takes_neither_a_vague_year_nor_an_uncertain_type_for_an_identity():
    rng, size = np.random.default_rng(0), (2, 500, 3)
    years = np.round(rng.normal([1870, 1890, 1945], [0.1, 1.5, 3], size))
    found = pj.catalogue(tree(year=years, rate=rng.normal(2, 0.3, size)))
    np.testing.assert_allclose(found[["probability", "year"]], [[1, 1870], [1, 1890], [1, 1945]], rtol=0.02)
    found = pj.catalogue(tree(kind=rng.integers(8, size=size) * 1.0, centre=rng.normal([20, 50, 90], 0.3, size)))
    np.testing.assert_allclose(found[["probability", "centre"]], [[1, 20], [1, 50], [1, 90]], rtol=0.02)


def test_a_bayes_factor_refuses_a_prior_that_does_not_state_the_odds():
    idata = tree(x=np.where(np.random.default_rng(0).random((2, 50, 3)) < 0.5, 1.0, np.nan))
    for prior, message in (
        (pm.Poisson.dist(pm.Gamma.dist(2, 1)), "other random"),
        (pm.Bernoulli.dist(0.5), "rules out"),
    ):
        with pytest.raises(ValueError, match=message):
            pj.bayes_factor(idata, 2, 1, prior=prior)
