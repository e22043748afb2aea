"""Folders that `sample_to_disk` left in format 1 keep their draws and go on."""

import shutil

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pmjump as pj
from pmjump.io.archive import read_archive
from tests import STORED, models


def sample(folder, draws, **options):
    """With a scene and other variables, a tempered transition, guided births and a jump, which all have state."""
    with pm.Model():
        marks = {"height": pm.Gamma.dist(3, 3), "centre": pm.Uniform.dist(0, 10)}
        scene = pj.Scene("s", pm.Categorical.dist(models.SOME), marks)
        signal = scene.sum(models.bump, over={"t": models.T}, window=lambda centre: (centre - 4, centre + 4))
        pm.Normal("y", signal, pt.exp(pm.Normal("log_noise", 0, 0.3)), observed=models.Y)
        mirror = pj.Jump(lambda one: ([{"height": one.height, "centre": 10 - one.centre}], {}))
        options = {"temperature": 3, "births": pj.Births(centre=pm.Normal.dist(5, 2)), "jumps": [mirror]} | options
        return pj.sample_to_disk(folder, draws, tune=20, chains=1, step=pj.JumpDiffusion(moves=20, **options))


def test_a_run_that_stopped_in_tuning_goes_on(tmp_path):
    folder = shutil.copytree(STORED / "format-1-tuning", tmp_path / "run")
    _, before = read_archive(folder / "chain-0/state.npz")
    with pytest.raises(FileExistsError, match="step"):
        sample(folder, 5, temperature=4)
    first = sample(folder, 5).posterior["s"].to_numpy()
    header, after = read_archive(folder / "chain-0/state.npz")
    assert (before["done"], after["done"], header["pmjump_format"]) == (18, 25, 2)
    np.testing.assert_array_equal(sample(folder, 9).posterior["s"][:, :5, : first.shape[-1]], first)


def test_outlines_that_lie_apart_are_sampled_to_disk(tmp_path):
    with pm.Model():
        outline = pj.ClosedCurve.dist((60, 60), pj.Template.smooth(3.0, vertices=8))
        scene = pj.Scene("s", pm.Binomial.dist(3, 0.2), {"outline": outline})
        pj.GibbsTexture("image", scene, pj.GivenTexture(), observed=np.full((60, 60), 0.51))
        drawn = pj.sample_to_disk(tmp_path, 20, tune=10, chains=1).posterior
    assert drawn["s_outline"].shape == (1, 20, drawn["s_count"].max(), 8, 2)
    assert drawn["s_count"].std() > 0
