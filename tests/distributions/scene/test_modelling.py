"""What a model may say, each with a known answer, and what it may not."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pmjump as pj
from tests.exactness import LIMIT, worst_error

QUIET = {"progressbar": False, "random_seed": 1, "cores": 1, "chains": 1, "compute_convergence_checks": False}


def draws_of(idata, *names):
    return [idata.posterior[name].values[0] for name in names]


def test_the_density_is_the_count_prior_times_the_marks():
    with pm.Model() as model:
        scene = pj.Scene(
            "s", count=pm.Poisson.dist(2), marks={"a": pm.Gamma.dist(2, 1), "b": lambda a: pm.Normal.dist(a)}
        )
    a, b = np.array([0.5, 2.0]), np.array([0.0, 3.0])
    expected = stats.poisson(2).logpmf(2) + stats.gamma(2).logpdf(a).sum() + stats.norm(a).logpdf(b).sum()
    assert model.compile_logp()({"s": scene.pack(a=a, b=b)}) == pytest.approx(expected)


@pytest.mark.slow
def test_two_hierarchical_scenes_with_dims_keep_their_prior():
    with pm.Model(coords={"band": ["u", "g", "r"]}):
        rate, level = pm.Gamma("rate", 6, 4), pm.Normal("level")
        marks = {"colour": pm.Dirichlet.dist([1, 2, 3]), "x": pm.Normal.dist(level, 1)}
        pj.Scene("a", count=pm.Poisson.dist(rate), marks=marks, dims={"colour": "band"})
        pj.Scene("b", count=pm.Binomial.dist(3, pm.Data("chance", 0.3)), marks={"n": pm.Poisson.dist(rate)})
        idata = pm.sample(4000, tune=400, **QUIET)
    a, b, rate, level, x, n = draws_of(idata, "a_count", "b_count", "rate", "level", "a_x", "b_n")
    red = idata.posterior["a_colour"].sel(band="r").values[0]
    series = [a == 0, b == 0, a * rate, level * np.nansum(x, 1), np.nansum(red, 1), np.nansum(n, 1)]
    assert worst_error(np.transpose(series), [0.8**6, 0.7**3, 42 / 16, 1.5, 0.75, 0.9 * 1.5]) < LIMIT
    assert list(pj.catalogue(idata, "b").columns) == ["probability", "n", "n_low", "n_high"]


def test_an_observed_scene_informs_its_parameters():
    x = np.array([0.3, 1.2, 2.0, 0.9, 1.1])
    with pm.Model():
        rate, level = pm.Gamma("rate", 2, 1), pm.Normal("level")
        pj.Scene("s", count=pm.Poisson.dist(rate), marks={"x": pm.Normal.dist(level, 1)}, observed={"x": x})
        idata = pm.sample(2000, tune=400, **QUIET)
    assert worst_error(np.transpose(draws_of(idata, "rate", "level")), [7 / 2, x.sum() / 6]) < LIMIT


def test_hard_rods_match_their_exact_law_in_the_chain_and_in_prior_draws():
    with pm.Model():
        pj.Scene(
            "rods",
            count=pm.Poisson.dist(4),
            marks={"x": pm.Uniform.dist(0, 5)},
            interaction=lambda a, b: pt.switch(abs(a.x - b.x) < 1, -np.inf, 0.0),
            interaction_window=lambda x: (x - 0.5, x + 0.5),
        )
        [counts] = draws_of(pm.sample(5000, tune=300, **QUIET), "rods_count")
        direct = pm.sample_prior_predictive(200, random_seed=0).prior["rods_count"].values[0]
    k = np.arange(6)
    exact = (4 * np.minimum(1, 1 - (k - 1) / 5)) ** k / special.factorial(k)
    for drawn in (counts, direct):
        assert worst_error(drawn[:, None] == k[:4], exact[:4] / exact.sum()) < LIMIT


def test_greens_two_spaces_through_a_users_jump():
    """One number of density 2x, or two of density 3|x - y|, with probabilities 0.4 and 0.6."""
    with pm.Model():
        scene = pj.Scene("s", count=pm.Categorical.dist([0, 0.4, 0.6]), marks={"x": pm.Uniform.dist(0, 1)})
        one, two = scene.sum(lambda x: 2 * x), scene.sum_pairs(lambda a, b: 3 * abs(a.x - b.x))
        pm.Potential("spaces", pt.log(pt.switch(pt.eq(scene.count, 1), one, two)))
        jump = pj.Jump(
            lambda parent, u: ([{"x": parent.x - u}, {"x": parent.x + u}], {}),
            auxiliary={"u": pm.Uniform.dist(-0.5, 0.5)},
            backward=lambda a, b: ([{"x": (a.x + b.x) / 2}], {"u": (b.x - a.x) / 2}),
        )
        idata = pm.sample(
            5000, tune=200, step=pj.JumpDiffusion([scene], births="none", split_merge=False, jumps=[jump]), **QUIET
        )
        wrong = pj.Jump(lambda a, u: ([{"x": a.x * u}], {"u": u}), auxiliary={"u": pm.Uniform.dist(0.5, 2)})
        with pytest.raises(ValueError, match="not reversible"):
            pj.check_jump(wrong, scene)
    count, x = draws_of(idata, "s_count", "s_x")
    assert worst_error(np.transpose([count == 1, np.nansum(x**2, axis=1)]), [0.4, 0.62]) < LIMIT


def test_langevin_serves_ordinary_variables():
    with pm.Model():
        pm.Normal("x", [0, 100], [0.01, 10])
        pm.Gamma("g", 3, 2)
        x, g = draws_of(pm.sample(3000, tune=500, step=pj.Langevin(), **QUIET), "x", "g")
    assert worst_error(np.column_stack([x, (x - [0, 100]) ** 2, g]), [0, 100, 1e-4, 100, 1.5]) < LIMIT


def test_tempering_crosses_between_separated_modes():
    with pm.Model():
        scene = pj.Scene("s", count=pm.DiscreteUniform.dist(1, 1), marks={"x": pm.Normal.dist(0.2, 1)})
        pm.Potential("wells", scene.sum(lambda x: -40 * (x**2 - 1) ** 2))
        [x] = draws_of(pm.sample(2500, tune=200, jump={"temperature": 200}, **QUIET), "s_x")
    grid = np.linspace(-2, 2, 4001)
    density = stats.norm(0.2).pdf(grid) * np.exp(-40 * (grid**2 - 1) ** 2)
    assert np.count_nonzero(np.diff(x[:, 0] > 0)) > 200
    assert worst_error(x > 0, density[grid > 0].sum() / density.sum()) < LIMIT


def _scene(**options):
    return pj.Scene("s", **{"count": pm.Poisson.dist(3), "marks": {"x": pm.Normal.dist()}} | options)


REFUSED = {
    "improper prior": lambda: _scene(marks={"x": pm.Flat.dist()}),
    "order means nothing": lambda: pm.Potential("p", ((s := _scene()).marks.x * pt.arange(s.count)).sum()),
    "empty slots": lambda: (_scene(), pm.Potential("p", pt.nan_to_num(pm.modelcontext(None)["s_x"]).mean())),
    "unknown normaliser": lambda: _scene(
        count=pm.Poisson.dist(1 + pm.Bernoulli("dense", 0.5)), interaction=lambda a, b: -abs(a.x - b.x)
    ),
    "symmetric": lambda: pm.Potential("p", _scene().sum_pairs(lambda a, b: -pt.exp(a.x - b.x))),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_model_that_cannot_be_sampled_rightly_is_refused(reason):
    with pm.Model(), pytest.raises(ValueError, match=reason):
        REFUSED[reason]()
        pm.sample(1, tune=1, **QUIET)


@pytest.mark.filterwarnings("ignore:No safe default transform")
def test_a_mark_with_a_point_mass_is_refused_but_one_that_only_rounds_to_zero_is_not():
    spike_and_slab = pm.Mixture.dist([0.5, 0.5], [pm.DiracDelta.dist(0.0), pm.Normal.dist()])
    with pm.Model(), pytest.raises(ValueError, match="mass on the single value 0"):
        pj.JumpDiffusion([pj.Scene("s", pm.Poisson.dist(3), {"x": spike_and_slab})])
    with pm.Model():
        scene = pj.Scene("s", pm.Poisson.dist(3), {"x": pm.Gamma.dist(0.003, 1)})
        assert pj.JumpDiffusion([scene], initial_point={"s": scene.pack(x=[1.0])}).programs


def test_a_windows_ends_may_come_in_either_order_but_a_priors_may_not():
    scene, t = pj.Scene.dist(pm.DiracDelta.dist(1), {"x": pm.Uniform.dist(4, 6)}), np.arange(10.0)
    total = scene.sum(lambda t: 1 + 0 * t, over={"t": t}, window=lambda x: (x + 2, x - 2))
    assert pm.draw(total, mode="FAST_COMPILE", random_seed=0).sum() == 4
    with pytest.raises(ValueError, match="mark 'x' has invalid parameters"):
        pj.Scene.dist(pm.Poisson.dist(1), {"x": pm.Uniform.dist(6, 4)})
