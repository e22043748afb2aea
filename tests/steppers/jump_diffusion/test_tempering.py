"""Separate modes, and the evidence along a ladder."""

import warnings
from itertools import combinations

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import logsumexp

import pmjump as pj
from pmjump.steppers.jump_diffusion.replicas import Replicas
from tests import structured_models as structured
from tests.exactness import LIMIT, worst_error
from tests.models import SOME, Y, built

QUIET = {"progressbar": False, "random_seed": 1, "cores": 1, "compute_convergence_checks": False}
SIGNS = np.array([-1.0, 1.0])


def mirrored():
    """The data know only the product of a mark and a variable, so both must change sign at once."""
    scene = pj.Scene("s", pm.DiscreteUniform.dist(1, 1), {"x": pm.Laplace.dist(0.5, 1)})
    gain = pm.Normal("gain", 0, 1)
    pm.Normal("y", pt.stack([gain * scene.sum(lambda x: x), gain**2]), 0.05, observed=[1.0, 1.0])


def share_of_the_positive_mode():
    gain, x = np.meshgrid(*[np.linspace(0.6, 1.4, 400)] * 2)
    likelihood = stats.norm.pdf(1, gain * x, 0.05) * stats.norm.pdf(1, gain**2, 0.05) * stats.norm.pdf(gain)
    negative, positive = ((likelihood * stats.laplace.pdf(sign * x, 0.5)).sum() for sign in SIGNS)
    return positive / (negative + positive)


class TestLadder:
    def test_it_turns_itself_on_and_weighs_the_modes(self):
        idata = pm.sample(1500, chains=2, model=built(mirrored), **QUIET)
        assert (idata.sample_stats["jump_rungs"] > 1).all()
        assert worst_error(idata.posterior["gain"].values.reshape(-1, 1) > 0, share_of_the_positive_mode()) < LIMIT
        with warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)
            assert min(pj.diagnose(idata).attrs["round_trips"].values()) > 100
        with pytest.warns(UserWarning, match="round trips"):
            pj.diagnose(idata.isel(draw=slice(8)))

    @pytest.mark.parametrize("factor", [1.0, 0.3])
    def test_exchanges_are_exact_only_with_the_right_ratio(self, monkeypatch, factor):
        right = Replicas.log_exchange_ratios
        monkeypatch.setattr(Replicas, "log_exchange_ratios", lambda self: factor * right(self))
        posterior = pm.sample(2000, tune=400, chains=1, jump={"rungs": 6}, model=built(mirrored), **QUIET).posterior
        # Under the posterior, the mean of this is 1 to within 0.002.
        misfit = ((posterior["gain"].values[0] ** 2 - 1) / 0.05) ** 2
        assert (worst_error(misfit[:, None], 1.0, 0.002) < LIMIT) == (factor == 1)

    def test_it_stays_off_for_one_mode(self):
        idata = pm.sample(5, chains=3, model=built(structured.waves), **QUIET)
        assert (idata.sample_stats["jump_rungs"] == 1).all()

    def test_an_improper_prior_cannot_be_heated(self):
        with pm.Model():
            scene = pj.Scene("s", pm.Poisson.dist(1), {"x": pm.Normal.dist()})
            pm.Normal("y", pm.Flat("offset") + scene.count, 1, observed=Y)
            with pytest.raises(ValueError, match="'offset' has an improper prior"):
                pj.JumpDiffusion(rungs=4)


def test_a_strong_sinusoid_is_found_at_both_aliases():
    rng = np.random.default_rng(11)
    t = np.sort(rng.choice(np.arange(-400.0, 400), 50, replace=False)) + rng.normal(0, 0.002, 50)
    y = 9 * np.cos(2 * np.pi * 0.31 * t + 2) + rng.normal(size=50)
    with pm.Model():
        marks = {"f": pm.Uniform.dist(0.01, 0.99), "a": pm.Normal.dist(0, 10), "b": pm.Normal.dist(0, 10)}
        scene = pj.Scene("s", pm.Poisson.dist(1), marks)
        signal = scene.sum(lambda f, a, b: a * pt.cos(2 * np.pi * f * t) + b * pt.sin(2 * np.pi * f * t))
        pm.Normal("y", signal, 1, observed=y)
        posterior = pm.sample(600, tune=200, chains=2, **QUIET).posterior

    def log_evidence(f):
        columns = np.stack([np.cos(2 * np.pi * f * t), np.sin(2 * np.pi * f * t)], axis=1)
        return stats.multivariate_normal(cov=np.eye(50) + 100 * columns @ columns.T).logpdf(y)

    low, high = (logsumexp([log_evidence(f) for f in centre + np.linspace(-1e-4, 1e-4, 60)]) for centre in (0.31, 0.69))
    is_low = (abs(posterior["s_f"] - 0.31) < 1e-3).any("slot").values.reshape(-1, 1)
    assert posterior["s_count"].mean() < 1.1
    assert worst_error(is_low, 1 / (1 + np.exp(high - low))) < LIMIT


class TestEvidence:
    def test_of_a_selection_whose_prior_is_not_normalised(self):
        def log_likelihood(chosen):
            columns = structured.PREDICTORS[list(chosen)]
            covariance = 1.5**2 * np.eye(12) + 0.4**2 * columns.T @ columns
            return stats.multivariate_normal(cov=covariance).logpdf(structured.RESPONSE)

        subsets = [chosen for count in range(5) for chosen in combinations(range(5), count)]
        weights = np.array([SOME[len(one)] * np.prod(np.arange(1, len(one) + 1)) / 5 ** len(one) for one in subsets])
        exact = logsumexp(list(map(log_likelihood, subsets)), b=weights / weights.sum())
        found = pj.log_evidence(built(structured.selected), mcse=0.03, random_seed=0)
        assert abs(found.log_evidence - exact) < 3 * found.mcse < 0.1

    def test_of_sharp_steps_with_free_noise(self):
        t = np.arange(9.0)
        y = np.array([0.1, -0.1, 0.0, 5.1, 4.9, 5.0, 5.2, -3.0, -3.1])
        with pm.Model() as model:
            marks = {"at": pm.Uniform.dist(0, 8), "level": pm.Normal.dist(0, 4)}
            levels = pj.Scene("s", pm.DiscreteUniform.dist(1, 2), marks).step_function(
                t, at="at", value="level", first=pm.Normal("first", 0, 4)
            )
            pm.Normal("y", levels, pm.LogNormal("noise", -1, 0.7), observed=y)
        noises = stats.lognorm(0.7, scale=np.exp(-1)).ppf((np.arange(400) + 0.5) / 400)

        def log_likelihood(gaps):
            cells = np.searchsorted(sorted(gaps), t)
            values, vectors = np.linalg.eigh(16.0 * (cells[:, None] == cells))
            by_noise = stats.norm.logpdf(y @ vectors, 0, np.sqrt(values.clip(0) + noises[:, None] ** 2)).sum(axis=1)
            return logsumexp(by_noise, b=1 / len(noises))

        scenes = [gaps for count in (1, 2) for gaps in np.ndindex(*[8] * count)]
        exact = logsumexp(list(map(log_likelihood, scenes)), b=[0.5 / 8 ** len(gaps) for gaps in scenes])
        found = pj.log_evidence(model, random_seed=0)
        assert abs(found.log_evidence - exact) < 3 * found.mcse < 0.31
