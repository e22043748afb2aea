"""A struct's fields in memory that Python owns, with every array in it, so that compiled code counts no references."""

import ctypes
from collections.abc import Mapping
from importlib import import_module

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager, default_manager
from numba.core.pythonapi import _UnboxContext
from numba.core.typing import Context, Signature
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    unbox,
)

from pmjump.ops._numba.cache import cached_jit
from pmjump.ops._numba.keys import digest
from pmjump.ops._numba.pointers import WORD, Lowering, Values

_WORD_BYTES = 8
_ARRAY_MEMBERS = ["meminfo", "parent", "nitems", "itemsize", "data", "shape", "strides"]
_GENERATOR = numba.typeof(np.random.default_rng(0))
_GENERATOR_WORDS = 16


def _array_words(array: np.ndarray) -> list[int]:
    """As `_ARRAY_MEMBERS`, with no owner and no parent."""
    return [0, 0, array.size, array.itemsize, array.ctypes.data, *array.shape, *array.strides]


def _size_in_words(field_type: types.Type) -> int:
    if isinstance(field_type, types.Array):
        return len(_array_words(np.empty((0,) * field_type.ndim)))
    return _GENERATOR_WORDS if field_type == _GENERATOR else 1


def _scalars_in(value_type: ir.Type) -> list[ir.Type]:
    if isinstance(value_type, ir.Aggregate):
        return [scalar for element in value_type.elements for scalar in _scalars_in(element)]
    return [value_type]


def assumptions_hold() -> bool:
    # Numba learns of generators only when it first compiles.
    import_module("numba.np.random.generator_core")
    matrix = types.float64[:, ::1]
    array = default_manager.lookup(matrix)
    generator = default_manager.lookup(_GENERATOR)
    array_scalars = _scalars_in(array.get_value_type())
    generator_scalars = _scalars_in(generator.get_value_type())
    return (
        ctypes.sizeof(ctypes.c_void_p) == _WORD_BYTES
        and list(array._fields) == _ARRAY_MEMBERS
        and len(array_scalars) == _size_in_words(matrix)
        and "meminfo" in generator._fields
        and len(generator_scalars) <= _GENERATOR_WORDS
        and all(scalar == WORD or scalar.is_pointer for scalar in (*array_scalars, *generator_scalars))
    )


class StructType(types.Type):
    """Its name holds its layout, so that code compiled for another is never taken from the cache."""

    def __init__(self, name: str, fields: Mapping[str, types.Type]) -> None:
        self.fields = dict(fields)
        self.offsets = {}
        self.size_in_words = 0
        for field, field_type in fields.items():
            self.offsets[field] = self.size_in_words
            self.size_in_words += _size_in_words(field_type)
        super().__init__(f"{name}_{digest(repr(self.fields))[:16]}")


class Storage:
    """Its owner keeps the arrays, generators and structs that are written to it alive."""

    def __init__(self, struct_type: StructType) -> None:
        self.type = struct_type
        self._words = (ctypes.c_int64 * struct_type.size_in_words)()
        self._floats = (ctypes.c_double * struct_type.size_in_words).from_buffer(self._words)
        self.address = ctypes.addressof(self._words)
        self._numba_type_ = struct_type

    @property
    def argument(self) -> "Storage":
        return self

    def read_number(self, name: str) -> float:
        memory = self._floats if self.type.fields[name] is types.float64 else self._words
        return memory[self.type.offsets[name]]

    def write(self, name: str, value: object) -> None:
        offset = self.type.offsets[name]
        if isinstance(value, np.ndarray):
            words = _array_words(value)
            self._words[offset : offset + len(words)] = [*words]
        elif isinstance(value, Storage):
            self._words[offset] = value.address
        elif isinstance(value, np.random.Generator):
            _store_generator(self.address + _WORD_BYTES * offset, value)
        else:
            memory = self._floats if self.type.fields[name] is types.float64 else self._words
            memory[offset] = value


@register_model(StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, struct_type: StructType) -> None:
        super().__init__(manager, struct_type, WORD)


@unbox(StructType)
def _unbox(struct_type: StructType, storage: ir.Value, context: _UnboxContext) -> NativeValue:
    address = context.pyapi.object_getattr_string(storage, "address")
    native = context.pyapi.long_as_longlong(address)
    context.pyapi.decref(address)
    return NativeValue(native)


@infer_getattr
class _StructAttributes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct_type: StructType, name: str) -> types.Type | None:
        return struct_type.fields.get(name)


def _field_pointer(
    context: BaseContext, builder: ir.IRBuilder, struct_type: StructType, struct: ir.Value, name: str
) -> ir.Value:
    address = builder.add(struct, WORD(_WORD_BYTES * struct_type.offsets[name]))
    return builder.inttoptr(address, context.get_value_type(struct_type.fields[name]).as_pointer())


@lower_getattr_generic(StructType)
def _read_field(
    context: BaseContext, builder: ir.IRBuilder, struct_type: StructType, struct: ir.Value, name: str
) -> ir.Value:
    return builder.load(_field_pointer(context, builder, struct_type, struct, name))


@lower_setattr_generic(StructType)
def _write_field(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values, name: str
) -> None:
    struct_type, value_type = signature.args
    struct, value = arguments
    value = context.cast(builder, value, value_type, struct_type.fields[name])
    builder.store(value, _field_pointer(context, builder, struct_type, struct, name))


@intrinsic
def _store_borrowed(typing_context: Context, address: types.Integer, generator: types.Type) -> Lowering:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        place, owned = arguments
        borrowed = context.make_helper(builder, generator, owned)
        borrowed.meminfo = borrowed.meminfo.type(None)
        value = borrowed._getvalue()
        builder.store(value, builder.inttoptr(place, value.type.as_pointer()))
        return context.get_dummy_value()

    return types.none(address, generator), generate


@cached_jit
def _store_generator(address: int, generator: np.random.Generator) -> None:
    _store_borrowed(address, generator)
