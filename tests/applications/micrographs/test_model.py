"""The models that `segment` and `trace` sample, as users build them."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest

import pmjump as pj
from pmjump.applications.micrographs.demo import simulate
from pmjump.io.archive import read_archive
from tests import STORED

BRIGHT = pj.GaussianTexture(np.array([80.0, 125.0]), np.array([18.0, 18.0]), np.zeros((2, 0)))


@pytest.fixture(scope="module")
def trained():
    return pj.MicrographModel.load(STORED / "format-1.model")


def test_a_micrographs_model_finds_the_objects_from_an_empty_scene(trained):
    image, labels = simulate(np.random.default_rng(0), BRIGHT, pj.Template.smooth(7.0), 5, (64, 80))
    with pj.micrograph_model(trained.observe(np.pad(image, ((0, 0), (0, 10))))) as model:
        empty = {"objects": model["objects"].pack(outline=np.empty((0, trained.template.vertices, 2)))}
        idata = pm.sample(20, tune=60, chains=1, initvals=empty, random_seed=0, quiet=True)
    found = pj.consensus(idata.posterior["objects_outline"].to_numpy()[0], labels.shape)
    assert np.mean((found.pixel_probability > 0.5) == (labels > 0)) > 0.98


def test_a_bare_image_is_refused():
    with pytest.raises(TypeError, match=r"trained\.observe"):
        pj.micrograph_model(np.zeros((20, 20)))
    with pytest.raises(ValueError, match=r"\[0, 1\]"):
        pj.membrane_model(np.full((20, 20), 200.0), 3)


def test_a_membranes_model_favours_a_ribbon_on_the_band():
    band = np.zeros((30, 50))
    band[8:13] = 0.9
    model = pj.membrane_model(band, mean_count=2, max_count=4)
    logp = model.compile_logp(mode="FAST_COMPILE")

    def with_ribbons(*rows):
        lines = [np.column_stack([np.full(30, row), np.arange(10.0, 40)]) for row in rows]
        paths, arcs = zip(*(pj.OpenCurve.through(line, arc_length=5, most_arcs=12) for line in lines), strict=True)
        return logp({"membranes": model["membranes"].pack(path=paths, arcs=arcs)})

    assert with_ribbons(10, 15) > with_ribbons(20, 15) + 100


def test_a_model_is_saved_under_the_names_of_format_1(trained, tmp_path):
    network = pj.NetworkTexture({"stem": np.zeros((36, 2))}, gap_reach=3)
    replace(trained, texture=network).save(tmp_path / "model")
    header, arrays = read_archive(tmp_path / "model")
    old_header, _ = read_archive(STORED / "format-1.model")
    assert header["calibration"]["weights"] == old_header["calibration"]["weights"]
    assert (header["weighting"]["gulf"], arrays["texture/gulf_reach"]) == (0, 3)
    assert pj.MicrographModel.load(tmp_path / "model").texture.gap_reach == 3
