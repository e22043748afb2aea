"""Track before detect: the smooth path through a stack of evidence maps that gathers most, by dynamic programming."""

import numpy as np
from numpy.typing import NDArray

from pmjump.ops.kernel import helper, kernel

_FLOOR = np.float32(-1e30)


@helper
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


@helper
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


@kernel
def _scores(evidence: NDArray, block: int, reach: NDArray, turn: float, birth: NDArray) -> NDArray:
    """(blocks, velocities, rows, columns): the best total of a path that crosses a block from a cell at a velocity."""
    steps, rows, columns = evidence.shape
    tall = 2 * reach[0] + 1
    wide = 2 * reach[1] + 1
    scores = np.zeros((-(-steps // block), tall * wide, rows, columns), np.float32)
    arriving = np.zeros((tall * wide, rows * columns), np.float32)
    for index in range(len(scores)):
        carried = _best_neighbour(_best_neighbour(arriving, 1, wide, turn), wide, tall, turn)
        for velocity in range(tall * wide):
            down = velocity // wide - reach[0]
            across = velocity % wide - reach[1]
            total = scores[index, velocity]
            flat = scores[index, velocity].ravel()
            earlier = carried[velocity]
            for cell in range(len(flat)):
                flat[cell] = max(earlier[cell] if index else _FLOOR, -birth[velocity])
            for step in range(index * block, min(steps, (index + 1) * block)):
                share = (step % block + 0.5) / block
                _add_shifted(total, evidence[step], round(down * share), round(across * share))
            arriving[velocity] = 0
            _add_shifted(arriving[velocity].reshape(rows, columns), total + np.float32(1e3), -down, -across)
            arriving[velocity] -= np.float32(1e3)
    return scores


def best_path(
    evidence: NDArray, block: int, speed: NDArray, turning: float, birth: float
) -> tuple[float, int, NDArray]:
    """Its total, its first step, and its cell at each step.

    Velocities are whole cells in a `block` of steps. In that unit, `speed` is their standard deviation on each axis
    and `turning` that of their change from block to block. Starting a path costs `birth`.
    """
    reach = np.minimum(np.ceil(2.2 * speed), np.array(evidence.shape[1:]) - 1).astype(int)
    velocities = np.indices(2 * reach + 1).reshape(2, -1).T - reach
    births = (birth + 0.5 * np.square(velocities / np.maximum(speed, 0.5)).sum(axis=1)).astype(np.float32)
    # Rounding to whole cells makes even a straight path change its velocity.
    turn = 0.5 / (turning**2 + 0.2)
    scores = _scores(evidence, block, reach, turn, births)
    index, velocity, *start = np.unravel_index(scores.argmax(), scores.shape)
    total = float(scores.max())
    cell = np.array(start)
    corners = [cell + velocities[velocity], cell]
    while index > 0:
        changes = abs(velocities - velocities[velocity])
        origins = cell - velocities
        allowed = np.flatnonzero(
            (changes <= 1).all(axis=1) & ((origins >= 0) & (origins < evidence.shape[1:])).all(axis=1)
        )
        earlier = scores[index - 1, allowed, *origins[allowed].T] - turn * changes[allowed].sum(axis=1)
        if not len(allowed) or earlier.max() <= -births[velocity]:
            break
        index = index - 1
        velocity = allowed[earlier.argmax()]
        corners.append(cell := origins[velocity])
    times = (np.arange(min((len(corners) - 1) * block, len(evidence) - index * block)) + 0.5) / block
    cells = [np.interp(times, np.arange(len(corners)), axis) for axis in np.transpose(corners[::-1])]
    return total, int(index * block), np.transpose(cells)
