"""A name for a graph that is the same in every process, so that a known model is not even rewritten."""

from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import pymc
import pytensor
from pytensor.graph import Op
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.scalar.basic import ScalarOp, ScalarType
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise

from pmjump.distributions.scene.markers import Marker
from pmjump.ops.kernel import digest_of_files


class _UnknownError(Exception):
    """Something whose behaviour its description may not settle."""


@cache
def _toolchain() -> str:
    package = Path(__file__).parents[2]
    patterns = ("ops/*.py", "distributions/*/kernels/*.py", "steppers/_numba/*.py")
    sources = digest_of_files(path for pattern in patterns for path in package.glob(pattern))
    return f"{sources}{pytensor.__version__}{pymc.__version__}{pytensor.config.numba__fastmath}"


def _describe(thing: Any) -> str:
    if thing is None or isinstance(thing, bool | int | float | str | slice | type | np.generic | ScalarType):
        return repr(thing)
    if isinstance(thing, np.ndarray) and thing.dtype.kind in "biufc":
        return f"{thing.dtype}{thing.shape}{thing.tobytes().hex()}"
    if isinstance(thing, tuple | list):
        return "(" + ",".join(map(_describe, thing)) + ")"
    is_known = type(thing).__module__.split(".")[0] in ("pytensor", "pymc", "pmjump")
    if not (is_known and isinstance(thing, Op)) or isinstance(thing, HasInnerGraph):
        raise _UnknownError
    if isinstance(thing, Elemwise | Blockwise):
        return _describe((type(thing), thing.scalar_op if isinstance(thing, Elemwise) else thing.core_op))
    if isinstance(thing, ScalarOp) or hasattr(thing, "__props__"):
        return _describe((type(thing), [getattr(thing, name) for name in getattr(thing, "__props__", ())]))
    raise _UnknownError


def fingerprint(inputs: Sequence[Variable], outputs: Sequence[Variable], context: str) -> str | None:
    """A hash that differs between graphs that compute differently, or None where that cannot be assured."""
    names = {variable: f"input {position} {variable.type}" for position, variable in enumerate(inputs)}

    def name(variable: Variable) -> str:
        return f"{variable.type}{_describe(variable.data)}" if isinstance(variable, Constant) else names[variable]

    try:
        for node in toposort(outputs, blockers=inputs):
            if isinstance(node.op, Marker):
                names[node.outputs[0]] = name(node.inputs[0])
                continue
            applied = _describe(node.op) + ",".join(map(name, node.inputs))
            for position, output in enumerate(node.outputs):
                names[output] = sha256(f"{applied}{position}{output.type}".encode()).hexdigest()
        return sha256((_toolchain() + context + ",".join(map(name, outputs))).encode()).hexdigest()
    except _UnknownError:
        return None
