"""The one statistical test that every move must pass: its chain against importance sampling from the prior."""

from functools import cache

import arviz as az
import numpy as np

from tests.models import SOME, built

# With some twenty summaries in each of some forty tests, chance alone passes this about once in 200 runs.
LIMIT = 4.5
_REFERENCE_DRAWS = 12_000


def summaries(rows):
    """Functions of a scene that ignore the order of its objects."""
    first = rows[:, :3]
    spread = np.ptp(first, axis=0) if len(rows) else first.sum(axis=0)
    counts = np.arange(len(SOME)) == len(rows)
    return np.concatenate(
        [counts, [len(rows)], first.sum(axis=0), (first**2).sum(axis=0), spread, [rows.std() if len(rows) else 0]]
    )


@cache
def _weighted_prior_draws(define):
    model, rng = built(define), np.random.default_rng(0)
    prior = model["s"].owner.op.law
    log_likelihood = model.compile_logp(model.observed_RVs + model.potentials)
    values, weights, counts = [], [], []
    for count, probability in enumerate(SOME):
        scenes = prior.marks.draw_rows(rng, _REFERENCE_DRAWS * count, []).reshape(
            _REFERENCE_DRAWS, count, prior.layout.width
        )
        values += [summaries(rows) for rows in scenes]
        weights += [probability * np.exp(log_likelihood({"s": prior.layout.pack(x, prior.capacity)})) for x in scenes]
        counts += [count] * _REFERENCE_DRAWS
    return np.array(values), np.array(weights), np.array(counts)


def reference(define, counts):
    """The posterior mean of each summary, given that the count is among `counts`, and its standard error."""
    values, weights, drawn = _weighted_prior_draws(define)
    weights = weights * np.isin(drawn, counts)
    weights /= weights.sum()
    mean = weights @ values
    return mean, np.sqrt(weights**2 @ (values - mean) ** 2)


def worst_error(draws, mean, error=0.0):
    """The largest difference between the draws' means and `mean`, in Monte Carlo standard errors."""
    own = [az.mcse(column[None]) if np.ptp(column) else 0.0 for column in np.asarray(draws, dtype=float).T]
    return np.max(abs(np.mean(draws, axis=0) - mean) / (np.hypot(own, error) + 1e-9))


def chain_error(define, step, counts, draws=4000, moves=60):
    scene, rng = built(define)["s"], np.random.default_rng(1)
    prior = scene.owner.op.law
    start = {"s": prior.layout.pack(prior.marks.draw_rows(rng, max(counts), []), prior.capacity)}
    points = [point for point, _ in step.iterate(start, tune=300, draws=draws, seed=rng, moves=moves)][300:]
    return worst_error([summaries(prior.layout.unpack(point["s"])) for point in points], *reference(define, counts))
