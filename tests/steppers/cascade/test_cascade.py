"""The cascade's search, and its draws against known answers."""

from functools import cache

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import ndimage, stats

import pmjump as pj
from benchmarks.cascade import coverage, figure_two, phantom, reader, recover, synthesise
from pmjump.steppers.cascade.hamiltonian import Hamiltonian
from tests.exactness import LIMIT, worst_error

NOISE = 0.6


@cache
def shifted_patch():
    """One of two templates, shifted by an amount of unknown spread: few enough unknowns to sum over."""
    image = phantom((16, 16))[0]
    templates, grid = np.array([image, 0.8 * image + 0.04]), pj.Grid(image.shape)
    patient = ndimage.shift(image, (0.6, -0.4), order=1) + np.random.default_rng(0).normal(0, NOISE, image.shape)
    with pm.Model() as model:
        shift = pj.Translation("shift", grid, pm.LogNormal("spread", 0, 0.4))
        template = pt.as_tensor(templates)[pm.Categorical("stratum", [0.3, 0.7])]
        pj.GaussianSensor("patient", grid, pj.Deformation(shift).warp(template), NOISE, observed=patient)
    axis, spreads = np.linspace(-4, 4, 65), np.exp(0.4 * stats.norm.ppf(np.linspace(0.005, 0.995, 100)))
    rows, weights = [], []
    for stratum, down, across in np.ndindex(2, len(axis), len(axis)):
        t = axis[[down, across]]
        moved = ndimage.shift(templates[stratum], -t, order=1, mode="nearest")
        priors = np.exp(-(t @ t) / 2 / spreads**2) / spreads**2
        weights.append((0.3, 0.7)[stratum] * priors.sum() * np.exp(-np.square(patient - moved).sum() / 2 / NOISE**2))
        rows.append([*t, *t**2, stratum, priors @ spreads / priors.sum()])
    return model, np.average(rows, axis=0, weights=weights)


def patch_error(**options):
    model, exact = shifted_patch()
    step = pj.Cascade(model=model, **options)
    draws = pm.sample(4000, tune=300, chains=1, step=step, model=model, random_seed=1, progressbar=False).posterior
    shift = draws["shift"][0].values
    return worst_error(np.column_stack([shift, shift**2, draws["stratum"][0], draws["spread"][0]]), exact)


@pytest.mark.parametrize("leaps", [1, 4])
def test_draws_match_the_exact_posterior_of_shift_spread_and_template(leaps):
    assert patch_error(leaps=leaps) < LIMIT


def test_a_wrong_acceptance_ratio_is_noticed(monkeypatch):
    monkeypatch.setattr(Hamiltonian, "energy_weight", 0.3)
    assert patch_error(leaps=1) > LIMIT


@cache
def figure():
    model = figure_two(64)[0]
    return model, pj.Cascade(model=model), reader(model)


def test_figure_two_is_recovered_down_to_the_noise():
    model, step, read = figure()
    for patient in synthesise(model, 4, 0):
        ratio, error, _ = recover(model, step, read, *patient)
        assert ratio < 1.1
        assert error < 0.5


def test_regions_cover_deformations_drawn_from_the_prior():
    covered = coverage(*figure(), count=4)
    assert abs(covered.mean() - 0.9) < 0.06


def test_an_order_is_followed_and_must_name_every_group():
    model = figure()[0]
    order = ["translate", "scale", "rotate", "translate", "bend", "landmark", "local"]
    assert list(pj.Cascade(model=model, order=order).route["module"][: len(order)]) == order
    with pytest.raises(ValueError, match="each of the groups"):
        pj.Cascade(model=model, order=["scale"])


def test_sample_picks_the_cascade_and_one_seed_gives_the_same_draws_in_any_process():
    model = shifted_patch()[0]
    options = {"tune": 20, "chains": 2, "model": model, "random_seed": 3, "progressbar": False}
    runs = [pm.sample(20, cores=cores, compute_convergence_checks=False, **options) for cores in (1, 2)]
    assert "cascade_accept" in runs[0].sample_stats
    np.testing.assert_allclose(runs[0].posterior["shift"], runs[1].posterior["shift"], atol=1e-4)
