"""Each structure that is found in a graph: that it is found, and that its moves reproduce a known posterior."""

from functools import cache
from typing import ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy.special import softmax

import pmjump as pj
from pmjump.steppers.jump_diffusion.compile.model import SceneModel
from pmjump.steppers.jump_diffusion.compile.proposals import Proposals
from pmjump.steppers.jump_diffusion.loop.codes import COLLAPSED, LOOKUP, TILED
from tests import structured_models as structured
from tests.exactness import LIMIT, worst_error
from tests.models import SOME, T, Y, built

NOISY = Y + np.random.default_rng(0).normal(0, 1.7, len(Y))


@cache
def check_of(define):
    return pj.MoveCheck(built(define))


def structure_of(define):
    program = pj.JumpDiffusion(model=built(define)).programs[-1]
    found = {"cells": program.cells, "joined": program.signal.is_joined, "whole": "whole" in program.functions}
    found |= {"collapsed": program.signal.kind == COLLAPSED, "lookup": program.signal.kind == LOOKUP}
    found["tiled"] = program.signal.kind == TILED
    return [name for name, is_found in found.items() if is_found]


class Structure:
    def test_it_is_found(self):
        assert structure_of(self.define) == [self.name]

    def test_the_running_density_is_the_models(self):
        model = built(self.define)
        logp = model.compile_logp()
        for point, statistics in pj.JumpDiffusion(model=model).iterate(
            model.initial_point(), tune=9, draws=200, seed=0
        ):
            assert statistics["jump_logp"] == pytest.approx(logp(point), abs=1e-7)

    def test_moves(self):
        for move, beside in self.moves.items():
            check_of(self.define).require(move, beside=beside, catches=0.3)


class TestLinearMarks(Structure):
    define, name = staticmethod(structured.waves), "collapsed"
    moves: ClassVar = {
        "langevin": [],
        "group_langevin": ["nudge"],
        "relocation": [],
        "birth": [],
        "split": ["langevin"],
    }


class TestSelection(Structure):
    define, name = staticmethod(structured.selected), "collapsed"
    moves: ClassVar = {"relocation": [], "birth": []}


class TestSteps(Structure):
    define, name = staticmethod(structured.stepped), "cells"
    moves: ClassVar = {"nudge": [], "birth": []}

    def test_pairs(self):
        check_of(self.define).require("split", beside=["nudge"], counts=[0, 2, 4], catches=0.3)

    def test_redrawing_a_window(self):
        check_of(self.define).require("relocation", counts=range(5), catches=0.5)


class TestNearestOnALine(Structure):
    define, name = staticmethod(structured.nearest_on_a_line), "cells"
    moves: ClassVar = {"nudge": [], "walk": ["nudge"], "birth": []}

    def test_pairs(self):
        check_of(self.define).require("split", beside=["nudge"], counts=[1, 3], catches=0.3)


class TestStepsOfAnyLikelihood(Structure):
    define, name = staticmethod(structured.stepped_counts), "lookup"
    moves: ClassVar = {"nudge": [], "birth": []}


class TestNearestInAPlane(Structure):
    define, name = staticmethod(structured.nearest_in_a_plane), "lookup"
    moves: ClassVar = {"walk": [], "birth": [], "split": ["walk"]}


class TestLevelsInAPlane(Structure):
    define, name = staticmethod(structured.tiled), "tiled"
    moves: ClassVar = {"walk": [], "relocation": [], "birth": [], "split": ["walk"]}


class TestMixture(Structure):
    define, name = staticmethod(structured.mixture), "joined"
    moves: ClassVar = {"langevin": [], "rescaling": ["langevin"], "relocation": [], "birth": [], "split": ["langevin"]}

    def test_splits_share_the_weight_and_are_often_accepted(self):
        model = built(self.define)
        chain = pj.JumpDiffusion(model=model).iterate(model.initial_point(), tune=50, draws=200, seed=0)
        assert np.nanmean([statistics["jump_accept_split"] for _, statistics in chain]) > 0.2


def waves_with_a_trend():
    scene = pj.Scene(
        "s", pm.Categorical.dist(SOME), {"frequency": pm.Uniform.dist(0.2, 1.5), "a": pm.Normal.dist(0, 0.5)}
    )
    trend = pm.Normal("trend", [0.3, 0], [0.5, 0.05])
    mean = scene.sum(lambda frequency, a: a * pt.cos(frequency * T)) + trend[0] + trend[1] * T
    pm.Normal("y", mean, pm.Gamma("noise", 30, 20), observed=NOISY)


def steps_from_a_free_level():
    marks = {"at": pm.Uniform.dist(0, 10), "level": pm.Normal.dist(0.5, 0.7)}
    scene = pj.Scene("s", pm.Categorical.dist(SOME), marks)
    levels = scene.step_function(T, at="at", value="level", first=pm.Uniform("first", -1, 0.5))
    pm.Normal("y", levels, pm.Gamma("noise", 30, 20), observed=NOISY)


@pytest.mark.parametrize(("define", "integrated"), [(waves_with_a_trend, "trend"), (steps_from_a_free_level, "first")])
@pytest.mark.slow
def test_variables_that_are_integrated_out_with_the_scene(define, integrated):
    model = built(define)
    step = pj.JumpDiffusion(model=model)
    assert [program.name for program in step.programs] == ["noise_log__", "s"]
    quantities = pt.stack([model["s"].count, model["noise"], model[integrated].sum(), model[integrated].sum() ** 2])
    log_likelihood = pm.logp(model["y"], NOISY).sum()
    prior, log_weights = pm.draw([quantities, log_likelihood], 12_000, random_seed=0)
    weights = softmax(log_weights)
    assert 1 / (weights**2).sum() > 500
    expected = weights @ prior
    of_point = model.compile_fn(model.replace_rvs_by_values([quantities])[0], inputs=model.value_vars)
    draws = [of_point(point) for point, _ in step.iterate(model.initial_point(), tune=200, draws=6000, seed=0)]
    assert worst_error(draws[200:], expected, np.sqrt(weights**2 @ (prior - expected) ** 2)) < LIMIT


@pytest.mark.parametrize(
    "term",
    [lambda x, a: a**2 * pt.cos(x * T), lambda x, a: pt.cos(x * T + a), lambda x, a: (1 + a) * pt.cos(x * T)],
    ids=["squared", "inside", "affine"],
)
def test_a_normal_mark_that_is_not_linear_stays(term):
    with pm.Model() as model:
        scene = pj.Scene("s", pm.Poisson.dist(1), {"x": pm.Uniform.dist(0, 1), "a": pm.Normal.dist()})
        pm.Normal("y", scene.sum(term), 1, observed=Y)
    assert SceneModel(model, scene, model.initial_point(), Proposals(), True, []).linear is None


def test_nearest_says_what_shape_of_points_it_needs():
    with pm.Model(), pytest.raises(ValueError, match="one row a point"):
        pj.Scene("s", pm.Poisson.dist(1), {"site": pm.Normal.dist(shape=2)}).nearest(T, by="site")
