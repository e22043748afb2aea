"""Every move of a track must keep its prior, and a wrong ratio must not."""

from functools import cache

import numpy as np
import pymc as pm
import pytensor
import pytest

import pmjump as pj
from pmjump.distributions.tracks.jumps import track_jumps
from tests.exactness import LIMIT

# In so small a box, and at such low speeds, tracks meet often enough to join and swap.
TRACK = pj.Track(8, pj.SmoothMotion((-1.0,), (1.0,), speed=0.3, acceleration=0.15, knot_seconds=2), types=(0.3, 0.7))
COUNTS = [0.1, 0.3, 0.35, 0.25]


def per_track(marks):
    bends = np.diff(marks.path[..., 0], 2, axis=1)
    return {"life": marks.last - marks.first, "bends": (bends**2).sum(axis=1), "middle": abs(marks.path[:, 3, 0])}


@cache
def check():
    with pm.Model():
        pj.Scene("s", pm.Categorical.dist(COUNTS), TRACK.marks(level=pm.Normal.dist()))
        return pj.MoveCheck(per_object=per_track)


@pytest.mark.parametrize(
    ("move", "beside", "catches"),
    [
        ("birth", [], 0.3),
        ("type", ["birth"], 0.5),
        ("growth", ["birth"], 0.5),
        ("swap", ["birth"], 0.5),
        ("breakage", ["growth", "langevin", "type"], 0.5),
    ],
)
@pytest.mark.slow
def test_each_move_keeps_the_prior(move, beside, catches):
    check().require(move, beside=beside, catches=catches, draws=3000, moves=200 if move == "breakage" else 30)


def test_lives_are_geometric_and_arrivals_steady():
    scene = pj.Scene.dist(pm.DiracDelta.dist(1), TRACK.marks())
    parameters = [x.eval() for x in scene.prior.divide(scene.parameters).of_marks]
    marks = scene.prior.marks.draw(np.random.default_rng(0), 60_000, parameters)
    first = np.array([1, *[0.25] * 7]) / 2.75
    life = [sum(0.75**k for k in range(1, 8 - start)) for start in range(8)]
    drawn = [np.mean(marks["last"] - marks["first"]), marks["first"].mean(), marks["type"].mean()]
    np.testing.assert_allclose(drawn, [first @ life, first @ np.arange(8), 0.7], rtol=0.02)


@pytest.mark.parametrize("motion", [pj.SmoothMotion(), pj.RigidBodyMotion()])
def test_draws_of_a_path_follow_its_density_and_the_jumps_undo_themselves(motion):
    track = pj.Track(40, motion)
    with pm.Model():
        scene = pj.Scene("s", pm.Poisson.dist(1), track.marks())
        for jump in track_jumps(track, scene.prior.marks.priors(scene.prior.divide(scene.parameters).of_marks)):
            pj.check_jump(jump, scene)
    path = track.marks()["path"](np.array(9), np.array(30))
    value = path.type()
    slope = pm.compile([value], pytensor.grad(pm.logp(path, value), value), mode="FAST_COMPILE")
    paths = track.draw_paths(np.random.default_rng(0), np.full(1500, 1), np.full(1500, 5))
    # For any density, a coordinate times its score has mean -1. Moves between knots are clear of the box's walls.
    moves, scores = np.diff(paths, axis=1), np.array([slope(one) for one in paths])[:, :0:-1].cumsum(axis=1)[:, ::-1]
    products = (moves - moves.mean(axis=0)) * scores
    assert (abs(products.mean(axis=0) + 1) / products.std(axis=0) * np.sqrt(len(paths))).max() < LIMIT
