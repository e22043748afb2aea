"""`GibbsTexture`: the likelihood of an image, given a scene of outlines."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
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

from pmjump.distributions.curves.births import led_by
from pmjump.distributions.curves.kernels.polygons import IsSimple, inset, outline_window, overlap_area
from pmjump.distributions.curves.kernels.regions import coverage, region_integral
from pmjump.distributions.curves.region import Footprint
from pmjump.distributions.scene.births import Births
from pmjump.distributions.scene.layout import Layout
from pmjump.distributions.scene.marks import Sampler, model_variables
from pmjump.distributions.scene.python_rv import PythonRV
from pmjump.distributions.scene.scene import SceneVariable
from pmjump.distributions.scene.sums import sum_objects, sum_pairs
from pmjump.distributions.textures.classical import Texture
from pmjump.distributions.textures.log_ratios import ClassTextures, Remembered, log_ratios, require_image
from pmjump.ops.graphs import as_data, evaluate
from pmjump.ops.python import PythonOp

# Outlines this many pixels apart, twice over, are neighbours and may merge.
_NEIGHBOUR_MARGIN = 1.0


@dataclass(frozen=True, eq=False)
class TextureLaw:
    """Its parameters are the scene, the frame, the temperature, the offset and the smoothing."""

    texture: Remembered
    layout: Layout
    footprint: Footprint
    overlap: float
    # Whether the last class is that of ribbons.
    has_membranes: bool

    @property
    def shape(self) -> tuple[Any, ...]:
        return (None, None) if self.texture.channels == 1 else (None, None, self.texture.channels)

    def maps(self, image: NDArray, smoothing: NDArray) -> NDArray:
        """The background's log density, then the log ratios."""
        densities = self.texture.log_densities(image)
        return np.concatenate([densities[:1], log_ratios(densities, float(smoothing))])

    def class_maps(self, image: NDArray, smoothing: NDArray) -> NDArray:
        return ndimage.gaussian_filter(self.texture.class_evidence(image), float(smoothing), axes=(1, 2))

    def layer(self, marks: Any) -> Any:
        """The class of an object. One that has no texture gets a layer that does not exist."""
        kinds = self.texture.classes - self.has_membranes
        kind = pt.switch(marks["kind"] < kinds, marks["kind"], -1) if kinds > 1 else 0
        return pt.switch(self.footprint.is_closed(marks), kind, kinds) if self.has_membranes else kind

    def evidence(self, image: Variable, parameters: Sequence[Variable]) -> tuple[Variable, Variable, Variable]:
        """The log likelihood of no objects, a pixel's gain from being covered, and its further gain in a core."""
        _, _, temperature, offset, smoothing = parameters
        maps = PythonOp(self.maps, 3)(image, smoothing) / temperature
        covered = maps[1] + offset / temperature
        return maps[0].sum(), covered, maps[2] if self.texture.rim else pt.zeros_like(covered)

    def log_density(self, image: Variable, parameters: Sequence[Variable]) -> Variable:
        background, covered, core = self.evidence(image, parameters)
        objects = self.layout.objects(parameters[0])
        polygon = self.footprint.polygon
        rim = self.texture.rim
        layers = covered[None]
        if self.texture.classes > 1:
            layers += PythonOp(self.class_maps, 3)(image, parameters[4]) / parameters[2]

        def gain(**marks: Variable) -> Variable:
            shape = polygon(marks)
            is_closed = self.footprint.is_closed(marks)
            total = region_integral(shape, layers, self.layer(marks))
            if rim and self.footprint.outline:
                total += is_closed * region_integral(inset(marks[self.footprint.outline], as_data(rim)), core)
            # A ribbon that folded over itself would count the same evidence twice.
            return pt.switch(pt.neq(is_closed, 0) | IsSimple()(shape), total, -np.inf) if self.footprint.path else total

        total = background + sum_objects(self.layout, objects, gain)
        if not self.overlap:
            return total
        shared = sum_pairs(
            self.layout,
            objects,
            lambda one, other: overlap_area(polygon(one), polygon(other)),
            lambda **marks: outline_window(polygon(marks), _NEIGHBOUR_MARGIN),
        )
        return total - self.overlap * pt.maximum((covered + pt.maximum(core, 0)).max(), 0) * shared

    def draw(self, rng: np.random.Generator, size: int, *parameters: NDArray) -> NDArray:
        scene, frame = parameters[:2]
        regions = np.zeros(frame.astype(int), dtype=int)
        shape = tuple(frame.astype(int))
        for row in self.layout.unpack(scene):
            polygon, layer = self._shape_and_class(None, row)
            regions[coverage(polygon[None], shape) > 0] = 1 + layer
        inside = regions if self.texture.classes > 1 else regions > 0
        return np.stack([self.texture.simulate(rng, inside) for _ in range(size)])

    @cached_property
    def _shape_and_class(self) -> Sampler:
        row = pt.tensor("row", shape=(self.layout.width,), dtype="float64")
        marks = self.layout.split(row)
        return Sampler([row], [self.footprint.polygon(marks), pt.as_tensor(self.layer(marks))])


class GibbsTextureRV(PythonRV):
    name = "gibbs_texture"
    _print_name = ("GibbsTexture", "\\operatorname{GibbsTexture}")
    law: TextureLaw

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> Any:
        frame = dist_params[1].ravel().astype("int64")
        return frame[0], frame[1], *self.law.shape[2:]

    def births(self, rv: Variable, image: Variable, scene: Any, fixed: Any) -> Births | None:
        """Where to propose the objects of `scene`. `fixed` replaces model variables by typical values."""
        parameters = self.dist_params(rv.owner)
        if parameters[0] is not scene or (mark := self.law.footprint.outline) is None:
            return None
        outline, (_, _, log_radius, spread) = scene.law_of(mark)
        _, covered, core = self.law.evidence(image, parameters)
        return Births(**{mark: led_by(covered + pt.maximum(core, 0), outline, *fixed([log_radius, spread]))})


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
        A `Scene` whose marks include a `ClosedCurve`, an `OpenCurve`, or both.
    texture
        An `IndependentTexture`, `PseudolikelihoodTexture`, `GaussianTexture`, `NetworkTexture` or
        `GivenTexture`. For several classes of object, a list of them, and a discrete mark "kind" that indexes it.
    membranes
        The texture of open curves, if it is another than that of closed ones.
    temperature
        Divides the log likelihood, since real pixels say less than the texture's model takes them to. It may
        be one number, or one for each pixel.
    offset
        Nats added to each pixel's evidence for being inside: one number, or one for each pixel.
    smoothing
        The standard deviation, in pixels, of a Gaussian blur of the evidence.
    overlap
        The strength of the overlap penalty: at least 1, or 0 for none.
    observed
        The image, or for a `GivenTexture` the probability map. It may be `pm.Data`.
    """

    rv_type = GibbsTextureRV

    def __new__(cls, name: str, scene: Any, texture: Any, *, observed: Any = None, **kwargs: Any) -> Any:
        dims = kwargs.pop("dims", None)
        image = cls.dist(scene, texture, **kwargs)
        if observed is not None:
            known = observed.get_value() if isinstance(observed, SharedVariable) else np.ma.filled(observed, np.nan)
            require_image(known, image.owner.op.law.texture.channels, f"The observed {name!r}")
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
        texture: Texture | Sequence[Texture],
        *,
        membranes: Texture | None = None,
        temperature: Any = 1.0,
        offset: Any = 0.0,
        smoothing: Any = 0.0,
        overlap: float = 2.0,
    ) -> Variable:
        textures = [*(texture if isinstance(texture, Sequence) else [texture]), *([membranes] if membranes else [])]
        if not (isinstance(scene, SceneVariable) and textures and all(isinstance(x, Texture) for x in textures)):
            raise TypeError("GibbsTexture takes a pj.Scene and then a texture, such as pj.GaussianTexture.fit(...).")
        footprint = Footprint.of(scene)
        joined = ClassTextures(textures) if len(textures) > 1 else textures[0]
        if joined.classes > 1 + bool(membranes) and "kind" not in scene.layout.names:
            raise ValueError("Several classes of texture need a mark 'kind', such as pm.Categorical.dist([0.7, 0.3]).")
        settings = [pt.as_tensor(setting).astype("float64") for setting in (temperature, offset, smoothing)]
        if free := sorted(v.name for v in model_variables().intersection(ancestors(settings))):
            raise ValueError(f"The likelihood's normaliser is unknown, so {free} cannot be inferred. Fix their values.")
        known_temperature, known_offset, known_smoothing = evaluate(settings)
        if not (np.all(known_temperature > 0) and np.isfinite(known_offset).all() and known_smoothing >= 0):
            raise ValueError("temperature must be positive, offset finite, and smoothing at least 0.")
        if not (overlap == 0 or overlap >= 1):
            raise ValueError(f"With overlap={overlap}, copies would stack on every object. Use 1 or more.")
        low, high = scene.law_of(footprint.outline or footprint.path)[1][:2]
        remembered = joined if isinstance(joined, Remembered) else Remembered(joined)
        law = TextureLaw(remembered, scene.layout, footprint, overlap, membranes is not None)
        return GibbsTextureRV.create(law, [scene, pt.round(low + high + 1), *settings])


@_logprob.register(GibbsTextureRV)
def _log_density(
    op: GibbsTextureRV, values: Sequence[Variable], rng: Any, size: Any, *parameters: Any, **_: Any
) -> Any:
    return op.law.log_density(values[0], parameters)
