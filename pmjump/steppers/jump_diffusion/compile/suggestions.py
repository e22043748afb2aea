"""Proposals that a model's own distributions bring, in the forms that users pass to the step method."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph.basic import Variable

from pmjump.distributions.scene.births import Births
from pmjump.distributions.scene.jumps import Jump
from pmjump.ops.graphs import substitute


def _at(model: Any, point: Mapping[str, NDArray]) -> Callable[[Sequence[Variable]], list[Variable]]:
    """Fixes the model's variables in graphs, since a proposal may not follow them."""
    start = {value: pt.constant(point[value.name]) for value in model.value_vars}
    return lambda graphs: substitute(model.replace_rvs_by_values(graphs), start)


def suggested_births(model: Any, scene: Variable, point: Mapping[str, NDArray]) -> Births | None:
    """A likelihood may know where objects are; it says so through a method `births` of its Op."""
    suggestions = (
        rv.owner.op.births(rv, model.rvs_to_values[rv], scene, _at(model, point))
        for rv in model.observed_RVs
        if hasattr(rv.owner.op, "births")
    )
    return next((births for births in suggestions if births is not None), None)


def suggested_jumps(model: Any, scene: Any, point: Mapping[str, NDArray]) -> list[Jump]:
    """A mark's distribution may have jumps of its own, through a method `jumps` of its Op."""
    ops = [rv.owner.op for rv in scene.owner.op.law.marks.formula.outputs]
    return [jump for op in ops if hasattr(op, "jumps") for jump in op.jumps(scene, _at(model, point))]
