"""Compiling a PyTensor graph into a C function that the loop can call.

Every piece has the signature ``(first, second, rows, columns, static, dynamic, out, room) -> length``.
`first` and `second` are its own inputs. Whatever else it reads was worked out beforehand and packed into
`static` (data) or `dynamic` (functions of other variables), so that new data needs no new code. A pack
holds, for each array, its offset and shape, and then the arrays.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
from numba.core import types
from numba.core.registry import cpu_target
from numba.extending import intrinsic
from numpy.typing import NDArray
from pytensor.compile.mode import get_mode
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch import numba_funcify

from pmjump.ops import bounds
from pmjump.ops._numba.cache import FAST_MATH
from pmjump.ops._numba.keys import digest_of_file
from pmjump.steppers._numba import arena, exponential, jit
from pmjump.steppers._numba.arena import count_users
from pmjump.steppers._numba.fingerprint import fingerprint
from pmjump.steppers._numba.jit import compiled

_POINTER = types.CPointer(types.float64)
_SIGNATURE = types.int64(_POINTER, _POINTER, types.int64, types.int64, _POINTER, _POINTER, _POINTER, types.int64)
_loaded: dict[str, Any] = {}


@dataclass
class Piece:
    """Axes of `inputs[0]` that have no static length are `rows`, then `columns`, long.

    The outputs are written one after another as floats, or as a pack if `packs`.
    """

    inputs: list[Variable]
    outputs: list[Variable]
    packs: bool = False


def header_size(variables: Sequence[Any]) -> int:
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


@intrinsic
def _word(typing_context: Any, pointer: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(builder.gep(arguments[0], [arguments[1]]), context.get_value_type(types.voidptr))

    return types.voidptr(pointer, types.int64), generate


@compiled
def _write(target: Any, start: int, array: NDArray) -> None:
    for value in array.flat:
        target[start] = value
        start += 1


@compiled
def _write_vector(target: Any, start: int, array: NDArray) -> None:
    for position in range(len(array)):
        target[start + position] = array[position]


@compiled
def _write_matrix(target: Any, start: int, array: NDArray) -> None:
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
            f"carray(word({buffer}, int({buffer}[{entry}])), ({shape}), np.{np.dtype(variable.dtype).name})"
        )
        entry += 1 + variable.ndim
    return views


def _source(piece: Piece, outputs: Sequence[Variable], arguments: Sequence[str]) -> str:
    names = [f"result{position}" for position in range(len(outputs))]
    lengths = []
    writes = []
    entry = 0
    for name, output in zip(names, outputs, strict=True):
        write = {1: "write_vector", 2: "write_matrix"}.get(output.ndim, "write")
        if piece.packs:
            lengths.append(f"({name}.nbytes + 7) // 8")
            writes += [f"out[{entry}] = start"]
            writes += [f"out[{entry + 1 + axis}] = {name}.shape[{axis}]" for axis in range(output.ndim)]
            writes += [f"{write}(carray(word(out, start), {name}.size, {name}.dtype), 0, {name})"]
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
    return "\n    ".join(["def piece(first, second, rows, columns, static, dynamic, out, room):", *body])


def _flat_outputs(outputs: Sequence[Variable]) -> list[Variable]:
    """As floats, with each run of scalars in one vector: every array costs an allocation."""
    floats = [pt.as_tensor(output).astype("float64") for output in outputs]
    flat = []
    for is_scalar, run in groupby(floats, key=lambda output: output.ndim == 0):
        members = list(run)
        flat += [pt.stack(members)] if is_scalar else members
    return flat


class _Namespace(dict[str, Any]):
    """Compiles the graph only if Numba, finding nothing in its cache, comes to look it up."""

    def __init__(self, lower: Callable[[], Any]) -> None:
        super().__init__(np=np, carray=numba.carray, word=_word, write=_write, count_users=count_users)
        self.update(write_vector=_write_vector, write_matrix=_write_matrix, __name__=__name__)
        self.lower = lower

    def __missing__(self, name: str) -> Any:
        if name != "graph":
            raise KeyError(name)
        return self.setdefault(name, self.lower())


def piece_mode() -> Any:
    return get_mode("NUMBA").including(
        "local_check_parameter_to_ninf_switch", exponential.REWRITE, bounds.ALWAYS_CHECK_INDICES
    )


def _compiler_digest() -> str:
    """Of the code that is baked into every piece."""
    paths = [__file__, *(inspect.getfile(module) for module in (arena, bounds, exponential, jit))]
    return "".join(map(digest_of_file, paths)) + repr(sorted(FAST_MATH))


def link(piece: Piece, static: Sequence[Variable], dynamic: Sequence[Variable]) -> Any:
    """Compile `piece`, given what the two packs hold. The result has an `address`, valid while it lives."""
    outputs = piece.outputs if piece.packs else _flat_outputs(piece.outputs)
    views = _views("static", static) | _views("dynamic", dynamic)
    for pointer, variable in zip(("first", "second"), piece.inputs, strict=False):
        unknown = iter(("rows", "columns"))
        shape = "".join(f"{next(unknown) if length is None else length}," for length in variable.type.shape)
        views[variable] = f"carray({pointer}, ({shape}))"
    inputs = [variable for variable in ancestors(outputs, blockers=views) if variable in views]
    source = _source(piece, outputs, [views[variable] for variable in inputs])

    def lower() -> Any:
        # The outputs are copied out at once, so they may be views of the inputs.
        borrowed = [pytensor.In(variable, borrow=True) for variable in inputs]
        results = [pytensor.Out(output, borrow=True) for output in outputs]
        function = pytensor.function(borrowed, results, mode=piece_mode(), on_unused_input="ignore")
        graph = compiled(numba_funcify(function.maker.fgraph).py_func, allocates=True)
        # Numba is in mid-compilation, and has already read what was registered.
        cpu_target.target_context.refresh()
        return graph

    key = fingerprint(inputs, outputs, source + _compiler_digest())
    if key in _loaded:
        return _loaded[key]
    function = compile_numba_function_src(source, "piece", _Namespace(lower), cache_key=key)
    is_kept = key is not None and pytensor.config.numba__cache
    result = numba.cfunc(_SIGNATURE, cache=is_kept, fastmath=FAST_MATH, error_model="numpy")(function)
    if key is not None:
        _loaded[key] = result
    return result
