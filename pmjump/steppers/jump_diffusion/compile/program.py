"""What the loop needs from a model to move one scene, or a block of ordinary variables."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pmjump.distributions.scene.batch import BatchPrior
from pmjump.distributions.scene.interpreted import InterpretedFunction
from pmjump.distributions.scene.prior import ScenePrior
from pmjump.ops.black_boxes import holds_black_box, remembering
from pmjump.ops.graphs import dependents, frontier, substitute
from pmjump.ops.linking import GraphFunction, header_size, link, pack
from pmjump.steppers.jump_diffusion.compile.coordinates import Coordinates
from pmjump.steppers.jump_diffusion.compile.point import PointLayout
from pmjump.steppers.jump_diffusion.compile.proposals import Proposals
from pmjump.steppers.jump_diffusion.loop.codes import NO_TERMS


@dataclass(frozen=True)
class Data:
    """The present values of what a program reads from the model's data. Chains on the same data share them."""

    static: NDArray
    dynamic: NDArray
    signal_shape: tuple[int, ...]
    guide_parameters: list[NDArray]
    # For each direction of a jump.
    auxiliary_parameters: list[list[NDArray]]
    holds_nan: bool
    # Of cells: the ends of the gaps between their points.
    gap_ends: NDArray | None


@dataclass(frozen=True)
class SignalShape:
    """`aligned` has the signal's length on an axis and an array's, for each that meets it point by point."""

    kind: int = NO_TERMS
    lengths: Sequence[Variable] = ()
    aligned: Sequence[tuple[Variable, Variable]] = ()
    window_axes: int = 0
    # Whether it joins several sums, as a mixture's density and its total weight.
    is_joined: bool = False
    # Of a collapsed one: where the linear marks stand in an object's row, and the linear variables in the point.
    linear_marks: Sequence[int] = ()
    linear_variables: Sequence[int] = ()
    # Of a tiled one, as in `CellShape`.
    level_mark: int = 0
    level_prior: int = 0


@dataclass(frozen=True)
class CellShape:
    """As the loop's `Cells`."""

    is_nearest: bool
    place_mark: int
    level_mark: int
    level_prior: int
    first_level_prior: int
    first_level_at: int
    gap_ends: Variable


@dataclass(eq=False)
class Program:
    """`functions` are named as the fields of the loop's `Functions`, or "jump N" for a direction of a jump.

    Ordinary variables are one object that neither is born nor dies. They have no `prior` and no `coordinates`.
    """

    name: str
    layout: PointLayout
    span: slice
    functions: dict[str, GraphFunction]
    has_gradient: bool
    # The terms of the log density without the scene, and those of its count alone, for each count: each first for the
    # prior, and then for the likelihood. Then, in a batch, those of each scene's count.
    constants: Sequence[Variable]
    prior: ScenePrior | None = None
    coordinates: Coordinates | None = None
    proposals: Proposals = field(default_factory=Proposals)
    signal: SignalShape = field(default_factory=SignalShape)
    cells: CellShape | None = None
    pair_window_axes: int = 0
    # Whether points take the value of the nearest object, so that there must be one.
    needs_an_object: bool = False

    def __post_init__(self) -> None:
        """Take all that the moving object does not change out of the functions, to be worked out beforehand."""
        variables = self.layout.variables
        for function in self.functions.values():
            function.outputs = remembering(function.outputs)
        self.constants = remembering(self.constants)
        outputs = [output for function in self.functions.values() for output in function.outputs]
        own_inputs = [variable for function in self.functions.values() for variable in function.inputs]
        outside = frontier(outputs, dependents(outputs, own_inputs))
        always = list(self.constants)
        inner = substitute(outputs, {variable: variable.type() for variable in outside})
        self.calls_black_box = holds_black_box(inner)
        changing = dependents([*always, *outside], variables)
        dynamic = [variable for variable in outside if variable in changing]
        self._static = [variable for variable in outside if variable not in changing]
        if changing - set(variables) or dynamic:
            point = pt.tensor("point", shape=(self.layout.size,), dtype="float64")
            prepared = substitute([*always, *dynamic], {v: self.layout.read(v, point, 0) for v in variables})
            self.functions["prepare"] = GraphFunction([point], prepared, packs=True)
            self._static += [v for v in frontier(prepared, dependents(prepared, [point])) if v not in self._static]
        stand_ins = {variable: variable.type() for variable in (*self._static, *dynamic)}
        for function in self.functions.values():
            function.outputs = substitute(function.outputs, stand_ins)
        self.static_inputs = [stand_ins[variable] for variable in self._static]
        self.dynamic_inputs = [variable.type() for variable in always] + [stand_ins[v] for v in dynamic]
        self.constants_at = header_size(self.dynamic_inputs)

    @property
    def is_scene(self) -> bool:
        return self.prior is not None

    @property
    def batch(self) -> BatchPrior | None:
        return self.prior if isinstance(self.prior, BatchPrior) else None

    @property
    def capacity(self) -> int:
        return self.prior.capacity if self.prior else 1

    @property
    def width(self) -> int:
        """Of an object's marks."""
        return self.prior.layout.width if self.prior else self.span.stop - self.span.start

    @property
    def dimension(self) -> int:
        """Of an object's coordinates."""
        return self.coordinates.dimension if self.coordinates else self.width

    @property
    def continuous(self) -> int:
        return self.coordinates.continuous if self.coordinates else self.width

    @property
    def drawn_entries(self) -> list[int]:
        """Of the point: its own, and those of the variables that are integrated out with it."""
        first_level = [self.cells.first_level_at] if self.cells else []
        return [*range(self.span.start, self.span.stop), *self.signal.linear_variables, *first_level]

    @property
    def suits_object_array(self) -> bool:
        """Whether it is a scene whose density is differentiable terms for single objects and pairs."""
        is_plain = self.coordinates is not None and not self.coordinates.has_atoms and self.batch is None
        return is_plain and self.has_gradient and {"whole", "term"}.isdisjoint(self.functions)

    @property
    def prior_follows_point(self) -> bool:
        return not set(self.layout.variables).isdisjoint(ancestors(self._mark_parameters))

    @cached_property
    def addresses(self) -> dict[str, int]:
        # An address is valid only while its function lives.
        self._linked = {
            name: link(one, self.static_inputs, self.dynamic_inputs) for name, one in self.functions.items()
        }
        return {name: function.address for name, function in self._linked.items()}

    @property
    def _mark_parameters(self) -> list[Variable]:
        return self.coordinates.parameters if self.coordinates else []

    @property
    def _data_groups(self) -> list[Sequence[Variable]]:
        births = self.proposals.births
        return [
            self._static,
            [] if "prepare" in self.functions else self.constants,
            self.signal.lengths,
            births.outside if births else [],
            [self.cells.gap_ends] if self.cells else [],
            *(there.auxiliary.outside for _, there, _ in self.proposals.directions),
        ]

    @cached_property
    def _read_data(self) -> InterpretedFunction:
        return InterpretedFunction(self.layout.variables, [one for group in self._data_groups for one in group])

    @cached_property
    def _read_lengths(self) -> InterpretedFunction:
        return InterpretedFunction(self.layout.variables, [length for pair in self.signal.aligned for length in pair])

    @cached_property
    def _read_mark_parameters(self) -> InterpretedFunction:
        return InterpretedFunction(self.layout.variables, self._mark_parameters)

    def data(self, vector: NDArray) -> Data:
        self._require_aligned_data(vector)
        values = iter(self._read_data(None, *self.layout.values(vector)))
        static, dynamic, lengths, guide, gap_ends, *auxiliary = (
            [next(values) for _ in group] for group in self._data_groups
        )
        shape = tuple(map(int, lengths))
        if 0 in shape:
            raise ValueError("A scene is summed over no points at all. Check the coordinates and the data.")
        holds_nan = any(array.dtype.kind == "f" and np.isnan(array).any() for array in static)
        return Data(pack(static), pack(dynamic), shape, guide, auxiliary, holds_nan, next(iter(gap_ends), None))

    def _require_aligned_data(self, vector: NDArray) -> None:
        lengths = self._read_lengths(None, *self.layout.values(vector)) if self.signal.aligned else []
        for points, length in zip(lengths[::2], lengths[1::2], strict=True):
            if length != points:
                raise ValueError(
                    f"Scene {self.name!r} is summed over {points} points, but its likelihood has data for "
                    f"{length}. Give the coordinates and the data the same length; pm.set_data must change both."
                )

    def mark_parameters(self, vector: NDArray) -> list[NDArray]:
        return self._read_mark_parameters(None, *self.layout.values(vector)) if self._mark_parameters else []

    def __getstate__(self) -> dict[str, object]:
        of_this_process = ("addresses", "_linked", "_read_data", "_read_lengths", "_read_mark_parameters")
        return {name: value for name, value in vars(self).items() if name not in of_this_process}
