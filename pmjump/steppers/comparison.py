"""`compare_samplers`: one model under jump-diffusion and under its Metropolis rivals."""

import time
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pymc.sampling.parallel import Draw

from pmjump.analysis.counts import convergence, count_probabilities
from pmjump.analysis.draws import SceneDraws
from pmjump.distributions.scene.scene import SceneVariable, free_scenes
from pmjump.steppers.switches import obstacle, switched_model

# The model with switches has so many slots for each object of the largest scene that was drawn.
_ROOM = 1.5


def timed_sample(draws: int, *, tune: int, chains: int, **options: Any) -> tuple[xr.DataTree, float]:
    """`pm.sample` in this process, and the CPU seconds that it spent after tuning."""
    times = []

    def note(trace: object, draw: Draw) -> None:
        if draw.draw_idx in (tune - 1, tune + draws - 1):
            times.append(time.process_time())

    options = {"progressbar": False, "compute_convergence_checks": False} | options | {"cores": 1}
    idata = pm.sample(draws, tune=tune, chains=chains, callback=note, **options)
    return idata, sum(times[1::2]) - sum(times[::2])


def compare_samplers(
    model: pm.Model | None = None,
    *,
    scene: SceneVariable | str | None = None,
    draws: int = 1000,
    tune: int = 1000,
    chains: int = 4,
    switches: bool = True,
    random_seed: int | np.random.Generator | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Sample a model in three ways, and tabulate their agreement and speed.

    The rows are pmjump's defaults; reversible jump with random walks and births from the prior, in the same
    compiled loop; and PyMC's Metropolis on a fixed number of slots with switches. The last is left out if
    `switches` is false or the model has no such form; ``attrs["left_out"]`` then says why. `options` go to
    `pm.sample`, but chains take turns in this process, to be timed.

    Returns
    -------
    The count's `mean`, `mcse`, `ess` and `r_hat`; `seconds` of CPU after tuning; `ess_per_second` of the count, and
    `least_ess_per_second` over it and the marks' summaries; and the largest `difference` from the first row in any
    p(k), also as `difference_in_mcse`.
    """
    model = pm.modelcontext(model)
    scenes = free_scenes(model)
    chosen = [rv for rv in scenes if scene is None or rv.name == getattr(scene, "name", scene)]
    if len(chosen) != 1 or tune < 1:
        raise ValueError(f"Pass scene= one of the model's scenes, {[rv.name for rv in scenes]}, and a positive tune.")
    if chosen[0].count.ndim:
        raise ValueError("compare_samplers needs a scene on its own, not a batch.")
    options |= {"tune": tune, "chains": chains, "random_seed": random_seed}
    plain = {"diffusion": "random_walk", "births": "prior", "rungs": 1, "split_merge": False}
    runs = {
        "jump-diffusion": timed_sample(draws, model=model, **options),
        "random-walk reversible jump": timed_sample(draws, model=model, jump=plain, **options),
    }
    first = count_probabilities(runs["jump-diffusion"][0], chosen[0])
    slots = min(chosen[0].prior.capacity, ceil(_ROOM * (first.index.max() + 2)))
    left_out = obstacle(model, chosen[0], len(scenes), slots) if switches else "switches=False"
    if left_out is None:
        switched, on = switched_model(model, chosen[0], slots)
        with switched:
            steps = [pm.BinaryGibbsMetropolis([on]), pm.Metropolis([rv for rv in switched.free_RVs if rv is not on])]
            options.pop("initvals", None)
            runs["Metropolis with switches"] = timed_sample(draws, step=steps, **options)
    table = pd.DataFrame.from_dict({name: _row(*run, chosen[0], first) for name, run in runs.items()}, orient="index")
    table.attrs["left_out"] = left_out
    return table


def _row(idata: xr.DataTree, seconds: float, scene: SceneVariable, first: pd.DataFrame) -> dict[str, float]:
    summary = convergence(SceneDraws.read(idata, scene).summaries())
    own, first = count_probabilities(idata, scene).align(first, fill_value=0.0)
    gaps = abs(own["probability"] - first["probability"])
    errors = np.hypot(own["mcse"], first["mcse"])
    # A count that one sampler never drew has an error of about one effective draw.
    errors = np.hypot(errors, 1 / np.nan_to_num(summary.at["count", "ess"], nan=idata.posterior.sizes["draw"]))
    return summary.loc["count", ["mean", "mcse", "ess", "r_hat"]].to_dict() | {
        "seconds": seconds,
        "ess_per_second": summary.at["count", "ess"] / seconds,
        "least_ess_per_second": summary["ess"].min() / seconds,
        "difference": gaps.max(),
        "difference_in_mcse": (gaps / errors).max(),
    }
