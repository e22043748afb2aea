"""A scene's proposals: those that a user passes and those that its templates bring, and their graphs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph.basic import Variable

from pmjump.distributions.scene.births import BirthGuide, Births
from pmjump.distributions.scene.jumps import Direction, Jump, SplitMerge, Values
from pmjump.distributions.scene.layout import Layout
from pmjump.distributions.scene.mark_distribution import own_distributions
from pmjump.distributions.scene.scene import SceneVariable
from pmjump.ops.graphs import substitute
from pmjump.ops.linking import GraphFunction
from pmjump.steppers.jump_diffusion.compile.coordinates import Coordinates
from pmjump.steppers.jump_diffusion.compile.functions import float_vector, row_of_marks
from pmjump.steppers.jump_diffusion.compile.jumps import jump_function, typed_like


@dataclass(frozen=True)
class Proposals:
    births: Births | None = None
    jumps: tuple[Jump, ...] = ()
    split_merge: SplitMerge | None = None

    @classmethod
    def gather(
        cls,
        model: pm.Model,
        scene: SceneVariable,
        point: Mapping[str, NDArray],
        births: Births | None,
        jumps: Sequence[Jump | SplitMerge],
        follow_likelihood: bool,
    ) -> "Proposals":
        """The user's come first. Templates see the model's variables fixed at `point`."""
        if len([jump for jump in jumps if isinstance(jump, SplitMerge)]) > 1:
            raise ValueError("A scene takes one pj.SplitMerge. Write any further split as a pj.Jump.")
        of_marks = model.replace_rvs_by_values(scene.prior.divide(scene.parameters).of_marks)
        start = {value: pt.constant(point[value.name]) for value in model.value_vars}
        priors = scene.prior.marks.priors(substitute(of_marks, start))
        offered = [*jumps]
        for name, distribution in own_distributions(priors).items():
            offered += distribution.proposals(name, priors)
        for rv in model.observed_RVs:
            likelihood = getattr(rv.owner.op, "distribution", None)
            if births is None and follow_likelihood and isinstance(likelihood, BirthGuide):
                births = likelihood.births(scene, priors, model.rvs_to_values[rv], rv.owner.op.dist_params(rv.owner))
        return cls(
            births,
            tuple(jump for jump in offered if isinstance(jump, Jump)),
            next((jump for jump in offered if isinstance(jump, SplitMerge)), None),
        )

    @property
    def directions(self) -> list[tuple[Jump, Direction, Direction]]:
        """For each move from CUSTOM on: its jump, the half that it makes, and the half that undoes it."""
        return [(jump, there, back) for jump in self.jumps for there, back in jump.directions]

    def functions(self, coordinates: Coordinates, model: pm.Model) -> dict[str, GraphFunction]:
        functions: dict[str, GraphFunction] = {}
        if self.split_merge is not None:
            functions |= _split_merge(self.split_merge, coordinates.marks.layout)
        for index, (_, there, back) in enumerate(self.directions):
            functions[f"jump {index}"] = jump_function(there, back, coordinates)
        for function in functions.values():
            function.outputs = model.replace_rvs_by_values(function.outputs)
        if self.births is not None:
            functions["guide"] = _guide(self.births, coordinates)
        return functions


def _guide(births: Births, coordinates: Coordinates) -> GraphFunction:
    columns = {column.name: column for column in coordinates.marks.layout.columns}
    instead = dict(zip(births.names, births.formula.outputs, strict=True))
    for name, rv in instead.items():
        if name not in columns:
            raise ValueError(f"Births names {name!r}, but there is no such mark; the marks are {list(columns)}.")
        if rv.ndim != len(columns[name].shape):
            raise ValueError(
                f"Births names {name!r} with {rv.ndim} axes, but the mark's shape is {columns[name].shape}."
            )
        if rv.dtype.startswith("float") == columns[name].discrete:
            raise ValueError(f"The birth proposal and prior of {name!r} must be both discrete or both continuous.")
    vector = float_vector("coordinates", coordinates.dimension)
    outside = dict(zip(births.formula.captured, births.outside, strict=True))
    return GraphFunction([vector], [coordinates.log_density(coordinates.object_at(vector), instead, outside)])


def _split_merge(moves: SplitMerge, layout: Layout) -> dict[str, GraphFunction]:
    def completed(given: Values, otherwise: Values, role: str) -> list[Variable]:
        if not isinstance(given, Mapping) or given.keys() - set(layout.names):
            raise ValueError(f"SplitMerge's {role} must give each object as a dict of marks among {layout.names}.")
        return list(typed_like({**otherwise, **given}, layout, "float64").values())

    row, parent = row_of_marks("parent", layout)
    cut = float_vector("cut", moves.cut_size)
    rows = pt.tensor("children", shape=(2, layout.width), dtype="float64")
    one, other = (layout.split(rows[side]) for side in range(2))
    sides = moves.divide(parent, cut)
    if len(sides) != 2:
        raise ValueError(f"SplitMerge's divide must give two objects, not {len(sides)}.")
    between = {
        c.name: pt.switch(pt.eq(one[c.name], other[c.name]), one[c.name], np.nan)
        if c.discrete
        else (one[c.name] + other[c.name]) / 2
        for c in layout.columns
    }
    guessed_cut = pt.as_tensor(moves.cut_between(parent, one, other)).ravel()
    if guessed_cut.type.shape not in ((None,), (moves.cut_size,)):
        raise ValueError(f"SplitMerge's cut_between must give a vector of its cut_size, {moves.cut_size}.")
    return {
        "divide": GraphFunction([row, cut], [mark for side in sides for mark in completed(side, parent, "divide")]),
        "unite": GraphFunction([rows], completed(moves.unite(one, other), between, "unite")),
        "cut_between": GraphFunction([row, rows], [pt.specify_shape(guessed_cut, moves.cut_size)]),
    }
