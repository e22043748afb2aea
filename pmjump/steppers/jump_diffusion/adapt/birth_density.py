"""Learning a birth density from the objects that came and went during tuning."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from pmjump.steppers.jump_diffusion.loop.partition import LEAF, base_cdf, base_quantile
from pmjump.steppers.jump_diffusion.loop.state import BirthMixture, Partition

_CUTS = np.arange(1, 8) / 8
_DEEPEST = 30
# A box is cut if that gains this much log likelihood, or if it is so full that later cuts may.
_LEAST_GAIN = 3.0
_FULLEST_BOX = 150


def birth_mixture(has_guide: bool, learns_births: bool) -> BirthMixture:
    if learns_births:
        return BirthMixture(guide=0.5, learned=0.5) if has_guide else BirthMixture(learned=1.0)
    return BirthMixture(guide=0.9, prior=0.1) if has_guide else BirthMixture(prior=1.0)


def _best_cuts(
    places: NDArray, boxes: NDArray, low: NDArray, high: NDArray, centre: NDArray, scale: NDArray, continuous: int
) -> tuple[NDArray, NDArray, NDArray]:
    """For each box, the axis and position of its best cut, and whether to make it."""
    cuts = low[..., None] + (high - low)[..., None] * _CUTS
    # A discrete mark is cut between integers.
    middle = centre[continuous:, None]
    width = scale[continuous:, None]
    cuts[:, continuous:] = base_cdf(
        (np.floor(middle + width * base_quantile(cuts[:, continuous:])) + 0.5 - middle) / width
    )
    passed = np.count_nonzero(places[..., None] > cuts[boxes], axis=-1)
    bins = (boxes[:, None] * len(centre) + np.arange(len(centre))) * (len(_CUTS) + 1) + passed
    counts = np.bincount(bins.ravel(), minlength=low.size * (len(_CUTS) + 1)).reshape(*low.shape, -1).cumsum(axis=-1)
    below = counts[..., :-1]
    total = counts[..., -1:]
    share = (cuts - low[..., None]) / (high - low)[..., None]
    usable = (share > 1e-6) & (share < 1 - 1e-6) & (total > 0) & ((high - low)[..., None] > 1e-9)
    with np.errstate(all="ignore"):
        gain = xlogy(below, below / (total * share)) + xlogy(total - below, (total - below) / (total * (1 - share)))
    gain = np.where(usable, gain, -1.0).reshape(len(low), -1)
    best = gain.argmax(axis=1)
    rows = np.arange(len(low))
    needed = np.where(total[:, 0, 0] > _FULLEST_BOX, 0.0, _LEAST_GAIN)
    return best // len(_CUTS), cuts.reshape(len(low), -1)[rows, best], gain[rows, best] >= needed


def learn_partition(events: NDArray, centre: NDArray, scale: NDArray, continuous: int) -> Partition:
    """A density for `events`, by cutting boxes for as long as that pays."""
    places = base_cdf((events - centre) / scale)
    node = np.zeros(len(places), dtype=int)
    low = np.zeros((1, len(centre)))
    high = np.ones((1, len(centre)))
    axis = np.full(1, LEAF)
    cut = np.full(1, 0.5)
    left = np.zeros(1, dtype=int)
    first = 0
    for _ in range(_DEEPEST):
        active = np.flatnonzero(node >= first)
        axes, cuts, chosen = _best_cuts(
            places[active], node[active] - first, low[first:], high[first:], centre, scale, continuous
        )
        parents = first + np.flatnonzero(chosen)
        first = len(axis)
        if not len(parents):
            break
        children = 2 * np.arange(len(parents))
        axis[parents] = axes[chosen]
        cut[parents] = cuts[chosen]
        left[parents] = first + children
        moving = np.flatnonzero(axis[node] != LEAF)
        is_above = places[moving, axis[node[moving]]] > cut[node[moving]]
        node[moving] = np.where(is_above, left[node[moving]] + 1, left[node[moving]])
        new_low = low[parents].repeat(2, axis=0)
        new_high = high[parents].repeat(2, axis=0)
        new_high[children, axis[parents]] = cut[parents]
        new_low[children + 1, axis[parents]] = cut[parents]
        low = np.vstack([low, new_low])
        high = np.vstack([high, new_high])
        axis = np.pad(axis, (0, len(new_low)), constant_values=LEAF)
        cut = np.pad(cut, (0, len(new_low)), constant_values=0.5)
        left = np.pad(left, (0, len(new_low)))

    mass = np.where(axis == LEAF, np.bincount(node, minlength=len(axis)) + 0.5, 0.0)
    mass /= mass.sum()
    with np.errstate(divide="ignore"):
        log_height = np.log(mass) - np.log(high - low).sum(axis=1)
    cumulative = np.cumsum(mass)
    return Partition(
        centre=centre,
        scale=scale,
        axis=axis,
        threshold=centre[axis] + scale[axis] * base_quantile(cut),
        left=left,
        low=low,
        high=high,
        cumulative=cumulative / cumulative[-1],
        log_height=log_height,
    )
