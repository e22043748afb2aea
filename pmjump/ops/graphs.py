"""Cutting PyTensor graphs into what depends on given variables and what does not."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pytensor
from numpy.typing import ArrayLike, NDArray
from pytensor.compile.mode import Mode
from pytensor.graph import Op
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import graph_replace, vectorize_graph
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.graph.traversal import ancestors, toposort
from pytensor.link.vm import VMLinker
from pytensor.tensor.type import TensorType

from pmjump.ops.empty_batches import ALLOW_EMPTY_BATCHES

DROP_ANNOTATIONS = "pmjump_drop_annotations"
# For graphs that run once or on whole batches, where compiling costs more than it saves.
INTERPRETED = Mode(
    VMLinker(use_cloop=False, c_thunks=False),
    RewriteDatabaseQuery(include=["inline_ofg_expansion", "py_only", ALLOW_EMPTY_BATCHES, DROP_ANNOTATIONS]),
)
_LARGEST_LITERAL = 4


class Annotation(Op):
    """The identity on its first input. The others are notes for whoever reads the graph, and are never compiled."""


def evaluate(outputs: Sequence[Variable]) -> list[NDArray]:
    return pytensor.function([], list(outputs), mode=INTERPRETED)() if outputs else []


def as_data(value: ArrayLike) -> Variable:
    """Floats that compiled code reads, so that other values and lengths need no compilation of their own."""
    return pytensor.shared(np.asarray(value, dtype=float))


def substitute(outputs: Sequence[Variable], replacements: dict[Variable, Variable]) -> list[Variable]:
    return graph_replace(list(outputs), replacements, strict=False) if replacements else list(outputs)


def over_leading_axes(function: Callable[[Variable], Variable], value: Variable, ndim: int) -> Variable:
    """Apply a function of a value with `ndim` axes over any more that `value` has before them."""
    if value.ndim == ndim:
        return function(value)
    one = TensorType("float64", value.type.shape[value.ndim - ndim :])()
    return vectorize_graph(function(one), {one: value})


def dependents(outputs: Sequence[Variable], roots: Iterable[Variable]) -> set[Variable]:
    """`roots`, and all variables on the way to `outputs` that are computed from them."""
    found = set(roots)
    for node in toposort(outputs):
        if any(variable in found for variable in node.inputs):
            found.update(node.outputs)
    return found


def frontier(outputs: Sequence[Variable], inside: set[Variable]) -> list[Variable]:
    """The tensors outside `inside` that `outputs` are directly computed from, small literals apart."""
    not_literal = dependents(
        outputs,
        (
            root
            for root in ancestors(outputs)
            if root.owner is None
            and not (isinstance(root, Constant) and getattr(root.data, "size", 0) <= _LARGEST_LITERAL)
        ),
    )
    found = []
    seen = set()
    pending = list(reversed(outputs))
    while pending:
        variable = pending.pop()
        if variable in seen or variable not in not_literal:
            continue
        seen.add(variable)
        if variable not in inside and isinstance(variable.type, TensorType):
            found.append(variable)
        elif variable.owner is not None:
            pending.extend(reversed(variable.owner.inputs))
    return found


@dataclass(frozen=True, eq=False)
class Formula:
    """A graph as a function of its `arguments`, and of `captured` stand-ins for outside variables."""

    arguments: tuple[Variable, ...]
    captured: tuple[Variable, ...]
    outputs: tuple[Variable, ...]

    @classmethod
    def enclose(
        cls,
        arguments: Sequence[Variable],
        outputs: Sequence[Variable],
        outside: Sequence[Variable] | None = None,
    ) -> tuple["Formula", list[Variable]]:
        """Cut `outputs` loose from the graph around them; return the formula and what it was cut from."""
        if outside is None:
            outside = frontier(outputs, dependents(outputs, arguments))
        captured = [variable.type(name=variable.name) for variable in outside]
        enclosed = substitute(outputs, dict(zip(outside, captured, strict=True)))
        return cls(tuple(arguments), tuple(captured), tuple(enclosed)), list(outside)

    def __call__(self, arguments: Sequence[Variable], outside: Sequence[Variable]) -> list[Variable]:
        """The outputs at `arguments`, which may have extra leading axes."""
        replacements = dict(zip((*self.arguments, *self.captured), (*arguments, *outside), strict=True))
        if any(old.type.ndim != new.type.ndim for old, new in replacements.items()):
            return vectorize_graph(list(self.outputs), replacements)
        return substitute(self.outputs, replacements)
