"""Whole-numbered marks that say which object is which, such as a predictor's index in variable selection.

The draws must tell them from types, which several objects share, and from places such as years, whose neighbouring
values are one vague object. The constants were chosen by hand, on simulated draws of each sort.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

# Whole numbers that span no more than this are never places.
MOST_TYPES = 10
_RARE_REPEATS = 0.01
# Where a model lets an index repeat, it still has many values, and most objects have theirs to themselves.
_COMMON_REPEATS = 0.5
_LEAST_VALUES = 5
# Objects' worth of probability that must be spread over runs of neighbours for a mark to be a place.
_LEAST_SPREAD = 0.25


def identifying(whole: pd.DataFrame, draw: NDArray, draws: int, is_located: bool) -> list[str]:
    """Those of the whole-numbered marks that identify objects: one, or else all together, or none.

    `whole` has a row for each object, and `draw` says whose it is. `is_located` says that other marks resolve the
    objects sharply.
    """
    varying = [name for name in whole if whole[name].nunique() > 1]
    candidates = [name for name in varying if not _is_place(whole[name].to_numpy(int), draw, draws)]
    has_company = np.bincount(draw)[draw] > 1
    choices = [[name] for name in candidates] + ([candidates] if len(candidates) > 1 else [])
    repeats = [
        whole[names].assign(_draw=draw).duplicated(keep=False)[has_company].mean() if has_company.any() else 0.0
        for names in choices
    ]
    values = [len(whole[names].drop_duplicates()) for names in choices]
    unique = [index for index, share in enumerate(repeats) if share < _RARE_REPEATS]
    if not unique and not is_located:
        unique = [
            index for index, share in enumerate(repeats) if share < _COMMON_REPEATS and values[index] >= _LEAST_VALUES
        ]
    return choices[unique[0]] if unique else []


def _is_place(values: NDArray, draw: NDArray, draws: int) -> bool:
    """Whether runs of three neighbouring values are all likely, yet are seldom in a draw together."""
    span = np.ptp(values) + 1
    if span <= MOST_TYPES + 1:
        return False
    held = pd.DataFrame({"draw": draw, "value": values}).drop_duplicates()
    probability = held["value"].value_counts() / draws
    with_next = held.merge(held.assign(value=held["value"] - 1))["value"].value_counts() / draws
    seen = probability.index.to_numpy()
    below, own, above = (probability.reindex(seen + step, fill_value=0).to_numpy() for step in (-1, 0, 1))
    # Passing objects lie everywhere, and say nothing.
    haze = np.median(own) if len(seen) > span / 2 else 0.0
    excludes_next = with_next.reindex(seen, fill_value=0).to_numpy() < own * above / 2
    excludes_previous = with_next.reindex(seen - 1, fill_value=0).to_numpy() < below * own / 2
    spread = np.maximum(np.minimum.reduce([below, own, above]) - haze, 0)
    return bool(spread[excludes_previous & excludes_next].sum() > _LEAST_SPREAD)
