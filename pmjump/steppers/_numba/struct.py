"""Mutable records that Python and compiled code share.

Python owns the memory and every array in it, so compiled code counts no references and allocates
nothing. Numba's own `structref` counts them at each access, which costs more than a cheap move.
"""

import ctypes
from typing import Annotated, Any, ClassVar, get_args, get_type_hints

import numba
import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.pythonapi import NativeValue
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, models, register_model, typeof_impl, unbox
from numpy.typing import NDArray

from pmjump.steppers._numba.jit import entry

Vector = Annotated[NDArray[np.float64], types.float64[::1]]
Matrix = Annotated[NDArray[np.float64], types.float64[:, ::1]]
Indices = Annotated[NDArray[np.int64], types.int64[::1]]
IndexMatrix = Annotated[NDArray[np.int64], types.int64[:, ::1]]

_WORD = ir.IntType(64)
_GENERATOR = numba.typeof(np.random.default_rng(0))
_GENERATOR_WORDS = 16


class StructType(types.Type):
    def __init__(self, name: str, fields: dict[str, tuple[int, types.Type]]) -> None:
        self.fields = fields
        super().__init__(name)


class Struct:
    """Annotate fields as int, float, an array alias above, a Generator or another Struct; all start at zero."""

    numba_type: ClassVar[StructType]
    size_in_words: ClassVar[int]

    def __init_subclass__(cls) -> None:
        fields = {}
        offset = 0
        for name, hint in get_type_hints(cls, include_extras=True).items():
            if name in Struct.__annotations__:
                continue
            if get_args(hint):
                field_type = hint.__metadata__[0]
                words = 5 + 2 * field_type.ndim
            elif hint is np.random.Generator:
                field_type = _GENERATOR
                words = _GENERATOR_WORDS
            else:
                field_type = {int: types.int64, float: types.float64}.get(hint) or hint.numba_type
                words = 1
            fields[name] = (offset, field_type)
            setattr(cls, name, _Field(name, offset, field_type))
            offset += words
        cls.numba_type = StructType(cls.__name__, fields)
        cls.size_in_words = offset

    def __init__(self, **fields: Any) -> None:
        self._words = (ctypes.c_int64 * self.size_in_words)()
        self._floats = (ctypes.c_double * self.size_in_words).from_buffer(self._words)
        self._owned: dict[str, Any] = {}
        self.address = ctypes.addressof(self._words)
        for name, value in fields.items():
            getattr(type(self), name).__set__(self, value)


class _Field:
    def __init__(self, name: str, offset: int, field_type: types.Type) -> None:
        self.name = name
        self.offset = offset
        self.type = field_type
        self.storage = {types.int64: "_words", types.float64: "_floats"}.get(field_type)

    def __get__(self, struct: Struct | None, owner: type) -> Any:
        if struct is None:
            return self
        return getattr(struct, self.storage)[self.offset] if self.storage else struct._owned[self.name]

    def __set__(self, struct: Struct, value: Any) -> None:
        if self.storage:
            getattr(struct, self.storage)[self.offset] = value
            return
        if isinstance(self.type, types.Array):
            value = np.ascontiguousarray(value, dtype=self.type.dtype.name)
            assert value.ndim == self.type.ndim
            # Numba's array: no owner, no parent, size, item size, data, shape, strides.
            words = (0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides)
            struct._words[self.offset : self.offset + len(words)] = list(words)
        elif isinstance(self.type, StructType):
            struct._words[self.offset] = value.address
        else:
            _store_generator(struct.address + 8 * self.offset, value)
        struct._owned[self.name] = value


@register_model(StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, struct_type: StructType) -> None:
        super().__init__(manager, struct_type, _WORD)


@typeof_impl.register(Struct)
def _type_of_struct(struct: Struct, context: Any) -> StructType:
    return struct.numba_type


@unbox(StructType)
def _unbox_struct(struct_type: StructType, struct: Any, context: Any) -> Any:
    address = context.pyapi.object_getattr_string(struct, "address")
    native = context.pyapi.long_as_longlong(address)
    context.pyapi.decref(address)
    return NativeValue(native)


@infer_getattr
class _StructAttributes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct_type: StructType, name: str) -> types.Type | None:
        return struct_type.fields.get(name, (0, None))[1]


def _field_pointer(context: Any, builder: Any, struct_type: StructType, struct: Any, name: str) -> Any:
    offset, field_type = struct_type.fields[name]
    address = builder.add(struct, _WORD(8 * offset))
    return builder.inttoptr(address, context.get_value_type(field_type).as_pointer())


@lower_getattr_generic(StructType)
def _read_field(context: Any, builder: Any, struct_type: StructType, struct: Any, name: str) -> Any:
    return builder.load(_field_pointer(context, builder, struct_type, struct, name))


@lower_setattr_generic(StructType)
def _write_field(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    struct_type, value_type = signature.args
    value = context.cast(builder, arguments[1], value_type, struct_type.fields[name][1])
    builder.store(value, _field_pointer(context, builder, struct_type, arguments[0], name))


@intrinsic
def _store_borrowed(typing_context: Any, address: Any, generator: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        borrowed = context.make_helper(builder, generator, arguments[1])
        borrowed.meminfo = borrowed.meminfo.type(None)
        value = borrowed._getvalue()
        assert context.get_abi_sizeof(value.type) <= 8 * _GENERATOR_WORDS
        builder.store(value, builder.inttoptr(arguments[0], value.type.as_pointer()))
        return context.get_dummy_value()

    return types.none(address, generator), generate


@entry
def _store_generator(address: int, generator: np.random.Generator) -> None:
    _store_borrowed(address, generator)


@intrinsic
def at(typing_context: Any, array: Any, index: Any) -> Any:
    """A pointer to `array[index]`. Loops over pointers vectorise; loops over signed indices do not."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if isinstance(array, types.CPointer):
            return builder.gep(arguments[0], [arguments[1]])
        view = context.make_array(array)(context, builder, arguments[0])
        row_length = builder.extract_value(view.shape, 1) if array.ndim == 2 else _WORD(1)
        return builder.gep(view.data, [builder.mul(arguments[1], row_length)])

    return types.CPointer(array.dtype)(array, types.int64), generate


@intrinsic
def call_address(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at `address`, which returns an int64."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        unpacked = [builder.extract_value(values[1], position) for position in range(len(arguments))]
        function_type = ir.FunctionType(_WORD, [value.type for value in unpacked])
        return builder.call(builder.inttoptr(values[0], function_type.as_pointer()), unpacked)

    return types.int64(types.int64, types.unliteral(arguments)), generate
