"""A name for a graph that is the same in every process, so that a known model is not even rewritten."""

import dataclasses
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version

import pytensor
from pytensor.assumptions.core import AssumptionKey
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Op
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.fg import AbstractFunctionGraph
from pytensor.graph.op import HasMultipleInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.scalar.basic import ScalarInnerGraphOp, ScalarOp, ScalarType
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise

from pmjump.ops._numba.keys import UnknownBehaviourError, code_key, describe_data, digest, toolchain
from pmjump.ops.graphs import Annotation
from pmjump.ops.kernel import KernelOp

# Those of PyTensor's settings that change what a graph is rewritten into.
_SETTINGS = (
    "cast_policy",
    "floatX",
    "numba__fastmath",
    "optimizer",
    "optimizer_excluding",
    "optimizer_including",
    "optimizer_requiring",
)


@cache
def _describe_class(kind: type) -> str:
    package = kind.__module__.partition(".")[0]
    if issubclass(kind, KernelOp):
        key = kind.cache_key()
    elif package in ("builtins", "pymc", "pytensor"):
        key = f"{kind.__module__}.{kind.__qualname__} {version('pymc') if package == 'pymc' else ''}"
    elif package == "pmjump" or issubclass(kind, OpFromGraph):
        key = code_key(kind)
    else:
        # Its lowering to Numba could be anywhere.
        key = None
    if key is None:
        raise UnknownBehaviourError
    return key


def _settings_of(op: Op) -> list[object]:
    """What tells one Op from another of its class."""
    if isinstance(op, Elemwise):
        return [op.scalar_op, dict(op.inplace_pattern)]
    if isinstance(op, Blockwise):
        return [op.core_op, op.signature]
    settings: list[object] = [getattr(op, name) for name in getattr(op, "__props__", ())]
    if isinstance(op, OpFromGraph):
        return [*settings, op.fgraph, op.is_inline]
    if isinstance(op, Scan):
        return [op.fgraph, dataclasses.astuple(op.info)]
    if isinstance(op, ScalarInnerGraphOp):
        return [op.fgraph, getattr(op, "is_while", None)]
    if isinstance(op, HasMultipleInnerGraph) or not (isinstance(op, ScalarOp) or hasattr(op, "__props__")):
        raise UnknownBehaviourError
    return settings


def _describe_other(value: object) -> str:
    if isinstance(value, ScalarType | AssumptionKey):
        return repr(value)
    if isinstance(value, type):
        return _describe_class(value)
    if isinstance(value, AbstractFunctionGraph):
        return _describe_graph(value.inputs, value.outputs)
    if isinstance(value, Op):
        return _describe([type(value), _settings_of(value)])
    raise UnknownBehaviourError


def _describe(value: object) -> str:
    return describe_data(value, _describe_other)


def _describe_graph(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> str:
    names = {variable: f"input {position} {variable.type}" for position, variable in enumerate(inputs)}

    def name(variable: Variable) -> str:
        return f"{variable.type}{_describe(variable.data)}" if isinstance(variable, Constant) else names[variable]

    for node in toposort(outputs, blockers=inputs):
        if isinstance(node.op, Annotation):
            names[node.outputs[0]] = name(node.inputs[0])
            continue
        applied = _describe(node.op) + ",".join(map(name, node.inputs))
        for position, output in enumerate(node.outputs):
            names[output] = digest(f"{applied} {position} {output.type}")
    return digest(repr(([name(variable) for variable in inputs], [name(variable) for variable in outputs])))


def fingerprint(inputs: Sequence[Variable], outputs: Sequence[Variable], context: str) -> str | None:
    """A hash that differs between graphs that compute differently, or None where that cannot be assured."""
    settings = [getattr(pytensor.config, name) for name in _SETTINGS]
    try:
        return digest(repr((toolchain(), settings, context, _describe_graph(inputs, outputs))))
    except UnknownBehaviourError:
        return None
