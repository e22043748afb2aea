"""A batch of scenes: its density, its posterior, and its results."""

import matplotlib
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import softmax

import pmjump as pj
from tests.exactness import LIMIT, worst_error
from tests.models import SOME, T, Y, built, bump

QUIET = {"progressbar": False, "random_seed": 1, "cores": 1, "compute_convergence_checks": False}
DATA = np.array([Y, 0 * Y, Y[::-1] / 2])
CHANCES = np.array([SOME, SOME[::-1], [0, 0.5, 0.5, 0, 0]])
LENGTHS = [21, 0, 12]


def marks():
    return {"height": pm.Gamma.dist(3, 3), "centre": pm.Uniform.dist(0, 10)}


def rows():
    pm.modelcontext(None).add_coord("star", ["a", "b", "c"])
    scenes = pj.Scene("s", pm.Categorical.dist(CHANCES), marks(), dims="star")
    pm.Normal("y", scenes.sum(lambda height, centre: bump(T, height, centre)), 1.2, observed=DATA)


def uneven():
    scenes = pj.Scene("s", pm.Categorical.dist(CHANCES), marks(), shape=3)
    t, y = (np.concatenate([row[:n] for row, n in zip(x, LENGTHS, strict=True)]) for x in ([T] * 3, DATA))
    pm.Normal("y", scenes.sum(bump, over={"t": t}, within=np.repeat(range(3), LENGTHS)), 1.2, observed=y)


def posterior_of_one(chances, y):
    """Of its count's indicators and its total height, by importance sampling."""
    rng = np.random.default_rng(0)
    counts = rng.choice(5, 100_000, p=chances)
    heights = rng.gamma(3, 1 / 3, (len(counts), 4)) * (np.arange(4) < counts[:, None])
    shapes = np.exp(-0.5 * (T[: len(y)] - rng.uniform(0, 10, (len(counts), 4, 1))) ** 2)
    weights = softmax(-0.5 * (((heights[..., None] * shapes).sum(axis=1) - y) ** 2).sum(axis=1) / 1.2**2)
    values = np.column_stack([counts[:, None] == np.arange(1, 3), heights.sum(axis=1)])
    return weights @ values, np.sqrt(weights**2 @ (values - weights @ values) ** 2)


@pytest.mark.parametrize(("define", "lengths"), [(rows, [21] * 3), (uneven, LENGTHS)])
def test_each_scene_has_its_own_posterior(define, lengths):
    model = built(define)
    step = pj.JumpDiffusion(model=model)
    assert "whole" not in step.programs[0].functions
    idata = pm.sample(4000, tune=200, chains=1, step=step, model=model, **QUIET)
    counts, heights = (idata.posterior[name].values[0] for name in ("s_count", "s_height"))
    for scene, length in enumerate(lengths):
        drawn = np.column_stack([counts[:, scene, None] == np.arange(1, 3), np.nansum(heights[:, scene], axis=1)])
        assert worst_error(drawn, *posterior_of_one(CHANCES[scene], DATA[scene, :length])) < LIMIT
    logp = model.compile_logp(mode="FAST_COMPILE")
    for value, stated in zip(
        idata.posterior["s"].values[0, :20], idata.sample_stats["jump_logp"].values[0], strict=False
    ):
        assert logp({"s": value}) == pytest.approx(stated, abs=1e-7)


def test_summaries_keep_the_coordinates():
    matplotlib.use("agg")
    idata = pm.sample(300, tune=100, chains=2, model=built(rows), **QUIET)
    assert idata.posterior["s_centre"].dims == ("chain", "draw", "star", "s_slot")
    assert (idata.posterior["s_centre"].notnull().sum("s_slot") == idata.posterior["s_count"]).all()
    one = idata.sel(star="a")
    assert pj.count_probabilities(idata).loc["a"].equals(pj.count_probabilities(one))
    assert pj.catalogue(idata).query("star == 'a'").drop(columns="star").equals(pj.catalogue(one))
    assert pj.diagnose(idata).loc["count[c]", "mean"] == idata.posterior["s_count"].sel(star="c").mean()
    for collection in (pj.plot_count(idata), pj.plot_intensity(idata, "centre")):
        assert [label.get_text() for label in collection.get_target("scene", {}).get_yticklabels()] == ["a", "b", "c"]
    assert pj.plot_count_trace(idata)
    with pytest.raises(ValueError, match=r"idata.sel\(star="):
        pj.bayes_factor(idata, 1, 2, prior=pm.Poisson.dist(1))


def test_one_scene_that_outgrows_its_slots_stops_the_run():
    with pm.Model(), pytest.raises(pj.SceneFullError, match="in one scene"):
        scenes = pj.Scene("s", pm.Poisson.dist([0.1, 0.1, 3]), marks(), shape=3, max_count=4)
        pm.sample(300, tune=0, chains=1, initvals={"s": scenes.pack(scene=[], height=[], centre=[])}, **QUIET)


def test_what_a_batch_refuses():
    with pm.Model():
        with pytest.raises(ValueError, match="one axis"):
            pj.Scene("s", pm.Poisson.dist(1), marks(), dims="unknown")
        scenes = pj.Scene("s", pm.Poisson.dist(1), marks(), shape=2)
        with pytest.raises(ValueError, match="increasing order"):
            scenes.sum(bump, over={"t": T[:3]}, within=[1, 0, 1])
        with pytest.raises(ValueError, match=r"no \.sorted"):
            scenes.sorted("centre")


@pytest.mark.slow
def test_ranks_of_shared_parameters_are_uniform():
    with pm.Model() as model:
        rate, width = pm.Gamma("rate", 6, 4), pm.Uniform("width", 0.5, 1.5)
        scenes = pj.Scene("s", pm.Poisson.dist(rate), marks(), shape=4)
        signals = scenes.sum(
            lambda t, height, centre: height * pt.exp(-0.5 * ((t - centre) / width) ** 2),
            over={"t": T},
            window=lambda centre: (centre - 4 * width, centre + 4 * width),
        )
        pm.Normal("y", signals, 0.6, observed=pm.Data("observed", np.zeros((4, len(T)))))
        step = pj.JumpDiffusion()
    quantities = pt.stack([rate, width, scenes.count[0], scenes.count.sum()])
    of_point = model.compile_fn(model.replace_rvs_by_values([quantities])[0], inputs=model.value_vars)
    rng, ranks, start = np.random.default_rng(0), [], model.initial_point()
    for truth, y in zip(*pm.draw([quantities, model["y"]], 100, random_seed=1), strict=True):
        pm.set_data({"observed": y}, model=model)
        chain = [point for point, _ in step.iterate(start, tune=60, draws=19 * 5, seed=rng, moves=200)]
        draws = np.array([of_point(point) for point in chain[60::5]])
        ranks.append((draws < truth).sum(axis=0) + rng.integers((draws == truth).sum(axis=0) + 1))
    histograms = [np.bincount(column // 4, minlength=5) for column in np.transpose(ranks)]
    assert min(stats.chisquare(histogram).pvalue for histogram in histograms) > 5e-4
