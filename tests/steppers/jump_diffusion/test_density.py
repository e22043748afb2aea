"""The loop's running density and gradients against the model's own logp."""

import numpy as np
import pytest

import pmjump as pj
from pmjump.ops._numba.jit import entry
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.block import Block
from pmjump.steppers.jump_diffusion.loop.density import remove_only, score
from tests import models

MARKS = {
    models.open_or_closed: pytest.mark.exhaustive,
    models.classed: pytest.mark.slow,
    models.blobs: pytest.mark.slow,
}


@entry
def score_first_object(chain):
    remove_only(chain, chain.scene.order[0])
    score(chain, at(chain.proposal.removed, 0), 1, 1)


@pytest.fixture(
    scope="module",
    params=[pytest.param(define, marks=MARKS.get(define, ())) for define in models.ALL],
)
def model_and_step(request):
    with models.built(request.param) as model:
        step = pj.JumpDiffusion()
    return model, step, model.compile_logp()


def test_incremental_density_is_the_models(model_and_step):
    model, step, logp = model_and_step
    counts = set()
    for point, statistics in step.iterate(model.initial_point(), tune=50, draws=300, seed=0, moves=200):
        assert statistics["jump_logp"] == pytest.approx(logp(point), abs=1e-7)
        counts.add(round(point["s"][0]))
    assert len(counts) >= 4


def test_gradient_matches_finite_differences(model_and_step):
    model, step, _ = model_and_step
    [program], rng = step.programs, np.random.default_rng(0)
    block = Block(program, step.settings, program.layout.join(model.initial_point()), rng)
    chain, scene = block.chain, model["s"]
    place = model.compile_fn(
        list(
            program.coordinates.object_at(coordinates := scene.type.clone(shape=(program.dimension,))()).marks.values()
        ),
        inputs=[coordinates],
        point_fn=False,
        mode="FAST_COMPILE",
    )

    def density(rows, first):
        block.put(np.vstack([np.concatenate([np.ravel(mark) for mark in place(first)]), rows[1:]]))
        block.evaluate()
        return chain.scene.weighted_density

    for _ in range(5):
        block.put(rows := block.draw_rows(4))
        block.evaluate()
        while chain.scene.is_impossible:
            block.put(rows := block.draw_rows(4))
            block.evaluate()
        score_first_object(chain)
        first = chain.scene.coordinates[0].copy()
        gradient = chain.scored.gradient[: program.continuous] + (
            chain.signal.gradient[: program.continuous] if chain.functions.term else 0
        )
        nudges = 1e-6 * np.eye(program.dimension)[: program.continuous]
        differences = [(density(rows, first + nudge) - density(rows, first - nudge)) / 2e-6 for nudge in nudges]
        np.testing.assert_allclose(gradient, differences, rtol=1e-4, atol=1e-5)
