"""`anneal`: the most probable scene, by simulated annealing."""

from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from numpy.typing import NDArray

from pmjump.distributions.scene.interpreted import InterpretedFunction
from pmjump.distributions.scene.scene import as_scene
from pmjump.steppers.jump_diffusion.loop.codes import DATA_POWER, PRIOR_POWER, RELOCATE
from pmjump.steppers.jump_diffusion.sampler import ChainSampler
from pmjump.steppers.jump_diffusion.step import JumpDiffusion, Seed

_COLDEST = 1e5
# Step sizes must keep up with the cooling, so they adapt as if always this far along.
_UPDATES_FOR_STEADY_ADAPTATION = 100

type Point = dict[str, NDArray]


class _Visited(NamedTuple):
    counts: tuple[int, ...]
    logp: float
    point: Point


def anneal(
    model: pm.Model | None = None,
    *,
    draws: int = 300,
    chains: int = 4,
    temperature: float = 20.0,
    random_seed: Seed = None,
    **options: Any,
) -> dict[str, Any]:
    """The most probable count of each scene, and the marks and other variables of highest density given it.

    Densities at different counts have different units, so the count is chosen by its posterior probability. Each
    chain is cooled from `temperature` to 1, drawn from, and then frozen from its best draw of that count.

    Parameters
    ----------
    draws
        The length of each of those three stages.
    options
        For `JumpDiffusion`.

    Returns
    -------
    For each scene, its marks with one row an object; for each other free variable, its value; and "logp".
    """
    if draws < 10 or chains < 1 or not temperature >= 1:
        raise ValueError("anneal needs at least 10 draws, one chain, and a temperature of at least 1.")
    model = pm.modelcontext(model)
    options.update(collapse=False, rungs=1)
    step = JumpDiffusion(model=model, **options)
    start = model.initial_point()
    generators = np.random.default_rng(random_seed).spawn(chains)
    samplers = [ChainSampler(step.programs, step.settings, start, rng, 2 * draws, anneals=False) for rng in generators]
    runs = [_explore(sampler, start, draws, temperature) for sampler in samplers]
    # A chain that is left in a poor mode has no say in the count.
    densities = np.array([[draw.logp for draw in run] for run in runs])
    has_say = densities.mean(axis=1) >= np.max(densities.mean(axis=1) - 3 * densities.std(axis=1))
    seen = [draw.counts for run in compress(runs, has_say) for draw in run]
    likeliest = max(sorted(set(seen)), key=seen.count)
    values = model.replace_rvs_by_values(model.free_RVs)
    evaluate = InterpretedFunction(model.value_vars, [model.logp(jacobian=False), *values])
    results = {}
    for sampler, run in zip(samplers, runs, strict=True):
        if candidates := [draw for draw in run if draw.counts == likeliest]:
            point = _freeze(sampler, max(candidates, key=lambda draw: draw.logp).point, draws)
            logp, *found = evaluate(None, *(point[value.name] for value in model.value_vars))
            results[float(logp)] = found
    best = results[max(results)]
    named = zip(model.free_RVs, best, strict=True)
    return {rv.name: rv.unpack(x) if as_scene(rv) is not None else x for rv, x in named} | {"logp": max(results)}


def _explore(sampler: ChainSampler, point: Point, draws: int, temperature: float) -> list[_Visited]:
    """The draws at temperature 1, after cooling and burn-in."""
    run = []
    for power in [*np.geomspace(1 / temperature, 1, draws), *np.ones(draws)]:
        for block in sampler.blocks:
            # Other variables stay cool, since their heated priors might be improper.
            block.chain.target.powers[DATA_POWER] = power if block.program.is_scene else 1.0
        changed, (logp, *_) = sampler.draw(point, tune=True)
        point = point | changed
        run.append(_Visited(tuple(block.chain.scene.count for block in sampler.blocks), logp, point))
    return run[draws + draws // 4 :]


def _freeze(sampler: ChainSampler, point: Point, draws: int) -> Point:
    for block in sampler.blocks:
        odds = block.chain.moves.cumulative_odds
        odds[RELOCATE:] = odds[RELOCATE]
    for power in np.geomspace(1, _COLDEST, draws):
        for block in sampler.blocks:
            block.chain.target.powers[[PRIOR_POWER, DATA_POWER]] = power
            block.chain.adaptation.step_updates[:] = _UPDATES_FOR_STEADY_ADAPTATION
        changed, _ = sampler.draw(point, tune=True)
        point = point | changed
    return point
