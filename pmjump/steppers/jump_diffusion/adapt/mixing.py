"""What short series of summaries say about a chain: how fast it forgets, and whether its copies agree."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from scipy.stats import rankdata

# Copies are apart if their means vary by more than this times their own variance. Two separate modes give over 1.5, and
# one slow mode seldom gives 0.5.
_APART = 1.0
# Less than this is the dither in a header.
_LEAST_CHANGE = 1e-6


def _normal_scores(summaries: NDArray) -> NDArray:
    """Of (steps, copies, summaries), for those that change. An empty scene's take the median of the others."""
    columns = summaries.reshape(-1, summaries.shape[-1])
    columns = columns[:, np.isfinite(columns).any(axis=0)]
    columns = np.where(np.isfinite(columns), columns, np.nanmedian(columns, axis=0))
    columns = np.round(columns[:, np.ptp(columns, axis=0) > _LEAST_CHANGE] / _LEAST_CHANGE)
    return ndtri(rankdata(columns, axis=0) / (len(columns) + 1)).reshape(*summaries.shape[:2], columns.shape[1])


def slowest_correlation(summaries: NDArray) -> float:
    """Between successive steps of an autoregression that has the slowest summary's autocorrelation time."""
    scores = _normal_scores(summaries)
    if scores.size == 0:
        return 0.0
    steps = len(scores)
    spectrum = abs(np.fft.rfft(scores - scores.mean(axis=(0, 1)), 2 * steps, axis=0)) ** 2
    covariances = np.fft.irfft(spectrum.mean(axis=1), axis=0)[: steps // 4 * 2]
    # Geyer's sum of pairs of lags, for as long as they are positive and fall.
    pairs = np.minimum.accumulate(np.maximum(covariances[::2] + covariances[1::2], 0), axis=0)
    time = np.max(2 * pairs.sum(axis=0) / covariances[0] - 1, initial=1.0)
    return float((time - 1) / (time + 1))


def are_apart(summaries: NDArray) -> bool:
    scores = _normal_scores(summaries)
    return bool(np.any(scores.mean(axis=0).var(axis=0, ddof=1) > _APART * scores.var(axis=0).mean(axis=0)))
