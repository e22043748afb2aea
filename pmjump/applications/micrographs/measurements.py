"""The table of objects: measurements of every drawn outline, summarised for each object."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

import pmjump as pj
from pmjump.applications.micrographs.calibration import INTERVAL, Detections, perimeters
from pmjump.applications.micrographs.field_of_view import edge_of, kept_inside
from pmjump.distributions.curves import covered_pixels, shifted_outwards

_FERET_DIRECTIONS = 32
_POWERS_OF_LENGTH = {"area": 2, "perimeter": 1, "feret_diameter": 1}


def measure(outlines: NDArray, image: NDArray, outside: NDArray, pixel_size: float | None) -> pd.DataFrame:
    """A row for each outline, of the part that lies in the image."""
    masks = covered_pixels(outlines, image.shape[:2])
    masks.data[outside.ravel()[masks.indices]] = 0
    masks.eliminate_zeros()
    inside = kept_inside(outlines, outside)
    angles = np.pi * np.arange(_FERET_DIRECTIONS) / _FERET_DIRECTIONS
    area = np.diff(masks.indptr)
    table = {
        "area": area,
        "perimeter": perimeters(inside),
        "feret_diameter": np.max([np.ptp(inside @ [np.sin(a), np.cos(a)], axis=1) for a in angles], axis=0),
    }
    table = {name: values * (pixel_size or 1.0) ** _POWERS_OF_LENGTH[name] for name, values in table.items()}
    means = (masks @ image.reshape(masks.shape[1], -1)) / np.where(area, area, np.nan)[:, None]
    names = (
        [f"mean_intensity_{channel}" for channel in range(means.shape[1])] if image.ndim == 3 else ["mean_intensity"]
    )
    return pd.DataFrame(table | dict(zip(names, means.T, strict=True)))


def measure_draws(
    found: pj.Consensus,
    image: NDArray,
    outside: NDArray,
    boundary_error: float,
    pixel_size: float | None,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """`measure` for every drawn outline, with the calibrated error of its boundary added."""
    # The same evenly spread errors for each object leave no Monte Carlo noise in its median.
    errors = rng.permutation(stats.norm.ppf((np.arange(found.draws) + 0.5) / found.draws))
    positions = (found.draw + rng.integers(found.draws, size=len(found.probability) + 1)[found.candidate]) % found.draws
    return measure(shifted_outwards(found.outlines, boundary_error * errors[positions]), image, outside, pixel_size)


def object_table(
    found: pj.Consensus, detections: Detections, measured: pd.DataFrame, outside: NDArray, pixel_size: float | None
) -> pd.DataFrame:
    labels = detections.labels
    numbers = np.arange(1, len(detections.listed) + 1)
    sizes = np.bincount(labels.ravel(), minlength=len(numbers) + 1)[1:]
    table = {"label": numbers, "probability": detections.probability[detections.listed]}
    for name, positions in zip(("row", "column"), np.indices(labels.shape), strict=True):
        table[name] = np.bincount(labels.ravel(), positions.ravel())[1:] / sizes
    table["touches_frame"] = np.isin(numbers, labels[edge_of(outside)])
    groups = measured.groupby(found.candidate)
    levels = {"": 0.5, "_low": (1 - INTERVAL) / 2, "_high": (1 + INTERVAL) / 2}
    quantiles = {suffix: groups.quantile(level).loc[detections.listed] for suffix, level in levels.items()}
    table |= {f"{name}{suffix}": quantiles[suffix][name].to_numpy() for name in measured for suffix in levels}
    return pd.DataFrame(table).assign(unit="um" if pixel_size else "pixel")


def class_table(found: pj.Consensus, detections: Detections, kinds: NDArray, classes: int) -> pd.DataFrame:
    """Each listed object's likeliest class, from 1, and the share of its draws that are of that class."""
    votes = np.zeros((len(found.probability) + 1, classes))
    np.add.at(votes, (found.candidate, kinds), 1)
    votes = votes[detections.listed]
    return pd.DataFrame({"class": 1 + votes.argmax(axis=1), "class_probability": votes.max(axis=1) / votes.sum(axis=1)})
