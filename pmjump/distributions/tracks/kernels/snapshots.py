"""The likelihood of array snapshots, with the sources' amplitudes integrated out, and its derivatives.

With steering vectors scaled by their sources' signal-to-noise ratios as the columns of B, and M = I + BᴴB,
a snapshot y of P elements has log density -P log(π σ²) - log det M - (|y|² - yᴴB M⁻¹Bᴴy) / σ².

`y` is (steps, frequencies, snapshots, 2, elements), with the real parts and then the imaginary. `elements` is
(axes, elements), `positions` (sources, steps, axes), and `ratios` (sources, steps), 0 where a source is absent.
`wavenumbers` are each frequency's cycles in a unit of length: positive for plane waves, negative for spherical ones.
"""

import math

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.gradient import grad_not_implemented
from pytensor.graph import Apply
from pytensor.tensor import TensorType, TensorVariable

from pmjump.ops.kernel import KernelOp, Shapes, Tensors, helper, kernel

# Along the axis of length 2.
_REAL = 0
_IMAGINARY = 1


@helper
def _cosine_and_sine(cycles: float) -> tuple[float, float]:
    """The cosine and sine of 2π `cycles`, to 1e-10, in a form that compiles to vector instructions."""
    angle = 0.25 * math.pi * (cycles - np.rint(cycles))
    square = angle * angle
    sine = angle * (1 + square * (-1 / 6 + square * (1 / 120 + square * (-1 / 5040 + square * (1 / 362880)))))
    cosine = 1 + square * (-1 / 2 + square * (1 / 24 + square * (-1 / 720 + square * (1 / 40320 - square / 3628800))))
    for _ in range(3):
        doubled_sine = 2 * sine * cosine
        cosine = cosine * cosine - sine * sine
        sine = doubled_sine
    return cosine, sine


@helper
def _steer(
    elements: NDArray, position: NDArray, wavenumber: float, amplitude: float, paths: NDArray, out: NDArray
) -> float:
    """Fill `out` with the response, and `paths` with each one's length. Returns the squared range from the centre."""
    paths[:] = 0
    squared_range = 0.0
    for axis in range(len(elements)):
        row = elements[axis]
        coordinate = position[axis]
        squared_range += (coordinate - row.mean()) ** 2 if wavenumber < 0 else 0.0
        for element in range(len(row)):
            paths[element] += row[element] * coordinate if wavenumber > 0 else (row[element] - coordinate) ** 2
    real = out[_REAL]
    imaginary = out[_IMAGINARY]
    if wavenumber < 0:
        for element in range(len(paths)):
            paths[element] = math.sqrt(paths[element]) + 1e-12
    for element in range(len(paths)):
        cosine, sine = _cosine_and_sine(wavenumber * paths[element])
        real[element] = amplitude * cosine
        imaginary[element] = amplitude * sine
    if wavenumber < 0:
        for element in range(len(paths)):
            gain = math.sqrt(squared_range) / paths[element]
            real[element] *= gain
            imaginary[element] *= gain
    return squared_range


@kernel
def steering(elements: NDArray, positions: NDArray, wavenumber: float) -> NDArray:
    """Each element's response to a source at each position, as (positions, 2, elements)."""
    if positions.shape[1] != len(elements):
        raise ValueError("A source's position must have as many axes as the array.")
    result = np.empty((len(positions), 2, elements.shape[1]))
    paths = np.empty(elements.shape[1])
    for row in range(len(positions)):
        _steer(elements, positions[row], wavenumber, 1.0, paths, result[row])
    return result


@helper
def _inner(one: NDArray, row: int, other: NDArray, other_row: int) -> complex:
    real = 0.0
    imaginary = 0.0
    for element in range(one.shape[2]):
        a = one[row, _REAL, element]
        b = one[row, _IMAGINARY, element]
        c = other[other_row, _REAL, element]
        d = other[other_row, _IMAGINARY, element]
        real += a * c + b * d
        imaginary += a * d - b * c
    return complex(real, imaginary)


@helper
def _add(total: NDArray, weight: complex, vectors: NDArray, row: int) -> None:
    for element in range(total.shape[1]):
        a = vectors[row, _REAL, element]
        b = vectors[row, _IMAGINARY, element]
        total[_REAL, element] += weight.real * a - weight.imag * b
        total[_IMAGINARY, element] += weight.real * b + weight.imag * a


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
    y: NDArray,
    elements: NDArray,
    wavenumbers: NDArray,
    positions: NDArray,
    ratios: NDArray,
    noise: NDArray,
    weights: NDArray | None,
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Each step's log density, less that of noise alone; and with `weights`, the derivatives of their weighted sum."""
    steps, frequencies, snapshots, _, element_count = y.shape
    slots = len(positions)
    if positions.shape != (slots, steps, len(elements)) or ratios.shape != (slots, steps):
        raise ValueError("The sources' positions and levels must have the snapshots' steps and the array's axes.")
    if (frequencies, frequencies, element_count) != (len(wavenumbers), len(noise), elements.shape[1]):
        raise ValueError(
            "The snapshots and the noise must have the array's frequencies, and the snapshots its elements."
        )
    values = np.zeros(steps)
    by_noise = np.zeros(frequencies)
    by_position = np.zeros(positions.shape)
    by_ratio = np.zeros(ratios.shape)
    sources = np.empty(slots, np.int64)
    columns = np.empty((slots, 2, element_count))
    paths = np.empty((slots, element_count))
    beams = np.empty((slots, snapshots), np.complex128)
    signals = np.empty((slots, snapshots), np.complex128)
    inverse = np.empty((slots, slots), np.complex128)
    squared_ranges = np.empty(slots)
    by_column = np.empty((2, element_count))
    for step in range(steps):
        present = 0
        for source in range(slots):
            if ratios[source, step] > 0:
                sources[present] = source
                present += 1
        for frequency in range(frequencies if present else 0):
            data = y[step, frequency]
            wavenumber = wavenumbers[frequency]
            variance = noise[frequency]
            explained = 0.0
            for k in range(present):
                amplitude = math.sqrt(ratios[sources[k], step])
                squared_ranges[k] = _steer(
                    elements, positions[sources[k], step], wavenumber, amplitude, paths[k], columns[k]
                )
                for j in range(k + 1):
                    inverse[k, j] = _inner(columns, k, columns, j) + (1 if j == k else 0)
                    inverse[j, k] = inverse[k, j].conjugate()
                for snapshot in range(snapshots):
                    beams[k, snapshot] = _inner(columns, k, data, snapshot)
            log_determinant = _invert(inverse, present)
            for k in range(present):
                for snapshot in range(snapshots):
                    signal = 0j
                    for j in range(present):
                        signal += inverse[k, j] * beams[j, snapshot]
                    signals[k, snapshot] = signal
                    explained += (signal * beams[k, snapshot].conjugate()).real
            values[step] += explained / variance - snapshots * log_determinant
            if weights is not None:
                by_noise[frequency] -= weights[step] * explained / variance**2
                for k in range(present):
                    _derivative_by_column(by_column, k, present, data, columns, inverse, signals, variance)
                    source = sources[k]
                    by_log_amplitude = _derivative_by_source(
                        by_column,
                        columns[k],
                        elements,
                        positions[source, step],
                        wavenumber,
                        paths[k],
                        squared_ranges[k],
                        weights[step],
                        by_position[source, step],
                    )
                    by_ratio[source, step] += weights[step] * by_log_amplitude / (2 * ratios[source, step])
    return values, by_position, by_ratio, by_noise


@helper
def _derivative_by_column(
    by_column: NDArray,
    k: int,
    present: int,
    data: NDArray,
    columns: NDArray,
    inverse: NDArray,
    signals: NDArray,
    variance: float,
) -> None:
    """The derivative by the conjugate of column `k`: (Y - BS) Sᴴ / σ² - L B M⁻¹."""
    by_column[:] = 0
    for snapshot in range(len(data)):
        _add(by_column, signals[k, snapshot].conjugate() * (1 / variance), data, snapshot)
    for j in range(present):
        weight = len(data) * inverse[j, k]
        for snapshot in range(len(data)):
            weight += signals[j, snapshot] * signals[k, snapshot].conjugate() * (1 / variance)
        _add(by_column, -weight, columns, j)


@helper
def _derivative_by_source(
    by_column: NDArray,
    column: NDArray,
    elements: NDArray,
    position: NDArray,
    wavenumber: float,
    paths: NDArray,
    squared_range: float,
    weight: float,
    by_position: NDArray,
) -> float:
    """Add to `by_position`, and return the derivative by the log of the column's amplitude."""
    # The real parts of `by_column` are overwritten with the derivatives along each element's path.
    by_log_amplitude = 0.0
    for element in range(len(paths)):
        a = column[_REAL, element]
        b = column[_IMAGINARY, element]
        c = by_column[_REAL, element]
        d = by_column[_IMAGINARY, element]
        by_gain = 2 * (a * c + b * d)
        by_length = 4 * math.pi * wavenumber * (a * d - b * c)
        by_log_amplitude += by_gain
        by_column[_REAL, element] = (
            by_length if wavenumber > 0 else (by_length - by_gain / paths[element]) / paths[element]
        )
    for axis in range(len(elements)):
        total = 0.0
        row = elements[axis]
        for element in range(len(row)):
            total += by_column[_REAL, element] * (row[element] if wavenumber > 0 else position[axis] - row[element])
        by_position[axis] += weight * (
            total if wavenumber > 0 else total + by_log_amplitude * (position[axis] - row.mean()) / squared_range
        )
    return by_log_amplitude


@helper
def _contiguous(
    y: NDArray, elements: NDArray, wavenumbers: NDArray, positions: NDArray, ratios: NDArray, noise: NDArray
) -> tuple[NDArray, NDArray, NDArray, NDArray, NDArray, NDArray]:
    """So that one compilation serves arrays of every layout."""
    pack = np.ascontiguousarray
    return pack(y), pack(elements), pack(wavenumbers), pack(positions), pack(ratios), pack(noise)


@kernel
def log_likelihood_ratio(
    y: NDArray, elements: NDArray, wavenumbers: NDArray, positions: NDArray, ratios: NDArray, noise: NDArray
) -> NDArray:
    """For each step, that of the sources against noise alone."""
    values, _, _, _ = _evaluate(*_contiguous(y, elements, wavenumbers, positions, ratios, noise), None)
    return values


@kernel
def log_likelihood_ratio_pullback(
    y: NDArray,
    elements: NDArray,
    wavenumbers: NDArray,
    positions: NDArray,
    ratios: NDArray,
    noise: NDArray,
    weights: NDArray,
) -> tuple[NDArray, NDArray, NDArray]:
    """The derivatives of the steps' weighted sum by `positions`, `ratios` and `noise`."""
    inputs = _contiguous(y, elements, wavenumbers, positions, ratios, noise)
    _, by_position, by_ratio, by_noise = _evaluate(*inputs, np.ascontiguousarray(weights))
    return by_position, by_ratio, by_noise


class LogLikelihoodRatioPullback(KernelOp):
    run = log_likelihood_ratio_pullback
    input_dtypes = ("float64",) * 7

    def output_types(self, *inputs: TensorVariable) -> list[TensorType]:
        *_, positions, ratios, noise, _weights = inputs
        return [positions.type, ratios.type, noise.type]


class LogLikelihoodRatio(KernelOp):
    """For each step, the log likelihood ratio of the sources against noise alone."""

    run = log_likelihood_ratio
    input_dtypes = ("float64",) * 6

    def output_types(self, *inputs: TensorVariable) -> list[TensorType]:
        return [pt.dvector]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        (steps, *_), *_ = shapes
        return [(steps,)]

    def pullback(self, inputs: Tensors, outputs: Tensors, cotangents: Tensors) -> Tensors:
        fixed = [grad_not_implemented(self, position, inputs[position]) for position in range(3)]
        return [*fixed, *LogLikelihoodRatioPullback()(*inputs, *cotangents)]
