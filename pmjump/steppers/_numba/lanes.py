"""A dot product for short vectors.

LLVM unrolls a plain loop to 32 numbers a pass and finishes one at a time, which is most of the work on a
window of 100 points. This takes 8 at a time, and masks the last.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

_LANES = 8
_FLOATS = ir.VectorType(ir.DoubleType(), _LANES)
_INDICES = ir.VectorType(ir.IntType(64), _LANES)


def _call(builder: Any, name: str, result: Any, *arguments: Any, **flags: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments, **flags)


@intrinsic
def lane_dot(typing_context: Any, one: Any, other: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        *pointers, length = arguments
        zeros = ir.Constant(_FLOATS, [0.0] * _LANES)
        total = cgutils.alloca_once_value(builder, zeros)
        with cgutils.for_range_slice(builder, length.type(0), length, length.type(_LANES)) as (start, _):
            left = builder.insert_element(ir.Constant(_INDICES, None), builder.sub(length, start), length.type(0))
            everywhere = builder.shuffle_vector(left, left, ir.Constant(ir.VectorType(ir.IntType(32), _LANES), None))
            mask = builder.icmp_signed("<", ir.Constant(_INDICES, list(range(_LANES))), everywhere)
            factors = [
                _call(
                    builder,
                    "llvm.masked.load.v8f64.p0",
                    _FLOATS,
                    builder.gep(pointer, [start]),
                    ir.IntType(32)(8),
                    mask,
                    zeros,
                )
                for pointer in pointers
            ]
            builder.store(builder.fadd(builder.load(total), builder.fmul(*factors)), total)
        zero = ir.DoubleType()(0.0)
        return _call(
            builder, "llvm.vector.reduce.fadd.v8f64", zero.type, zero, builder.load(total), fastmath=("reassoc",)
        )

    return types.float64(one, other, types.int64), generate
