"""ESS of the count a CPU second, against peers run alongside: python -m benchmarks.counting [--exact]

Compilation and tuning are left out. PMJUMP_PEERS names the folder of the peers' scripts.
"""

import json
import logging
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import pmjump as pj
from benchmarks import problems
from pmjump.steppers.comparison import timed_sample

PEERS = Path(os.environ.get("PMJUMP_PEERS", problems.DATA.parent / "peers"))
# Shorter runs of the libraries are too few draws for their ESS to be estimated.
PEER_SECONDS = {"eryn": 40, "bayesbay": 40, "numba": 8}
DRAWS = {"small": 6000, "large": 1000, "coal": 6000}
EXACT_DRAWS = {"small": 25_000, "coal": 30_000, "galaxy": 24_000, "large": 22_000}
logging.getLogger("pymc").setLevel(logging.ERROR)


def sample(name, draws, together=False):
    """With `together`, the compiled loop takes the other variables too."""
    with problems.build(name):
        step = pj.JumpDiffusion() if together else None
        idata, seconds = timed_sample(draws, tune=1000, chains=4, random_seed=0, step=step)
    count = pj.diagnose(idata).loc["count"]
    return idata, count, count["ess"] / seconds


def peer(kind, name):
    arguments = ["coal_peers.py", kind] if name == "coal" else [f"pulses_{kind}.py", name, "ess", "--cpu"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    output = subprocess.check_output([sys.executable, *arguments, str(PEER_SECONDS[kind])], cwd=PEERS, env=environment)
    return json.loads(output.splitlines()[-1])["ess_per_s"]


def speeds():
    for name, draws in DRAWS.items():
        peers = {kind: peer(kind, name) for kind in ("eryn", "bayesbay", "numba")}
        best = max(peers["eryn"], peers["bayesbay"])
        for together in (False, True)[: 1 + (name == "coal")]:
            rate = sample(name, draws, together)[2]
            print(
                f"{name}, together={together}: {rate:.0f}, {rate / best:.0f} times the best library; {peers}",
                flush=True,
            )
    for together in (False, True):
        print(f"small with free noise and width, together={together}: {sample('small_free', 3000, together)[2]:.0f}")


def exactness():
    for name, draws in EXACT_DRAWS.items():
        idata, count, _ = sample(name, draws)
        expected = problems.reference(name if name in ("coal", "galaxy") else f"pulses_{name}")
        gap = np.max(abs(pj.count_probabilities(idata)["probability"].sub(expected, fill_value=0)))
        print(f"{name}: ESS {count['ess']:.0f}, mean {count['mean']:.3f}, largest error in p(k) {gap:.4f}", flush=True)


if __name__ == "__main__":
    exactness() if "--exact" in sys.argv else speeds()
