"""`log_evidence`: a model's marginal likelihood, along a ladder of temperatures from the prior to the posterior."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import expit, logsumexp, softmax

from pmjump.analysis.counts import standard_error
from pmjump.distributions.scene.interpreted import InterpretedFunction
from pmjump.distributions.scene.prior import ScenePrior
from pmjump.distributions.scene.scene import SceneRV, SceneVariable, as_scene, free_scenes
from pmjump.steppers.jump_diffusion.adapt.ladder import respace_ladder, start_ladder
from pmjump.steppers.jump_diffusion.sampler import ChainSampler
from pmjump.steppers.jump_diffusion.step import JumpDiffusion, Seed

_LADDERS = 2
_TUNING_DRAWS = 600
_POSTERIOR_DRAWS = 50
_PRIOR_DRAWS = 2000
_MOST_RUNGS = 300
# The scans after which a ladder is spaced again, and the fewest from which an error is estimated.
_SPACING_SCANS = (16, 32, 64, 128)
_FIRST_SCANS = 500
# Moves on a rung in one scan: as a share of a draw's, and at least for each object.
_SHARE_OF_MOVES = 0.15
_LEAST_SWEEPS = 8
_ACCEPTED_SHORTFALL = 1.1


class Evidence(NamedTuple):
    log_evidence: float
    mcse: float


def log_evidence(
    model: pm.Model | None = None,
    *,
    mcse: float = 0.1,
    max_scans: int = 40_000,
    random_seed: Seed = None,
    **options: Any,
) -> Evidence:
    """The log of a model's marginal likelihood, with its Monte Carlo standard error.

    It compares models that differ in more than their count. Two ladders of parallel tempering run from the posterior to
    a likelihood so faint that independent draws of the prior reach it. Neighbouring rungs are joined by Bennett's
    (1976) acceptance ratio. Potentials count as likelihood, and a scene's `interaction` as its prior, normalised.

    Parameters
    ----------
    mcse
        The error at which to stop.
    max_scans
        Of each ladder. If they do not reach that error, there is a warning.
    options
        For `JumpDiffusion`.

    Examples
    --------
    >>> one, other = pj.log_evidence(gaussian_lines), pj.log_evidence(lorentzian_lines)
    >>> one.log_evidence - other.log_evidence, np.hypot(one.mcse, other.mcse)
    """
    model = pm.modelcontext(model)
    if not mcse > 0 or max_scans < _FIRST_SCANS:
        raise ValueError(f"mcse must be positive, and max_scans at least {_FIRST_SCANS}.")
    if observed := [rv.name for rv in model.observed_RVs if as_scene(rv) is not None and rv.prior.interaction]:
        raise ValueError(f"The evidence is unknown, since the density of {observed} is not normalised.")
    rng = np.random.default_rng(random_seed)
    interacting = [scene for scene in free_scenes(model) if scene.prior.interaction]
    parts = [model, *map(_alone, interacting)]
    whole, *normalisers = (_log_integral(part, mcse / len(parts) ** 0.5, max_scans, rng, options) for part in parts)
    error = float(np.linalg.norm([part.mcse for part in (whole, *normalisers)]))
    if error > _ACCEPTED_SHORTFALL * mcse:
        warnings.warn(f"The log evidence has an error of {error:.2g}. Raise max_scans for less.", stacklevel=2)
    return Evidence(whole.log_evidence - sum(part.log_evidence for part in normalisers), error)


def _with_prior(scene: SceneVariable, prior: ScenePrior) -> SceneVariable:
    """Another variable with the same parameters."""
    other = as_scene(SceneRV.create(prior, scene.parameters))
    assert other is not None
    return other


def _alone(scene: SceneVariable) -> pm.Model:
    """Its integral is the normaliser of the scene's prior, whose parameters cannot be free."""
    with pm.Model(model=None) as model:
        model.register_rv(_with_prior(scene, scene.prior), scene.name)
    return model


def _prior_log_likelihoods(model: pm.Model, rng: np.random.Generator) -> NDArray:
    """Of independent draws. As in the loop, a prior's joint terms are heated with the likelihood."""
    total = model.datalogp
    draws = {}
    for rv in model.free_RVs:
        value = model.rvs_to_values[rv]
        transform = model.rvs_to_transforms[rv]
        draws[value] = transform.forward(rv, *rv.owner.inputs) if transform else rv
        if as_scene(rv) is not None and (rv.prior.interaction or rv.prior.count_position is not None):
            total += rv.prior.log_joint_terms(rv.layout.objects(value), model.replace_rvs_by_values(rv.parameters))
            draws[value] = _with_prior(rv, replace(rv.prior, interaction=None, count_position=None))
    draw = InterpretedFunction([], list(draws.values()))
    evaluate = InterpretedFunction(list(draws), [total])
    with np.errstate(all="ignore"):
        found = np.array([evaluate(None, *draw(rng))[0] for _ in range(_PRIOR_DRAWS)])
    if not np.isfinite(found).any():
        raise ValueError(f"None of {_PRIOR_DRAWS} draws of the prior has any likelihood, so the evidence has no base.")
    return np.where(np.isfinite(found), found, -np.inf)


def _log_integral(
    model: pm.Model, mcse: float, max_scans: int, rng: np.random.Generator, options: dict[str, Any]
) -> Evidence:
    step = JumpDiffusion(model=model, **options)
    if step.tempering_obstacle:
        raise ValueError(f"The evidence needs parallel tempering, which is not possible: {step.tempering_obstacle}")
    of_prior = _prior_log_likelihoods(model, rng)
    typical = float(np.median(of_prior[np.isfinite(of_prior)]))
    ladders = [_Ladder(step, model, typical, generator) for generator in rng.spawn(_LADDERS)]
    scans = _FIRST_SCANS
    while True:
        found = _combined([ladder.estimate(scans) for ladder in ladders], ladders, of_prior)
        if found.mcse <= mcse or scans == max_scans:
            return found
        scans = min(max_scans, round(scans * np.clip(1.2 * (found.mcse / mcse) ** 2, 1.3, 4)))


def _combined(climbs: list[Evidence], ladders: list["_Ladder"], of_prior: NDArray) -> Evidence:
    """The ladders' mean. Where they differ by more than their own errors allow, their difference sets the error."""
    heated = np.outer([ladder.replicas.powers[-1] for ladder in ladders], of_prior)
    estimates = logsumexp(heated, axis=1) - np.log(len(of_prior)) + [climb.log_evidence for climb in climbs]
    base_error = softmax(heated, axis=1).mean(axis=0).std() * np.sqrt(len(of_prior))
    within = np.linalg.norm([climb.mcse for climb in climbs]) / len(climbs)
    between = estimates.std(ddof=1) / np.sqrt(len(climbs))
    return Evidence(float(estimates.mean()), float(np.hypot(max(within, between), base_error)))


class _Ladder:
    """A tuned chain, with rungs down to a power at which the posterior's likelihood is `e` times the `typical` one."""

    def __init__(self, step: JumpDiffusion, model: pm.Model, typical: float, rng: np.random.Generator) -> None:
        sampler = ChainSampler(step.programs, step.settings, model.initial_point(), rng, _TUNING_DRAWS)
        self.replicas = sampler.replicas
        fits = []
        for index in range(_TUNING_DRAWS + _POSTERIOR_DRAWS):
            sampler.draw(sampler.views, tune=index < _TUNING_DRAWS)
            fits.append(sampler.blocks[-1].chain.scene.log_likelihood)
        posterior = np.array(fits[_TUNING_DRAWS:])
        least_power = 1 / max(1.0, posterior.max() - typical)
        pace = sampler.warm_up.pace
        pace.plan(pace.work_of_a_draw, copies=1)
        of_scenes = np.maximum(
            _SHARE_OF_MOVES * pace.turns * np.array(pace.moves), _LEAST_SWEEPS * (pace.typical_counts + 3)
        )
        self.moves = np.where(pace.is_scene, of_scenes, pace.moves).astype(int).tolist()
        self.replicas.points[0] = sampler.vector
        least_power = start_ladder(self.replicas, float(posterior.std()), least_power, None, _MOST_RUNGS)
        for scans in _SPACING_SCANS:
            self.replicas.advance(scans, self.moves)
            respace_ladder(self.replicas, least_power, None, _MOST_RUNGS)
        self.replicas.advance(_SPACING_SCANS[-1], self.moves)
        self.log_likelihoods = list[NDArray]()

    def estimate(self, scans: int) -> Evidence:
        """From the hottest rung to the posterior, after so many scans in all."""
        while len(self.log_likelihoods) < scans:
            self.replicas.advance(1, self.moves)
            self.log_likelihoods.append(self.replicas.log_likelihoods.copy())
        by_rung = np.array(self.log_likelihoods).T
        gaps = -np.diff(self.replicas.powers)
        steps = [
            _bennett(gap * colder, gap * hotter)
            for gap, colder, hotter in zip(gaps, by_rung, by_rung[1:], strict=False)
        ]
        log_ratios, influences = zip(*steps, strict=True)
        return Evidence(sum(log_ratios), standard_error(np.sum(influences, axis=0)[None]))


def _bennett(at_colder: NDArray, at_hotter: NDArray) -> tuple[float, NDArray]:
    """From two densities' log ratio at draws of each: that of their integrals, and each scan's influence on it."""

    def chances(log_ratio: float) -> tuple[NDArray, NDArray]:
        return expit(at_hotter - log_ratio), expit(log_ratio - at_colder)

    def imbalance(log_ratio: float) -> float:
        up, down = chances(log_ratio)
        return float(up.mean() - down.mean())

    log_ratio = brentq(
        imbalance, min(np.median(at_hotter), at_colder.min()) - 50, max(at_hotter.max(), at_colder.max()) + 50
    )
    up, down = chances(log_ratio)
    return log_ratio, (up - down) / (np.mean(up * (1 - up)) + np.mean(down * (1 - down)))
