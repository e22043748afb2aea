"""What each page's examples take for granted, such as an image or an open model."""

from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pmjump as pj
from tests import STORED
from tests.applications.test_micrographs import BRIGHT, SHAPES, micrograph
from tests.applications.test_scale import MODEL

T = np.arange(200.0)
Y = 3 * np.exp(-0.5 * ((T - 60) / 5) ** 2) + np.random.default_rng(1).normal(0, 0.5, 200)


def peaks(name):
    with pm.Model() as model:
        marks = {"height": pm.Uniform.dist(1, 5), "centre": pm.Uniform.dist(0, 200)}
        scene = pj.Scene(name, pm.Poisson.dist(2), marks)
        signal = scene.sum(lambda height, centre: height * pt.exp(-0.5 * ((T - centre) / 5) ** 2))
        pm.Normal("y", signal, pm.HalfNormal("noise"), observed=Y)
    return {"model": model, name: scene, "t": T, "y": Y}


def evidence(monkeypatch):
    monkeypatch.setattr(pj, "log_evidence", partial(pj.log_evidence, mcse=1.0))
    return peaks("peaks")


def points():
    with pm.Model() as model:
        return {"model": model, "scene": pj.Scene("points", pm.Poisson.dist(3), {"x": pm.Normal.dist()})}


def textures():
    image, labels = micrograph(0)
    known = dict.fromkeys(("texture", "mitochondria", "reticulum", "membrane_texture"), BRIGHT)
    known |= {"image": image, "training_image": image, "labels": labels, "model": pm.Model()}
    return known | {
        "outline": pj.ClosedCurve.dist(image.shape, SHAPES),
        "path": pj.OpenCurve.dist(image.shape, most_arcs=30),
    }


def training(monkeypatch):
    monkeypatch.setattr(pj, "train", partial(pj.train, texture="independent"))
    images, labels = zip(*map(micrograph, range(2)), strict=True)
    return {"images": images, "labels": labels, "image": images[0]}


def groups():
    return dict.fromkeys(("control", "treated"), (STORED / "format-1-segment.nc",))


def trained():
    return {"trained": pj.MicrographModel.load(MODEL), "image": micrograph(0)[0]}


def slide():
    np.save("slide.npy", micrograph(0)[0])
    return {"model": pj.MicrographModel.load(MODEL)}


def window():
    with pm.Model() as model:
        marks = {"centre": pm.Uniform.dist(0, 200), "width": pm.Uniform.dist(3, 9)}
        return {"model": model, "pulses": pj.Scene("pulses", pm.Poisson.dist(2), marks), "t": T}


def settings(page, monkeypatch):
    """For each of a page's examples that does not start with its imports, a function that gives its names."""
    return {
        "diagnostics.md": [partial(evidence, monkeypatch), partial(peaks, "peaks")],
        "micrographs.md": [partial(training, monkeypatch), groups, trained],
        "outlines.md": [textures],
        "sampling.md": [partial(peaks, "pulses"), partial(peaks, "pulses"), points],
        "scale.md": [slide],
        "scenes.md": [dict, window, *[lambda: {"t": T, "y": Y}] * 2],
        "shapes.md": [textures] * 3,
    }.get(page, [])
