"""What an array can tell of direction, and whether its positions can be in the unit that they are said to be in."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, optimize, spatial, stats

import pmjump as pj

_UNIT = "element_xy must be in wavelengths, or in the unit of `wavelengths`."
# All of these were chosen by hand. In wavelengths: neighbours lie further apart than the first in an array of under a
# wavelength, and closer than the second in one that watches the whole sky.
_LEAST_SPACING = 0.02
_MOST_SPACING = 4.0
# Scans of directions are this fine, up to this many along an axis, at up to this many frequencies.
_DIRECTIONS_IN_A_BEAM = 4
_MOST_DIRECTIONS = 512
_MOST_FREQUENCIES = 4
# A lobe that reaches the first share of the main one in a scan is climbed, and is an alias if it reaches the second.
_HIGH_LOBE = 0.7
_ALIAS = 0.999
_MOST_LOBES = 24
# Sources are looked for in this many stretches of the recording, of this many snapshots each.
_STRETCHES = 12
_SNAPSHOTS = 24
_FALSE_ALARMS = 1e-6
# A beam beyond the horizon must be this much stronger than any above it, since a scan may miss the top of a peak.
_STRONGER = 1.25


def beamwidths(array: pj.SensorArray) -> NDArray:
    """About the distance from a beam's peak to its first null along each axis, and infinity where there is no beam."""
    with np.errstate(divide="ignore"):
        return array.wavelengths.min() / np.ptp(array.elements, axis=0)


def _spacing(array: pj.SensorArray) -> float:
    """The typical distance from an element to the nearest other."""
    places = np.unique(array.elements, axis=0)
    distances, _ = spatial.KDTree(places).query(places, k=[2])
    return float(np.median(distances))


class _Scan:
    """Directions from -`reach` to `reach` along each axis."""

    def __init__(self, array: pj.SensorArray, reach: NDArray) -> None:
        halves = np.minimum(np.ceil(_DIRECTIONS_IN_A_BEAM * reach / beamwidths(array)), _MOST_DIRECTIONS // 2)
        axes = [np.arange(-half, half + 1) * end / max(half, 1) for half, end in zip(halves, reach, strict=True)]
        self.directions = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        self.frequencies = np.unique(np.linspace(0, len(array.waves) - 1, _MOST_FREQUENCIES).astype(int))
        self.phases = [
            [np.exp(-2j * np.pi * wave * np.outer(axis, x)) for axis, x in zip(axes, array.elements.T, strict=True)]
            for wave in array.waves[self.frequencies]
        ]

    def power(self, snapshots: NDArray) -> NDArray:
        """Summed over (frequencies, snapshots, elements), each as a multiple of what white noise would give."""
        total = np.zeros(self.directions.shape[:2])
        for (east, north), at_frequency in zip(self.phases, snapshots[self.frequencies], strict=True):
            for snapshot in at_frequency[at_frequency.any(axis=1)]:
                total += abs((east * snapshot) @ north.T) ** 2 / np.sum(abs(snapshot) ** 2)
        return total


def aliases(array: pj.SensorArray, motion: pj.SmoothMotion) -> NDArray:
    """(aliases, 2): the shifts of direction, within the prior's range, that the array cannot hear. Shortest first."""
    scan = _Scan(array, np.subtract(motion.high, motion.low))
    pattern = scan.power(np.ones((len(array.waves), 1, len(array.elements))))
    lobes, count = ndimage.label(pattern > _HIGH_LOBE * pattern.max(), np.ones((3, 3)))
    lengths = np.linalg.norm(scan.directions, axis=-1)
    nearest = ndimage.minimum_position(lengths, lobes, np.arange(1, count + 1))
    _main, *others = sorted(nearest, key=lambda place: lengths[place])

    def height(shift: NDArray) -> float:
        return float(np.mean(abs(np.exp(2j * np.pi * np.outer(array.waves, array.elements @ shift)).mean(axis=1))))

    # Steps are in beamwidths, so that the climb stays on its lobe.
    step = min(beamwidths(array).min(), 1) / _DIRECTIONS_IN_A_BEAM
    shifts = []
    for place in others[:_MOST_LOBES]:
        top = optimize.minimize(lambda x: -height(step * x), scan.directions[place] / step)
        if -top.fun > _ALIAS:
            shifts.append(step * top.x)
    return np.reshape(sorted(shifts, key=np.linalg.norm), (-1, 2))


def require_plausible_spacing(array: pj.SensorArray, motion: pj.SmoothMotion, shifts: NDArray) -> None:
    """`shifts` are the array's `aliases`."""
    finest = _spacing(array) / array.wavelengths.min()
    if finest < _LEAST_SPACING and beamwidths(array).min() > 1:
        raise ValueError(f"The elements lie {finest:.3g} wavelengths apart, too close to tell a direction. {_UNIT}")
    coarsest = _spacing(array) / array.wavelengths.max()
    half_sides = np.subtract(motion.high, motion.low) / 2
    has_close_alias = (abs(shifts) < 1.001 * half_sides).all(axis=1).any()
    if has_close_alias or coarsest * half_sides.max() > _MOST_SPACING:
        raise ValueError(
            f"The elements lie {coarsest:.3g} wavelengths apart, so far that each direction sounds like others. "
            f"{_UNIT} If it is, pass pj.track a motion whose low and high hold only the directions that it watches."
        )


def require_sources_above_horizon(array: pj.SensorArray, y: NDArray) -> None:
    """Positions that are too small make waves seem to cross the array more slowly than any can."""
    scan = _Scan(array, np.full(2, max(1.0, array.wavelengths.max() / (2 * _spacing(array)))))
    lengths = np.linalg.norm(scan.directions, axis=-1)
    is_above = lengths <= 1 + beamwidths(array).min() / _DIRECTIONS_IN_A_BEAM
    steps, frequencies, snapshots, elements = y.shape
    span = -(-_SNAPSHOTS // snapshots)
    heard = 0
    beyond = []
    for first in range(0, steps, max(span, -(-steps // _STRETCHES))):
        stretch = y[first : first + span, :, :_SNAPSHOTS].swapaxes(0, 1).reshape(frequencies, -1, elements)
        power = scan.power(stretch)
        if power.max() > stats.gamma.isf(_FALSE_ALARMS / power.size, len(scan.frequencies) * stretch.shape[1]):
            heard += 1
            if power.max() > _STRONGER * power[is_above].max():
                beyond.append(lengths.flat[power.argmax()])
    if len(beyond) > heard / 2:
        raise ValueError(
            f"The strongest source has direction cosines of length {np.median(beyond):.3g}, and no direction has more "
            f"than 1, so the elements' positions are too small. {_UNIT}"
        )
