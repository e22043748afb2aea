"""ESS of the count a CPU second, against peers run alongside: python -m benchmarks.counting [--exact | --numba]

Compilation and tuning are left out. PMJUMP_PEERS names the folder of the peers' scripts. --numba leaves out Eryn
and BayesBay.
"""

import logging
import sys

import numpy as np

import pmjump as pj
from benchmarks import DATA, problems
from benchmarks.running import peer_output
from pmjump.steppers.comparison import timed_sample

# Shorter runs of the libraries are too few draws for their ESS to be estimated.
PEER_SECONDS = {"eryn": 40, "bayesbay": 40, "numba": 8}
DRAWS = {"small": 6000, "large": 1000, "coal": 6000, "galaxy": 2000}
EXACT_DRAWS = {"small": 25_000, "coal": 30_000, "galaxy": 12_000, "large": 10_000}
logging.getLogger("pymc").setLevel(logging.ERROR)


def sample(name, draws):
    idata, seconds = timed_sample(draws, tune=1000, chains=4, random_seed=0, model=problems.build(name))
    count = pj.diagnose(idata).loc["count"]
    return idata, count, count["ess"] / seconds


def peer(kind, name):
    scripts = {"coal": ["coal_peers.py", kind], "galaxy": ["galaxy_numba.py", DATA / "counts/galaxy.csv"]}
    return peer_output(*scripts.get(name, [f"pulses_{kind}.py", name, "ess", "--cpu"]), PEER_SECONDS[kind])["ess_per_s"]


def speeds():
    for name, draws in DRAWS.items():
        rate = sample(name, draws)[2]
        kinds = ["numba"] if name == "galaxy" or "--numba" in sys.argv else PEER_SECONDS
        ratios = ", ".join(f"{rate / peer(kind, name):.2f} times {kind}" for kind in kinds)
        print(f"{name}: {rate:.0f} ESS a second, {ratios}", flush=True)
    print(f"small with free noise and width: {sample('small_free', 3000)[2]:.0f}")


def exactness():
    for name, draws in EXACT_DRAWS.items():
        idata, count, _ = sample(name, draws)
        expected = problems.reference(name if name in ("coal", "galaxy") else f"pulses_{name}")
        gap = np.max(abs(pj.count_probabilities(idata)["probability"].sub(expected, fill_value=0)))
        print(f"{name}: ESS {count['ess']:.0f}, mean {count['mean']:.3f}, largest error in p(k) {gap:.4f}", flush=True)


if __name__ == "__main__":
    exactness() if "--exact" in sys.argv else speeds()
