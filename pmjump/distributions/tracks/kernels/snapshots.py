"""The likelihood of array snapshots, with the sources' amplitudes integrated out, and its derivatives.

With steering vectors scaled by their sources' signal-to-noise ratios as the columns of B, and M = I + BᴴB,
a snapshot y of P elements has log density -P log(π σ²) - log det M - (|y|² - yᴴB M⁻¹Bᴴy) / σ².

`y` is (steps, frequencies, snapshots, 2, elements), with the real parts and then the imaginary. `elements` is
(axes, elements), `positions` (sources, steps, axes), and `ratios` (sources, steps), 0 where a source is absent.
`waves` is each frequency's cycles in a unit of length: positive for plane waves, and negative for spherical ones.
"""

import math
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.gradient import grad_not_implemented
from pytensor.graph import Apply

from pmjump.ops.kernel import KernelOp, helper, kernel


@helper
def _cis(cycles: float) -> tuple[float, float]:
    """The cosine and sine of 2π `cycles`, to 1e-10, in a form that compiles to vector instructions."""
    angle = 0.25 * math.pi * (cycles - np.rint(cycles))
    square = angle * angle
    sine = angle * (1 + square * (-1 / 6 + square * (1 / 120 + square * (-1 / 5040 + square * (1 / 362880)))))
    cosine = 1 + square * (-1 / 2 + square * (1 / 24 + square * (-1 / 720 + square * (1 / 40320 - square / 3628800))))
    for _ in range(3):
        cosine, sine = cosine * cosine - sine * sine, 2 * sine * cosine
    return cosine, sine


@helper
def _steer(elements: NDArray, position: NDArray, wave: float, height: float, lengths: NDArray, out: NDArray) -> float:
    """Fill `out` with the response and `lengths` with the paths. Returns the squared range from the array's centre."""
    lengths[:] = 0
    squared_range = 0.0
    for axis in range(len(elements)):
        row = elements[axis]
        coordinate = position[axis]
        squared_range += (coordinate - row.mean()) ** 2 if wave < 0 else 0.0
        for element in range(len(row)):
            lengths[element] += row[element] * coordinate if wave > 0 else (row[element] - coordinate) ** 2
    real = out[0]
    imaginary = out[1]
    if wave < 0:
        for element in range(len(lengths)):
            lengths[element] = math.sqrt(lengths[element]) + 1e-12
    for element in range(len(lengths)):
        cosine, sine = _cis(wave * lengths[element])
        real[element] = height * cosine
        imaginary[element] = height * sine
    if wave < 0:
        for element in range(len(lengths)):
            gain = math.sqrt(squared_range) / lengths[element]
            real[element] *= gain
            imaginary[element] *= gain
    return squared_range


@kernel
def steering(elements: NDArray, positions: NDArray, wave: float) -> NDArray:
    """(positions, 2, elements)."""
    result = np.empty((len(positions), 2, elements.shape[1]))
    lengths = np.empty(elements.shape[1])
    for row in range(len(positions)):
        _steer(elements, positions[row], wave, 1.0, lengths, result[row])
    return result


@helper
def _inner(one: NDArray, row: int, other: NDArray, other_row: int) -> complex:
    real = imaginary = 0.0
    for element in range(one.shape[2]):
        a = one[row, 0, element]
        b = one[row, 1, element]
        c = other[other_row, 0, element]
        d = other[other_row, 1, element]
        real += a * c + b * d
        imaginary += a * d - b * c
    return complex(real, imaginary)


@helper
def _add(total: NDArray, weight: complex, vectors: NDArray, row: int) -> None:
    for element in range(total.shape[1]):
        a = vectors[row, 0, element]
        b = vectors[row, 1, element]
        total[0, element] += weight.real * a - weight.imag * b
        total[1, element] += weight.real * b + weight.imag * a


@helper
def _invert(matrix: NDArray, size: int) -> float:
    """In place, for a positive definite matrix. Returns its determinant's logarithm."""
    determinant = 1.0
    for pivot in range(size):
        determinant *= matrix[pivot, pivot].real
        share = 1 / matrix[pivot, pivot].real
        matrix[pivot, pivot] = 1
        for column in range(size):
            matrix[pivot, column] *= share
        for row in range(size):
            if row != pivot:
                factor = matrix[row, pivot]
                matrix[row, pivot] = 0
                for column in range(size):
                    matrix[row, column] -= factor * matrix[pivot, column]
    return math.log(determinant)


@helper
def _evaluate(
    y: NDArray, elements: NDArray, waves: NDArray, positions: NDArray, ratios: NDArray, noise: NDArray, weights: Any
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Each step's log density, less that of noise alone; and with `weights`, the derivatives of their weighted sum."""
    (steps, frequencies, snapshots, _, count) = y.shape
    most = len(positions)
    if positions.shape != (most, steps, len(elements)) or ratios.shape != (most, steps):
        raise ValueError("The sources' positions and levels must have the snapshots' steps and the array's axes.")
    values = np.zeros(steps)
    by_noise = np.zeros(frequencies)
    by_position = np.zeros(positions.shape)
    by_ratio = np.zeros(ratios.shape)
    sources = np.empty(most, np.int64)
    columns = np.empty((most, 2, count))
    lengths = np.empty((most, count))
    beams = np.empty((most, snapshots), np.complex128)
    signals = np.empty((most, snapshots), np.complex128)
    inverse = np.empty((most, most), np.complex128)
    ranges = np.empty(most)
    pull = np.empty((2, count))
    for step in range(steps):
        size = 0
        for source in range(most):
            sources[size] = source
            size += ratios[source, step] > 0
        for frequency in range(frequencies if size else 0):
            data = y[step, frequency]
            wave = waves[frequency]
            variance = noise[frequency]
            explained = 0.0
            for k in range(size):
                height = math.sqrt(ratios[sources[k], step])
                ranges[k] = _steer(elements, positions[sources[k], step], wave, height, lengths[k], columns[k])
                for j in range(k + 1):
                    inverse[k, j] = _inner(columns, k, columns, j) + (j == k)
                    inverse[j, k] = inverse[k, j].conjugate()
                for snapshot in range(snapshots):
                    beams[k, snapshot] = _inner(columns, k, data, snapshot)
            log_determinant = _invert(inverse, size)
            for k in range(size):
                for snapshot in range(snapshots):
                    signal = 0j
                    for j in range(size):
                        signal += inverse[k, j] * beams[j, snapshot]
                    signals[k, snapshot] = signal
                    explained += (signal * beams[k, snapshot].conjugate()).real
            values[step] += explained / variance - snapshots * log_determinant
            if weights is not None:
                by_noise[frequency] -= weights[step] * explained / variance**2
                for k in range(size):
                    _pull_on_column(pull, k, size, data, columns, inverse, signals, variance)
                    source = sources[k]
                    stretch = _pull_on_source(
                        pull,
                        columns[k],
                        elements,
                        positions[source, step],
                        wave,
                        lengths[k],
                        ranges[k],
                        weights[step],
                        by_position[source, step],
                    )
                    by_ratio[source, step] += weights[step] * stretch / (2 * ratios[source, step])
    return values, by_position, by_ratio, by_noise


@helper
def _pull_on_column(
    pull: NDArray,
    k: int,
    size: int,
    data: NDArray,
    columns: NDArray,
    inverse: NDArray,
    signals: NDArray,
    variance: float,
) -> None:
    """The derivative by the conjugate of column `k`: (Y - BS) Sᴴ / σ² - L B M⁻¹."""
    pull[:] = 0
    for snapshot in range(len(data)):
        _add(pull, signals[k, snapshot].conjugate() * (1 / variance), data, snapshot)
    for j in range(size):
        weight = len(data) * inverse[j, k]
        for snapshot in range(len(data)):
            weight += signals[j, snapshot] * signals[k, snapshot].conjugate() * (1 / variance)
        _add(pull, -weight, columns, j)


@helper
def _pull_on_source(
    pull: NDArray,
    column: NDArray,
    elements: NDArray,
    position: NDArray,
    wave: float,
    lengths: NDArray,
    squared_range: float,
    weight: float,
    by_position: NDArray,
) -> float:
    """Add to `by_position`, and return the derivative by the log of the column's height."""
    stretch = 0.0
    for element in range(len(lengths)):
        a = column[0, element]
        b = column[1, element]
        c = pull[0, element]
        d = pull[1, element]
        by_gain = 2 * (a * c + b * d)
        by_length = 4 * math.pi * wave * (a * d - b * c)
        stretch += by_gain
        pull[0, element] = by_length if wave > 0 else (by_length - by_gain / lengths[element]) / lengths[element]
    for axis in range(len(elements)):
        total = 0.0
        row = elements[axis]
        for element in range(len(row)):
            total += pull[0, element] * (row[element] if wave > 0 else position[axis] - row[element])
        by_position[axis] += weight * (
            total if wave > 0 else total + stretch * (position[axis] - row.mean()) / squared_range
        )
    return stretch


@kernel
def evidence(
    y: NDArray, elements: NDArray, waves: NDArray, positions: NDArray, ratios: NDArray, noise: NDArray
) -> NDArray:
    whole = np.ascontiguousarray
    return _evaluate(whole(y), whole(elements), whole(waves), whole(positions), whole(ratios), whole(noise), None)[0]


@kernel
def evidence_pullback(
    y: NDArray, elements: NDArray, waves: NDArray, positions: NDArray, ratios: NDArray, noise: NDArray, weights: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    whole = np.ascontiguousarray
    return _evaluate(
        whole(y), whole(elements), whole(waves), whole(positions), whole(ratios), whole(noise), whole(weights)
    )[1:]


class EvidencePullback(KernelOp):
    run = evidence_pullback
    input_dtypes = ("float64",) * 7

    def output_types(self, *inputs: Any) -> list[Any]:
        return [variable.type for variable in inputs[3:6]]


class Evidence(KernelOp):
    """For each step, the log likelihood ratio of the sources against noise alone."""

    run = evidence
    input_dtypes = ("float64",) * 6

    def output_types(self, *inputs: Any) -> list[Any]:
        return [pt.dvector]

    def infer_shape(self, node: Apply, shapes: list[Any]) -> list[Any]:
        return [shapes[0][:1]]

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        fixed = [grad_not_implemented(self, position, inputs[position]) for position in range(3)]
        return [*fixed, *EvidencePullback()(*inputs, *cotangents)]
