"""Cache keys that cover everything that is baked into a function's machine code.

Numba freezes whatever a function names: its callees, and the values of its globals and closure. A key follows those
names, so it needs no list of files, and an edit to a file that holds none of the code leaves it alone.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from enum import Enum
from functools import cache
from hashlib import sha256
from pathlib import Path
from types import CodeType, FunctionType, GenericAlias, ModuleType
from typing import TypeAliasType

import llvmlite
import numba
import numpy as np
import pytensor
import scipy
from llvmlite import binding, ir
from numba.extending import is_jitted

# Their code is known by its name and their version.
_LIBRARIES = (llvmlite, numba, np, pytensor, scipy)
_LIBRARY_NAMES = sys.stdlib_module_names | {library.__name__ for library in _LIBRARIES}
_NUMBA_SETTINGS = (
    "BOUNDSCHECK",
    "CPU_FEATURES",
    "CPU_NAME",
    "DEBUGINFO_DEFAULT",
    "ENABLE_AVX",
    "LOOP_VECTORIZE",
    "OPT",
    "SLP_VECTORIZE",
)


class UnknownBehaviourError(Exception):
    """Two things of this kind could be described alike and yet behave differently, so it has no key."""


def digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()


@cache
def digest_of_file(path: str) -> str:
    """Empty for code that has no file, such as a notebook's."""
    return sha256(Path(path).read_bytes()).hexdigest() if Path(path).is_file() else ""


@cache
def _machine() -> str:
    return binding.get_process_triple() + binding.get_host_cpu_name()


def toolchain() -> str:
    """The versions, processor and settings that machine code depends on. Numba adds the processor's features."""
    versions = [sys.version, *(library.__version__ for library in _LIBRARIES)]
    settings = [getattr(numba.config, name, None) for name in _NUMBA_SETTINGS]
    return repr((versions, _machine(), settings, digest_of_file(__file__)))


def describe_data(value: object, describe_other: Callable[[object], str]) -> str:
    """Numbers, text, arrays and collections of them, exactly. The rest is left to `describe_other`."""

    def describe(part: object) -> str:
        return describe_data(part, describe_other)

    if isinstance(value, Enum):
        return f"{describe_other(type(value))}.{value.name}"
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return f"{type(value).__name__} {value.dtype} {value.shape} {sha256(value.tobytes()).hexdigest()}"
    if (
        value is None
        or value is ...
        or isinstance(value, bool | int | float | complex | str | bytes | range | np.dtype)
    ):
        return repr(value)
    if isinstance(value, slice):
        return "slice" + describe((value.start, value.stop, value.step))
    if isinstance(value, tuple | list):
        return f"{getattr(value, '_fields', '')}({','.join(map(describe, value))})"
    if isinstance(value, set | frozenset):
        return "{" + ",".join(sorted(map(describe, value))) + "}"
    if isinstance(value, dict):
        return "dict" + describe(list(value.items()))
    return describe_other(value)


def _is_from_library(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] in _LIBRARY_NAMES


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_code(constant)


class _Description:
    """Of one function or class, and of all that it names."""

    def __init__(self) -> None:
        # What is met again, perhaps from within itself, is known by the order in which it was first met.
        self.met: dict[object, int] = {}

    def of(self, value: object) -> str:
        return describe_data(value, self._of_other)

    def _of_other(self, value: object) -> str:
        if isinstance(value, CodeType):
            instructions = (value.co_code, value.co_exceptiontable, value.co_consts, value.co_names, value.co_varnames)
            return self.of(instructions) + digest_of_file(value.co_filename)
        if isinstance(value, numba.types.Type | ir.Type | np.ufunc | TypeAliasType | GenericAlias):
            return str(value)
        if isinstance(value, ModuleType) and _is_from_library(value.__name__):
            return value.__name__
        if callable(value) and _is_from_library(getattr(value, "__module__", None)) and hasattr(value, "__qualname__"):
            return f"{value.__module__}.{value.__qualname__}"
        if is_jitted(value):
            return self.of([getattr(value, part) for part in ("py_func", "targetoptions", "locals")])
        if isinstance(value, numba.extending._Intrinsic):
            return self.of(inspect.unwrap(value))
        if not isinstance(value, FunctionType | type) or hasattr(value, "class_type"):
            raise UnknownBehaviourError
        if value in self.met:
            return f"#{self.met[value]}"
        self.met[value] = len(self.met)
        parts = self._parts_of_class(value) if isinstance(value, type) else self._parts_of_function(value)
        return digest(self.of([value.__module__, value.__qualname__, parts]))

    def _parts_of_function(self, function: FunctionType) -> list[object]:
        names = sorted({name for code in _nested_code(function.__code__) for name in code.co_names})
        named = {name: function.__globals__[name] for name in names if name in function.__globals__}
        named |= {f"cell {position}": cell.cell_contents for position, cell in enumerate(function.__closure__ or ())}
        read = {name: _attributes_read(value, names) for name, value in named.items()}
        return [function.__code__, function.__defaults__, function.__kwdefaults__, read, _annotated_classes(function)]

    def _parts_of_class(self, kind: type) -> list[object]:
        parts: list[object] = []
        for base in kind.__mro__:
            if not _is_from_library(base.__module__):
                methods = [member.__code__ for member in vars(base).values() if isinstance(member, FunctionType)]
                path = getattr(sys.modules.get(base.__module__), "__file__", None) or ""
                parts += [digest_of_file(path), methods, list(inspect.get_annotations(base)), _annotated_classes(base)]
        if issubclass(kind, Enum):
            parts.append({member.name: member.value for member in kind})
        return [*parts, getattr(kind, "_fields", None), getattr(kind, "_field_defaults", None)]


def _attributes_read(value: object, names: list[str], outer: tuple[ModuleType, ...] = ()) -> object:
    """A module that is no library's stands for those of its attributes that a function could be naming."""
    if not isinstance(value, ModuleType) or _is_from_library(value.__name__):
        return value
    if value in outer:
        return value.__name__
    return {name: _attributes_read(vars(value)[name], names, (*outer, value)) for name in names if name in vars(value)}


def _annotated_classes(owner: FunctionType | type) -> list[type]:
    """The layout of an argument's class is baked in, though the code need not name it."""
    return [hint for hint in inspect.get_annotations(owner).values() if isinstance(hint, type)]


def code_key(*functions_and_classes: object) -> str | None:
    """A hash of these and of all that they name, or None if they name something that cannot be described."""
    try:
        return digest(toolchain() + _Description().of(functions_and_classes))
    except UnknownBehaviourError:
        return None
