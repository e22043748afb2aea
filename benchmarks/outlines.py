"""The cost of Langevin moves of 64-vertex outlines: python -m benchmarks.outlines

A real nuclei image is tiled, so that scenes of every size are equally crowded.
"""

import time

import numpy as np
import pymc as pm

import pmjump as pj
from benchmarks.micrographs import load
from pmjump.applications.micrographs.initialise import outlines_of

VERTICES, MOVES, TUNE, DRAWS = 64, 20_000, 25, 15


def measure(probability, labels, template):
    start = outlines_of(labels, VERTICES)
    with pm.Model():
        outline = pj.ClosedCurve.dist(labels.shape, template, margin=8.0)
        cells = pj.Scene("cells", count=pm.Poisson.dist(len(start)), marks={"outline": outline})
        pj.GibbsTexture("image", cells, pj.GivenTexture(), temperature=3.0, observed=probability)
        step = pj.JumpDiffusion(births="none", split_merge=False)
    chain = step.iterate({"cells": cells.pack(outline=start)}, tune=TUNE, draws=DRAWS, seed=0, moves=MOVES)
    times, statistics = zip(*((time.process_time(), statistics) for _, statistics in chain), strict=True)
    rate = MOVES / np.median(np.diff(times[TUNE:]))
    acceptance = np.mean([one["jump_accept_diffusion"] for one in statistics[TUNE:]])
    print(f"{len(start):5d} outlines: {rate:9,.0f} moves a CPU second, acceptance {acceptance:.2f}")
    return rate


if __name__ == "__main__":
    _, labels, maps = load("nuclei", "train")
    template, typical = pj.Template.from_labels(labels, vertices=VERTICES), np.argsort([x.max() for x in labels])[10]
    probability, truth = maps[typical], labels[typical]
    print("The whole image")
    measure(probability, truth, template)
    side = next(side for side in range(32, 256) if len(outlines_of(truth[:side, :side], VERTICES)) >= 10)
    probability, truth = probability[:side, :side], truth[:side, :side]
    print("A corner of it, alone and tiled 10 x 10")
    few = measure(probability, truth, template)
    offsets = np.kron(np.arange(100).reshape(10, 10) * truth.max(), np.ones_like(truth))
    many = measure(
        np.tile(probability, (10, 10)),
        np.where(np.tile(truth, (10, 10)), np.tile(truth, (10, 10)) + offsets, 0),
        template,
    )
    print(f"A move costs {few / many:.2f} times as much in the larger scene")
