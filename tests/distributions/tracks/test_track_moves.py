"""Every move of a track must keep its prior, and a wrong ratio must not."""

from functools import cache

import numpy as np
import pymc as pm
import pytensor
import pytest

import pmjump as pj
from pmjump.distributions.tracks.jumps import track_jumps
from pmjump.steppers.jump_diffusion.adapt import tuning
from pmjump.steppers.jump_diffusion.checks.round_trip import check_jump
from pmjump.steppers.jump_diffusion.loop import state as move
from tests.exactness import LIMIT, worst_error

# In so small a box, and at such low speeds, tracks meet often enough to join and swap.
TRACK = pj.Track(8, pj.SmoothMotion((-1.0,), (1.0,), speed=0.3, acceleration=0.15, knot_seconds=2), types=(0.3, 0.7))
COUNTS = [0.1, 0.3, 0.35, 0.25]
GROWTH, SWAP, BREAKAGE = ([move.CUSTOM + 2 * k, move.CUSTOM + 2 * k + 1] for k in range(3))


@cache
def sampler():
    with pm.Model():
        scene = pj.Scene("s", pm.Categorical.dist(COUNTS), TRACK.marks(level=pm.Normal.dist()))
        return scene, pj.JumpDiffusion()


def summaries(marks):
    life, bends = marks["last"] - marks["first"], np.diff(marks["path"][..., 0], 2, axis=1)
    values = [np.ones(len(life)), life, life**2, marks["first"], marks["type"], marks["level"] ** 2]
    return np.sum([*values, (bends**2).sum(axis=1), abs(marks["path"][:, 3, 0])], axis=1)


@cache
def prior_summaries():
    scene, rng = sampler()[0], np.random.default_rng(0)
    marks = scene.owner.op.law.marks.draw(
        rng, 60_000, [x.eval() for x in scene.owner.op.law.divide(scene.owner.op.dist_params(scene.owner))[1]]
    )
    each = np.array([summaries({name: value[k : k + 1] for name, value in marks.items()}) for k in range(60_000)])
    count = np.arange(4) @ COUNTS
    return count * each.mean(axis=0), count * each.std(axis=0) / np.sqrt(len(each))


def error(monkeypatch, favoured, bias):
    """With the `favoured` moves made 30 times as often as usual, and their log ratios off by `bias`."""
    (scene, step), begin = sampler(), tuning.Tuner.__init__

    def begin_lopsided(tuner, block, *others):
        begin(tuner, block, *others)
        tuner.odds[favoured] *= 30
        block.chain.log_bias[favoured] = bias

    with monkeypatch.context() as patch:
        patch.setattr(tuning.Tuner, "__init__", begin_lopsided)
        start = {"s": scene.pack(**{c.name: np.zeros((0, *c.shape)) for c in scene.layout.columns})}
        points = [point for point, _ in step.iterate(start, tune=100, draws=5000, seed=1, moves=100)][100:]
    return worst_error([summaries(scene.unpack(point["s"])) for point in points], *prior_summaries())


@pytest.mark.parametrize(
    ("moves", "wrong_by"),
    [
        ([move.BIRTH, move.DEATH], (0.3, -0.3)),
        ([move.RETYPE], 1.0),
        (GROWTH, 1.5),
        (SWAP, 8.0),
        (BREAKAGE, (1.5, -1.5)),
    ],
    ids=["birth", "type", "growth", "swap", "breakage"],
)
def test_each_move_keeps_the_prior_on_count_life_and_type(monkeypatch, moves, wrong_by):
    assert error(monkeypatch, moves, 0.0) < LIMIT
    assert error(monkeypatch, moves, wrong_by) > LIMIT


def test_lives_are_geometric_and_arrivals_steady():
    mean = prior_summaries()[0] / prior_summaries()[0][0]
    first = np.array([1, *[0.25] * 7]) / 2.75
    life = [sum(0.75**k for k in range(1, 8 - start)) for start in range(8)]
    np.testing.assert_allclose(mean[[1, 3, 4]], [first @ life, first @ np.arange(8), 0.7], rtol=0.02)


@pytest.mark.parametrize("motion", [pj.SmoothMotion(), pj.RigidBodyMotion()])
def test_draws_of_a_path_follow_its_density_and_the_jumps_undo_themselves(motion):
    track = pj.Track(40, motion)
    with pm.Model():
        scene = pj.Scene("s", pm.Poisson.dist(1), track.marks())
        for jump in track_jumps(track, scene, list):
            check_jump(jump, scene)
    path = track.marks()["path"](np.array(9), np.array(30))
    value = path.type()
    slope = pm.compile([value], pytensor.grad(pm.logp(path, value), value), mode="FAST_COMPILE")
    paths = track.draw_paths(np.random.default_rng(0), np.full(1500, 1), np.full(1500, 5))
    # For any density, a coordinate times its score has mean -1. Moves between knots are clear of the box's walls.
    moves, scores = np.diff(paths, axis=1), np.array([slope(one) for one in paths])[:, :0:-1].cumsum(axis=1)[:, ::-1]
    products = (moves - moves.mean(axis=0)) * scores
    assert (abs(products.mean(axis=0) + 1) / products.std(axis=0) * np.sqrt(len(paths))).max() < LIMIT
