"""`GibbsTexture`: the likelihood of an image, given a scene of outlines."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.distribution import Distribution
from pymc.logprob.abstract import _logprob
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from scipy import ndimage

from pmjump.distributions.births import Births
from pmjump.distributions.closed_curve import ClosedCurveRV
from pmjump.distributions.layout import Layout
from pmjump.distributions.led_curve import led_by
from pmjump.distributions.marks import model_variables
from pmjump.distributions.python_rv import PythonRV
from pmjump.distributions.scene import SceneVariable
from pmjump.distributions.sums import sum_objects, sum_pairs
from pmjump.distributions.textures import Texture
from pmjump.ops.graphs import as_data, evaluate, substitute
from pmjump.ops.polygons import inset, outline_window, overlap_area
from pmjump.ops.python import PythonOp
from pmjump.ops.regions import coverage, region_integral

# Outlines this many pixels apart, twice over, are neighbours and may merge.
_NEIGHBOUR_MARGIN = 1.0
_REMEMBERED_VALUES = 10_000_000


def require_image(image: NDArray, channels: int, name: str = "The image") -> None:
    if image.ndim < 2 or image.shape[2:] != ((channels,) if channels > 1 else ()) or min(image.shape[:2]) < 4:
        wanted = "(rows, columns)" if channels == 1 else f"(rows, columns, {channels})"
        raise ValueError(
            f"{name} has shape {image.shape}, but the texture needs {wanted}, at least 4 pixels each way. "
            "Choose one plane, and the channels that the texture was fitted to."
        )
    if bad := int((~np.isfinite(image)).sum()):
        raise ValueError(f"{name} has {bad} NaN or infinite pixels. Crop them away, or fill them with the background.")


class Remembered(Texture):
    """A texture that keeps its last results, since every chain asks for them and a network takes a while."""

    def __init__(self, texture: Texture) -> None:
        self.texture, self.rim, self._known = texture, texture.rim, dict[bytes, NDArray]()

    @property
    def channels(self) -> int:
        return self.texture.channels

    def log_densities(self, image: NDArray) -> NDArray:
        require_image(image, self.channels)
        key = sha256(str(image.shape).encode() + image.astype(float).tobytes()).digest()
        if key not in self._known:
            if sum(known.size for known in self._known.values()) > _REMEMBERED_VALUES:
                self._known.clear()
            self._known[key] = self.texture.log_densities(image.astype(float))
        return self._known[key]

    def simulate(self, rng: np.random.Generator, inside: NDArray) -> NDArray:
        return self.texture.simulate(rng, inside)


def log_ratios(log_densities: NDArray, smoothing: float) -> NDArray:
    """Each region's smoothed log ratio to the one around it."""
    return ndimage.gaussian_filter(np.diff(log_densities, axis=0), smoothing, axes=(1, 2))


@dataclass(frozen=True, eq=False)
class TextureLaw:
    """Its parameters are the scene, the frame, the temperature, the offset and the smoothing."""

    texture: Remembered
    layout: Layout
    mark: str
    overlap: float

    @property
    def shape(self) -> tuple[Any, ...]:
        return (None, None) if self.texture.channels == 1 else (None, None, self.texture.channels)

    def maps(self, image: NDArray, smoothing: NDArray) -> NDArray:
        """The background's log density, then the log ratios."""
        densities = self.texture.log_densities(image)
        return np.concatenate([densities[:1], log_ratios(densities, float(smoothing))])

    def evidence(self, image: Variable, parameters: Sequence[Variable]) -> tuple[Variable, Variable, Variable]:
        """The log likelihood of no objects, a pixel's gain from being covered, and its further gain in a core."""
        _, _, temperature, offset, smoothing = parameters
        maps = PythonOp(self.maps, 3)(image, smoothing) / temperature
        covered = maps[1] + offset / temperature
        return maps[0].sum(), covered, maps[2] if self.texture.rim else pt.zeros_like(covered)

    def log_density(self, image: Variable, parameters: Sequence[Variable]) -> Variable:
        background, covered, core = self.evidence(image, parameters)
        objects, mark, rim = self.layout.objects(parameters[0]), self.mark, self.texture.rim

        def gain(**marks: Variable) -> Variable:
            whole = region_integral(marks[mark], covered)
            return whole + region_integral(inset(marks[mark], as_data(rim)), core) if rim else whole

        total = background + sum_objects(self.layout, objects, gain)
        if not self.overlap:
            return total
        shared = sum_pairs(
            self.layout,
            objects,
            lambda one, other: overlap_area(one[mark], other[mark]),
            lambda **marks: outline_window(marks[mark], _NEIGHBOUR_MARGIN),
        )
        return total - self.overlap * pt.maximum((covered + pt.maximum(core, 0)).max(), 0) * shared

    def draw(self, rng: np.random.Generator, size: int, *parameters: NDArray) -> NDArray:
        scene, frame = parameters[:2]
        inside = coverage(self.layout.split(self.layout.unpack(scene))[self.mark], tuple(frame.astype(int))) > 0
        return np.stack([self.texture.simulate(rng, inside) for _ in range(size)])


class GibbsTextureRV(PythonRV):
    name = "gibbs_texture"
    _print_name = ("GibbsTexture", "\\operatorname{GibbsTexture}")
    law: TextureLaw

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> Any:
        frame = dist_params[1].ravel().astype("int64")
        return frame[0], frame[1], *self.law.shape[2:]

    def births(self, rv: Variable, image: Variable, scene: Variable, fixed: Any) -> Births | None:
        """Where to propose the objects of `scene`. `fixed` replaces model variables by typical values."""
        parameters = self.dist_params(rv.owner)
        if parameters[0] is not scene:
            return None
        outline, (_, _, log_radius, spread) = _outline_prior(scene, self.law.mark)
        _, covered, core = self.law.evidence(image, parameters)
        return Births(
            **{self.law.mark: led_by(covered + pt.maximum(core, 0), outline.law, *fixed([log_radius, spread]))}
        )


def _outline_prior(scene: Any, mark: str) -> tuple[ClosedCurveRV, list[Variable]]:
    prior = scene.owner.op.law
    formula, outside = prior.marks.formula, prior.divide(scene.owner.op.dist_params(scene.owner))[1]
    node = formula.outputs[prior.layout.names.index(mark)].owner
    return node.op, substitute(node.op.dist_params(node), dict(zip(formula.captured, outside, strict=True)))


class GibbsTexture(Distribution):
    r"""An image with one texture inside a scene's outlines and another outside (equation 27 and Remark 3).

    With :math:`e` the smoothed log ratio of the two textures' densities plus `offset`, over the temperature,

    .. math:: \log L = \text{background} + \sum_j \int_{Y_j} e - \alpha \sum_{i<j} |Y_i \cap Y_j|,

    where :math:`\alpha` is `overlap` times the greatest :math:`e`, so that stacking objects gains nothing.
    It is normalised only with a true texture likelihood at the defaults, so no argument may be a free
    variable. Its gradient is Theorem 3's boundary integral, and it leads `JumpDiffusion`'s births.

    Parameters
    ----------
    name
        Name of the variable.
    scene
        A `Scene` with one `ClosedCurve` among its marks.
    texture
        An `IndependentTexture`, `PseudolikelihoodTexture`, `GaussianTexture`, `NetworkTexture` or
        `GivenTexture`.
    temperature
        Divides the log likelihood, since real pixels say less than the texture's model takes them to. It may
        be one number, or one for each pixel.
    offset
        Nats added to each pixel's evidence for being inside.
    smoothing
        The standard deviation, in pixels, of a Gaussian blur of the evidence.
    overlap
        The strength of the overlap penalty: at least 1, or 0 for none.
    observed
        The image, or for a `GivenTexture` the probability map. It may be `pm.Data`.
    """

    rv_type = GibbsTextureRV

    def __new__(cls, name: str, scene: Any, texture: Texture, *, observed: Any = None, **kwargs: Any) -> Any:
        dims, image = kwargs.pop("dims", None), cls.dist(scene, texture, **kwargs)
        if observed is not None:
            known = observed.get_value() if isinstance(observed, SharedVariable) else np.ma.filled(observed, np.nan)
            require_image(known, texture.channels, f"The observed {name!r}")
            [frame] = evaluate([image.owner.op.dist_params(image.owner)[1].astype(int)])
            if known.shape[:2] != tuple(frame):
                raise ValueError(
                    f"The observed {name!r} has shape {known.shape}, but the outlines' frame is "
                    f"{tuple(frame.tolist())}. Pass the image's shape to pj.ClosedCurve.dist."
                )
            image.owner.op.law.texture.log_densities(known)
        return pm.modelcontext(None).register_rv(image, name, observed=observed, dims=dims)

    @classmethod
    def dist(
        cls,
        scene: Any,
        texture: Texture,
        *,
        temperature: Any = 1.0,
        offset: Any = 0.0,
        smoothing: Any = 0.0,
        overlap: float = 2.0,
    ) -> Variable:
        if not isinstance(scene, SceneVariable) or not isinstance(texture, Texture):
            raise TypeError("GibbsTexture takes a pj.Scene and then a texture, such as pj.GaussianTexture.fit(...).")
        priors = zip(scene.layout.names, scene.owner.op.law.marks.formula.outputs, strict=True)
        curves = [name for name, prior in priors if isinstance(prior.owner.op, ClosedCurveRV)]
        if len(curves) != 1:
            raise ValueError(f"The scene must have exactly one pj.ClosedCurve mark, but has {len(curves)}.")
        settings = [pt.as_tensor(setting).astype("float64") for setting in (temperature, offset, smoothing)]
        if free := sorted(v.name for v in model_variables().intersection(ancestors(settings))):
            raise ValueError(f"The likelihood's normaliser is unknown, so {free} cannot be inferred. Fix their values.")
        known_temperature, known_offset, known_smoothing = evaluate(settings)
        if not (np.all(known_temperature > 0) and np.isfinite(known_offset) and known_smoothing >= 0):
            raise ValueError("temperature must be positive, offset finite, and smoothing at least 0.")
        if not (overlap == 0 or overlap >= 1):
            raise ValueError(f"With overlap={overlap}, copies would stack on every object. Use 1 or more.")
        low, high, _, _ = _outline_prior(scene, curves[0])[1]
        law = TextureLaw(
            texture if isinstance(texture, Remembered) else Remembered(texture), scene.layout, curves[0], overlap
        )
        return GibbsTextureRV.create(law, [scene, pt.round(low + high + 1), *settings])


@_logprob.register(GibbsTextureRV)
def _log_density(
    op: GibbsTextureRV, values: Sequence[Variable], rng: Any, size: Any, *parameters: Any, **_: Any
) -> Any:
    return op.law.log_density(values[0], parameters)
