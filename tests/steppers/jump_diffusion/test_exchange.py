"""Free variables in a prior with an interaction, against a model whose normaliser is a short sum."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import comb, factorial

import pmjump as pj
from pmjump.steppers.jump_diffusion.exchange.auxiliary import AuxiliaryChain
from tests.exactness import LIMIT, worst_error
from tests.models import built

QUIET = {"progressbar": False, "random_seed": 1, "cores": 1, "compute_convergence_checks": False}
PATTERN = np.array([0.1, 0.3, 0.4, 1.5, 2.2, 2.6])
RATES = stats.gamma(8, scale=1).ppf((np.arange(150) + 0.5) / 150)[:, None]
REPULSIONS = (np.arange(150) + 0.5) / 150
COUNTS = np.arange(40)


def repelling_in_bins(observed=None):
    """Objects repel within each of three bins, which are then independent."""
    rate, repulsion = pm.Gamma("rate", 8, 1), pm.Uniform("repulsion", 0, 1)

    def interaction(a, b):
        return pt.switch(pt.eq(pt.floor(a.x), pt.floor(b.x)), pt.log(repulsion), 0.0)

    return pj.Scene(
        "s", pm.Poisson.dist(rate), {"x": pm.Uniform.dist(0, 3)}, interaction=interaction, observed=observed
    )


def observed():
    repelling_in_bins({"x": PATTERN})


def latent():
    pm.Normal("y", repelling_in_bins().count, 1, observed=7.0)


def count_in_a_bin():
    """Its probabilities, for each rate and repulsion."""
    weights = (RATES[..., None] / 3) ** COUNTS / factorial(COUNTS) * REPULSIONS[:, None] ** comb(COUNTS, 2)
    return weights / weights.sum(axis=-1, keepdims=True)


def error_of(define, likelihood, **options):
    posterior = pm.sample(3000, tune=500, chains=1, model=built(define), **QUIET, **options).posterior
    exact = [(likelihood * values).sum() / likelihood.sum() for values in (RATES, REPULSIONS, REPULSIONS**2)]
    rate, repulsion = (posterior[name].values[0] for name in ("rate", "repulsion"))
    return worst_error(np.column_stack([rate, repulsion, repulsion**2]), exact)


def test_an_observed_pattern(monkeypatch):
    likelihood = count_in_a_bin()[..., [3, 1, 2]].prod(axis=-1)
    assert error_of(observed, likelihood) < LIMIT
    right = AuxiliaryChain.log_normaliser_ratio
    monkeypatch.setattr(AuxiliaryChain, "log_normaliser_ratio", lambda *arguments: 0.7 * right(*arguments))
    assert error_of(observed, likelihood) > LIMIT


def test_a_latent_pattern():
    of_total = np.fft.irfft(np.fft.rfft(count_in_a_bin(), 128) ** 3)
    assert error_of(latent, of_total @ stats.norm.pdf(7, np.arange(128))) < LIMIT


def test_one_seed_gives_the_same_draws_in_any_process():
    options = QUIET | {"draws": 20, "tune": 80, "chains": 2, "model": built(latent)}
    one, other = (pm.sample(**options | {"cores": cores}).posterior["rate"] for cores in (1, 2))
    np.testing.assert_allclose(one, other, rtol=1e-6)


@pytest.mark.parametrize(
    "method",
    [pm.NUTS, pm.Metropolis, pm.find_MAP, pm.fit, pj.JumpDiffusion, lambda: pm.sample_smc(10, chains=1, cores=1)],
    ids=["NUTS", "Metropolis", "find_MAP", "fit", "JumpDiffusion", "SMC"],
)
def test_no_other_method_may_ignore_the_normaliser(method):
    with built(observed), pytest.raises(ValueError, match=r"unknown normaliser.*pj\.Exchange"):
        method()
