"""`GibbsTexture`: the likelihood of an image or a volume, given a scene of objects that cover parts of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.distribution import Distribution
from pymc.logprob.abstract import _logprob
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.raise_op import Assert
from pytensor.tensor import TensorLike
from scipy import ndimage

from pmjump.distributions.scene.births import BirthGuide, Births
from pmjump.distributions.scene.interpreted import InterpretedFunction
from pmjump.distributions.scene.layout import Layout, Marked
from pmjump.distributions.scene.mark_distribution import own_distributions
from pmjump.distributions.scene.mark_prior import MarkPriors
from pmjump.distributions.scene.marks import model_variables
from pmjump.distributions.scene.python_rv import PythonRV
from pmjump.distributions.scene.region import Region
from pmjump.distributions.scene.scene import SceneVariable
from pmjump.distributions.scene.sums import sum_objects, sum_pairs
from pmjump.distributions.textures.classical import Texture
from pmjump.distributions.textures.log_ratios import CachedTexture, ClassTextures, PlaneByPlane, smoothed_log_ratios
from pmjump.ops.graphs import evaluate
from pmjump.ops.python import PythonOp

# The layers of `TextureLikelihood.maps`. Only a texture with a rim has the last.
_BACKGROUND, _INSIDE, _CORE = range(3)


class _Parameters[T](NamedTuple):
    scene: T
    frame: T
    temperature: T
    offset: T
    smoothing: T


class _Gains(NamedTuple):
    """The log likelihood of no objects, a pixel's gain from being covered, and its further gain in a core."""

    background: Variable
    covered: Variable
    core: Variable

    @property
    def best(self) -> Variable:
        return self.covered + pt.maximum(self.core, 0)


@dataclass(frozen=True, eq=False)
class TextureLikelihood(BirthGuide):
    texture: Texture
    layout: Layout
    region: Region
    overlap: float
    # Whether the texture's last class is that of membranes.
    has_membranes: bool

    @property
    def channel_axes(self) -> tuple[int, ...]:
        return (self.texture.channels,) if self.texture.channels > 1 else ()

    @property
    def shape(self) -> tuple[int | None, ...]:
        return (*[None] * self.region.ndim, *self.channel_axes)

    def maps(self, image: NDArray, smoothing: NDArray) -> NDArray:
        """The background's log density, then the log ratios."""
        densities = self.texture.log_densities(image)
        return np.concatenate([densities[[_BACKGROUND]], smoothed_log_ratios(densities, float(smoothing))])

    def class_maps(self, image: NDArray, smoothing: NDArray) -> NDArray:
        maps = self.texture.class_evidence(image)
        return ndimage.gaussian_filter(maps, float(smoothing), axes=range(1, maps.ndim))

    def layer(self, marks: Marked) -> Variable:
        """The class of an object, or -1 if it has no texture."""
        kinds = self.texture.classes - 1 if self.has_membranes else self.texture.classes
        kind = pt.switch(marks.kind < kinds, marks.kind, -1) if kinds > 1 else pt.constant(0)
        return pt.switch(self.region.is_membrane(marks), kinds, kind) if self.has_membranes else kind

    def _gains(self, image: Variable, given: _Parameters[Variable]) -> _Gains:
        maps = PythonOp(self.maps, 1 + self.region.ndim)(image, given.smoothing) / given.temperature
        covered = maps[_INSIDE] + given.offset / given.temperature
        return _Gains(maps[_BACKGROUND].sum(), covered, maps[_CORE] if self.texture.rim else pt.zeros_like(covered))

    def log_density(self, image: Variable, given: _Parameters[Variable]) -> Variable:
        region = self.region
        gains = self._gains(image, given)
        objects = self.layout.objects(given.scene)

        def gain_inside(marks: Marked) -> Variable:
            if self.texture.classes == 1:
                return region.integrate(marks, gains.covered)
            by_class = PythonOp(self.class_maps, 1 + region.ndim)(image, given.smoothing) / given.temperature
            layer = self.layer(marks)
            return pt.switch(
                layer < 0, -np.inf, region.integrate_layer(marks, gains.covered + by_class, pt.maximum(layer, 0))
            )

        def gain(**marks: Variable) -> Variable:
            total = gain_inside(Marked(marks))
            return (
                total + region.integrate_core(Marked(marks), gains.core, self.texture.rim)
                if self.texture.rim
                else total
            )

        total = gains.background + sum_objects(self.layout, objects, gain)
        if not self.overlap:
            return total
        shared = sum_pairs(self.layout, objects, region.overlap, lambda **marks: region.bounds(Marked(marks)))
        return total - self.overlap * pt.maximum(gains.best.max(), 0) * shared

    def births(
        self, scene: Variable, priors: MarkPriors, observed: Variable, parameters: Sequence[Variable]
    ) -> Births | None:
        given = _Parameters(*parameters)
        return self.region.births(self._gains(observed, given).best, priors) if given.scene is scene else None

    def draw(self, rng: np.random.Generator, size: int, *parameters: NDArray) -> NDArray:
        given = _Parameters(*parameters)
        shape = tuple(given.frame.astype(int))
        rows = self.layout.unpack(given.scene)
        classes = np.zeros(shape, dtype=int)
        for row, layer in zip(rows, self._layers(rows), strict=True):
            classes[self.region.rasterise(self.layout.split(row), shape)] = 1 + layer
        inside = classes if self.texture.classes > 1 else classes > 0
        return np.stack([self.texture.simulate(rng, inside) for _ in range(size)])

    def _layers(self, rows: NDArray) -> list[int]:
        return [int(layer) for row in rows for layer in self._layer_of_row(None, row)]

    @cached_property
    def _layer_of_row(self) -> InterpretedFunction:
        row = pt.tensor("row", shape=(self.layout.width,), dtype="float64")
        return InterpretedFunction([row], [self.layer(self.layout.split(row))])


class GibbsTextureRV(PythonRV):
    name = "gibbs_texture"
    _print_name = ("GibbsTexture", "\\operatorname{GibbsTexture}")
    distribution: TextureLikelihood

    def _supp_shape_from_params(self, dist_params: Sequence[Variable], param_shapes: object = None) -> Sequence:
        frame = _Parameters(*dist_params).frame.ravel().astype("int64")
        return *(frame[axis] for axis in range(self.distribution.region.ndim)), *self.distribution.channel_axes


class GibbsTexture(Distribution):
    r"""An image with one texture inside a scene's objects and another outside (equation 27 and Remark 3).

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
        A `Scene` whose marks include a `ClosedCurve`, an `OpenCurve`, both, or another template that has a `Region`.
    texture
        An `IndependentTexture`, `PseudolikelihoodTexture`, `GaussianTexture`, `NetworkTexture` or
        `GivenTexture`. For several classes of object, a list of them, and a discrete mark "kind" that indexes it.
        A texture reads a volume one plane at a time, along its first axis.
    region
        What an object covers, if its marks' distributions do not say.
    membranes
        The texture of open curves, if it is another than that of closed ones.
    temperature
        Divides the log likelihood, since real pixels say less than the texture's model takes them to. It may
        be one number, or one for each pixel.
    offset
        Added to each pixel's log ratio for being inside: one number, or one for each pixel.
    smoothing
        The standard deviation, in pixels, of a Gaussian blur of the log ratio.
    overlap
        The strength of the overlap penalty: at least 1, or 0 for none.
    observed
        The image, or for a `GivenTexture` the probability map. It may be `pm.Data`.
    """

    rv_type = GibbsTextureRV

    def __new__(
        cls,
        name: str,
        scene: SceneVariable,
        texture: Texture | Sequence[Texture],
        *,
        observed: Any = None,
        **kwargs: Any,
    ) -> Variable:
        dims = kwargs.pop("dims", None)
        if observed is None:
            return pm.modelcontext(None).register_rv(cls.dist(scene, texture, **kwargs), name, dims=dims)
        known = observed.get_value() if isinstance(observed, SharedVariable) else np.ma.filled(observed, np.nan)
        image = cls.dist(
            scene,
            texture,
            **{"shape": observed.shape if isinstance(observed, SharedVariable) else known.shape, **kwargs},
        )
        likelihood = image.owner.op.distribution
        try:
            likelihood.texture.log_densities(known)
        except ValueError as error:
            raise ValueError(f"The observed {name!r} does not suit its texture. {error}") from None
        [frame] = evaluate([_Parameters(*image.owner.op.dist_params(image.owner)).frame.astype(int)])
        if known.shape[: likelihood.region.ndim] != tuple(frame):
            raise ValueError(
                f"The observed {name!r} has shape {known.shape}, but the outlines' frame is "
                f"{tuple(frame.tolist())}. Pass the image's shape to the template, as in pj.ClosedCurve.dist."
            )
        return pm.modelcontext(None).register_rv(image, name, observed=observed, dims=dims)

    @classmethod
    def dist(
        cls,
        scene: SceneVariable,
        texture: Texture | Sequence[Texture],
        *,
        region: Region | None = None,
        membranes: Texture | None = None,
        temperature: TensorLike = 1.0,
        offset: TensorLike = 0.0,
        smoothing: TensorLike = 0.0,
        overlap: float = 2.0,
        shape: TensorLike | None = None,
    ) -> Variable:
        """`shape` is the image's, for a region that has no frame of its own."""
        textures = [*(texture if isinstance(texture, Sequence) else [texture]), *([membranes] if membranes else [])]
        if not (isinstance(scene, SceneVariable) and textures and all(isinstance(x, Texture) for x in textures)):
            raise TypeError("GibbsTexture takes a pj.Scene and then a texture, such as pj.GaussianTexture.fit(...).")
        priors = scene.prior.marks.priors(scene.prior.divide(scene.parameters).of_marks)
        region = region or _region_of(priors)
        if region.ndim not in (2, 3):
            raise ValueError(f"A region has 2 or 3 axes, but the ndim of {type(region).__name__} is {region.ndim}.")
        joined = ClassTextures(textures) if len(textures) > 1 else textures[0]
        if joined.classes > (2 if membranes else 1) and "kind" not in scene.layout.names:
            raise ValueError("Several classes of texture need a mark 'kind', such as pm.Categorical.dist([0.7, 0.3]).")
        settings = _checked_settings(temperature, offset, smoothing)
        if not (overlap == 0 or overlap >= 1):
            raise ValueError(f"With overlap={overlap}, copies would stack on every object. Use 1 or more.")
        if (frame := region.frame(priors)) is None:
            if shape is None:
                raise ValueError(
                    f"{type(region).__name__} states no frame, so pass the image as observed=, or its shape=."
                )
            frame = pt.as_tensor(shape)[: region.ndim].astype("float64")
        if region.ndim == 3:
            joined = CachedTexture(PlaneByPlane(joined), ndim=3)
        elif not isinstance(joined, CachedTexture):
            joined = CachedTexture(joined)
        likelihood = TextureLikelihood(joined, scene.layout, region, overlap, membranes is not None)
        return GibbsTextureRV.create(likelihood, _Parameters(scene, pt.as_tensor(frame), *settings))


def _region_of(priors: MarkPriors) -> Region:
    offered = [distribution.region(name, priors) for name, distribution in own_distributions(priors).items()]
    regions = [region for region in offered if region is not None]
    if not regions or any(region != regions[0] for region in regions):
        raise ValueError(
            "The scene must have one pj.ClosedCurve mark, one pj.OpenCurve mark, one of each, or one template with a "
            "region of its own. Otherwise pass a pj.Region as region=."
        )
    return regions[0]


def _checked_settings(temperature: TensorLike, offset: TensorLike, smoothing: TensorLike) -> list[Variable]:
    settings = [pt.as_tensor(setting).astype("float64") for setting in (temperature, offset, smoothing)]
    if free := sorted(v.name for v in model_variables().intersection(ancestors(settings))):
        raise ValueError(f"The likelihood's normaliser is unknown, so {free} cannot be inferred. Fix their values.")
    known_temperature, known_offset, known_smoothing = evaluate(settings)
    if not (np.all(known_temperature > 0) and np.isfinite(known_offset).all() and known_smoothing >= 0):
        raise ValueError("temperature must be positive, offset finite, and smoothing at least 0.")
    return settings


@_logprob.register(GibbsTextureRV)
def _log_density(
    op: GibbsTextureRV, values: Sequence[Variable], rng: object, size: object, *parameters: Variable, **_: Any
) -> Variable:
    [image] = values
    given = _Parameters(*parameters)
    is_on_frame = pt.eq(image.shape[: op.distribution.region.ndim], given.frame).all()
    message = "The image's shape is not the frame on which its objects are placed. pm.set_data must change both."
    return op.distribution.log_density(Assert(message)(image, is_on_frame), given)
