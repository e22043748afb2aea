"""Ops that only Python can run, such as a user's forward model. Their latest results are remembered."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from weakref import WeakKeyDictionary

import numba
import numpy as np
from numpy.typing import NDArray
from pytensor.graph import Apply, Op
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort
from pytensor.link.numba.dispatch.basic import numba_funcify, numba_funcify_and_cache_key
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.type import TensorType

from pmjump.ops.graphs import substitute

# Enough for the objects of several heated copies, and the proposals that are rejected while one of them stays.
_REMEMBERED = 256
# A mark that went to its coordinate and back may differ in so many of its last bits.
_IGNORED_BITS = 8

_memories: WeakKeyDictionary[Op, Callable[["_Inputs"], list[NDArray]]] = WeakKeyDictionary()


def _core(op: Op) -> Op:
    return op.core_op if isinstance(op, Blockwise) else op


def _is_black_box(node: Apply) -> bool:
    kind = type(_core(node.op))
    is_foreign = kind.__name__ == "FromFunctionOp" or kind.__module__.partition(".")[0] not in ("pytensor", "pmjump")
    lowerings = (numba_funcify, numba_funcify_and_cache_key)
    is_lowered = any(lower.dispatch(kind) is not lower.dispatch(object) for lower in lowerings)
    return is_foreign and not is_lowered and all(isinstance(one.type, TensorType) for one in node.inputs + node.outputs)


def holds_black_box(outputs: Sequence[Variable]) -> bool:
    return any(_is_black_box(node) or isinstance(_core(node.op), Remembered) for node in toposort(outputs))


def remembering(outputs: Sequence[Variable]) -> list[Variable]:
    """The same graphs, which do not call a black box again for the same inputs."""
    while node := next(filter(_is_black_box, toposort(outputs)), None):
        op: Op = Remembered(_core(node.op))
        if isinstance(node.op, Blockwise):
            op = Blockwise(op, signature=node.op.signature)
        outputs = substitute(outputs, dict(zip(node.outputs, op.make_node(*node.inputs).outputs, strict=True)))
    return list(outputs)


def forget_calls() -> None:
    """A black box may read data that have changed since."""
    _memories.clear()


class _Inputs:
    """Equal if their arrays are."""

    def __init__(self, node: Apply, arrays: Sequence[NDArray]) -> None:
        self.node = node
        self.arrays = arrays
        self.key = tuple((array.shape, _rounded(array).tobytes()) for array in arrays)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Inputs) and self.key == other.key


def _rounded(array: NDArray) -> NDArray:
    if array.dtype != np.float64:
        return array
    return (np.ascontiguousarray(array).view(np.int64) + (1 << _IGNORED_BITS - 1)) >> _IGNORED_BITS


def _call(inputs: _Inputs) -> list[NDArray]:
    node = inputs.node
    results: list[list[NDArray | None]] = [[None] for _ in node.outputs]
    node.op.op.perform(node, [array.copy() for array in inputs.arrays], results)
    # Copies, since compiled code may write its results to one buffer.
    return [np.array(result, dtype=output.dtype) for [result], output in zip(results, node.outputs, strict=True)]


class Remembered(Op):
    __props__ = ("op",)

    def __init__(self, op: Op) -> None:
        self.op = op

    def make_node(self, *inputs: Variable) -> Apply:
        node = self.op.make_node(*inputs)
        return Apply(self, node.inputs, [output.type() for output in node.outputs])

    def results(self, node: Apply, inputs: Sequence[NDArray]) -> list[NDArray]:
        if self.op not in _memories:
            _memories[self.op] = lru_cache(_REMEMBERED)(_call)
        return [result.copy() for result in _memories[self.op](_Inputs(node, list(map(np.asarray, inputs))))]

    def perform(self, node: Apply, inputs: list[NDArray], outputs: list[list[NDArray]]) -> None:
        for storage, result in zip(outputs, self.results(node, inputs), strict=True):
            storage[0] = result


@numba_funcify.register(Remembered)
def _lower(op: Remembered, node: Apply, **kwargs: object) -> Callable[..., object]:
    # PyTensor's own fallback does the same, with a warning that users can do nothing about.
    types = [numba.types.Array(numba.from_dtype(np.dtype(one.dtype)), one.ndim, "A") for one in node.outputs]
    result_type = numba.types.Tuple(types) if len(types) > 1 else types[0]

    def call(inputs: tuple[NDArray, ...]) -> object:
        results = op.results(node, inputs)
        return tuple(results) if len(results) > 1 else results[0]

    @numba.njit
    def run(*inputs: NDArray) -> object:
        with numba.objmode(result=result_type):
            result = call(inputs)
        return result

    return run
