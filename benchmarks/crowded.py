"""Overlapping pulses 50 times the noise, against the special-purpose sampler: python -m benchmarks.crowded"""

import sys
import time

import arviz as az
import numpy as np

from benchmarks import PEERS, problems
from benchmarks.counting import sample

SECONDS_A_CHAIN = 4


def special_purpose(step_scale):
    """Four chains from separate starts. The sampler reads its random walk's step when it is compiled."""
    sys.modules.pop("pulses_numba", None)
    import pulses_numba

    pulses_numba.STEP = pulses_numba.STEP * step_scale
    y, low, high = problems.crowded_signal()[0], np.array([1.0, 0, 3]), np.array([100.0, 300, 15])
    chains, seconds = [], 0.0
    for rng in np.random.default_rng(0).spawn(4):
        marks = rng.uniform(low, high, (20, 3))
        residual = y - marks[0, 0] * np.exp(-0.5 * ((np.arange(300) + 0.5 - marks[0, 1]) / marks[0, 2]) ** 2)
        count = pulses_numba.run(rng, marks, 1, residual, low, high, 1.0, 500, 5000 * SECONDS_A_CHAIN // 2)[0]
        start = time.process_time()
        chains.append(pulses_numba.run(rng, marks, count, residual, low, high, 1.0, 2000, 1000 * SECONDS_A_CHAIN)[1])
        seconds += time.process_time() - start
    counts = np.array(chains, dtype=float)
    return az.ess(counts) / seconds, az.rhat(counts), counts.mean()


if __name__ == "__main__":
    sys.path.insert(0, str(PEERS))
    _, count, rate = sample("crowded", 1000)
    print(f"pmjump: ESS a second {rate:.1f}, R-hat {count['r_hat']:.3f}, mean count {count['mean']:.2f}", flush=True)
    for scale in (1.0, 0.2, 0.05):
        print(
            "special-purpose, steps x {}: ESS a second {:.1f}, R-hat {:.3f}, mean count {:.2f}".format(
                scale, *special_purpose(scale)
            )
        )
