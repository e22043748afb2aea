"""JAX's default device, which is the GPU if there is one, beside one core: python -m benchmarks.device [OUTLINES]"""

import sys
import time

import jax
import numpy as np
import pymc as pm

import pmjump as pj
from benchmarks.pairs import cases, score
from benchmarks.scale import slide
from pmjump.applications.micrographs.initialise import outlines_of

SPACING, TUNE, SWEEPS = 45, 8, 10


def timed(work):
    """The result and the seconds of a second call, which finds everything compiled."""
    work()
    start = time.time()
    return jax.block_until_ready(work()), time.time() - start


def registration():
    [case] = cases("brain3d_128")
    for backend in ("numba", "jax"):
        options = {"template": case.template[0], "patient": case.patient[0], "backend": backend}
        best, seconds = timed(lambda options=options: pj.register(**options, draws=0))
        start = time.time()
        pj.register(**options, draws=50)
        print(
            f"128³ on {backend}: Dice {score(case, best.positions):.3f} in {seconds:.1f} s; "
            f"with 200 draws, {time.time() - start:.0f} s",
            flush=True,
        )


def diffusion(outlines):
    labels = slide(round(SPACING * (1.25 * outlines) ** 0.5), spacing=SPACING)[1]
    start, rates = outlines_of(labels, 32)[:outlines], {}
    with pm.Model():
        outline = pj.ClosedCurve.dist(labels.shape, pj.Template.smooth(11.0), margin=8.0)
        cells = pj.Scene("cells", pm.Poisson.dist(len(start)), {"outline": outline}, max_count=len(start))
        pj.GibbsTexture("image", cells, pj.GivenTexture(), temperature=3.0, observed=0.1 + 0.8 * (labels > 0))
        point = {"cells": cells.pack(outline=start)}
        step = pj.JumpDiffusion(births="none", split_merge=False, initial_point=point, compile_kwargs={"mode": "JAX"})
    step.setup_chain(np.random.default_rng(0), TUNE, 0)
    for _ in range(TUNE):
        point, _ = step.step(point)
    [array] = step.ensemble.arrays
    [block] = array.blocks
    scene, tally = block.chain.scene, block.chain.tally
    before = tally.accepted.sum()
    coordinates = scene.coordinates[None, scene.order[: scene.count]]
    moved, seconds = timed(lambda: array.diffuse(coordinates, np.ones((1, scene.count), bool), SWEEPS))
    rates["the array"] = int(moved[2].sum()) / seconds
    seconds = timed(lambda: block.run(SWEEPS * scene.count))[1]
    rates["one core"] = (tally.accepted.sum() - before) / 2 / seconds
    print(f"Accepted moves a second of {len(start)} outlines:", *(f"{name} {n:,.0f};" for name, n in rates.items()))


if __name__ == "__main__":
    print(jax.devices()[0].device_kind)
    diffusion(int(sys.argv[1]) if sys.argv[1:] else 10_000)
    registration()
