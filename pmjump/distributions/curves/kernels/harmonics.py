"""Sums of deformations that have two harmonics each, by the fast Fourier transform.

A row of a table describes one (n, 2) deformation: for each of its harmonics, the frequency and the real and
imaginary parts of the amplitude. NumPy's FFT is not available to compiled code.
"""

import numpy as np
from numpy.typing import NDArray
from pytensor.gradient import grad_not_implemented

from pmjump.ops.kernel import GeneralisedOp, Tensors, helper, kernel

# Numba looks for a negative index at each access, unless it is unsigned.
_UNSIGNED = np.uint64
# Columns of a table, from the start of each harmonic.
FREQUENCY = 0
REAL = 1
IMAGINARY = 2
HARMONIC_WIDTH = 3
_HARMONIC_STARTS = (0, HARMONIC_WIDTH)


def harmonic_table(deformations: NDArray) -> NDArray:
    spectra = np.fft.fft(deformations[..., 1] + 1j * deformations[..., 0]) / deformations.shape[-2]
    frequencies = np.argsort(-abs(spectra), axis=1)[:, :2]
    amplitudes = np.take_along_axis(spectra, frequencies, axis=1)
    return np.stack([frequencies, amplitudes.real, amplitudes.imag], axis=-1).reshape(-1, 2 * HARMONIC_WIDTH)


def unit_roots(size: int) -> NDArray:
    angles = 2 * np.pi * np.arange(size) / size
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)


@helper
def _transform(source: NDArray, target: NDArray, roots: NDArray, sign: float) -> NDArray:
    """Stockham's algorithm, after a direct transform of the length's odd factor. It overwrites both buffers."""
    size = len(roots)
    length = size
    while length % 2 == 0:
        length //= 2
    stride = size // length
    if length > 1:
        for index in range(size):
            target[index] = 0
            for term in range(length):
                root = roots[index // stride * term * stride % size]
                target[index] += complex(root[0], sign * root[1]) * source[term * stride + index % stride]
        source, target = target, source
    while stride > 1:
        stride //= 2
        for frequency in range(length):
            start = frequency * stride
            twiddle = complex(roots[_UNSIGNED(start), 0], sign * roots[_UNSIGNED(start), 1])
            for offset in range(stride):
                even = source[_UNSIGNED(2 * start + offset)]
                odd = twiddle * source[_UNSIGNED(2 * start + stride + offset)]
                target[_UNSIGNED(start + offset)] = even + odd
                target[_UNSIGNED(start + offset + size // 2)] = even - odd
        source, target = target, source
        length *= 2
    return source


@kernel
def _synthesise(weights: NDArray, table: NDArray, roots: NDArray) -> NDArray:
    if len(weights) != len(table):
        raise ValueError("An outline needs one weight for each of its template's deformations.")
    buffers = np.zeros((2, len(roots)), np.complex128)
    result = np.empty((len(roots), 2))
    for row in range(len(table)):
        weight = weights[row]
        for start in _HARMONIC_STARTS:
            amplitude = complex(weight * table[row, start + REAL], weight * table[row, start + IMAGINARY])
            buffers[0, _UNSIGNED(table[row, start + FREQUENCY])] += amplitude
    points = _transform(buffers[0], buffers[1], roots, 1.0)
    for vertex in range(len(roots)):
        result[vertex, 0] = points[vertex].imag
        result[vertex, 1] = points[vertex].real
    return result


@kernel
def _analyse(points: NDArray, table: NDArray, roots: NDArray) -> NDArray:
    if points.shape != roots.shape:
        raise ValueError("An outline must have as many vertices as its template.")
    buffers = np.empty((2, len(roots)), np.complex128)
    result = np.empty(len(table))
    for vertex in range(len(roots)):
        buffers[0, vertex] = complex(points[vertex, 1], points[vertex, 0])
    spectrum = _transform(buffers[0], buffers[1], roots, -1.0)
    for row in range(len(table)):
        product = 0.0
        for start in _HARMONIC_STARTS:
            amplitude = spectrum[_UNSIGNED(table[row, start + FREQUENCY])]
            product += amplitude.real * table[row, start + REAL] + amplitude.imag * table[row, start + IMAGINARY]
        result[row] = product
    return result


class _Linear(GeneralisedOp):
    def pullback(self, inputs: Tensors, outputs: Tensors, cotangents: Tensors) -> Tensors:
        transpose = Analyse() if isinstance(self, Synthesise) else Synthesise()
        _, table, roots = inputs
        fixed = [grad_not_implemented(self, 1, table), grad_not_implemented(self, 2, roots)]
        return [transpose(*cotangents, table, roots), *fixed]


class Synthesise(_Linear):
    """The weighted sum of a table's deformations."""

    run = _synthesise
    gufunc_signature = "(m),(m,t),(n,d)->(n,d)"


class Analyse(_Linear):
    """The inner product of each of a table's deformations with the points."""

    run = _analyse
    gufunc_signature = "(n,d),(m,t),(n,d)->(m)"
