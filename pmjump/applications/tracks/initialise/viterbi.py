"""Track before detect: the smooth path that gathers the most log likelihood ratio, by dynamic programming."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pmjump.ops import numba_helper, numba_kernel

_FLOOR = np.float32(-1e30)
# The score of a path that would come from beyond the grid is minus this.
_OFF_GRID = np.float32(1e3)
# Velocities are tried up to this many standard deviations.
_FASTEST = 2.2
# Rounding to whole cells makes even a straight path change its velocity, by about this variance.
_ROUNDING_VARIANCE = 0.2


class GridPath(NamedTuple):
    """Its total score, its first step, and its cell at each step."""

    total: float
    first: int
    cells: NDArray


@numba_helper
def _add_shifted(total: NDArray, values: NDArray, down: int, across: int) -> None:
    """total[i, j] += values[i + down, j + across], where that exists."""
    rows, columns = total.shape
    left = max(0, -across)
    right = min(columns, columns - across)
    for row in range(max(0, -down), min(rows, rows - down)):
        target = total[row, left:right]
        source = values[row + down, left + across : right + across]
        for column in range(right - left):
            target[column] += source[column]


@numba_helper
def _best_neighbour(scores: NDArray, stride: int, count: int, turn: float) -> NDArray:
    """The best over this velocity and the two beside it, which lie `stride` rows away, at a cost of `turn`."""
    result = scores.copy()
    for velocity in range(len(scores)):
        for side in (-1, 1):
            if 0 <= velocity // stride % count + side < count:
                target = result[velocity]
                source = scores[velocity + side * stride]
                for cell in range(len(target)):
                    target[cell] = max(target[cell], source[cell] - np.float32(turn))
    return result


@numba_kernel
def _scores(log_ratios: NDArray, block: int, reach: NDArray, turn: float, birth: NDArray) -> NDArray:
    """(blocks, velocities, rows, columns): the best total of a path that crosses a block from a cell at a velocity."""
    steps, rows, columns = log_ratios.shape
    most_down, most_across = reach
    tall = 2 * most_down + 1
    wide = 2 * most_across + 1
    scores = np.zeros((-(-steps // block), tall * wide, rows, columns), np.float32)
    arriving = np.zeros((tall * wide, rows * columns), np.float32)
    for index in range(len(scores)):
        carried = _best_neighbour(_best_neighbour(arriving, 1, wide, turn), wide, tall, turn)
        for velocity in range(tall * wide):
            down = velocity // wide - most_down
            across = velocity % wide - most_across
            total = scores[index, velocity]
            flat = scores[index, velocity].ravel()
            earlier = carried[velocity]
            for cell in range(len(flat)):
                flat[cell] = max(earlier[cell] if index else _FLOOR, -birth[velocity])
            for step in range(index * block, min(steps, (index + 1) * block)):
                share = (step % block + 0.5) / block
                _add_shifted(total, log_ratios[step], round(down * share), round(across * share))
            arriving[velocity] = 0
            _add_shifted(arriving[velocity].reshape(rows, columns), total + _OFF_GRID, -down, -across)
            arriving[velocity] -= _OFF_GRID
    return scores


def _reach(speed: NDArray, shape: tuple[int, ...]) -> NDArray:
    return np.minimum(np.ceil(_FASTEST * speed), np.subtract(shape, 1)).astype(int)


def velocity_count(speed: NDArray, shape: tuple[int, ...]) -> int:
    """How many `best_path` tries in each cell of a grid."""
    return int(np.prod(2 * _reach(speed, shape) + 1))


def best_path(log_ratios: NDArray, block: int, speed: NDArray, turning: float, birth: float) -> GridPath:
    """Through maps of shape (steps, rows, columns).

    Velocities are whole cells in a `block` of steps. In that unit, `speed` is their standard deviation on each axis
    and `turning` that of their change from block to block. Starting a path costs `birth`.
    """
    reach = _reach(speed, log_ratios.shape[1:])
    velocities = np.indices(2 * reach + 1).reshape(2, -1).T - reach
    births = (birth + 0.5 * np.square(velocities / np.maximum(speed, 0.5)).sum(axis=1)).astype(np.float32)
    turn = 0.5 / (turning**2 + _ROUNDING_VARIANCE)
    scores = _scores(log_ratios, block, reach, turn, births)
    index, velocity, *start = np.unravel_index(scores.argmax(), scores.shape)
    total = float(scores.max())
    cell = np.array(start)
    corners = [cell + velocities[velocity], cell]
    while index > 0:
        changes = abs(velocities - velocities[velocity])
        origins = cell - velocities
        allowed = np.flatnonzero(
            (changes <= 1).all(axis=1) & ((origins >= 0) & (origins < log_ratios.shape[1:])).all(axis=1)
        )
        earlier = scores[index - 1, allowed, *origins[allowed].T] - turn * changes[allowed].sum(axis=1)
        if not len(allowed) or earlier.max() <= -births[velocity]:
            break
        index = index - 1
        velocity = allowed[earlier.argmax()]
        cell = origins[velocity]
        corners.append(cell)
    times = (np.arange(min((len(corners) - 1) * block, len(log_ratios) - index * block)) + 0.5) / block
    cells = [np.interp(times, np.arange(len(corners)), axis) for axis in np.transpose(corners[::-1])]
    return GridPath(total, int(index * block), np.transpose(cells))
