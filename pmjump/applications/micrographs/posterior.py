"""The draws of one image as a DataTree that ArviZ reads."""

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from pmjump.analysis.consensus import Consensus
from pmjump.applications.micrographs.calibration import Verdict
from pmjump.applications.micrographs.sampling import Draws
from pmjump.io.archive import FORMAT_VERSION


def posterior_tree(draws: Draws, found: Consensus, verdict: Verdict, measured: pd.DataFrame, unit: str) -> xr.DataTree:
    """Visible objects only. `objects_label` is an outline's number in the labelling, or 0 if it is not listed."""
    length, slots = found.draws // draws.chains, max(1, int(found.counts.max()))
    slot = np.arange(len(found.draw)) - np.searchsorted(found.draw, found.draw)

    def padded(values: NDArray, *axes: str) -> tuple[tuple[str, ...], NDArray]:
        result = np.full((draws.chains, length, slots, *values.shape[1:]), np.nan, np.float32)
        result[found.draw // length, found.draw % length, slot] = values
        return ("chain", "draw", "slot", *axes), result

    def by_chain(values: object) -> tuple[tuple[str, ...], NDArray]:
        return ("chain", "draw"), np.reshape(np.asarray(values), (draws.chains, length))

    label_of = np.zeros(len(found.probability) + 1)
    label_of[verdict.listed] = 1 + np.arange(len(verdict.listed))
    variables = {
        "objects_count": by_chain(found.counts),
        "objects_outline": padded(found.outlines, "vertex", "axis"),
        "objects_label": padded(label_of[found.candidate]),
        "objects_probability": padded(np.append(verdict.probability, 0.0)[found.candidate]),
        **{f"objects_{name}": padded(column.to_numpy()) for name, column in measured.items()},
    }
    coords = {"chain": np.arange(draws.chains), "draw": np.arange(length)}
    statistics = {name: by_chain(column) for name, column in pd.DataFrame(draws.statistics).items()}
    return xr.DataTree.from_dict(
        {
            "/": xr.Dataset(attrs={"pmjump_format": FORMAT_VERSION, "shape": list(found.shape), "unit": unit}),
            "posterior": xr.Dataset(variables, coords | {"axis": ["row", "column"]}),
            "sample_stats": xr.Dataset(statistics, coords),
        }
    )
