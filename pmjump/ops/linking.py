"""Compiling a PyTensor graph into a C function that the loop can call.

Every such function has the signature ``(first, second, rows, columns, static, dynamic, out, room) -> length``.
`first` and `second` are its own inputs. Whatever else it reads was worked out beforehand and packed into
`static` (data) or `dynamic` (functions of other variables), so that new data needs no new code. A pack
holds, for each array, its offset and shape, and then the arrays.
"""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Protocol

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
from numba import types
from numpy.typing import NDArray
from pytensor.compile.mode import Mode, get_mode
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.link.numba.dispatch.basic import numba_funcify_and_cache_key

from pmjump.ops import bounds
from pmjump.ops._numba import arena, c_function, exponential, jit, pointers, shortcuts
from pmjump.ops._numba.cache import FAST_MATH
from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.keys import digest, digest_of_file, toolchain
from pmjump.ops.fingerprint import fingerprint
from pmjump.ops.kernel import Kernel

_POINTER = types.CPointer(types.float64)
_SIGNATURE = types.int64(_POINTER, _POINTER, types.int64, types.int64, _POINTER, _POINTER, _POINTER, types.int64)


class CFunction(Protocol):
    # Valid while this object lives.
    address: int


_loaded: dict[str, CFunction] = {}


@dataclass
class GraphFunction:
    """A graph to be compiled. Axes of `inputs[0]` that have no static length are `rows`, then `columns`, long.

    The outputs are written one after another as floats, or as a pack if `packs`.
    """

    inputs: list[Variable]
    outputs: list[Variable]
    packs: bool = False


def header_size(variables: Sequence[Variable | NDArray]) -> int:
    return sum(1 + variable.ndim for variable in variables)


def pack(arrays: Sequence[NDArray]) -> NDArray:
    header = []
    words = []
    offset = header_size(arrays)
    for array in arrays:
        content = array.tobytes()
        words.append(np.frombuffer(content + bytes(-len(content) % 8), dtype=np.float64))
        header += [offset, *array.shape]
        offset += len(words[-1])
    return np.concatenate([np.array(header, dtype=np.float64), *words])


def unpack(words: NDArray, variables: Sequence[Variable]) -> list[NDArray]:
    arrays = []
    entry = 0
    for variable in variables:
        start, *shape = words[entry : entry + 1 + variable.ndim].astype(int)
        arrays.append(words[start:].view(variable.dtype)[: int(np.prod(shape))].reshape(shape))
        entry += 1 + variable.ndim
    return arrays


@compiled
def _write(target: NDArray, start: int, array: NDArray) -> None:
    for value in array.flat:
        target[start] = value
        start += 1


@compiled
def _write_vector(target: NDArray, start: int, array: NDArray) -> None:
    for position in range(len(array)):
        target[start + position] = array[position]


@compiled
def _write_matrix(target: NDArray, start: int, array: NDArray) -> None:
    rows, columns = array.shape
    for row in range(rows):
        for column in range(columns):
            target[start + row * columns + column] = array[row, column]


def _views(buffer: str, variables: Sequence[Variable]) -> dict[Variable, str]:
    views = {}
    entry = 0
    for variable in variables:
        shape = "".join(f"int({buffer}[{entry + 1 + axis}])," for axis in range(variable.ndim))
        views[variable] = (
            f"carray(untyped(at({buffer}, int({buffer}[{entry}]))), ({shape}), np.{np.dtype(variable.dtype).name})"
        )
        entry += 1 + variable.ndim
    return views


def _source(function: GraphFunction, outputs: Sequence[Variable], arguments: Sequence[str]) -> str:
    names = [f"result{position}" for position in range(len(outputs))]
    lengths = []
    writes = []
    entry = 0
    for name, output in zip(names, outputs, strict=True):
        write = {1: "write_vector", 2: "write_matrix"}.get(output.ndim, "write")
        if function.packs:
            lengths.append(f"({name}.nbytes + 7) // 8")
            writes += [f"out[{entry}] = start"]
            writes += [f"out[{entry + 1 + axis}] = {name}.shape[{axis}]" for axis in range(output.ndim)]
            writes += [f"{write}(carray(untyped(at(out, start)), {name}.size, {name}.dtype), 0, {name})"]
            entry += 1 + output.ndim
        else:
            lengths.append(f"{name}.size")
            writes += [f"{write}(out, start, {name})"]
        writes += [f"start += {lengths[-1]}"]
    body = [
        "count_users(1)",
        f"{', '.join(names)}, = graph({', '.join(arguments)})",
        f"start = {entry}",
        f"length = start + {' + '.join(lengths)}",
        "if length <= room:",
        *(f"    {line}" for line in writes),
        "count_users(-1)",
        "return length",
    ]
    return "\n    ".join([f"def {c_function.NAME}(first, second, rows, columns, static, dynamic, out, room):", *body])


def _flat_outputs(outputs: Sequence[Variable]) -> list[Variable]:
    """As floats, with each run of scalars in one vector: every array costs an allocation."""
    floats = [pt.as_tensor(output).astype("float64") for output in outputs]
    flat = []
    for is_scalar, run in groupby(floats, key=lambda output: output.ndim == 0):
        members = list(run)
        flat += [pt.stack(members)] if is_scalar else members
    return flat


@compiled
def _count_no_users(change: int) -> None:
    pass


def _mode() -> Mode:
    mode = get_mode("NUMBA").including("local_check_parameter_to_ninf_switch", bounds.ALWAYS_CHECK_INDICES)
    # A formula that is fused with its sum is not vectorised.
    mode = mode.excluding("fuse_elemwise", "wrap_reduced_gather_in_elemwise")
    return mode.including(exponential.REWRITE) if exponential.is_taken() else mode


@cache
def _compiler_digest() -> str:
    """Of the code and the choices that are baked into every function."""
    modules = (arena, bounds, c_function, exponential, jit, pointers)
    sources = [digest_of_file(path) for path in (__file__, *map(inspect.getfile, modules))]
    choices = [shortcuts.is_wanted("arena"), shortcuts.is_wanted("exponential"), jit.is_single_unit()]
    return digest(repr((sources, choices, sorted(FAST_MATH))))


def _lowered(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> tuple[Kernel, str | None]:
    """PyTensor's Numba function for a graph, and its key for that, if it has one."""
    # The outputs are copied out at once, so they may be views of the inputs.
    borrowed = [pytensor.In(variable, borrow=True) for variable in inputs]
    results = [pytensor.Out(output, borrow=True) for output in outputs]
    function = pytensor.function(borrowed, results, mode=_mode(), on_unused_input="ignore")
    return numba_funcify_and_cache_key(function.maker.fgraph)


def _globals(graph: Kernel, may_call_python: bool) -> dict[str, object]:
    # Python code could keep an array after the arena has given its memory to another.
    uses_arena = not may_call_python and arena.is_taken()
    return {
        "np": np,
        "carray": numba.carray,
        "at": pointers.at,
        "untyped": pointers.untyped,
        "write": _write,
        "write_vector": _write_vector,
        "write_matrix": _write_matrix,
        "count_users": arena.count_users if uses_arena else _count_no_users,
        "graph": c_function.callable_graph(graph),
    }


def _compile(source: str, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> CFunction:
    context = source + _compiler_digest()
    key = fingerprint(inputs, outputs, context) if shortcuts.is_wanted("fingerprint") else None
    if key is None:
        graph, graph_key = _lowered(inputs, outputs)
        key = graph_key and digest(repr((graph_key, context, toolchain(), pytensor.config.numba__fastmath)))
        return c_function.c_function(source, _SIGNATURE, _globals(graph, may_call_python=key is None), key)

    def make_globals() -> dict[str, object]:
        graph, _ = _lowered(inputs, outputs)
        return _globals(graph, may_call_python=False)

    if key not in _loaded:
        _loaded[key] = c_function.c_function_with_late_names(source, _SIGNATURE, make_globals, key)
    return _loaded[key]


def link(function: GraphFunction, static: Sequence[Variable], dynamic: Sequence[Variable]) -> CFunction:
    """Compile `function`, given what the two packs hold."""
    outputs = function.outputs if function.packs else _flat_outputs(function.outputs)
    views = _views("static", static) | _views("dynamic", dynamic)
    for pointer, variable in zip(("first", "second"), function.inputs, strict=False):
        unknown = iter(("rows", "columns"))
        shape = "".join(f"{next(unknown) if length is None else length}," for length in variable.type.shape)
        views[variable] = f"carray({pointer}, ({shape}))"
    inputs = [variable for variable in ancestors(outputs, blockers=views) if variable in views]
    return _compile(_source(function, outputs, [views[variable] for variable in inputs]), inputs, outputs)
