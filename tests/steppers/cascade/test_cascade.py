"""The cascade's search, and its draws against known answers."""

import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import ndimage, stats

import pmjump as pj
from benchmarks.cascade import coverage, figure_two, phantom, reader, recover, synthesise
from pmjump.steppers.cascade import hamiltonian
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
    right = hamiltonian.acceptance_probability
    monkeypatch.setattr(hamiltonian, "acceptance_probability", lambda energy_error: right(0.3 * energy_error))
    assert patch_error(leaps=1) > LIMIT


@cache
def figure():
    model = figure_two(64)[0]
    return model, pj.Cascade(model=model), reader(model)


@pytest.mark.slow
def test_figure_two_is_recovered_down_to_the_noise():
    model, step, read = figure()
    for patient in synthesise(model, 4, 0):
        ratio, error, _ = recover(model, step, read, *patient)
        assert ratio < 1.1
        assert error < 0.5


@pytest.mark.slow
def test_regions_cover_deformations_drawn_from_the_prior():
    covered = coverage(*figure(), count=4)
    assert abs(covered.mean() - 0.9) < 0.06


def test_an_order_is_followed_and_must_name_every_group():
    model = figure()[0]
    order = ["translate", "scale", "rotate", "translate", "bend", "landmark", "local"]
    assert list(pj.Cascade(model=model, order=order).route["module"][: len(order)]) == order
    with pytest.raises(ValueError, match="each of the groups"):
        pj.Cascade(model=model, order=["scale"])


@pytest.mark.slow
def test_sample_picks_the_cascade_and_one_seed_gives_the_same_draws_in_any_process():
    model = shifted_patch()[0]
    options = {"tune": 20, "chains": 2, "model": model, "random_seed": 3, "progressbar": False}
    runs = [pm.sample(20, cores=cores, compute_convergence_checks=False, **options) for cores in (1, 2)]
    assert "cascade_accept" in runs[0].sample_stats
    np.testing.assert_allclose(runs[0].posterior["shift"], runs[1].posterior["shift"], atol=1e-4)


@pytest.mark.parametrize("drawn", [0, 45, 70])
def test_a_restored_sampling_state_gives_the_same_next_draws(drawn):
    model = shifted_patch()[0]
    step = pj.Cascade(model=model, leaps=8)

    def advance(step, point, indices):
        for index in indices:
            step.tune = index < 60
            point, _ = step.step(point)
        return point

    step.setup_chain(np.random.default_rng(0), 60, 20)
    point = advance(step, model.initial_point(), range(drawn))
    state = step.sampling_state
    expected = advance(step, point, range(drawn, drawn + 5))
    assert not np.array_equal(expected["shift"], point["shift"])
    for restored in (step, cloudpickle.loads(cloudpickle.dumps(step))):
        restored.sampling_state = state
        np.testing.assert_equal(advance(restored, point, range(drawn, drawn + 5)), expected)


def test_a_step_starts_from_the_point_that_it_is_given():
    model = shifted_patch()[0]
    step = pj.Cascade(model=model, leaps=1, search=False)
    step.setup_chain(np.random.default_rng(0), 0, 2)
    point, _ = step.step(model.initial_point())
    moved, _ = step.step(point | {"shift": np.array([30.0, 30.0])})
    assert moved["shift"].min() > 15


@pytest.fixture
def shifted_data():
    image = phantom((16, 16))[0]
    grid = pj.Grid(image.shape)
    with pm.Model():
        warped = pj.Deformation(pj.Translation("shift", grid, 3)).warp(pm.Data("template", image))
        pj.GaussianSensor("patient", grid, warped, 0.05, observed=pm.Data("image", image))
        yield image, pj.Cascade()


def test_new_data_get_a_new_search_and_bad_data_are_refused(shifted_data):
    image, step = shifted_data
    np.testing.assert_allclose(step.best["shift"], [0, 0], atol=0.05)
    pm.set_data({"image": np.roll(image, 2, axis=1)})
    np.testing.assert_allclose(step.best["shift"], [0, -2], atol=0.05)
    holed = np.where(np.eye(16), np.nan, image)
    for change, message in [
        ({"image": holed}, "observed image holds NaN"),
        ({"image": image[:12]}, r"shape \(12, 16\), but the grid"),
        ({"template": holed}, "template holds NaN"),
        ({"template": image[:1]}, "at least 2 pixels"),
    ]:
        pm.set_data({"image": image, "template": image} | change)
        with pytest.raises(ValueError, match=message):
            step.step(step.start)


def test_a_minibatch_is_refused():
    points, matches = pm.Minibatch(np.ones((9, 2)), np.ones((9, 2)), batch_size=3)
    with pm.Model():
        deformation = pj.Deformation(pj.Translation("shift", pj.Grid((8, 8)), 1))
        pm.Normal("matches", deformation(points), observed=matches, total_size=9)
        with pytest.raises(ValueError, match=r"pm\.Minibatch"):
            pj.Cascade()


def test_a_model_unpickled_in_a_new_process_gets_the_cascade():
    program = """
import pickle, sys
model = pickle.load(sys.stdin.buffer)
from pymc.sampling.mcmc import assign_step_methods
print({kind.__name__: [v.name for v in values] for kind, values in assign_step_methods(model)[1].items()}["Cascade"])
"""
    pickled = cloudpickle.dumps(shifted_patch()[0])
    assert subprocess.check_output([sys.executable, "-c", program], input=pickled).strip() == b"['shift']"


def test_a_stored_run_of_format_1_keeps_its_draws_and_goes_on(tmp_path):
    """Version 0.3.0 stored five draws. Left to run, it gave `later` as its last two of ten."""
    shutil.copytree(Path(__file__).parents[2] / "stored" / "format-1-cascade", tmp_path / "run")
    with pm.Model():
        pm.Normal("seen", pj.Translation("shift", pj.Grid((8, 8)), 2.0), 0.5, observed=[1.0, -1.0])
        [draws] = pj.sample_to_disk(tmp_path / "run", draws=10, tune=40, chains=1).posterior["shift"].values
    assert draws[4].tolist() == [0.36404764644464227, -0.5686489305631404]
    later = [[0.638099, -1.051471], [1.012434, -0.578535]]
    np.testing.assert_allclose(draws[-2:], later, atol=1e-3)
