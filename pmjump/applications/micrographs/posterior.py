"""The draws of one image as a DataTree that ArviZ reads."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from pmjump.applications.running.chains import by_chain, in_slots, stored_tree


def posterior_tree(
    rows: Mapping[str, NDArray],
    draw: NDArray,
    statistics: Mapping[str, NDArray],
    shape: tuple[int, ...],
    pixel_size: float | None,
) -> xr.DataTree:
    """`rows` describe every visible outline, and `draw` says whose each is. `statistics` are (chain, draw).

    `objects_label` is an outline's number in the labelling, or 0 if it is not listed.
    """
    chains, length = next(iter(statistics.values())).shape
    variables = {f"objects_{name}": in_slots(values, draw, chains * length) for name, values in rows.items()}
    axes = {name: ("slot", "vertex", "axis")[: values.ndim - 1] for name, values in variables.items()}
    drawn = by_chain(chains, {"objects_count": np.bincount(draw, minlength=chains * length)} | variables, axes)
    return stored_tree(
        {"shape": list(shape), "unit": "um" if pixel_size else "pixel", "pixel_size": pixel_size or 1.0},
        posterior=drawn.assign_coords(axis=["row", "column"]),
        sample_stats=by_chain(chains, {name: values.ravel() for name, values in statistics.items()}),
    )
