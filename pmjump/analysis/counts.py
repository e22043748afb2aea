"""What the draws say about the number of objects, and whether to believe them."""

import warnings
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph.basic import Variable

from pmjump.analysis.draws import SceneDraws, SceneName
from pmjump.distributions.scene.marks import require_distribution

_LARGEST_RHAT = 1.05
# A chain is stuck if it never leaves a count that the others leave this often, on average.
_MANY_CHANGES = 10
_FEW_ROUND_TRIPS = 10


class BayesFactor(NamedTuple):
    value: float
    mcse: float


def standard_error(series: NDArray) -> float:
    """Of the mean of a (chain, draw) array."""
    return float(az.mcse(series.astype(float))) if np.ptp(series.astype(float)) else 0.0


def count_probabilities(idata: xr.DataTree, scene: SceneName = None, *, group: str = "posterior") -> pd.DataFrame:
    """p(k) and its Monte Carlo standard error, for each count from the least drawn to the greatest.

    `scene` is the scene or its name, and may be left out if there is only one. A batch has rows for each scene.
    """
    return SceneDraws.read(idata, scene, group).tabulate(_count_probabilities)


def _count_probabilities(draws: SceneDraws) -> pd.DataFrame:
    counts = draws.count.to_numpy()
    index = pd.RangeIndex(counts.min(), counts.max() + 1, name="count")
    rows = [(np.mean(counts == k), standard_error(counts == k)) for k in index]
    return pd.DataFrame(rows, index=index, columns=["probability", "mcse"])


def _odds(draws: SceneDraws, count: int, against: int, group: str) -> tuple[float, float]:
    """The odds, and the standard error of their logarithm."""
    if draws.batch_axis:
        raise ValueError(f"Choose one scene of the batch first, with idata.sel({draws.batch_axis}=...).")
    one, other = (draws.count.to_numpy() == k for k in (count, against))
    if missing := [k for k, hits in ((count, one), (against, other)) if not hits.any()]:
        raise ValueError(
            f"No draw of the {group} has {missing[0]} objects, so the odds cannot be estimated. Draw more, or use "
            "a count prior that favours it: the Bayes factor does not depend on that prior."
        )
    return one.mean() / other.mean(), standard_error(one / one.mean() - other / other.mean())


def _stated_odds(prior: Variable, count: int, against: int) -> float:
    require_distribution(prior, "prior")
    density = pm.logp(prior, np.array([count, against]))
    if pm.pytensorf.rvs_in_graph([density]):
        raise ValueError(
            "prior depends on other random variables, so it does not state the prior odds. Leave it out, and call "
            "idata.update(pm.sample_prior_predictive()) first."
        )
    if not np.isfinite(log_priors := density.eval(mode="FAST_COMPILE")).all():
        raise ValueError(f"prior rules out {count} or {against} objects, so it is not the one that was sampled.")
    return float(np.exp(log_priors[0] - log_priors[1]))


def bayes_factor(
    idata: xr.DataTree, count: int, against: int, *, scene: SceneName = None, prior: Variable | None = None
) -> BayesFactor:
    """The posterior odds of `count` objects to `against`, over their prior odds, with its Monte Carlo error.

    Parameters
    ----------
    prior
        The count's distribution, such as ``pm.Poisson.dist(3)``. By default the prior odds come from the draws
        of `pm.sample_prior_predictive` in `idata`, which is the way for hierarchical or interacting priors.
    """
    odds, error = _odds(SceneDraws.read(idata, scene), count, against, "posterior")
    if prior is not None:
        prior_odds = _stated_odds(prior, count, against)
        prior_error = 0.0
    elif "prior" in idata.children:
        prior_odds, prior_error = _odds(SceneDraws.read(idata, scene, "prior"), count, against, "prior")
    else:
        raise ValueError("The prior odds are needed. Pass prior=, or call idata.update(pm.sample_prior_predictive()).")
    return BayesFactor(float(odds / prior_odds), float(odds / prior_odds * np.hypot(error, prior_error)))


def convergence(summaries: Mapping[Hashable, xr.DataArray]) -> pd.DataFrame:
    rows = {}
    for name, series in summaries.items():
        values = series.to_numpy().astype(float)
        # Chains that are each constant divide by zero, and rightly get an infinite R-hat.
        with np.errstate(all="ignore"):
            r_hat = az.rhat(values) if np.ptp(values) and len(values) > 1 else np.nan
            ess = az.ess(values) if np.ptp(values) else np.nan
        rows[name] = values.mean(), values.std(), standard_error(values), float(ess), float(r_hat)
    return pd.DataFrame.from_dict(rows, orient="index", columns=["mean", "sd", "mcse", "ess", "r_hat"])


def diagnose(idata: xr.DataTree, scene: SceneName = None) -> pd.DataFrame:
    """ESS and R-hat of the count and of summaries that ignore slot order; for a batch, pooled, and of each count.

    Warns of each chain whose count is stuck, and of chains that disagree. ``attrs["stuck_chains"]`` lists the
    former. A count that never changes is taken as certain, not stuck, only if several chains agree on it.

    ``attrs["round_trips"]`` counts, for each chain that tempers, the states that came back from its hottest rung. Too
    few are warned of.
    """
    whole = SceneDraws.read(idata, scene)
    draws = whole.pooled()
    series = dict(draws.summaries().items())
    if whole.batch_axis:
        series |= {f"count[{label}]": one.count for label, one in whole.each().items()}
    table = convergence(series)
    counts = draws.count.to_numpy()
    changes = np.count_nonzero(np.diff(counts), axis=1)
    disagree = np.ptp(np.median(counts, axis=1)) > 0 or changes.mean() >= _MANY_CHANGES or len(counts) == 1
    stuck = np.flatnonzero((changes == 0) & disagree)
    table.attrs["stuck_chains"] = draws.count["chain"].to_numpy()[stuck].tolist()
    if len(stuck):
        places = ", ".join(
            f"chain {n} at {k}" for n, k in zip(table.attrs["stuck_chains"], counts[stuck, 0], strict=True)
        )
        warnings.warn(
            f"The count of {draws.name!r} is stuck: it never changed in {places}. Run several chains for longer, "
            "or pass jump={'rungs': 8} to pm.sample.",
            stacklevel=2,
        )
    elif apart := table.index[table["r_hat"] > _LARGEST_RHAT].tolist():
        warnings.warn(f"The chains of {draws.name!r} disagree on {apart}. Tune and draw for longer.", stacklevel=2)
    table.attrs["round_trips"] = trips = _round_trips(idata)
    if few := [chain for chain, made in trips.items() if made < _FEW_ROUND_TRIPS]:
        warnings.warn(
            f"Chains {few} found separate modes, and made under {_FEW_ROUND_TRIPS} round trips of their temperatures, "
            "so the modes' shares are uncertain. Draw for longer.",
            stacklevel=2,
        )
    return table


def _round_trips(idata: xr.DataTree) -> dict[int, int]:
    """By chain, for those that temper."""
    if "sample_stats" not in idata.children or "jump_round_trips" not in (statistics := idata["sample_stats"]):
        return {}
    chains = (statistics.to_dataset().sel(chain=chain) for chain in statistics["chain"])
    return {int(one["chain"]): int(one["jump_round_trips"].sum()) for one in chains if one["jump_rungs"].max() > 1}
