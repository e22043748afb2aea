"""`MicrographModel`: all that training learns, and its file."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from skimage.transform import resize

import pmjump as pj
from pmjump.applications.micrographs import intensity
from pmjump.applications.micrographs.calibration import Coefficients, DetectionCalibration
from pmjump.applications.micrographs.field_of_view import FieldOfView, ImagePart, filled
from pmjump.applications.micrographs.observation import LikelihoodWeights, Observation, observation_of
from pmjump.applications.micrographs.sampling import SceneSampler
from pmjump.io.archive import read_archive, write_archive
from pmjump.io.digests import digest_of_arrays
from pmjump.steppers import Backend

type TextureKind = Literal["network", "independent", "pseudolikelihood", "gaussian", "given"]
type TrainingSettings = Mapping[str, str | int | None]

TEXTURES: dict[TextureKind, type[pj.Texture]] = {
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


def training_settings(images: int, seed: int, steps: int | None) -> TrainingSettings:
    return {"pmjump": pj.__version__, "images": images, "seed": str(seed), "steps": steps and int(steps)}


@dataclass(frozen=True)
class Rescaling:
    """A texture sees (values - `low`) / `span`, enlarged `zoom` times."""

    zoom: float = 1.0
    low: NDArray | float = 0.0
    span: NDArray | float = 1.0

    def applied(self, part: ImagePart) -> NDArray:
        if part.probability is None:
            values = intensity.without_hot_pixels(filled(part.pixels, part.outside))
        else:
            values = filled(part.probability, part.outside)
        return intensity.zoomed((values - self.low) / self.span, self.zoom)


def require_map(model: "MicrographModel | None", probability: ArrayLike | None) -> None:
    if (probability is not None) != (model is not None and model.kind == "given"):
        raise ValueError("A probability map is needed with a model whose texture is 'given', and with no other.")


@dataclass(frozen=True, eq=False)
class MicrographModel:
    """What `train` returns and `segment` takes.

    Attributes
    ----------
    texture, template, weighting
        The pixels' likelihood, the shape prior, and how far that likelihood is trusted.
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
    settings: TrainingSettings = field(default_factory=dict)

    @property
    def kind(self) -> TextureKind:
        """The name of its texture, as `train` takes it."""
        return next(kind for kind, texture in TEXTURES.items() if isinstance(self.texture, texture))

    def observe(
        self,
        image: ArrayLike,
        *,
        probability: ArrayLike | None = None,
        diameter: float | None = None,
        pixel_size: float | None = None,
    ) -> Observation:
        """An image at this model's brightness and scale, for `micrograph_model`. Arguments are as in `segment`."""
        require_map(self, probability)
        channels = self.texture.channels if probability is None else intensity.channels_of(image)
        pixels = intensity.checked(image, channels, "The image")
        given = None if probability is None else intensity.checked_map(probability, pixels.shape, "The probability map")
        view = FieldOfView.of(pixels, given)
        whole = ImagePart(pixels, given, view.put_back(view.outside, elsewhere=True))
        return self.observation(self.rescaling(whole, diameter, pixel_size).applied(whole), whole.outside)

    def rescaling(self, sample: ImagePart, diameter: float | None, pixel_size: float | None) -> Rescaling:
        """For the image of which `sample` is typical."""
        zoom = self.zoom
        if diameter:
            zoom = 2 * self.template.radius / diameter
        elif pixel_size and self.pixel_size:
            zoom *= pixel_size / self.pixel_size
        intensity.require_zoom(zoom)
        if sample.probability is None:
            return Rescaling(
                zoom, *intensity.brightness_scale(filled(sample.pixels, sample.outside), self.least_contrast)
            )
        return Rescaling(
            zoom, span=1 / intensity.tempering(filled(sample.probability, sample.outside), self.most_confidence)
        )

    def observation(self, rescaled: NDArray, outside: NDArray, backend: Backend = "numba") -> Observation:
        """`outside` marks the padding, at the image's own scale."""
        sampler = self.sampler(backend)
        return observation_of(
            rescaled,
            sampler.texture,
            sampler.template,
            self.weighting,
            self.density,
            radius=self.template.radius,
            outside=resize(outside, rescaled.shape[:2], order=0),
        )

    @cached_property
    def _samplers(self) -> Callable[[Backend], SceneSampler]:
        return cache(partial(SceneSampler, self.texture, self.template))

    def sampler(self, backend: Backend) -> SceneSampler:
        return self._samplers(backend)

    @cached_property
    def digest(self) -> str:
        header, arrays = self._stored()
        return digest_of_arrays([repr(sorted(header.items())), *(arrays[name] for name in sorted(arrays))])

    def __reduce__(self) -> tuple[Callable[..., "MicrographModel"], tuple[object, ...]]:
        """A worker that is sent the same model again keeps the one that it has compiled."""
        return _remembered, (self.digest, _fields(self))

    def save(self, path: str | Path) -> None:
        """Write one file, whole or not at all. It holds no pickle."""
        header, arrays = self._stored()
        write_archive(Path(path), header | {"settings": self.settings}, arrays)

    def _stored(self) -> tuple[dict[str, object], dict[str, ArrayLike]]:
        calibration = asdict(self.calibration)
        calibration = {"weights": list(calibration.pop("coefficients")), **calibration}
        header = {
            "kind": self.kind,
            **{name: getattr(self, name) for name in _NUMBERS},
            "weighting": _renamed(asdict(self.weighting), _STORED_NAMES),
            "calibration": calibration,
        }
        parts = {"texture": _renamed(_fields(self.texture), _STORED_NAMES), "template": _fields(self.template)}
        return header, _flat(parts | {"least_contrast": self.least_contrast})

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read what `save` or `pmjump train` wrote."""
        header, arrays = read_archive(Path(path))
        if header["kind"] not in TEXTURES:
            raise ValueError(f"{path} is a model of {header['kind']}, for pmjump trace.")
        parts = _nested(arrays)
        calibration = header["calibration"]
        return cls(
            TEXTURES[header["kind"]](**_renamed(parts["texture"], _FIELD_NAMES)),
            pj.Template(**parts["template"]),
            LikelihoodWeights(**_renamed(header["weighting"], _FIELD_NAMES)),
            calibration=DetectionCalibration(Coefficients(*calibration.pop("weights")), **calibration),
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


def _fields(part: object) -> dict[str, Any]:
    if not is_dataclass(part):
        raise TypeError(f"A model with a {type(part).__name__} cannot be stored. Use one of pmjump's textures.")
    return {entry.name: getattr(part, entry.name) for entry in fields(part)}


def _renamed[T](values: Mapping[str, T], names: Mapping[str, str]) -> dict[str, T]:
    return {names.get(name, name): value for name, value in values.items()}


def _flat(tree: Mapping[str, Any], prefix: str = "") -> dict[str, ArrayLike]:
    leaves: dict[str, ArrayLike] = {}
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
