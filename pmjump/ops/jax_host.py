"""Running a graph on the host for JAX, whose arrays cannot change their length as a scene's list of objects does."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np
import pytensor
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import Apply, FunctionGraph, Op
from pytensor.graph.basic import Variable
from pytensor.link.jax.dispatch import jax_funcify

import pmjump.ops.jax_cache  # noqa: F401
from pmjump.ops.graphs import substitute


def lowers(op: type) -> Callable[[Any], Any]:
    """Decorates the JAX function that computes what `op` does."""

    def register(function: Any) -> Any:
        jax_funcify.register(op)(lambda op, **kwargs: function)
        return function

    return register


def pullback(function: Any, position: int) -> Any:
    return lambda *inputs: jax.vjp(function, *inputs[:-1])[1](inputs[-1])[position]


class OnHost(Op):
    """A graph that Numba runs when JAX calls for it."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self.inputs = [variable.type() for variable in inputs]
        self.outputs = substitute(outputs, dict(zip(inputs, self.inputs, strict=True)))
        self.data = [variable if isinstance(variable, SharedVariable) else None for variable in inputs]

    @cached_property
    def function(self) -> Any:
        return pytensor.function(self.inputs, self.outputs, mode="NUMBA", on_unused_input="ignore")

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, list(inputs), [output.type() for output in self.outputs])

    def perform(self, node: Apply, inputs: list[Any], outputs: list[list[Any]]) -> None:
        for storage, result in zip(outputs, self.function(*inputs), strict=True):
            storage[0] = result


@jax_funcify.register(OnHost)
def _lower_on_host(op: OnHost, **kwargs: Any) -> Any:
    def call(*inputs: Any) -> list[Any]:
        return op.function(*map(np.array, inputs))

    def run(*inputs: Any) -> Any:
        # JAX must be told the results' shapes, which one trial on the model's data shows.
        trial = (
            np.zeros(value.shape, value.dtype) if shared is None else shared.get_value()
            for value, shared in zip(inputs, op.data, strict=True)
        )
        results = jax.pure_callback(call, call(*trial), *inputs, vmap_method="sequential")
        return results if len(results) > 1 else results[0]

    return run


def move_to_host(fgraph: FunctionGraph) -> None:
    outputs = list(dict.fromkeys(output for output in fgraph.outputs if output.owner))
    fgraph.replace_all(zip(outputs, OnHost(fgraph.inputs, outputs).make_node(*fgraph.inputs).outputs, strict=True))
