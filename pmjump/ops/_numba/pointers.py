"""Pointer arithmetic and calls through addresses, which Numba has no syntax for."""

from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

type Values = Sequence[ir.Value]
# What an intrinsic gives for its arguments' types: a signature, and the function that writes its instructions.
type Lowering = tuple[Signature, Callable[[BaseContext, ir.IRBuilder, Signature, Values], ir.Value]]

WORD = ir.IntType(64)


@intrinsic
def at(typing_context: Context, array: types.Array | types.CPointer, index: types.Integer) -> Lowering:
    """A pointer to `array[index]`. Loops over pointers vectorise; loops over signed indices do not."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        start, row = arguments
        if isinstance(array, types.CPointer):
            return builder.gep(start, [row])
        view = context.make_array(array)(context, builder, start)
        row_length = builder.extract_value(view.shape, 1) if array.ndim == 2 else WORD(1)
        return builder.gep(view.data, [builder.mul(row, row_length)])

    return types.CPointer(array.dtype)(array, types.int64), generate


@intrinsic
def untyped(typing_context: Context, pointer: types.CPointer) -> Lowering:
    """The same address, for `numba.carray` to read as any dtype."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        return builder.bitcast(*arguments, context.get_value_type(types.voidptr))

    return types.voidptr(pointer), generate


@intrinsic
def call_address(typing_context: Context, address: types.Integer, arguments: types.BaseTuple) -> Lowering:
    """Call the C function at `address`, which returns an int64."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        function, packed = values
        unpacked = [builder.extract_value(packed, position) for position in range(len(arguments))]
        function_type = ir.FunctionType(WORD, [value.type for value in unpacked])
        return builder.call(builder.inttoptr(function, function_type.as_pointer()), unpacked)

    return types.int64(types.int64, types.unliteral(arguments)), generate
