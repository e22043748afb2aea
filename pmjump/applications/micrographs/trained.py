"""`MicrographModel`: all that training learns, and its file."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

import pmjump as pj
from pmjump.applications.micrographs.calibration import DetectionCalibration
from pmjump.applications.micrographs.sampling import LikelihoodWeights, SceneSampler
from pmjump.io.archive import read_archive, write_archive
from pmjump.io.digests import digest_of_arrays
from pmjump.steppers.backends import Backend

type TextureKind = Literal["network", "independent", "pseudolikelihood", "gaussian", "given"]

TEXTURES: dict[str, Any] = {
    "network": pj.NetworkTexture,
    "independent": pj.IndependentTexture,
    "pseudolikelihood": pj.PseudolikelihoodTexture,
    "gaussian": pj.GaussianTexture,
    "given": pj.GivenTexture,
}
_NUMBERS = ("density", "most_confidence", "zoom", "pixel_size")
# Fields that a model file holds under another name.
_STORED_NAMES = {"merge_penalty": "gulf", "gap_reach": "gulf_reach"}
_FIELD_NAMES = {stored: name for name, stored in _STORED_NAMES.items()}


def training_settings(images: int, seed: int, steps: int | None) -> dict[str, Any]:
    return {"pmjump": pj.__version__, "images": images, "seed": str(seed), "steps": steps and int(steps)}


@dataclass(frozen=True, eq=False)
class MicrographModel:
    """What `train` returns and `segment` takes.

    Attributes
    ----------
    texture, template, weighting
        The evidence, the shape prior, and how far the evidence is trusted.
    density
        The mean number of objects a pixel.
    calibration
        What brings the error bars into line with the labels.
    least_contrast
        For each channel, the range in units of noise below which an image is not stretched further.
    most_confidence
        The confidence of the training set's probability maps, to which bolder ones are scaled down.
    zoom
        The factor that brings the training images to the scale of the texture and the template.
    pixel_size
        The width of a pixel in micrometres, if it was known.
    settings
        What it was trained with: pmjump's version, the number of images, the seed, and a network's steps.
    """

    texture: pj.Texture
    template: pj.Template
    weighting: LikelihoodWeights
    density: float
    calibration: DetectionCalibration = field(default_factory=DetectionCalibration)
    least_contrast: NDArray | float = 0.0
    most_confidence: float = 1.0
    zoom: float = 1.0
    pixel_size: float | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        """The name of its texture, as `train` takes it."""
        return next(kind for kind, texture in TEXTURES.items() if isinstance(self.texture, texture))

    @cached_property
    def _samplers(self) -> Callable[[Backend], SceneSampler]:
        return cache(partial(SceneSampler, self.texture, self.template))

    def sampler(self, backend: Backend) -> SceneSampler:
        return self._samplers(backend)

    @cached_property
    def digest(self) -> str:
        header, arrays = self._stored()
        return digest_of_arrays([repr(sorted(header.items())), *(arrays[name] for name in sorted(arrays))])

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker that is sent the same model again keeps the one that it has compiled."""
        return _remembered, (self.digest, _fields(self))

    def save(self, path: str | Path) -> None:
        """Write one file, whole or not at all. It holds no pickle."""
        header, arrays = self._stored()
        write_archive(Path(path), header | {"settings": self.settings}, arrays)

    def _stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        header = {"weighting": _renamed(asdict(self.weighting), _STORED_NAMES), "calibration": asdict(self.calibration)}
        parts = {"texture": _renamed(_fields(self.texture), _STORED_NAMES), "template": _fields(self.template)}
        arrays = _flat(parts | {"least_contrast": self.least_contrast})
        numbers = {name: getattr(self, name) for name in _NUMBERS}
        return {"kind": self.kind, **numbers, **header}, arrays

    @classmethod
    def load(cls, path: str | Path) -> "MicrographModel":
        """Read what `save` or `pmjump train` wrote."""
        header, arrays = read_archive(Path(path))
        if header["kind"] not in TEXTURES:
            raise ValueError(f"{path} is a model of {header['kind']}, for pmjump trace.")
        parts = _nested(arrays)
        return cls(
            TEXTURES[header["kind"]](**_renamed(parts["texture"], _FIELD_NAMES)),
            pj.Template(**parts["template"]),
            LikelihoodWeights(**_renamed(header["weighting"], _FIELD_NAMES)),
            calibration=DetectionCalibration(**header["calibration"]),
            least_contrast=parts["least_contrast"],
            settings=header.get("settings", {}),
            **{name: header[name] for name in _NUMBERS},
        )


_latest: dict[str, MicrographModel] = {}


def _remembered(digest: str, values: dict[str, Any]) -> MicrographModel:
    if digest not in _latest:
        _latest.clear()
        _latest[digest] = MicrographModel(**values)
    return _latest[digest]


def _fields(part: Any) -> dict[str, Any]:
    return {entry.name: getattr(part, entry.name) for entry in fields(part)}


def _renamed[T](values: Mapping[str, T], names: Mapping[str, str]) -> dict[str, T]:
    return {names.get(name, name): value for name, value in values.items()}


def _flat(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    leaves: dict[str, Any] = {}
    for name, value in tree.items():
        leaves |= _flat(value, f"{prefix}{name}/") if isinstance(value, dict) else {prefix + name: value}
    return leaves


def _nested(arrays: dict[str, NDArray]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for path, array in arrays.items():
        *folders, name = path.split("/")
        branch = tree
        for folder in folders:
            branch = branch.setdefault(folder, {})
        branch[name] = array if np.ndim(array) else array.item()
    return tree
