"""Simulated twins of the hard problems, with the experts' answers: python -m benchmarks.twins FOLDER SEED"""

import json
import sys
from pathlib import Path

import numpy as np

from benchmarks.running import peer_output

REFERENCE_SECONDS = {"planets": 30, "fid": 20, "mixture2d": 15}


def changes(rng):
    size = int(rng.integers(1500, 5000))
    gaps = np.sort(rng.choice(size - 1, int(rng.integers(10, 30)), replace=False))
    y = rng.normal(0, 1, len(gaps) + 1)[np.searchsorted(gaps, np.arange(size))] + 0.3 * rng.standard_t(6, size)
    return y, {"noise": 0.35, "level_mean": 0, "level_sd": 1.5, "rate": 12, "gaps": gaps.tolist()}


def alias(rng):
    t = np.sort(rng.choice(int(rng.integers(600, 1500)), int(rng.integers(40, 90)), replace=False)).astype(float)
    t += rng.normal(0, 0.002, len(t)) - np.round(t.mean())
    frequency = rng.uniform(0.08, 0.42)
    y = rng.uniform(3, 9) * np.cos(2 * np.pi * frequency * t + rng.uniform(0, 6)) + rng.normal(0, 1, len(t))
    priors = {"rate": 1, "f_low": 0.01, "f_high": 0.99, "amplitude_sd": 10, "noise_scale": 5}
    return np.column_stack([t, y]), priors | {"windows": [[frequency - 0.002, frequency + 0.002]]}


def selection(rng):
    size, predictors = int(rng.integers(200, 600)), int(rng.integers(8, 12))
    x = rng.normal(size=(size, 4)) @ rng.normal(size=(4, predictors)) + 0.6 * rng.normal(size=(size, predictors))
    x /= x.std(axis=0)
    signal = x[:, :4] @ rng.normal(size=4) + 0.4 * x[:, 1] * x[:, 5] + 0.2 * x[:, 2] ** 2
    y = signal / signal.std() + rng.normal(size=size)
    return np.column_stack([x, y]), {"noise": 0.7, "slab_sd": 0.5, "inclusion": 0.1}


def mixture2d(rng):
    groups = int(rng.integers(2, 5))
    labels = rng.choice(groups, int(rng.integers(150, 350)), p=rng.dirichlet(np.full(groups, 4)))
    shapes = np.eye(2) + 0.3 * rng.normal(size=(groups, 2, 2))
    x = rng.normal(0, 3, (groups, 2))[labels] + np.einsum(
        "nij,nj->ni", shapes[labels], rng.normal(size=(len(labels), 2))
    )
    return x, {"rate": 2, "nu": 4, "wishart_scale": 4, "kappa": 0.1}


def voronoi(rng):
    x = np.sort(rng.uniform(0, 60, int(rng.integers(100, 250))))
    y = 1.5 * np.sin(x / rng.uniform(3, 8)) * np.exp(-x / 50) - (x > rng.uniform(20, 50)) + rng.normal(0, 0.4, len(x))
    priors = {"k_max": 30, "x_low": 0, "x_high": 60, "value_low": -3, "value_high": 2, "noise": 0.4}
    return np.column_stack([x, y]), priors | {"at": x[np.searchsorted(x, [12, 31, 47])].tolist()}


def planets(rng):
    nights = rng.choice(2400, 1200, replace=False)
    t = np.sort(nights[nights % 365 < 230][: int(rng.integers(120, 220))]).astype(float)
    t += rng.normal(0, 0.06, len(t)) - np.round(t.mean())
    periods = np.geomspace(4, 900, int(rng.integers(3, 7)))
    periods *= rng.uniform(0.8, 1.25, len(periods))
    error = rng.uniform(0.4, 1.2, len(t))
    y = sum(rng.uniform(0.8, 5) * np.cos(2 * np.pi * t / period + rng.uniform(0, 6)) for period in periods)
    y += rng.normal(0, np.hypot(error, 1.3))
    priors = {"rate": 2, "period_low": 1.1, "period_high": 5000, "amplitude_sd": 3, "offset_sd": 10, "jitter_scale": 5}
    return np.column_stack([t, y, error]), priors | {"windows": np.outer(periods, [0.97, 1.03]).round(2).tolist()}


def fid(rng):
    t = np.arange(1024.0)
    apart = rng.permutation(np.linspace(-0.42, 0.42, 6)) + rng.uniform(-0.04, 0.04, 6)
    frequencies = np.concatenate([apart, apart[:2] + rng.uniform(0.0007, 0.0014, 2)])
    amplitudes = np.array([50, 6, 25, 2.5, 1.2, 0.5, 12, 4]) * rng.uniform(0.8, 1.2, 8) * np.exp(6j * rng.random(8))
    y = amplitudes @ np.exp(np.outer(2j * np.pi * frequencies - rng.uniform(0.004, 0.006, 8), t))
    priors = {"rate": 6, "amplitude_sd": 25, "decay_median": 0.005, "decay_log_sd": 0.5, "noise": 1}
    windows = (apart[[0, 1, 5], None] + [-0.004, 0.004]).round(4).tolist()
    return np.column_stack([y.real, y.imag]) + rng.normal(size=(len(t), 2)), priors | {"windows": windows}


FAMILIES = (changes, alias, selection, mixture2d, voronoi, planets, fid)


def write(folder, seed):
    folder.mkdir(parents=True, exist_ok=True)
    answers = {}
    for number, simulate in enumerate(FAMILIES):
        name = simulate.__name__
        data, model = simulate(np.random.default_rng([seed, number]))
        np.savetxt(folder / f"{name}.csv", data, delimiter=",", header=name)
        answers[name] = {"csv": f"{name}.csv", "model": model}
        (folder / "answers.json").write_text(json.dumps(answers))
        found = peer_output(f"{name}.py", folder / f"{name}.csv", "--cpu", REFERENCE_SECONDS.get(name, 6))
        answers[name]["summaries"] = found["summaries"]
        print(f"{name}: the reference has R-hat {found['r_hat']} and ESS {found['ess']}", flush=True)
    (folder / "answers.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    write(Path(sys.argv[1]).resolve(), int(sys.argv[2]))
