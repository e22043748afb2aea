"""Hard posteriors under plain pm.sample(): python -m benchmarks.hard [--speed | --evidence] [--folder F] [FAMILY ...]

The models and their scoring are the peers' `hard_check.py`. By default each is checked on five seeds, once compiled.
With --speed, long runs are timed after tuning, beside the expert's sampler. With --evidence, the log evidence is
compared with the exact one, where that is known.
"""

import argparse
import json
import logging
import runpy
import time
from pathlib import Path
from types import SimpleNamespace

import arviz as az
import numpy as np
import pymc as pm

import pmjump as pj
from benchmarks import DATA, PEERS
from benchmarks.running import peer_output
from benchmarks.twins import FAMILIES
from pmjump.steppers.comparison import timed_sample

CHECK = SimpleNamespace(**runpy.run_path(str(PEERS / "hard_check.py")))
logging.getLogger("pymc").setLevel(logging.ERROR)


def build(family, folder):
    """The model, and the function from a posterior to its summaries."""
    entry = json.loads((folder / "answers.json").read_text())[family]
    data = np.loadtxt(folder / entry["csv"], delimiter=",", skiprows=1, ndmin=2)
    with pm.Model() as model:
        return model, CHECK.FAMILIES[family](data, SimpleNamespace(**entry["model"]))


def check(family, folder, seeds):
    pm.sample(1, tune=0, chains=1, model=build(family, folder)[0], quiet=True, compute_convergence_checks=False)
    for seed in seeds:
        run = SimpleNamespace(family=family, folder=folder, draws=1000, tune=1000, chains=4, seed=seed)
        print(CHECK.check(run)[1], flush=True)


def speed_ratio(family, folder):
    model, summaries = build(family, folder)
    idata, seconds = timed_sample(2000, tune=1000, chains=4, random_seed=0, model=model)
    posterior = {name: values.to_numpy() for name, values in idata.posterior.data_vars.items()}
    series = ({"mean_k": posterior["s_count"]} | summaries(posterior))[CHECK.SCORED.get(family, "mean_k")]
    own = az.ess(series.astype(float)) / seconds
    expert = peer_output(f"{family}.py", folder / f"{family}.csv", "--cpu", 10)["ess_per_s"]
    print(f"{family}: {own:.0f} ESS a second, and the expert {expert:.0f}: {own / expert:.2f}", flush=True)
    return own / expert


def evidence(family, folder):
    exact = json.loads((folder / "answers.json").read_text())[family].get("log_evidence")
    if exact is not None:
        start = time.process_time()
        found = pj.log_evidence(build(family, folder)[0], random_seed=1)
        print(f"{family}: {found}, exactly {exact}, in {time.process_time() - start:.0f} CPU s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=[family.__name__ for family in FAMILIES])
    parser.add_argument("--folder", type=lambda name: Path(name).resolve(), default=DATA / "problems")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 6))
    parser.add_argument("--speed", action="store_true")
    parser.add_argument("--evidence", action="store_true")
    options = parser.parse_args()
    if options.speed:
        ratios = [speed_ratio(family, options.folder) for family in options.families]
        print(f"Geometric mean: {np.exp(np.log(ratios).mean()):.2f}")
    elif options.evidence:
        for family in options.families:
            evidence(family, options.folder)
    else:
        for family in options.families:
            check(family, options.folder, options.seeds)
