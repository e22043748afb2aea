"""Mutable records that Python and compiled code share."""

import inspect
from typing import Annotated, Any, ClassVar, get_args, get_type_hints

import numba
import numpy as np
from numba import types
from numpy.typing import NDArray

from pmjump.ops._numba import borrowed_storage, plain_storage, shortcuts
from pmjump.ops._numba.keys import digest_of_file

Vector = Annotated[NDArray[np.float64], types.float64[::1]]
Matrix = Annotated[NDArray[np.float64], types.float64[:, ::1]]
Indices = Annotated[NDArray[np.int64], types.int64[::1]]
IndexMatrix = Annotated[NDArray[np.int64], types.int64[:, ::1]]

IS_BORROWED = shortcuts.is_taken("struct", borrowed_storage.assumptions_hold)
_implementation = borrowed_storage if IS_BORROWED else plain_storage


def digest_of_implementation() -> str:
    return digest_of_file(__file__) + digest_of_file(inspect.getfile(_implementation))


class Struct:
    """Annotate fields as int, float, an array alias above, a Generator or another Struct.

    Numbers start at zero, and arrays empty. Compiled code may assign to numbers, and into arrays.
    """

    numba_type: ClassVar[types.Type]

    def __init_subclass__(cls) -> None:
        fields = {}
        for name, hint in get_type_hints(cls, include_extras=True).items():
            if name not in Struct.__annotations__:
                fields[name] = _numba_type_of(hint)
                setattr(cls, name, _Number(name, hint) if hint in (int, float) else _Reference(name, fields[name]))
        cls.numba_type = _implementation.StructType(cls.__name__, fields)

    def __init__(self, **fields: object) -> None:
        self._storage = _implementation.Storage(self.numba_type)
        self._references: dict[str, object] = {}
        for name, value in fields.items():
            getattr(type(self), name).__set__(self, value)


def _numba_type_of(hint: Any) -> types.Type:
    if get_args(hint):
        _, array_type = get_args(hint)
        return array_type
    if hint is np.random.Generator:
        return numba.typeof(np.random.default_rng(0))
    return {int: types.int64, float: types.float64}.get(hint) or hint.numba_type


def as_argument(value: object) -> object:
    """What to pass to a compiled function for `value`."""
    return value._storage.argument if isinstance(value, Struct) else value


class _Number:
    def __init__(self, name: str, kind: type) -> None:
        self.name = name
        self.kind = kind

    def __get__(self, struct: Struct | None, owner: type) -> object:
        return self if struct is None else struct._storage.read_number(self.name)

    def __set__(self, struct: Struct, value: float) -> None:
        struct._storage.write(self.name, self.kind(value))


class _Reference:
    """An array, a generator or a struct."""

    def __init__(self, name: str, field_type: types.Type) -> None:
        self.name = name
        self.type = field_type

    def __get__(self, struct: Struct | None, owner: type) -> object:
        return self if struct is None else struct._references[self.name]

    def __set__(self, struct: Struct, value: object) -> None:
        if isinstance(self.type, types.Array):
            value = np.ascontiguousarray(value, dtype=self.type.dtype.name)
            if value.ndim != self.type.ndim:
                raise TypeError(f"The field {self.name!r} holds {self.type.ndim} axes, not {value.ndim}.")
        elif numba.typeof(as_argument(value)) != self.type:
            raise TypeError(f"The field {self.name!r} cannot hold a {type(value).__name__}.")
        struct._storage.write(self.name, value._storage if isinstance(value, Struct) else value)
        struct._references[self.name] = value
