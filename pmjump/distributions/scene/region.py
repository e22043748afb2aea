"""`Region`: what an object covers in an image or a volume."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.tensor.variable import TensorVariable

from pmjump.distributions.scene.births import Births
from pmjump.distributions.scene.layout import Marked
from pmjump.distributions.scene.mark_prior import MarkPriors


class Region(ABC):
    """The part of an image that an object covers, which is all that `GibbsTexture` asks of a template.

    Subclass it, set `ndim`, and write `bounds`, `integrate`, `overlap` and `rasterise`; the rest is optional. Each
    receives an object's marks as ``marks.name``. Positions are in pixels, with their centres at the integers from 0.
    The graphs are the definition of the likelihood, and their gradients are the drift.
    """

    #: The number of the image's axes, channels apart: 2 or 3.
    ndim: int

    @abstractmethod
    def bounds(self, marks: Marked) -> Sequence[tuple[TensorVariable, TensorVariable]]:
        """A (low, high) on each axis, outside which the object covers nothing."""

    @abstractmethod
    def integrate(self, marks: Marked, image: TensorVariable) -> TensorVariable:
        """The integral over the object of `image`, which is zero outside its frame; -inf forbids the object."""

    @abstractmethod
    def overlap(self, one: Marked, other: Marked) -> TensorVariable:
        """The area or volume that two objects share."""

    @abstractmethod
    def rasterise(self, marks: Marked, shape: tuple[int, ...]) -> NDArray[np.bool_]:
        """The pixels that the object covers, from marks that are NumPy arrays. Predictive draws use it."""

    def integrate_layer(self, marks: Marked, images: TensorVariable, layer: TensorVariable) -> TensorVariable:
        """The integral of ``images[layer]``, for objects of several classes."""
        return self.integrate(marks, images[layer])

    def integrate_core(self, marks: Marked, image: TensorVariable, rim: float) -> TensorVariable:
        """The integral over what lies deeper inside than the share `rim` of the radius, for a texture with a rim."""
        raise NotImplementedError(
            f"The texture tells an object's rim from its core, so {type(self).__name__} needs integrate_core."
        )

    def is_membrane(self, marks: Marked) -> TensorVariable:
        """Whether the object has the texture that `GibbsTexture` is given as `membranes`."""
        return pt.constant(False)

    def frame(self, priors: MarkPriors) -> TensorVariable | None:
        """The shape of the image on which the priors place objects; or None, to take that of the observed one."""
        return None

    def births(self, log_ratio: TensorVariable, priors: MarkPriors) -> Births | None:
        """Where to propose objects, given what each pixel adds to the log likelihood when it is covered."""
        return None
