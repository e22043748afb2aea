"""Markers that tell the step method which parts of a graph are sums over objects.

A marker is the identity on a complete graph of its result, so a model is correct without the step
method knowing of it. It also records the formula for one object or pair, which is what makes moves local.
"""

from dataclasses import dataclass, field
from typing import ClassVar

from numpy.typing import NDArray
from pytensor.compile import optdb
from pytensor.gradient import disconnected_type
from pytensor.graph import Apply, FunctionGraph
from pytensor.graph.basic import Variable
from pytensor.graph.replace import _vectorize_node
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter

from pmjump.ops.graphs import DROP_ANNOTATIONS, Annotation, Formula

_OBJECTS = 1


@dataclass(frozen=True)
class Count:
    """The number of objects."""


@dataclass(frozen=True)
class ObjectSum:
    """A sum over objects.

    `formula` maps an object's marks, then one point on each of `axes` coordinates, to its term and then
    the low and high ends of its window on each axis. A black box is first called on the marks in `example`.
    """

    formula: Formula
    axes: int
    example: NDArray | None = field(default=None, compare=False)


@dataclass(frozen=True)
class BatchSum:
    """For each of `size` scenes, a sum without a window over the objects whose first mark names it."""

    formula: Formula
    size: int
    example: NDArray | None = field(default=None, compare=False)


@dataclass(frozen=True)
class PairSum:
    """A sum over unordered pairs.

    `formula` maps two objects' marks to their term, then the first object's low and high ends on each axis.
    """

    formula: Formula

    @property
    def axes(self) -> int:
        """Of the window; 0 if there is none."""
        _, *ends = self.formula.outputs
        return len(ends) // 2


class Marker(Annotation):
    """Inputs: the result, the matrix of objects, any coordinates, then what the formula captured."""

    __props__ = ("meaning",)
    view_map: ClassVar = {0: [0]}

    def __init__(self, meaning: Count | ObjectSum | BatchSum | PairSum) -> None:
        self.meaning = meaning

    @staticmethod
    def objects(node: Apply) -> Variable:
        return node.inputs[_OBJECTS]

    @staticmethod
    def context(node: Apply) -> list[Variable]:
        """The coordinates, and then what the formula captured."""
        return node.inputs[_OBJECTS + 1 :]

    def make_node(self, result: Variable, *context: Variable) -> Apply:
        return Apply(self, [result, *context], [result.type()])

    def perform(self, node: Apply, inputs: list[NDArray], outputs: list[list[NDArray]]) -> None:
        outputs[0][0] = inputs[0]

    def infer_shape(self, node: Apply, shapes: list[tuple[Variable, ...]]) -> list[tuple[Variable, ...]]:
        return shapes[:1]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[position == 0] for position in range(len(node.inputs))]

    def pullback(self, inputs: list[Variable], outputs: list[Variable], cotangents: list[Variable]) -> list[Variable]:
        return [cotangents[0], *(disconnected_type() for _ in inputs[1:])]

    def __str__(self) -> str:
        return type(self.meaning).__name__


@_vectorize_node.register(Marker)
def _vectorise(op: Marker, node: Apply, result: Variable, *context: Variable) -> list[Variable]:
    return [result]


@node_rewriter([Marker])
def _remove(fgraph: FunctionGraph, node: Apply) -> list[Variable]:
    return [node.inputs[0]]


optdb.register(
    "pmjump_remove_markers", dfs_rewriter(_remove), "fast_run", "fast_compile", DROP_ANNOTATIONS, position=-0.5
)
