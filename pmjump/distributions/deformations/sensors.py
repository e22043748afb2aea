"""Sensors: how a patient's image arises from the deformed template.

Each takes the `grid`, then the `expected` image, with any channels first. Pixels outside `mask` are ignored and may be
NaN. The log density is divided by `temperature`, which allows for errors that neighbouring pixels share. Both are
data, not variables.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.logprob.abstract import _logprob
from pytensor.tensor import TensorLike, TensorVariable
from pytensor.tensor.random.basic import NormalRV, PoissonRV

from pmjump.distributions.deformations.grid import Grid, Level
from pmjump.distributions.deformations.kernels.lattice import averaging, reduced
from pmjump.distributions.deformations.kernels.separable import separable

# Both chosen by hand.
# A coarse image says less about fine errors: its log likelihood is divided by this power of the scale.
_COARSE_DISCOUNT = 2
# In pixels, between the centres of a `ContrastSensor`'s windows.
_WINDOW_STRIDE = 2

type Density = Callable[..., TensorVariable]


def _seen(level: Level, mask: NDArray) -> NDArray:
    """The share of each compared pixel that is inside the mask."""
    if mask.size == 1:
        return np.full((1, *level.pixels.shape), mask.item(), np.float32)
    if mask.shape != level.full.shape:
        raise ValueError(f"The mask has shape {mask.shape}, but the grid has {level.full.shape}.")
    return reduced(mask[None].astype(np.float32), level.pixels.shape)


def _observed(level: Level, image: NDArray, mask: NDArray) -> NDArray:
    if image.shape[1:] != level.full.shape:
        raise ValueError(f"The observed image has shape {image.shape[1:]}, but the grid has {level.full.shape}.")
    seen = _seen(level, mask)
    if not (np.isfinite(image) | ~mask).all():
        raise ValueError("The observed image holds NaN or infinity. Leave those pixels out with mask=.")
    if mask.all():
        return reduced(image, level.pixels.shape)
    return reduced(np.where(mask, image, 0), level.pixels.shape) / np.maximum(seen, 1e-6)


def _pixel_weight(level: Level) -> float:
    return np.prod(level.full.shape) / np.prod(level.pixels.shape) / level.scale**_COARSE_DISCOUNT


@dataclass(frozen=True, eq=False)
class Likelihood:
    """`density(observed, seen, expected, *parameters)` is the log density of each pixel or window."""

    name: str
    grid: Grid
    mask: TensorVariable
    temperature: TensorVariable
    density: Density

    def logp(self, value: TensorVariable, expected: TensorVariable, *parameters: TensorVariable) -> TensorVariable:
        grid = self.grid
        observed = grid.derive(_observed, grid.ndim + 1, grid.with_channels(value, "The observed image"), self.mask)
        seen = pt.specify_broadcastable(grid.derive(_seen, grid.ndim + 1, self.mask), 0)
        terms = self.density(observed, seen, grid.with_channels(expected, "The expected image"), *parameters)
        # In double precision from here, since the sum must be right to a small part of 1.
        weighted = terms * (grid.derive(_pixel_weight, 0, dtype="float64") / self.temperature)
        return weighted if value.ndim > grid.ndim else weighted[0]


class _SensorRV:
    def __init__(self, likelihood: Likelihood, **kwargs: object) -> None:
        self.likelihood = likelihood
        self._print_name = (likelihood.name, f"\\operatorname{{{likelihood.name}}}")
        super().__init__(**kwargs)


class _NormalSensorRV(_SensorRV, NormalRV):
    __props__ = (*NormalRV.__props__, "likelihood")


class _PoissonSensorRV(_SensorRV, PoissonRV):
    __props__ = (*PoissonRV.__props__, "likelihood")


@_logprob.register(_NormalSensorRV)
@_logprob.register(_PoissonSensorRV)
def _sensor_logp(
    op: _SensorRV,
    values: list[TensorVariable],
    rng: object,
    size: object,
    *parameters: TensorVariable,
    **kwargs: object,
) -> TensorVariable:
    [value] = values
    return op.likelihood.logp(value, *parameters)


class _Sensor(pm.Distribution):
    def __new__(
        cls,
        name: str,
        *args: object,
        observed: TensorLike | None = None,
        mask: TensorLike | None = None,
        **kwargs: object,
    ) -> TensorVariable:
        if isinstance(observed, np.ndarray):
            is_hidden = False if mask is None or isinstance(mask, pt.TensorVariable) else ~np.asarray(mask, bool)
            if not (np.isfinite(observed) | is_hidden).all():
                raise ValueError(f"The image of {name!r} holds NaN or infinity. Leave those pixels out with mask=.")
            observed = np.nan_to_num(observed, posinf=0, neginf=0)
        return super().__new__(cls, name, *args, observed=observed, mask=mask, **kwargs)

    @classmethod
    def _variable(
        cls,
        kind: type[_NormalSensorRV | _PoissonSensorRV],
        density: Density,
        grid: Grid,
        parameters: list[TensorLike],
        mask: TensorLike | None,
        temperature: TensorLike,
    ) -> TensorVariable:
        mask = pt.as_tensor(np.array(True) if mask is None else mask).astype("bool")
        temperature = pt.as_tensor(temperature)
        if pm.pytensorf.rvs_in_graph([mask, temperature]):
            raise ValueError("A sensor's mask and temperature must be data. They cannot be inferred.")
        expected, *_ = parameters
        grid.with_channels(expected, "The expected image")
        op = kind(Likelihood(cls.__name__, grid, mask, temperature, density))
        _, variable = op(*parameters, rng=pt.random.shared_rng(seed=None), return_next_rng=True)
        return variable


def _per_channel(grid: Grid, sigma: TensorLike) -> TensorVariable:
    sigma = pt.as_tensor(sigma)
    if sigma.ndim > 1:
        raise ValueError("A sensor's noise must be one number, or one for each channel.")
    return pt.shape_padright(sigma, grid.ndim) if sigma.ndim else sigma


class GaussianSensor(_Sensor):
    """Independent normal noise, of standard deviation `sigma`: one number, or one for each channel.

    Examples
    --------
    >>> pj.GaussianSensor("patient", grid, deformation.warp(template), pm.HalfNormal("noise"), observed=patient)
    """

    @classmethod
    def dist(
        cls,
        grid: Grid,
        expected: TensorLike,
        sigma: TensorLike,
        mask: TensorLike | None = None,
        temperature: TensorLike = 1.0,
        **size: object,
    ) -> TensorVariable:
        def density(
            observed: TensorVariable, seen: TensorVariable, expected: TensorVariable, sigma: TensorVariable
        ) -> TensorVariable:
            sigma = sigma.astype("float32")
            return -seen * (((observed - expected) / sigma) ** 2 / 2 + pt.log(sigma * np.float32(np.sqrt(2 * np.pi))))

        return cls._variable(_NormalSensorRV, density, grid, [expected, _per_channel(grid, sigma)], mask, temperature)


class PoissonSensor(_Sensor):
    """Counts of photons or decays, each Poisson with the mean `expected`, which must be positive.

    A pixel with count n and mean m has log density n log m - m - log n!, divided by `temperature`.
    """

    @classmethod
    def dist(
        cls,
        grid: Grid,
        expected: TensorLike,
        mask: TensorLike | None = None,
        temperature: TensorLike = 1.0,
        **size: object,
    ) -> TensorVariable:
        def density(observed: TensorVariable, seen: TensorVariable, expected: TensorVariable) -> TensorVariable:
            return seen * (observed * pt.log(expected) - expected - pt.gammaln(observed + 1))

        return cls._variable(_PoissonSensorRV, density, grid, [expected], mask, temperature)


def _windows(level: Level, axis: int, width: float) -> NDArray:
    pixels = level.pixels
    widening = min(pixels.spacing) / pixels.spacing[axis]
    stride = max(1.0, _WINDOW_STRIDE * widening)
    return averaging(int(np.ceil(pixels.shape[axis] / stride)), pixels.shape[axis], max(0.5, float(width) * widening))


class ContrastSensor(_Sensor):
    """A likelihood that survives another contrast, stain or bias field, and parts that have no match.

    In each small window the patient is the template times a gain, plus an offset and normal noise, and all three are
    fitted out. A pixel has log density -½ log r, where for window means m, variances v and covariance c of the
    patient P and the template T,

        r = v_P + h - (c + h)² / (v_T + h) + offset_weight (m_P - m_T)² + floor².

    Windows overlap, so this is a composite likelihood, and is not normalised. Draws are N(expected, floor²). The
    defaults were chosen by hand, and suit images that run from about 0 to 1.

    Parameters
    ----------
    window
        The standard deviation of the Gaussian window, in pixels.
    floor
        Differences smaller than this tell little.
    gain_contrast
        √h. Where the template varies less than this, the gain stays near 1; elsewhere it is free, even in sign.
    offset_weight
        From 0, for a free offset, to 1, for none.
    """

    @classmethod
    def dist(
        cls,
        grid: Grid,
        expected: TensorLike,
        window: TensorLike = 1.3,
        floor: TensorLike = 0.045,
        gain_contrast: TensorLike = 0.04,
        offset_weight: TensorLike = 0.2,
        mask: TensorLike | None = None,
        temperature: TensorLike = 1.0,
        **size: object,
    ) -> TensorVariable:
        ridge = pt.as_tensor(gain_contrast**2).astype("float32")
        offset_weight = pt.as_tensor(offset_weight).astype("float32")

        def density(
            observed: TensorVariable, seen: TensorVariable, expected: TensorVariable, floor: TensorVariable
        ) -> TensorVariable:
            windows = grid.per_axis(_windows, window)
            share = pt.specify_broadcastable(separable(seen, windows), 0)
            scaling = 1 / pt.maximum(share, np.float32(1e-6))

            def mean(field: TensorVariable) -> TensorVariable:
                return separable(field, windows) * scaling

            patient = seen * observed
            template = seen * expected
            patient_mean = mean(patient)
            template_mean = mean(template)
            explained = (mean(patient * expected) - patient_mean * template_mean + ridge) ** 2 / (
                mean(template * expected) - template_mean**2 + ridge
            )
            spread = mean(patient * observed) - patient_mean**2 + ridge + floor.astype("float32") ** 2
            misfit = spread - explained + offset_weight * (patient_mean - template_mean) ** 2
            return pt.log(misfit) * (share * (-0.5 * seen.size / share.size).astype("float32"))

        return cls._variable(_NormalSensorRV, density, grid, [expected, _per_channel(grid, floor)], mask, temperature)
