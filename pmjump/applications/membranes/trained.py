"""`MembraneModel`: all that training learns of membranes, and its file."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

import pmjump as pj
from pmjump.applications.micrographs import intensity
from pmjump.applications.micrographs.field_of_view import FieldOfView
from pmjump.applications.micrographs.trained import TrainingSettings
from pmjump.io.archive import read_archive, write_archive
from pmjump.io.digests import digest_of_arrays


@dataclass(frozen=True, eq=False)
class MembraneModel:
    """What `train_membranes` returns and `trace` takes.

    It holds a network that finds a band around membranes' centre lines, the scale of brightness that this expects, and
    the `settings` that it was trained with.
    """

    network: pj.NetworkTexture
    least_contrast: NDArray
    settings: TrainingSettings = field(default_factory=dict)

    @cached_property
    def digest(self) -> str:
        return digest_of_arrays([self.least_contrast, *(array for _, array in sorted(self.network.weights.items()))])

    def save(self, path: str | Path) -> None:
        """Write one file, whole or not at all. It holds no pickle."""
        arrays = {"least_contrast": self.least_contrast, **self.network.weights}
        write_archive(Path(path), {"kind": "membranes", "settings": self.settings}, arrays)

    @classmethod
    def load(cls, path: str | Path) -> "MembraneModel":
        """Read what `save` or `pmjump train` wrote."""
        header, arrays = read_archive(Path(path))
        if header["kind"] != "membranes":
            raise ValueError(f"{path} is a model of objects, for pmjump segment. Train with --membranes for this.")
        least_contrast = arrays.pop("least_contrast")
        return cls(pj.NetworkTexture(arrays), least_contrast, header.get("settings", {}))

    def band(self, image: ArrayLike) -> NDArray:
        """Each pixel's probability of lying within half a ribbon's width of a centre line."""
        view, band = self.band_in_view(image)
        return view.put_back(band)

    def band_in_view(self, image: ArrayLike) -> tuple[FieldOfView, NDArray]:
        pixels = intensity.checked(image, self.network.channels, "The image")
        view = FieldOfView.of(pixels)
        background = self.network.probabilities(intensity.normalised(view.cut_out(pixels), self.least_contrast))[..., 0]
        return view, np.where(view.outside, 0, np.clip(1 - background, 0, 1)).astype(float)
