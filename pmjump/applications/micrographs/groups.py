"""Carrying the draws of measured objects into a PyMC model, such as one that compares groups of images."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import NDArray
from pytensor.tensor import TensorVariable

from pmjump.applications.micrographs.segment import Segmentation

_DRAWS = 25


@dataclass(frozen=True)
class Measurements:
    """One measurement of the listed objects of several images.

    Attributes
    ----------
    values
        (draws, objects): evenly spaced quantiles of each object's draws, with the calibrated error of its boundary.
    image, label, probability
        For each object, its image's place in the list, its label there, and its probability of being real.

    Examples
    --------
    >>> areas = pj.Measurements.read([*control, *treated], "area")
    >>> group = (areas.image >= len(control)).astype(int)
    >>> with pm.Model():
    ...     level = pm.Normal("level", 5, 2, shape=2)
    ...     areas.observe("area", pm.LogNormal.dist(level[group], pm.HalfNormal("spread")))
    """

    values: NDArray
    image: NDArray
    label: NDArray
    probability: NDArray

    @classmethod
    def read(
        cls, results: Iterable[Segmentation | str | Path], measurement: str = "area", *, on_frame: bool = False
    ) -> "Measurements":
        """From segmentations or their NAME.nc files. Objects that the frame cuts are left out unless `on_frame`."""
        rows = []
        units = set()
        levels = (np.arange(_DRAWS) + 0.5) / _DRAWS
        for image, result in enumerate(results):
            tree = result.posterior if isinstance(result, Segmentation) else xr.load_datatree(result, engine="h5netcdf")
            draws = tree["posterior"]
            if f"objects_{measurement}" not in draws:
                raise ValueError(f"Result {image} holds no {measurement!r}. Name one such as 'area' or 'perimeter'.")
            units.add(tree.attrs["unit"])
            labels, values, chances, outlines = (
                draws[f"objects_{name}"].to_numpy() for name in ("label", measurement, "probability", "outline")
            )
            outside = ((outlines < 0.5) | (outlines > np.subtract(tree.attrs["shape"], 1.5))).any(axis=(-2, -1))
            for label in np.unique(labels[labels > 0]):
                own = labels == label
                is_cut = outside[own].mean() >= 0.5 or label in np.atleast_1d(tree.attrs.get("labels_on_frame", []))
                if on_frame or not is_cut:
                    rows.append((np.nanquantile(values[own], levels), image, int(label), chances[own][0]))
        if len(units) > 1:
            raise ValueError("Some results are in pixels and some in micrometres. Segment them all with a pixel size.")
        if not rows:
            raise ValueError("The results hold no objects to measure.")
        values, *others = map(np.array, zip(*rows, strict=True))
        return cls(values.T.astype(float), *others)

    def observe(self, name: str, distribution: TensorVariable) -> TensorVariable:
        """Add the likelihood that `distribution`, made with ``.dist()``, describes each object's true value.

        An object's density is averaged over its draws, and its log counts in proportion to its probability.
        """
        densities = pt.logsumexp(pm.logp(distribution, self.values), axis=0) - np.log(len(self.values))
        return pm.Potential(name, (self.probability * densities).sum())
