"""The draws of one image as a DataTree that ArviZ reads."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from pmjump.io.archive import FORMAT_VERSION


def posterior_tree(
    rows: Mapping[str, NDArray], draw: NDArray, statistics: Mapping[str, NDArray], shape: tuple[int, ...], unit: str
) -> xr.DataTree:
    """`rows` describe every visible outline, and `draw` says whose each is. `statistics` are (chain, draw).

    `objects_label` is an outline's number in the labelling, or 0 if it is not listed.
    """
    chains, length = next(iter(statistics.values())).shape
    order, counts = np.argsort(draw, kind="stable"), np.bincount(draw, minlength=chains * length)
    slot = np.empty_like(order)
    slot[order] = np.arange(len(draw)) - np.repeat(counts.cumsum() - counts, counts)

    def padded(values: NDArray) -> tuple[tuple[str, ...], NDArray]:
        result = np.full((chains, length, max(1, int(counts.max())), *values.shape[1:]), np.nan, np.float32)
        result[draw // length, draw % length, slot] = values
        return ("chain", "draw", "slot", "vertex", "axis")[: result.ndim], result

    variables = {"objects_count": (("chain", "draw"), counts.reshape(chains, length))}
    coords = {"chain": np.arange(chains), "draw": np.arange(length)}
    outlines = {f"objects_{name}": padded(values) for name, values in rows.items()}
    return xr.DataTree.from_dict(
        {
            "/": xr.Dataset(attrs={"pmjump_format": FORMAT_VERSION, "shape": list(shape), "unit": unit}),
            "posterior": xr.Dataset({**variables, **outlines}, coords | {"axis": ["row", "column"]}),
            "sample_stats": xr.Dataset({name: (("chain", "draw"), x) for name, x in statistics.items()}, coords),
        }
    )
