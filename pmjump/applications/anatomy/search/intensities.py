"""How the intensities of two aligned images relate, and curves that make the template's like the patient's."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pmjump.applications.anatomy.subject import Subject

# All were chosen by hand. Intensities are normalised: above the first is anatomy, and the curves end at the second.
_FOREGROUND = 0.08
_BRIGHTEST = 1.2
_KNOTS = 16
# The quantiles at which two histograms are compared.
_MIDDLE = (0.4, 0.6, 0.8)
# A window's standard deviation in pixels, and the variance below which it is flat.
_WINDOW = 1.5
_FLAT = 1e-4
# Keeps the logarithm of an edge's strength finite.
_FAINTEST_EDGE = 0.002


@dataclass(frozen=True)
class Overlay:
    """The warped template and the patient, as (channels, *grid), and where the patient is not masked."""

    warped: NDArray
    patient: NDArray
    visible: NDArray

    @cached_property
    def anatomy(self) -> NDArray:
        return self.visible & (self.warped.max(axis=0) > _FOREGROUND)

    def unexplained(self) -> float:
        """The share of the patient's variance within the anatomy that no positive gain and offset explain."""
        # The outline is left out if it can be, since it matches whatever the contrast.
        interior = ndimage.binary_erosion(self.anatomy, iterations=2)
        where = interior if 4 * interior.sum() > self.anatomy.sum() else self.anatomy
        if where.sum() < 3:
            return 1.0
        with np.errstate(all="ignore"):
            correlations = [np.corrcoef(*both)[0, 1] for both in self._channels(where)]
        return float(1 - np.mean(np.nan_to_num(correlations).clip(0) ** 2))

    def brightness_gap(self) -> float:
        """How far apart the middles of the two histograms lie, in the channel in which they lie furthest."""
        pairs = self._channels(self.anatomy) if self.anatomy.any() else []
        return max((abs(np.diff(np.quantile(both, _MIDDLE, axis=1)).mean()) for both in pairs), default=0.0)

    def unexplained_locally(self) -> float:
        """The same share in small windows, of either sign, averaged over those in which both images vary."""

        def covariance(one: NDArray, other: NDArray) -> NDArray:
            of_product, of_one, of_other = [
                ndimage.gaussian_filter(x, _WINDOW, axes=range(1, x.ndim)) for x in (one * other, one, other)
            ]
            return of_product - of_one * of_other

        own = covariance(self.warped, self.warped)
        other = covariance(self.patient, self.patient)
        varied = self.visible & (own > _FLAT) & (other > _FLAT)
        shares = covariance(self.warped, self.patient)[varied] ** 2 / (own * other)[varied]
        return float(1 - shares.mean()) if shares.size else 1.0

    def _channels(self, where: NDArray) -> list[tuple[NDArray, NDArray]]:
        return list(zip(self.warped[:, where], self.patient[:, where], strict=True))

    def equalised(self, template: NDArray) -> NDArray:
        """`template` with the histogram that the patient has on the same anatomy."""
        levels = np.linspace(0.01, 0.99, _KNOTS)
        curves = [[np.append(0, np.quantile(x, levels)) for x in both] for both in self._channels(self.anatomy)]
        return _through(template, curves)

    def remapped(self, template: NDArray) -> NDArray:
        """`template` through the curve, rising or not, that gives the patient's median at each of its intensities."""
        curves = []
        for own, other in self._channels(self.visible):
            bins = np.rint(own.clip(0, _BRIGHTEST) * _KNOTS).astype(int)
            curves.append([ndimage.median(values, bins, np.unique(bins)) for values in (own, other)])
        return _through(template, curves) if self.visible.any() else template


def _through(image: NDArray, curves: list[list[NDArray]]) -> NDArray:
    return np.array([np.interp(channel, x, y) for channel, (x, y) in zip(image, curves, strict=True)], np.float32)


def with_edges(subject: Subject) -> Subject:
    """With one more channel, for the strength of edges, which two contrasts share even where their signs differ."""
    widths = subject.spacing.min() / subject.spacing
    strength = sum(ndimage.gaussian_gradient_magnitude(channel, widths) for channel in subject.normalised)
    mask = None if subject.mask is None else ndimage.binary_erosion(subject.mask, iterations=2, border_value=1)
    image = np.concatenate([subject.normalised, np.log(strength + _FAINTEST_EDGE)[None]])
    return replace(subject, image=image, mask=mask)
