"""`anneal`: the most probable scene, by simulated annealing."""

from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import NDArray

from pmjump.distributions.scene.marks import Sampler
from pmjump.distributions.scene.scene import SceneVariable
from pmjump.steppers.jump_diffusion.loop.state import BIRTH, DATA_WEIGHT, PRIOR_WEIGHT
from pmjump.steppers.jump_diffusion.sampler import ChainSampler
from pmjump.steppers.jump_diffusion.step import JumpDiffusion

_COLDEST = 1e5

type Point = dict[str, NDArray]


def anneal(
    model: Any = None,
    *,
    draws: int = 300,
    chains: int = 4,
    temperature: float = 20.0,
    random_seed: Any = None,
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
    step = JumpDiffusion(model=model, **options)
    start = model.initial_point()
    generators = np.random.default_rng(random_seed).spawn(chains)
    samplers = [ChainSampler(step.programs, step.settings, step.layout, start, rng, 2 * draws) for rng in generators]
    runs = [_explore(sampler, start, draws, temperature) for sampler in samplers]
    # A chain that is left in a poor mode has no say in the count.
    top = max(np.mean([logp for _, logp, _ in run]) - 3 * np.std([logp for _, logp, _ in run]) for run in runs)
    seen = [counts for run in runs if np.mean([logp for _, logp, _ in run]) >= top for counts, _, _ in run]
    likeliest = max(sorted(set(seen)), key=seen.count)
    values = model.replace_rvs_by_values(model.free_RVs)
    evaluate = Sampler(model.value_vars, [model.logp(jacobian=False), *values])
    results = []
    for sampler, run in zip(samplers, runs, strict=True):
        if candidates := [(logp, point) for counts, logp, point in run if counts == likeliest]:
            point = _freeze(sampler, max(candidates, key=lambda candidate: candidate[0])[1], draws)
            results.append(evaluate(None, *(point[value.name] for value in model.value_vars)))
    logp, *best = max(results, key=lambda result: result[0])
    named = zip(model.free_RVs, best, strict=True)
    return {rv.name: rv.unpack(x) if isinstance(rv, SceneVariable) else x for rv, x in named} | {"logp": float(logp)}


def _explore(
    sampler: ChainSampler, point: Point, draws: int, temperature: float
) -> list[tuple[tuple[int, ...], float, Point]]:
    """The counts, log density and point of each draw at temperature 1."""
    run = []
    for power in [*np.geomspace(1 / temperature, 1, draws), *np.ones(draws)]:
        for block in sampler.blocks:
            # Other variables stay cool, since their heated priors might be improper.
            block.chain.weights[DATA_WEIGHT] = power if block.program.prior else 1.0
        changed, (logp, *_) = sampler.draw(point, tune=True)
        point = point | changed
        run.append((tuple(block.chain.count for block in sampler.blocks), logp, point))
    return run[draws + draws // 4 :]


def _freeze(sampler: ChainSampler, point: Point, draws: int) -> Point:
    for block in sampler.blocks:
        odds = block.chain.cumulative_odds
        odds[BIRTH:] = odds[BIRTH]
    for power in np.geomspace(1, _COLDEST, draws):
        for block in sampler.blocks:
            block.chain.weights[[PRIOR_WEIGHT, DATA_WEIGHT]] = power
            block.chain.step_updates[:] = 100
        point = point | sampler.draw(point, tune=True)[0]
    return point
