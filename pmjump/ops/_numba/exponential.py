"""An exponential, a logarithm, a sine and a cosine that LLVM can vectorise.

The C library's are opaque calls, which keep a loop over a window scalar and take most of its time.
All agree with NumPy to a few units in the last place; the sine and cosine, in that of 1 or of their argument.
"""

import math
import sys
from collections.abc import Callable

import numba
import numpy as np
from pytensor.compile import optdb
from pytensor.graph import Apply, FunctionGraph, Variable
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.scalar.basic import Cos, Exp, Log, Sin, UnaryScalarOp
from pytensor.tensor.elemwise import Elemwise

from pmjump.ops._numba import shortcuts
from pmjump.ops._numba.keys import code_key

REWRITE = "pmjump_vectorised_math"

_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023
# Beyond these, the exponential is 0 or infinite.
_LEAST_ARGUMENT = -746.0
_GREATEST_ARGUMENT = 710.0
# log 2 as a sum, whose first part has so few bits that its whole multiples are exact.
_LOG_2_HIGH = 0.6931471803691238
_LOG_2_LOW = 1.9082149292705877e-10
# Adding this rounds a float to an integer, which then stands in the low bits.
_ROUNDER = 1.5 * 2.0**_MANTISSA_BITS
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_LOG_SERIES = tuple(2 / power for power in range(19, 0, -2))
# π as a sum, whose first two parts have so few bits that their multiples are exact.
_PI_PARTS = (3.1415926218032837, 3.1786509424591713e-08, 1.2246467991473532e-16)
_SINE_SERIES = tuple((-1) ** term / math.factorial(2 * term + 1) for term in range(10, -1, -1))

_inlined = numba.njit(forceinline=True, fastmath={"contract"}, error_model="numpy")


@_inlined
def _power_of_two(exponent: int) -> float:
    return float(np.int64((exponent + _EXPONENT_BIAS) << _MANTISSA_BITS).view(np.float64))


@_inlined
def vectorised_exp(x: float) -> float:
    x = _LEAST_ARGUMENT if x < _LEAST_ARGUMENT else x
    x = _GREATEST_ARGUMENT if x > _GREATEST_ARGUMENT else x
    rounded = np.float64(x * (1 / math.log(2)) + _ROUNDER)
    doublings = rounded - _ROUNDER
    rest = (x - doublings * _LOG_2_HIGH) - doublings * _LOG_2_LOW
    series = 0.0
    for coefficient in _EXP_SERIES:
        series = series * rest + coefficient
    # Two factors reach the subnormal and infinite results that one could not represent.
    exponent = int(rounded.view(np.int64)) - _ROUNDER_BITS
    half = ((exponent + 2048) >> 1) - 1024
    return series * _power_of_two(half) * _power_of_two(exponent - half)


@_inlined
def vectorised_log(x: float) -> float:
    subnormal = x < 1e-300
    bits = int(np.float64(x * 2.0**64 if subnormal else x).view(np.int64))
    exponent = (bits - _ROOT_HALF_BITS) >> _MANTISSA_BITS
    mantissa = np.int64(bits - (exponent << _MANTISSA_BITS)).view(np.float64)
    doublings = np.int64(exponent + _ROUNDER_BITS).view(np.float64) - _ROUNDER - (64.0 if subnormal else 0.0)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = 0.0
    for coefficient in _LOG_SERIES:
        series = series * (ratio * ratio) + coefficient
    result: float = doublings * _LOG_2_HIGH + (ratio * series + doublings * _LOG_2_LOW)
    result = result if x < np.inf else x
    result = -np.inf if x == 0.0 else result
    return np.nan if x < 0.0 else float(result)


@_inlined
def _shifted_sine(x: float, half_turns: float) -> float:
    """sin(x + π half_turns)"""
    rounded = np.float64(x * (1 / math.pi) + half_turns + _ROUNDER)
    multiple = rounded - _ROUNDER - half_turns
    rest = x
    for part in _PI_PARTS:
        rest -= multiple * part
    # An argument so large that it has no fraction left must still give a sine.
    rest = 0.5 * math.pi if rest > 0.5 * math.pi else rest
    rest = -0.5 * math.pi if rest < -0.5 * math.pi else rest
    series = 0.0
    for coefficient in _SINE_SERIES:
        series = series * (rest * rest) + coefficient
    return -rest * series if int(rounded.view(np.int64)) & 1 else rest * series


@_inlined
def vectorised_sin(x: float) -> float:
    return _shifted_sine(x, 0.0)


@_inlined
def vectorised_cos(x: float) -> float:
    return _shifted_sine(x, 0.5)


def _assumptions_hold() -> bool:
    return (sys.float_info.mant_dig, sys.float_info.max_exp) == (_MANTISSA_BITS + 1, _EXPONENT_BIAS + 1)


def is_taken() -> bool:
    return shortcuts.is_taken("exponential", _assumptions_hold)


class VectorisedMath(UnaryScalarOp):
    compiled: Callable[[float], float]
    resolve_dtypes = Exp.resolve_dtypes

    def impl(self, x: float) -> float:
        return type(self).compiled(x)

    def supports_c_code(self, inputs: list[Variable], outputs: list[Variable]) -> bool:
        # PyTensor fuses only Ops that say so.
        return True


class VectorisedExp(VectorisedMath):
    compiled = vectorised_exp


class VectorisedLog(VectorisedMath):
    compiled = vectorised_log


class VectorisedSin(VectorisedMath):
    compiled = vectorised_sin


class VectorisedCos(VectorisedMath):
    compiled = vectorised_cos


_REPLACEMENTS = {Exp: VectorisedExp, Log: VectorisedLog, Sin: VectorisedSin, Cos: VectorisedCos}


@register_funcify_and_cache_key(VectorisedMath)
def _lower(op: VectorisedMath, node: Apply, **kwargs: object) -> tuple[Callable[[float], float], str | None]:
    return type(op).compiled, code_key(type(op).compiled)


@node_rewriter([Elemwise])
def _vectorise_math(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    replacement = _REPLACEMENTS.get(type(node.op.scalar_op))
    if replacement is None or node.inputs[0].dtype != "float64" or all(node.inputs[0].type.broadcastable):
        return None
    return [Elemwise(replacement())(node.inputs[0])]


# After the algebra that recognises exp and log, before fusion; off unless a mode asks for it.
optdb.register(REWRITE, dfs_rewriter(_vectorise_math), position=48)
