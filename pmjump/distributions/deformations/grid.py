"""`Grid`: the patient's pixels, on which groups act and sensors read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module

import numpy as np
import pytensor
import pytensor.tensor as pt
from numpy.typing import ArrayLike, NDArray
from pytensor.tensor import TensorLike, TensorVariable

from pmjump.distributions.deformations.kernels.lattice import Lattice
from pmjump.distributions.deformations.kernels.scale import Scale
from pmjump.ops.python import PythonOp

# Both chosen by hand. The coarsest scale has at least this many pixels across.
_FEWEST_ACROSS = 14
# By the number of axes.
_DEFAULT_DETAIL = {2: 1.5, 3: 2.0}


@dataclass(frozen=True)
class Level:
    """A grid as it is read at one scale: the `full` lattice, the `pixels` compared, and the `nodes` of a flow."""

    full: Lattice
    scale: float
    detail: float

    @property
    def pixels(self) -> Lattice:
        return self.full.coarsened(self.scale)

    @property
    def nodes(self) -> Lattice:
        return self.full.coarsened(max(self.scale, self.detail))

    @property
    def finest(self) -> "Level":
        return Level(self.full, 1.0, self.detail)


def _level(geometry: NDArray, scale: float) -> Level:
    *axes, detail = geometry
    shape, spacing = np.reshape(axes, (2, -1))
    return Level(Lattice.of(shape, spacing), float(scale), float(detail))


def _geometry(shape: Sequence[int], spacing: ArrayLike, detail: float | None) -> NDArray:
    if len(shape) not in (2, 3) or min(shape) < 4:
        raise ValueError(f"A grid needs 2 or 3 axes of at least 4 pixels each, not the shape {tuple(shape)}.")
    spacing = np.asarray(spacing, dtype=float)
    if spacing.shape not in ((), (len(shape),)) or not (np.isfinite(spacing) & (spacing > 0)).all():
        raise ValueError(f"spacing must be one positive number, or one for each of {len(shape)} axes, not {spacing}.")
    detail = _DEFAULT_DETAIL[len(shape)] if detail is None else detail
    return np.array([*shape, *np.broadcast_to(spacing, len(shape)), detail])


class Grid:
    """The lattice of a patient's image, in 2-D or 3-D.

    A point is its (row, column) or 3-D index times `spacing`, and all lengths of a model are in that unit.

    Parameters
    ----------
    shape
        Of the image, without channels.
    spacing
        Between pixel centres: one number, or one for each axis.
    detail
        Pixels between the nodes on which deformations are computed; 1.5 in 2-D and 2 in 3-D by default.
    resizable
        Whether `resize` may change the grid later, so that one compiled model serves images of any size.
    """

    def __init__(
        self, shape: Sequence[int], spacing: ArrayLike = 1.0, *, detail: float | None = None, resizable: bool = False
    ) -> None:
        geometry = _geometry(shape, spacing, detail)
        self.ndim = len(shape)
        self.scale = Scale()()
        self.geometry = pytensor.shared(geometry) if resizable else pt.constant(geometry)
        self._derived: dict[tuple[object, ...], tuple[TensorVariable, tuple[TensorLike, ...]]] = {}

    def __getstate__(self) -> dict[str, object]:
        # Its keys are addresses in this process.
        return vars(self) | {"_derived": {}}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        # A process that only unpickles a model must still learn which step method suits its groups.
        import_module("pmjump._grid")

    def resize(self, shape: Sequence[int], spacing: ArrayLike = 1.0, *, detail: float | None = None) -> None:
        """Take another shape and spacing. The grid must be `resizable`."""
        self.geometry.set_value(_geometry(shape, spacing, detail))

    def level(self, scale: float = 1.0) -> Level:
        """Its lattices when images are read `scale` times coarser."""
        is_fixed = isinstance(self.geometry, pt.TensorConstant)
        return _level(self.geometry.data if is_fixed else self.geometry.get_value(), scale)

    def scales(self) -> list[float]:
        """Halvings from the coarsest that still shows an object's outline, down to 1."""
        full = self.level().full
        across = np.mean(np.multiply(full.shape, full.spacing)) / min(full.spacing)
        return [2.0**power for power in range(max(0, int(np.log2(across / _FEWEST_ACROSS))), -1, -1)]

    def derive(
        self, function: Callable[..., ArrayLike], ndim: int, *arguments: TensorLike, dtype: str = "float32"
    ) -> TensorVariable:
        """The graph of `function(level, *arguments)`, an array of `ndim` axes that is worked out once for a scale."""
        key = function, *(argument if isinstance(argument, int) else id(argument) for argument in arguments)
        if key not in self._derived:
            op = PythonOp(lambda geometry, scale, *rest: function(_level(geometry, scale), *rest), ndim, dtype)
            # The arguments are kept, so that their ids stay theirs.
            self._derived[key] = op(self.geometry, self.scale, *arguments), arguments
        derived, _ = self._derived[key]
        return derived

    def per_axis(self, function: Callable[..., ArrayLike], *arguments: TensorLike) -> list[TensorVariable]:
        """The matrices `function(level, axis, *arguments)`."""
        return [self.derive(function, 2, axis, *arguments) for axis in range(self.ndim)]

    def column(self, vector: TensorVariable) -> TensorVariable:
        """One number for each axis or channel, shaped to broadcast against a field."""
        return pt.shape_padright(vector.astype("float32"), self.ndim)

    def with_channels(self, image: TensorLike, name: str) -> TensorVariable:
        """`image` as (channels, *grid). An error calls it `name`."""
        image = pt.as_tensor(image)
        if image.ndim not in (self.ndim, self.ndim + 1):
            raise ValueError(f"{name} has {image.ndim} axes, but the grid has {self.ndim}. Put any channels first.")
        return pt.atleast_Nd(image, n=self.ndim + 1)
