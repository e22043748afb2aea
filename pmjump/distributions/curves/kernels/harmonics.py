"""Sums of deformations that have two harmonics each, by the fast Fourier transform.

A row of a table describes one (n, 2) deformation: for each of its harmonics, the frequency and the real and
imaginary parts of the amplitude. NumPy's FFT is not available to compiled code.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.gradient import grad_not_implemented

from pmjump.ops.kernel import GeneralisedOp, helper, kernel

_UNSIGNED = np.uint64


def harmonic_table(deformations: NDArray) -> NDArray:
    spectra = np.fft.fft(deformations[..., 1] + 1j * deformations[..., 0]) / deformations.shape[-2]
    frequencies = np.argsort(-abs(spectra), axis=1)[:, :2]
    amplitudes = np.take_along_axis(spectra, frequencies, axis=1)
    return np.stack([frequencies, amplitudes.real, amplitudes.imag], axis=-1).reshape(-1, 6)


def unit_roots(size: int) -> NDArray:
    angles = 2 * np.pi * np.arange(size) / size
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)


@helper
def _transform(source: NDArray, target: NDArray, roots: NDArray, sign: float) -> NDArray:
    """Stockham's algorithm, after a direct transform of the length's odd factor. It overwrites both buffers."""
    size = length = len(roots)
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
        source, target, length = target, source, 2 * length
    return source


@kernel
def _synthesise(weights: NDArray, table: NDArray, roots: NDArray) -> NDArray:
    buffers = np.zeros((2, len(roots)), np.complex128)
    result = np.empty((len(roots), 2))
    for row in range(len(table)):
        weight = weights[row]
        buffers[0, _UNSIGNED(table[row, 0])] += complex(weight * table[row, 1], weight * table[row, 2])
        buffers[0, _UNSIGNED(table[row, 3])] += complex(weight * table[row, 4], weight * table[row, 5])
    points = _transform(buffers[0], buffers[1], roots, 1.0)
    for vertex in range(len(roots)):
        result[vertex, 0] = points[vertex].imag
        result[vertex, 1] = points[vertex].real
    return result


@kernel
def _analyse(points: NDArray, table: NDArray, roots: NDArray) -> NDArray:
    buffers = np.empty((2, len(roots)), np.complex128)
    result = np.empty(len(table))
    for vertex in range(len(roots)):
        buffers[0, vertex] = complex(points[vertex, 1], points[vertex, 0])
    spectrum = _transform(buffers[0], buffers[1], roots, -1.0)
    for row in range(len(table)):
        one = spectrum[_UNSIGNED(table[row, 0])]
        other = spectrum[_UNSIGNED(table[row, 3])]
        result[row] = one.real * table[row, 1] + one.imag * table[row, 2]
        result[row] += other.real * table[row, 4] + other.imag * table[row, 5]
    return result


class _Linear(GeneralisedOp):
    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        transpose = Analyse() if isinstance(self, Synthesise) else Synthesise()
        return [transpose(cotangents[0], *inputs[1:]), *(grad_not_implemented(self, i, inputs[i]) for i in (1, 2))]


class Synthesise(_Linear):
    """The weighted sum of a table's deformations."""

    run = _synthesise
    gufunc_signature = "(m),(m,t),(n,d)->(n,d)"


class Analyse(_Linear):
    """The inner product of each of a table's deformations with the points."""

    run = _analyse
    gufunc_signature = "(n,d),(m,t),(n,d)->(m)"
