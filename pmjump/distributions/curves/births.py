"""Outlines proposed where an image would support a disc of their size."""

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph.basic import Variable
from scipy import ndimage
from scipy.special import log_expit

from pmjump.distributions.curves.outline import OutlinePrior
from pmjump.ops.python import PythonOp

_SIZES = 12
_REACH_IN_SPREADS = 3.0
# Cells of centres are this share of the radius wide.
_CELL = 1 / 3
# The columns of a table's first rows, one for each size; the cells' log densities follow.
_START, _WIDTH, _ROWS, _COLUMNS, _FIELDS = range(5)
_FIRST_CELL = _FIELDS * _SIZES


def _table(log_ratio: NDArray, lowest: NDArray, step: NDArray) -> NDArray:
    """Log densities over (size, row, column), in cells that grow with the size."""
    levels = []
    log_masses = []
    log_volumes = []
    start = _FIRST_CELL
    for size in range(_SIZES):
        radius = min(float(np.exp(lowest + (size + 0.5) * step)), max(log_ratio.shape))
        width = max(1, round(_CELL * radius))
        padded = np.pad(log_ratio, [(0, -length % width) for length in log_ratio.shape])
        cells = padded.reshape(len(padded) // width, width, -1, width).sum(axis=(1, 3))
        distances = np.hypot(*np.mgrid[-5:6, -5:6]) * width
        gain = ndimage.correlate(cells, np.clip((radius - distances) / width + 0.5, 0, 1), mode="constant")
        # Doubtful objects are the ones that come and go, so a strong gain earns no more than a fair one.
        log_mass = log_expit(gain / 2 - 1) - 0.25 * ((size + 0.5) / _SIZES * 2 - 1) ** 2 * _REACH_IN_SPREADS**2
        log_masses.append(np.maximum(log_mass, -12).ravel())
        log_volumes.append(np.full(cells.size, np.log(width**2 * step)))
        levels.append((start, width, *cells.shape))
        start += cells.size
    log_mass = np.concatenate(log_masses)
    log_mass -= np.log(np.exp(log_mass).sum())
    return np.concatenate([np.ravel(levels), log_mass - np.concatenate(log_volumes)])


class _LedOutline(OutlinePrior):
    """Its parameters are a `_table`, the lowest log radius, and the step between sizes."""

    def draw_placement(self, rng: np.random.Generator, size: int, *parameters: NDArray) -> tuple[NDArray, NDArray]:
        table, lowest, step = parameters
        levels = table[:_FIRST_CELL].reshape(_SIZES, _FIELDS).astype(int)
        level_of = np.repeat(np.arange(_SIZES), levels[:, _ROWS] * levels[:, _COLUMNS])
        cumulative = np.cumsum(np.exp(table[_FIRST_CELL:]) * levels[level_of, _WIDTH] ** 2)
        cells = np.searchsorted(cumulative, rng.random(size) * cumulative[-1])
        chosen = levels[level_of[cells]]
        places = np.stack(np.divmod(cells + _FIRST_CELL - chosen[:, _START], chosen[:, _COLUMNS]), axis=1)
        centres = (places + rng.random((size, 2))) * chosen[:, [_WIDTH]] - 0.5
        return centres, lowest + step * (level_of[cells] + rng.random(size))

    def log_placement(self, row: Variable, column: Variable, log_radius: Variable, *parameters: Variable) -> Variable:
        table, lowest, step = parameters
        size = pt.floor((log_radius - lowest) / step)
        inside = (size >= 0) & (size < _SIZES)
        start, width, rows, columns = (
            table[pt.switch(inside, _FIELDS * size, 0).astype("int64") + i] for i in range(_FIELDS)
        )
        row = pt.floor((row + 0.5) / width)
        column = pt.floor((column + 0.5) / width)
        inside &= (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
        return pt.switch(inside, table[pt.switch(inside, start + row * columns + column, 0).astype("int64")], -np.inf)


def led_by(log_ratio: Variable, prior: OutlinePrior, log_radius: Variable, spread: Variable) -> Variable:
    """A distribution with the prior's shapes, and with centres and sizes where the log ratio is high."""
    lowest = log_radius - _REACH_IN_SPREADS * spread
    step = 2 * _REACH_IN_SPREADS * spread / _SIZES
    return _LedOutline(prior.template, prior.coordinates).dist(
        PythonOp(_table, 1)(log_ratio, lowest, step), lowest, step
    )
