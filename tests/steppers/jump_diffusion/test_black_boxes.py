"""Forward models that only Python can run."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import pmjump as pj
from tests.models import SOME, T, Y

calls = []


@pytensor.wrap_py(itypes=[pt.dscalar, pt.dscalar], otypes=[pt.dvector])
def one_peak(height, centre):
    assert height > 0
    calls.append(1)
    return height * np.exp(-0.5 * (T - centre) ** 2)


@pytensor.wrap_py(itypes=[pt.dvector, pt.dvector], otypes=[pt.dvector])
def all_peaks(heights, centres):
    calls.append(1)
    return heights @ np.exp(-0.5 * (T - centres[:, None]) ** 2)


FORMS = {
    "in a sum": lambda scene: scene.sum(lambda height, centre: one_peak(height, centre)),
    "on all marks": lambda scene: all_peaks(scene.sorted("centre").height, scene.sorted("centre").centre),
}


def peaks(form, noise):
    scene = pj.Scene("s", pm.Categorical.dist(SOME), {"height": pm.Gamma.dist(3, 3), "centre": pm.Uniform.dist(0, 10)})
    pm.Normal("y", FORMS[form](scene), noise, observed=0.3 * Y + np.random.default_rng(0).normal(size=len(Y)))


@pytest.mark.filterwarnings("ignore:Numba will use object mode")
@pytest.mark.parametrize("form", FORMS)
def test_the_posterior_is_right_with_the_empty_scene_in_it(form):
    with pm.Model():
        peaks(form, 1.2)
        pj.MoveCheck(reference_draws=3000).require("birth", beside=["walk", "nudge"], catches=0.3, draws=1500, moves=20)


@pytest.mark.parametrize("form", FORMS)
def test_it_is_called_less_than_once_a_move_beside_free_noise(form):
    with pm.Model():
        peaks(form, pm.Gamma("noise", 20, 20))
        step = pj.JumpDiffusion()
        calls.clear()
        idata = pm.sample(200, tune=50, chains=1, step=step, discard_tuned_samples=False, random_seed=0, quiet=True)
    assert idata.posterior["s_count"].min() == 0
    assert len(calls) < sum(idata[group]["jump_moves"].sum() for group in ("sample_stats", "warmup_sample_stats"))
