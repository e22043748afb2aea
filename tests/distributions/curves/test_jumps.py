"""The maps of the curves' jumps. Their statistical tests are with those of the other moves."""

import numpy as np
import pytensor.tensor as pt
import pytest

import pmjump as pj
from pmjump.distributions.curves.jumps import curve_jumps
from pmjump.distributions.scene import InterpretedFunction
from pmjump.ops.graphs import evaluate
from pmjump.steppers.jump_diffusion.compile.jumps import apply_direction
from tests import models

pytestmark = pytest.mark.slow


def jump_of(scene, name):
    [found] = [jump for jump in curve_jumps(scene.prior.marks.priors([])) if jump.name == name]
    return found


@pytest.mark.parametrize(
    ("define", "name"),
    [(models.membranous, "growth"), (models.membranous, "reversal"), (models.open_or_closed, "opening")],
)
def test_it_is_undone_by_its_reverse(define, name):
    with models.built(define) as model:
        assert pj.check_jump(jump_of(model["s"], name), model["s"]) is None


@pytest.mark.parametrize("name", ["growth", "reversal", "opening"])
def test_its_stated_jacobian_matches_finite_differences(name):
    scene = models.built(models.open_or_closed)["s"]
    there, back = jump_of(scene, name).directions[0]
    layout, rng, vector = scene.layout, np.random.default_rng(0), pt.dvector()
    [made], undo, stated = apply_direction(
        there, back, layout, [layout.split(vector)], there.layout.split(vector[layout.width :])
    )
    image = [value.ravel() for value in (*made.values(), *undo.values()) if value.dtype == "float64"]
    mapped = InterpretedFunction([vector], [pt.concatenate(image), stated])
    row = scene.prior.marks.draw(rng, 1, [], {"closed": [1], "arcs": [3]})
    drawn = there.auxiliary.draw(rng, 1, evaluate(there.auxiliary.outside))
    drawn |= {"extra": np.array([0])} if "extra" in drawn else {}
    start = np.concatenate([layout.join(row)[0], there.layout.join(drawn)[0] if drawn else []])
    continuous = [not c.discrete for c in (*layout.columns, *there.layout.columns) for _ in range(c.size)]
    nudges = 1e-6 * np.eye(len(start))[continuous]
    jacobian = [(mapped(None, start + d)[0] - mapped(None, start - d)[0]) / 2e-6 for d in nudges]
    assert np.linalg.slogdet(jacobian)[1] == pytest.approx(mapped(None, start)[1], abs=1e-4)
