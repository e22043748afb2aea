"""Each move, nearly alone, must reproduce a known posterior, and must not once its ratio is made wrong."""

from functools import cache

import numpy as np
import pymc as pm
import pytest

import pmjump as pj
from pmjump.steppers.jump_diffusion import tempering
from tests import models
from tests.exactness import LIMIT


@cache
def check_of(define):
    return pj.MoveCheck(models.built(define))


def step_of(define, **options):
    return pj.JumpDiffusion(model=models.built(define), **options)


def require(define, move, beside=(), catches=0.5, draws=4000, moves=60, **options):
    step = step_of(define, **options) if options else None
    check_of(define).require(move, beside=beside, catches=catches, draws=draws, moves=moves, step=step)


def split_pulse(parent, share, gap):
    sides = (share, -gap), (1 - share, gap)
    return [{"height": parent.height * part, "centre": parent.centre + shift} for part, shift in sides], {}


def merge_pulses(a, b):
    parent = {"height": a.height + b.height, "centre": (a.centre + b.centre) / 2}
    return [parent], {"share": a.height / parent["height"], "gap": (b.centre - a.centre) / 2}


def pulse_jump(forward=split_pulse, **options):
    auxiliary = {"share": pm.Beta.dist(2, 2), "gap": pm.Normal.dist(0, 1)}
    return pj.Jump(forward, auxiliary=auxiliary, backward=merge_pulses, **options)


class TestWindowedSignal:
    @pytest.mark.parametrize(
        "options", [{}, {"births": "prior"}, {"tries": 4}, {"refine": 3}], ids=["learned", "prior", "tries", "refine"]
    )
    def test_birth_and_death(self, options):
        require(models.windowed, "birth", ["langevin"], 0.2, **options)

    @pytest.mark.parametrize(
        "centre",
        [pm.Normal.dist(3, 2), pm.Interpolated.dist(models.T[:16], models.Y[:16])],
        ids=["normal", "interpolated"],
    )
    def test_guided_births(self, centre):
        require(models.windowed, "birth", catches=0.2, births=pj.Births(centre=centre))

    def test_exponential_jump_times(self):
        require(models.windowed, "birth", ["langevin"], 0.2, moves=10, jump_rate=2.0)

    def test_langevin(self):
        require(models.windowed, "langevin", catches=0.2)

    def test_group_langevin(self):
        require(models.windowed, "group_langevin", ["nudge"], 0.2)

    @pytest.mark.parametrize("move", ["walk", "nudge"])
    def test_random_walk(self, move):
        require(models.windowed, move, catches=0.2, diffusion="random_walk")

    def test_split_and_merge(self):
        require(models.windowed, "split", ["langevin"], 0.2)

    @pytest.mark.parametrize("choose", ["uniformly", "neighbours"])
    def test_users_jump(self, choose):
        require(models.windowed, "jump", ["langevin"], 0.2, jumps=[pulse_jump(choose=choose)])

    def test_the_check_names_a_jump_whose_stated_jacobian_is_wrong(self):
        jump = pulse_jump(lambda parent, share, gap: (*split_pulse(parent, share, gap), 0.0), name="careless")
        with pytest.raises(AssertionError, match="'careless' is wrong"):
            require(models.windowed, "careless", ["langevin"], jumps=[jump])

    def test_the_check_says_when_it_has_no_power(self):
        with pytest.raises(AssertionError, match="too seldom"):
            require(models.windowed, "langevin", catches=1e-4, draws=300)

    def test_tempered_transitions(self, monkeypatch):
        step = step_of(models.windowed, temperature=8.0)

        def worst():
            return (
                check_of(models.windowed)
                .errors("birth", beside=["langevin", "split"], step=step, draws=10_000, moves=1)
                .abs()
                .max()
            )

        monkeypatch.setattr(tempering, "_FIRST_RUNGS", 2)
        assert worst() < LIMIT
        powers = tempering.Tempering.powers
        # Skipping the way down leaves a trip whose ratio is not that of a reversible one.
        monkeypatch.setattr(tempering.Tempering, "powers", lambda self: [*powers(self)[: self.rungs + 1], 1.0])
        assert worst() > LIMIT

    def test_unadjusted_langevin_is_right_only_for_small_steps(self):
        steps = (step_of(models.windowed, diffusion="unadjusted", step_size=size) for size in (0.002, 1.0))
        small, large = (check_of(models.windowed).errors("birth", beside=["langevin"], step=step) for step in steps)
        assert small.abs().max() < LIMIT < large.abs().max()


class TestWholeScene:
    def test_langevin(self):
        require(models.ordered, "langevin", catches=0.2)

    def test_birth_and_death(self):
        require(models.ordered, "birth", catches=0.2)

    def test_split_and_merge(self):
        require(models.ordered, "split", ["langevin"], 0.2)

    def test_a_jump_among_the_nearest(self):
        require(models.ordered, "jump", ["langevin"], 0.2, jumps=[pulse_jump(choose="neighbours")])

    def test_a_jump_of_three_among_the_nearest(self):
        def spread(a, b, c, u):
            return [a | {"centre": a.centre + u}, b | {"centre": b.centre - u}, c], {"u": -u}

        jump = pj.Jump(spread, auxiliary={"u": pm.Normal.dist(0, 0.5)}, choose="neighbours")
        step = step_of(models.ordered, jumps=[jump])
        check_of(models.ordered).require("jump", beside=["nudge"], counts=[4], step=step, catches=0.2)

    def test_a_users_split_and_merge(self):
        halves = pj.SplitMerge(
            divide=lambda parent, cut: [{"centre": parent.centre + side * cut[0] / 2} for side in (-1, 1)],
            unite=lambda one, other: {},
            cut_between=lambda parent, one, other: [other.centre - one.centre],
            cut_size=1,
        )
        require(models.ordered, "split", ["langevin"], 0.2, jumps=[halves])


class TestTypesAndAngles:
    def test_jump_of_type(self):
        require(models.typed, "type", ["langevin"], 0.2)

    def test_birth_and_death(self):
        require(models.typed, "birth", catches=0.2)

    def test_split_and_merge(self):
        require(models.typed, "split", ["langevin", "type"], 0.2)


class TestPairs:
    def test_langevin(self):
        require(models.repelling, "langevin", catches=0.2)

    def test_birth_and_death(self):
        require(models.repelling, "birth", catches=0.2)

    def test_split_and_merge(self):
        require(models.repelling, "split", ["langevin"], 0.2)


@pytest.mark.slow
@pytest.mark.parametrize("define", [models.starry, models.blobs])
def test_all_moves_in_an_image_and_in_a_volume(define):
    require(define, "birth", ["langevin", "group_langevin", "split"], 0.3, draws=2500)


class TestOutlines:
    def test_langevin(self):
        require(models.outlined, "langevin", draws=8000, moves=30)

    def test_births_led_by_the_image(self):
        require(models.outlined, "birth", catches=0.2)

    def test_births_from_another_template(self):
        other = pj.Template.smooth(3.5, radius_spread=0.3, roughness=0.3, vertices=8)
        require(
            models.outlined, "birth", catches=0.2, births=pj.Births(outline=pj.ClosedCurve.dist(models.FRAME, other))
        )

    def test_cut_and_unite(self):
        require(models.outlined, "split", ["langevin"], moves=150)


class TestMembranes:
    @pytest.mark.parametrize(("move", "other"), [("growth", "reversal"), ("reversal", "growth")])
    def test_a_jump_of_one_curve(self, move, other):
        check_of(models.membranous).require(move, beside=[other, "langevin"], counts=[1], moves=30)

    def test_birth_and_death(self):
        require(models.membranous, "birth", ["growth", "reversal", "langevin", "type"], 0.2)


@pytest.mark.exhaustive
def test_opening_and_closing():
    check_of(models.open_or_closed).require(
        "opening", beside=["langevin", "reversal"], counts=[1], draws=7000, moves=500
    )


@pytest.mark.slow
class TestClassesOfTracedShapes:
    def test_jump_of_class(self):
        check_of(models.classed).require("type", beside=["langevin"], counts=[1])

    def test_birth_and_death(self):
        require(models.classed, "birth", catches=0.2)


def test_the_check_refuses_what_it_cannot_check():
    with pm.Model():
        scene = pj.Scene("s", pm.Poisson.dist(1), {"x": pm.Normal.dist()})
        pm.Normal("y", scene.sum(lambda x: x), 1e-4, observed=np.ones(3))
        with pytest.raises(ValueError, match="Weaken the data"):
            pj.MoveCheck(reference_draws=300).errors("birth")
        pm.Normal("other")
        with pytest.raises(ValueError, match="only free variable"):
            pj.MoveCheck()
