"""Each move, nearly alone, must reproduce a known posterior, and must not once its ratio is made wrong."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pmjump as pj
from pmjump.distributions.curves import jumps as curve_jumps
from pmjump.distributions.scene.marks import Sampler
from pmjump.ops.graphs import evaluate as evaluate_all
from pmjump.steppers.jump_diffusion import tempering
from pmjump.steppers.jump_diffusion.adapt import tuning
from pmjump.steppers.jump_diffusion.compile.jumps import apply_direction
from pmjump.steppers.jump_diffusion.loop.state import (
    BIRTH,
    CUSTOM,
    DEATH,
    GROUP_LANGEVIN,
    LANGEVIN,
    MERGE,
    NUDGE,
    RETYPE,
    SPLIT,
    WALK,
)
from tests import models
from tests.exactness import LIMIT, chain_error

ANY, SOME, THREE = (0, 1, 2, 3, 4), (1, 2, 3, 4), (3,)


def check(monkeypatch, define, tested, helpers, counts, wrong_by, draws=4000, moves=60, **options):
    def only(program, settings):
        odds = np.zeros(CUSTOM + len(program.directions))
        odds[[*tested, *helpers]] = 1
        return odds / odds.sum()

    monkeypatch.setattr(tuning, "move_odds", only)
    monkeypatch.setattr(tuning.Tuner, "_learn_odds", lambda *_: None)
    with models.built(define) as model:
        step = pj.JumpDiffusion([model["s"]], **options)
    assert chain_error(define, step, counts, draws, moves) < LIMIT

    start = tuning.Tuner.__init__

    def start_wrongly(tuner, block, *others):
        start(tuner, block, *others)
        block.chain.log_bias[list(tested)] = [wrong_by, -wrong_by][: len(tested)]

    monkeypatch.setattr(tuning.Tuner, "__init__", start_wrongly)
    assert chain_error(define, step, counts, draws, moves) > LIMIT


class TestWindowedSignal:
    @pytest.mark.parametrize(
        "options", [{}, {"births": "prior"}, {"tries": 4}, {"refine": 3}], ids=["learned", "prior", "tries", "refine"]
    )
    def test_birth_and_death(self, monkeypatch, options):
        check(monkeypatch, models.windowed, (BIRTH, DEATH), (LANGEVIN,), ANY, 0.2, **options)

    @pytest.mark.parametrize(
        "centre",
        [pm.Normal.dist(3, 2), pm.Interpolated.dist(models.T[:16], models.Y[:16])],
        ids=["normal", "interpolated"],
    )
    def test_guided_births(self, monkeypatch, centre):
        guide = pj.Births(centre=centre)
        check(monkeypatch, models.windowed, (BIRTH, DEATH), (), ANY, 0.2, births=guide)

    def test_exponential_jump_times(self, monkeypatch):
        check(monkeypatch, models.windowed, (BIRTH, DEATH), (LANGEVIN,), ANY, 0.2, moves=10, jump_rate=2.0)

    def test_langevin(self, monkeypatch):
        check(monkeypatch, models.windowed, (LANGEVIN,), (), THREE, 1.0)

    def test_group_langevin(self, monkeypatch):
        check(monkeypatch, models.windowed, (GROUP_LANGEVIN,), (NUDGE,), THREE, 2.0)

    @pytest.mark.parametrize("move", [WALK, NUDGE])
    def test_random_walk(self, monkeypatch, move):
        check(monkeypatch, models.windowed, (move,), (), THREE, 1.0, diffusion="random_walk")

    def test_split_and_merge(self, monkeypatch):
        check(monkeypatch, models.windowed, (SPLIT, MERGE), (LANGEVIN,), SOME, 0.2)

    def test_users_jump(self, monkeypatch):
        def split(parent, share, gap):
            sides = (share, -gap), (1 - share, gap)
            return [{"height": parent.height * part, "centre": parent.centre + shift} for part, shift in sides], {}

        def merge(a, b):
            parent = {"height": a.height + b.height, "centre": (a.centre + b.centre) / 2}
            return [parent], {"share": a.height / parent["height"], "gap": (b.centre - a.centre) / 2}

        jump = pj.Jump(split, auxiliary={"share": pm.Beta.dist(2, 2), "gap": pm.Normal.dist(0, 1)}, backward=merge)
        check(monkeypatch, models.windowed, (CUSTOM, CUSTOM + 1), (LANGEVIN,), SOME, 0.2, jumps=[jump])

    def test_tempered_transitions(self, monkeypatch):
        with models.built(models.windowed):
            step = pj.JumpDiffusion(temperature=8.0)
        monkeypatch.setattr(tempering, "_FIRST_RUNGS", 2)
        assert chain_error(models.windowed, step, ANY, 10_000, moves=1) < LIMIT
        powers = tempering.Tempering.powers
        # Skipping the way down leaves a trip whose ratio is not that of a reversible one.
        monkeypatch.setattr(tempering.Tempering, "powers", lambda self: [*powers(self)[: self.rungs + 1], 1.0])
        assert chain_error(models.windowed, step, ANY, 10_000, moves=1) > LIMIT

    def test_unadjusted_langevin_is_right_only_for_small_steps(self):
        with models.built(models.windowed):
            small, large = (pj.JumpDiffusion(diffusion="unadjusted", step_size=size) for size in (0.002, 1.0))
        assert chain_error(models.windowed, small, ANY) < LIMIT < chain_error(models.windowed, large, ANY)


class TestWholeScene:
    def test_langevin(self, monkeypatch):
        check(monkeypatch, models.ordered, (LANGEVIN,), (), THREE, 1.0)

    def test_birth_and_death(self, monkeypatch):
        check(monkeypatch, models.ordered, (BIRTH, DEATH), (), ANY, 0.2)

    def test_split_and_merge(self, monkeypatch):
        check(monkeypatch, models.ordered, (SPLIT, MERGE), (LANGEVIN,), SOME, 0.2)


class TestTypesAndAngles:
    def test_jump_of_type(self, monkeypatch):
        check(monkeypatch, models.typed, (RETYPE,), (LANGEVIN,), THREE, 1.0)

    def test_birth_and_death(self, monkeypatch):
        check(monkeypatch, models.typed, (BIRTH, DEATH), (), ANY, 0.2)

    def test_split_and_merge(self, monkeypatch):
        check(monkeypatch, models.typed, (SPLIT, MERGE), (LANGEVIN, RETYPE), SOME, 0.2)


class TestPairs:
    def test_langevin(self, monkeypatch):
        check(monkeypatch, models.repelling, (LANGEVIN,), (), THREE, 1.0)

    def test_birth_and_death(self, monkeypatch):
        check(monkeypatch, models.repelling, (BIRTH, DEATH), (), ANY, 0.2)

    def test_split_and_merge(self, monkeypatch):
        check(monkeypatch, models.repelling, (SPLIT, MERGE), (LANGEVIN,), SOME, 0.2)


class TestWindowedImage:
    def test_all_moves(self, monkeypatch):
        check(monkeypatch, models.starry, (BIRTH, DEATH), (LANGEVIN, GROUP_LANGEVIN, SPLIT, MERGE), ANY, 0.3)


class TestOutlines:
    def test_langevin(self, monkeypatch):
        check(monkeypatch, models.outlined, (LANGEVIN,), (), (2,), 5.0, draws=8000, moves=30)

    def test_births_led_by_the_image(self, monkeypatch):
        check(monkeypatch, models.outlined, (BIRTH, DEATH), (), ANY, 0.2)

    def test_cut_and_unite(self, monkeypatch):
        check(monkeypatch, models.outlined, (SPLIT, MERGE), (LANGEVIN,), SOME, 0.5, moves=150)


class TestMembranes:
    def test_births_and_deaths_of_arcs(self, monkeypatch):
        check(monkeypatch, models.membranous, (CUSTOM,), (CUSTOM + 2, LANGEVIN), (1,), 4.0, draws=6000, moves=30)

    def test_reversal(self, monkeypatch):
        define = models.membranous
        with models.built(define):
            right = pj.JumpDiffusion(births="none", split_merge=False)
            reverse = (
                curve_jumps._reversal("path", models.built(define)["s"].law_of("path")[0]).directions[0][0].function
            )
            biased = pj.Jump(lambda curve: (*reverse(curve)[:2], 2.0 * (7 - curve.path[0, 0])))
            monkeypatch.setattr(curve_jumps, "_reversal", lambda *_: biased)
            wrong = pj.JumpDiffusion(births="none", split_merge=False)
        assert chain_error(define, right, (1,)) < LIMIT < chain_error(define, wrong, (1,))

    def test_birth_and_death(self, monkeypatch):
        check(monkeypatch, models.membranous, (BIRTH, DEATH), (CUSTOM, CUSTOM + 2, LANGEVIN, RETYPE), ANY, 0.2)


@pytest.mark.slow
class TestOpenAndClosed:
    def test_each_jump_is_undone_by_its_reverse(self):
        with models.built(models.open_or_closed) as model:
            jumps = curve_jumps.curve_jumps(model["s"], list)
            assert [pj.check_jump(jump, model["s"]) for jump in jumps] == [None] * 3

    @pytest.mark.parametrize("index", range(3), ids=["growth", "reversal", "opening"])
    def test_stated_jacobians_match_finite_differences(self, index):
        with models.built(models.open_or_closed) as model:
            there, back = curve_jumps.curve_jumps(model["s"], list)[index].directions[0]
        layout, rng, vector = model["s"].layout, np.random.default_rng(0), pt.dvector()
        [made], undo, [stated] = apply_direction(
            there, back, layout, [layout.split(vector)], there.layout.split(vector[layout.width :])
        )
        image = [value.ravel() for value in (*made.values(), *undo.values()) if value.dtype == "float64"]
        evaluate = Sampler([vector], [pt.concatenate(image), stated])
        row = model["s"].owner.op.law.marks.draw(rng, 1, [], {"closed": [1], "arcs": [4]})
        drawn = there.auxiliary.draw(rng, 1, evaluate_all(there.auxiliary.outside))
        drawn |= {"extra": np.array([-1])} if "extra" in drawn else {}
        start = np.concatenate([layout.join(row)[0], there.layout.join(drawn)[0] if drawn else []])
        continuous = [not c.discrete for c in (*layout.columns, *there.layout.columns) for _ in range(c.start, c.stop)]
        nudges = 1e-6 * np.eye(len(start))[continuous]
        jacobian = [(evaluate(None, start + d)[0] - evaluate(None, start - d)[0]) / 2e-6 for d in nudges]
        assert np.linalg.slogdet(jacobian)[1] == pytest.approx(evaluate(None, start)[1], abs=1e-4)

    def test_opening_and_closing(self, monkeypatch):
        helpers = (LANGEVIN, CUSTOM, CUSTOM + 2)
        check(monkeypatch, models.open_or_closed, (CUSTOM + 4, CUSTOM + 5), helpers, (1,), 3.0, moves=300)


class TestClassesOfTracedShapes:
    def test_jump_of_class(self, monkeypatch):
        check(monkeypatch, models.classed, (RETYPE,), (LANGEVIN,), (1,), 2.0)

    def test_birth_and_death(self, monkeypatch):
        check(monkeypatch, models.classed, (BIRTH, DEATH), (), ANY, 0.2)
