"""What each shortcut through Numba's internals gains: python -m benchmarks.shortcuts [NAME ...]

Each figure is CPU time the plain way over CPU time with the shortcut. Two processes take turns at the same work, so
that a machine's other load falls on both alike.
"""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import pymc as pm
from skimage.draw import disk

import pmjump as pj
from benchmarks import problems
from pmjump.ops._numba.shortcuts import SHORTCUTS, VARIABLE

MOVES = 5000
TUNE = 40
TURNS = 150


def pulses():
    rng = np.random.default_rng(0)
    t = np.arange(2000) + 0.5
    truth = rng.uniform([1, 0, 3], [3, 2000, 15], size=(20, 3))
    signal = sum(height * np.exp(-0.5 * ((t - centre) / width) ** 2) for height, centre, width in truth)
    return problems.pulses(signal + rng.normal(size=len(t)), 80)


def mixture():
    rng = np.random.default_rng(0)
    return problems.galaxy(rng.normal(rng.choice([10, 20, 23, 33], 82), 1))


def outlines():
    labels = np.zeros((128, 128), int)
    for number, corner in enumerate(np.ndindex(6, 6), 1):
        labels[disk(14 + 20 * np.array(corner), 8 + number % 3)] = number
    outline = pj.ClosedCurve.dist(labels.shape, pj.Template.from_labels([labels], vertices=64), margin=8.0)
    with pm.Model() as model:
        cells = pj.Scene("cells", count=pm.Poisson.dist(36), marks={"outline": outline})
        pj.GibbsTexture("image", cells, pj.GivenTexture(), temperature=3.0, observed=np.where(labels, 0.9, 0.1))
    return model


PROBLEMS = {build.__name__: build for build in (pulses, mixture, outlines)}


def serve():
    """For each problem's name that it reads, print the CPU seconds of a draw; the first time, of making the step."""
    chains = {}
    for name in map(str.strip, sys.stdin):
        model = None if name in chains else PROBLEMS[name]()
        start = time.process_time()
        if model is None:
            next(chains[name])
        else:
            step = pj.JumpDiffusion(model=model)
            chains[name] = step.iterate(model.initial_point(), tune=TUNE, draws=10**9, seed=0, moves=MOVES)
        print(time.process_time() - start, flush=True)


class Worker(subprocess.Popen):
    def __init__(self, plain, **environment):
        super().__init__(
            [sys.executable, "-c", "from benchmarks.shortcuts import serve; serve()"],
            env=os.environ | {VARIABLE: plain} | environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def seconds(self, problem):
        print(problem, file=self.stdin, flush=True)
        return float(self.stdout.readline())


def fill_cache(plain):
    with Worker(plain) as worker:
        for problem in PROBLEMS:
            worker.seconds(problem)


def cold_start(plain):
    with tempfile.TemporaryDirectory() as folder, Worker(plain, PYTENSOR_FLAGS=f"base_compiledir={folder}") as worker:
        return worker.seconds("pulses")


def compare(shortcut):
    fill_cache(shortcut)
    with Worker(shortcut) as plain, Worker("") as usual:
        for problem in PROBLEMS:
            times = np.array([[plain.seconds(problem), usual.seconds(problem)] for _ in range(1 + TUNE + TURNS)])
            plain_start, usual_start = times[0]
            plain_draws, usual_draws = times[-TURNS:].T
            print(
                f"{shortcut:12}{problem:9} a move {np.median(plain_draws / usual_draws):.2f} "
                f"({1e6 * np.median(usual_draws) / MOVES:.1f} µs with it); "
                f"a warm start {plain_start / usual_start:.1f} ({usual_start:.1f} s with it)",
                flush=True,
            )
    if shortcut in ("single_unit", "struct"):
        print(f"{shortcut:12}pulses    a cold start {cold_start(shortcut):.0f} s, and {cold_start(''):.0f} s with it")


if __name__ == "__main__":
    fill_cache("")
    for name in sys.argv[1:] or SHORTCUTS:
        compare(name)
