"""Sorting a model's log density by how each term depends on a scene."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.ops import ViewOp
from pytensor.graph import Apply
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.basic import Alloc, MakeVector
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import All, Sum
from pytensor.tensor.shape import SpecifyShape

from pmjump.distributions.scene.layout import SceneObjects
from pmjump.distributions.scene.markers import BatchSum, Count, Marker, ObjectSum, PairSum
from pmjump.distributions.scene.sums import MOST_AXES
from pmjump.ops.graphs import dependents
from pmjump.ops.objects import PaddedRows
from pmjump.steppers.jump_diffusion.compile.lookups import Lookup, find_lookups

type Scaled = tuple[Variable, Apply]


class NotPointwiseError(Exception):
    pass


@dataclass
class Terms:
    """A log density is the sum of all of these. Only `whole` costs more than the objects that move."""

    objects: list[Variable]
    counts: list[Variable] = field(default_factory=list)
    constant: list[Variable] = field(default_factory=list)
    of_count: list[Variable] = field(default_factory=list)
    singles: list[Scaled] = field(default_factory=list)
    pairs: list[Scaled] = field(default_factory=list)
    # The one sum or lookup, if any, that terms act on point by point.
    signal: Variable | None = None
    lookup: Lookup | None = None
    pointwise: list[Variable] = field(default_factory=list)
    # Terms that read the scene only through several sums without windows, and those sums.
    of_sums: list[Variable] = field(default_factory=list)
    sums: list[Variable] = field(default_factory=list)
    whole: list[Variable] = field(default_factory=list)


def sort_terms(factors: Sequence[Variable], value: Variable, allow_signal: bool) -> Terms:
    """Sort the sum of `factors` by its dependence on the scene `value`."""
    on_value = dependents(factors, [value])
    nodes = [node for node in toposort(factors) if node.outputs[0] in on_value]
    objects = [node.outputs[0] for node in nodes if isinstance(node.op, SceneObjects)]
    if value in ancestors(factors, blockers=objects) or any(isinstance(node.op, PaddedRows) for node in nodes):
        raise ValueError(
            f"The model reads the slots of scene {value.name!r} directly, so it would depend on empty slots and "
            "on slot order. Use the scene's .sum, .sum_pairs, .count, .sorted or .marks instead."
        )
    sorter = _Sorter(on_value, nodes, objects, allow_signal)
    for factor in factors:
        sorter.add(factor, pt.constant(1.0, dtype="float64"))
    if allow_signal:
        sorter.gather_sums()
    return sorter.terms


class _Sorter:
    def __init__(self, varying: set[Variable], nodes: list[Apply], objects: list[Variable], allow_signal: bool) -> None:
        self.varying = varying
        self.allow_signal = allow_signal
        self.local = {
            node.outputs[0]: node.op.meaning
            for node in nodes
            if isinstance(node.op, Marker)
            and Marker.objects(node) in objects
            and varying.isdisjoint(Marker.context(node))
        }
        self.terms = Terms(objects, [marked for marked, meaning in self.local.items() if meaning == Count()])
        self.lookups = find_lookups(nodes, objects, varying)

    def _sources(self, terms: Sequence[Variable]) -> list[Variable]:
        """The ways in which these read the scene."""
        known = [*self.local, *self.lookups, *self.terms.objects]
        return [variable for variable in ancestors(terms, blockers=known) if variable in known]

    def gather_sums(self) -> None:
        """Running totals serve any function of sums, at a cost that does not grow with the count."""
        terms = self.terms
        sources = self._sources([*terms.whole, *terms.pointwise])
        meanings = [self.local.get(source) for source in sources]
        are_sums = all(one == Count() or (isinstance(one, ObjectSum) and one.axes == 0) for one in meanings)
        if terms.whole and are_sums and any(source.ndim for source in sources):
            terms.of_sums = [*terms.whole, *(term.sum() for term in terms.pointwise)]
            terms.sums = sorted(sources, key=lambda source: source.ndim)
            terms.whole = []
            terms.pointwise = []
            terms.signal = None

    def add(self, term: Variable, factor: Variable) -> None:
        """File ``factor * term.sum()``."""
        terms = self.terms
        meaning = self.local.get(term)
        if term not in self.varying:
            terms.constant.append(factor * term.sum())
            return
        sources = set(self._sources([term]))
        if sources <= set(terms.counts):
            terms.of_count.append(factor * term.sum())
        elif isinstance(meaning, PairSum):
            terms.pairs.append((factor, term.owner))
        elif isinstance(meaning, ObjectSum) and meaning.axes == 0:
            terms.singles.append((factor, term.owner))
        elif not (self._add_parts(term, factor) or self._add_pointwise(term, factor, sources)):
            terms.whole.append(factor * term.sum())

    def _add_parts(self, term: Variable, factor: Variable) -> bool:
        op = term.owner.op
        inputs = term.owner.inputs
        moving = [variable for variable in inputs if variable in self.varying]
        scalar_op = op.scalar_op if isinstance(op, Elemwise) and term.ndim == 0 else None
        parts: list[tuple[Variable, Variable | int]]
        if isinstance(op, Sum | DimShuffle | ViewOp | SpecifyShape) or (
            isinstance(scalar_op, ps.Cast | ps.Identity) and term.dtype == "float64"
        ):
            parts = [(inputs[0], 1)]
        elif isinstance(op, MakeVector) or isinstance(scalar_op, ps.Add):
            parts = [(variable, 1) for variable in inputs]
        elif isinstance(scalar_op, ps.Sub):
            parts = [(inputs[0], 1), (inputs[1], -1)]
        elif isinstance(scalar_op, ps.Neg):
            parts = [(inputs[0], -1)]
        elif isinstance(scalar_op, ps.Mul) and len(moving) == 1:
            parts = [(moving[0], pt.mul(1, *(variable for variable in inputs if variable is not moving[0])))]
        elif isinstance(scalar_op, ps.TrueDiv) and moving == inputs[:1]:
            parts = [(inputs[0], 1 / inputs[1].astype("float64"))]
        else:
            return False
        for part, scale in parts:
            self.add(part, factor * scale)
        return True

    def _add_pointwise(self, term: Variable, factor: Variable, sources: set[Variable]) -> bool:
        if not self.allow_signal or len(sources) != 1:
            return False
        [signal] = sources
        is_sum = isinstance(self.local.get(signal), ObjectSum | BatchSum) and 1 <= signal.ndim <= MOST_AXES
        is_signal = is_sum or signal in self.lookups
        if not is_signal or any(signal.broadcastable) or self.terms.signal not in (None, signal):
            return False
        try:
            on_span([term], signal, signal.type(), ())
        except NotPointwiseError:
            return False
        self.terms.signal = signal
        self.terms.lookup = self.lookups.get(signal)
        self.terms.pointwise.append(factor * term)
        return True


def on_span(terms: Sequence[Variable], signal: Variable, part: Variable, span: tuple[slice, ...]) -> list[Variable]:
    """Rebuild terms that act point by point on `signal`, for its `part` at `span`."""
    varying = dependents(terms, [signal])
    rebuilt = {signal: part}

    def rebuild(variable: Variable) -> Variable:
        if variable not in rebuilt:
            rebuilt[variable] = rebuild_node(variable) if variable in varying else _restrict(variable, span)
        return rebuilt[variable]

    def rebuild_node(variable: Variable) -> Variable:
        op = variable.owner.op
        first, *rest = variable.owner.inputs
        if isinstance(op, Elemwise):
            return op.make_node(*map(rebuild, variable.owner.inputs)).outputs[variable.index]
        if isinstance(op, CheckParameterValue):
            result = rebuild(first)
            for condition in _conditions(rest, varying):
                result = pt.switch(rebuild(condition), result, -np.inf)
            return result
        if not varying.intersection(rest):
            if isinstance(op, ViewOp | SpecifyShape) or (isinstance(op, DimShuffle) and op.is_left_expand_dims):
                return pt.atleast_Nd(rebuild(first), n=variable.ndim)
            if isinstance(op, Alloc):
                same_shape = first.broadcastable == variable.broadcastable
                return rebuild(first) if same_shape else rebuild(first) + rebuild(pt.zeros(rest))
        raise NotPointwiseError

    return [rebuild(term) for term in terms]


def aligned_lengths(terms: Sequence[Variable], signal: Variable) -> list[tuple[int, Variable]]:
    """The axes of `signal`, and the lengths on them, of the arrays that `terms` combine with it point by point.

    A move reads only a span of each, and so would not notice one that is too long.
    """
    varying = dependents(terms, [signal])
    nodes = [node for node in toposort(terms, blockers=[signal]) if node.outputs[0] in varying]
    arrays = [array for node in nodes if isinstance(node.op, Elemwise) for array in node.inputs if array not in varying]
    return [
        (axis, array.shape[axis])
        for array in dict.fromkeys(arrays)
        for axis in range(-min(array.ndim, signal.ndim), 0)
        if not array.broadcastable[axis]
    ]


def _restrict(variable: Variable, span: tuple[slice, ...]) -> Variable:
    if not span or all(variable.broadcastable):
        return variable
    variable = pt.atleast_Nd(variable, n=len(span))
    trailing = variable.broadcastable[-len(span) :]
    return variable[(..., *(slice(None) if flat else axis for flat, axis in zip(trailing, span, strict=True)))]


def _conditions(conditions: Sequence[Variable], varying: set[Variable]) -> list[Variable]:
    """Undo the all() around a parameter check, so that it too acts point by point."""
    found = []
    for condition in conditions:
        if condition in varying and isinstance(condition.owner_op, All | MakeVector | pt.basic.ScalarFromTensor):
            found += _conditions(condition.owner.inputs, varying)
        else:
            found.append(pt.as_tensor(condition))
    return found
