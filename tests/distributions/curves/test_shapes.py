"""Traced templates, open curves, and the cut through a gap."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pmjump as pj
from pmjump.distributions.curves.kernels.cutting import Divide, resample

ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
CIRCLE = np.stack([np.sin(ANGLES), np.cos(ANGLES)], axis=1)
CLOVER = 15 * (1 + 0.35 * np.cos(3 * ANGLES) + 0.2 * np.sin(2 * ANGLES))[:, None] * CIRCLE
TEMPLATE = pj.TracedTemplate.from_outline(CLOVER, flexibility=0.1)


def test_the_traced_density_is_normalised():
    near, far = (pj.TracedTemplate.from_outline(CLOVER[::4], flexibility=value) for value in (0.2, 0.23))
    drawn = pm.draw(pj.ClosedCurve.dist((40, 40), far, shape=(20_000, 6, 2)), random_seed=0)
    own, other = (pm.logp(pj.ClosedCurve.dist((40, 40), template), drawn).eval() for template in (far, near))
    assert abs(np.exp(other - own).mean() - 1) < 4 * stats.sem(np.exp(other - own))


def test_abnormality_ignores_similarities_and_sees_a_dent():
    rng = np.random.default_rng(0)
    learned = pj.TracedTemplate.from_landmarks(15 * TEMPLATE.draw(rng, 60))
    new = TEMPLATE.draw(rng, 200)
    scores = learned.abnormality(new)
    assert np.median(scores) == pytest.approx(1, abs=0.15)
    np.testing.assert_allclose(learned.abnormality(7 * new[..., ::-1] * [1, -1] + 30), scores)
    dented = CLOVER * np.where(np.arange(24) == 8, 0.7, 1)[:, None]
    assert learned.abnormality(dented) > scores.max()


def test_groups_are_told_apart_by_density():
    rng, other = np.random.default_rng(0), pj.TracedTemplate.from_outline(CLOVER * [1, 1.25], flexibility=0.1)
    templates = pj.TracedTemplate.for_groups(
        np.vstack([x.draw(rng, 30) for x in (TEMPLATE, other)]), ["a"] * 30 + ["b"] * 30
    )
    new = other.draw(rng, 100)
    assert np.mean(templates["b"].log_density(new) > templates["a"].log_density(new)) > 0.9


def test_a_shape_is_located_without_a_guess():
    rng, texture = np.random.default_rng(3), pj.GaussianTexture(np.array([0.0, 2.0]), np.ones(2), np.zeros((2, 0)))
    truth = np.array([50, 35]) + 17 * TEMPLATE.draw(rng, 1)
    found = pj.locate(texture.simulate(rng, pj.coverage(truth, (90, 80)) > 0), texture, TEMPLATE, draws=20)
    assert np.linalg.norm(found.mean(axis=0) - truth[0], axis=1).mean() < 1


def test_the_open_curves_density_is_that_of_its_lengths_and_turns():
    curve = pj.OpenCurve.dist((20, 30), arc_length=4, turning=1.0, most_arcs=3)
    path = pm.draw(curve, random_seed=0)
    edges = np.diff(path, axis=0) @ [1j, 1]
    expected = (stats.lognorm(0.15, scale=4).logpdf(abs(edges)) - np.log(abs(edges))).sum() - np.log(600 * 2 * np.pi)
    expected += stats.truncnorm(-np.pi, np.pi).logpdf(np.angle(edges[1:] / edges[:-1])).sum()
    assert pm.logp(curve, path).eval() == pytest.approx(expected)


def test_a_ribbons_area_is_its_width_times_its_length():
    path = pm.draw(pj.OpenCurve.dist((20, 30), most_arcs=8), random_seed=1)
    for arcs in (1, 5, 8):
        area = pj.outline_area(pj.ribbon(pt.constant(path), arcs, 2.5).eval(mode="FAST_COMPILE"))
        assert area == pytest.approx(2.5 * np.linalg.norm(np.diff(path[: arcs + 1], axis=0), axis=1).sum())


@pytest.mark.parametrize("seeded", [True, False])
@pytest.mark.slow
def test_a_membrane_grows_from_a_seed_or_from_nothing(seeded):
    rows, columns = np.indices((40, 70))
    on_line = (abs(rows - 20 - 6 * np.sin(columns / 10)) < 1.6) & (abs(columns - 35) < 28)
    with pm.Model():
        marks = {"path": pj.OpenCurve.dist(rows.shape, most_arcs=16), "arcs": pm.DiscreteUniform.dist(1, 16)}
        scene = pj.Scene("m", count=pm.DiscreteUniform.dist(int(seeded), 1), marks=marks)
        pj.GibbsTexture("image", scene, pj.GivenTexture(), temperature=4.0, observed=np.where(on_line, 0.9, 0.1))
        path, arcs = pj.OpenCurve.through([20, 31])
        start = {"m": scene.pack(path=[path][:seeded] or np.empty((0, 17, 2)), arcs=[arcs][:seeded])}
        posterior = pm.sample(
            50, tune=300, chains=1, initvals=start, jump={"moves": 300}, random_seed=0, progressbar=False
        ).posterior
    path = posterior["m_path"].values[0, -1, 0, : int(posterior["m_arcs"][0, -1, 0]) + 1]
    assert np.ptp(path[:, 1]) == pytest.approx(55, abs=5)
    assert abs(path[:, 0] - 20 - 6 * np.sin(path[:, 1] / 10)).mean() < 1


def test_the_likeliest_cut_runs_through_the_gap():
    large, small = 10 * CIRCLE, 6 * CIRCLE + [0, 15]
    pair = resample(np.vstack([large[2:-1], np.roll(small, -15, axis=0)[:-5]]), 48)
    areas = [pj.outline_area(side.eval(mode="FAST_COMPILE")) for side in Divide()(pair, np.zeros(2))]
    np.testing.assert_allclose(sorted(areas), [pj.outline_area(small), pj.outline_area(large)], rtol=0.1)
