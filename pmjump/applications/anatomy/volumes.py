"""The volume of each structure, with an interval."""

import arviz_stats
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

# In voxels. Two people's labels put the same boundary in slightly different places, which no image shows.
_BOUNDARY_ERROR = {2: 0.22, 3: 0.12}
_LEVEL = 0.9


def _faces(codes: NDArray, count: int) -> NDArray:
    """How many voxel faces each code shares with another."""
    total = np.zeros(count)
    for axis in range(codes.ndim):
        before = np.moveaxis(codes, axis, 0)[:-1]
        after = np.moveaxis(codes, axis, 0)[1:]
        differs = before != after
        total += np.bincount(before[differs], minlength=count) + np.bincount(after[differs], minlength=count)
    return total


def volume_table(labels: NDArray, structures: NDArray, voxel_volume: float, draws: NDArray | None) -> pd.DataFrame:
    """`draws` is each structure's voxels, as (chain, draw, structure)."""
    codes = np.searchsorted(structures, labels)
    voxels = np.bincount(codes.ravel(), minlength=len(structures))
    table = pd.DataFrame({"label": structures.astype(np.int64), "volume": voxels * voxel_volume})
    if draws is not None:
        boundary = _BOUNDARY_ERROR[labels.ndim] * _faces(codes, len(structures))
        reach = stats.norm.ppf((1 + _LEVEL) / 2) * np.sqrt(np.square(draws - voxels).mean(axis=(0, 1)) + boundary**2)
        table["low"] = np.maximum(voxels - reach, 0) * voxel_volume
        table["high"] = (voxels + reach) * voxel_volume
        with np.errstate(all="ignore"):
            for name, measure in (("ess", arviz_stats.ess), ("r_hat", arviz_stats.rhat)):
                table[name] = measure(draws.astype(float), chain_axis=0, draw_axis=1) if draws.shape[1] >= 4 else np.nan
    return table[table["label"] != 0].reset_index(drop=True)
