"""Wall time of first and later runs, each in a new process: python -m benchmarks.startup"""

import os
import subprocess
import sys
import tempfile
import time

FIRST_DRAW = """
import time, numpy as np, pymc as pm, pytensor.tensor as pt, pmjump as pj

def stop(trace, draw):
    print(f"{{time.perf_counter() - start:.1f}} s")
    raise SystemExit

t = np.arange(200.0)
with pm.Model():
    marks = {{"height": pm.{prior}, "centre": pm.Uniform.dist(0, 200)}}
    peaks = pj.Scene("peaks", count=pm.Poisson.dist(2), marks=marks)
    signal = peaks.sum(lambda height, centre: height * {shape})
    pm.Normal("y", signal, {noise}, observed=np.sin(t))
    start = time.perf_counter()
    pm.sample(cores=1, callback=stop, quiet=True)
"""
MODELS = {
    "a new model": {"prior": "Gamma.dist(2, 1)", "shape": "1 / (1 + (t - centre) ** 2)", "noise": "1"},
    "a new model with free noise": {
        "prior": "Uniform.dist(1, 5)",
        "shape": "pt.exp(-((t - centre) / 5) ** 2)",
        "noise": "pm.HalfNormal('noise')",
    },
}

with tempfile.TemporaryDirectory() as folder:
    environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={folder}/cache"}

    def python(*arguments):
        return subprocess.check_output([sys.executable, *arguments], env=environment, text=True).strip()

    for run in ("first", "next"):
        start = time.perf_counter()
        python("-m", "pmjump", "demo", "--out", folder)
        print(f"demo, {run} run: {time.perf_counter() - start:.1f} s", flush=True)
    for name, parts in MODELS.items():
        for run in ("first", "next"):
            print(f"{name}, to its first draw, {run} run: {python('-c', FIRST_DRAW.format(**parts))}", flush=True)
