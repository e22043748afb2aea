"""Running a graph on the host for JAX, whose arrays cannot change their length as a scene's list of objects does."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytensor
from numpy.typing import NDArray
from pytensor.compile import Function, SharedVariable
from pytensor.graph import Apply, FunctionGraph, Op
from pytensor.graph.basic import Variable

from pmjump.ops.graphs import substitute
from pmjump.ops.jax_linker import jax_funcify

type JaxFunction = Callable[..., Any]


def lowers(op: type[Op]) -> Callable[[JaxFunction], JaxFunction]:
    """Decorates the JAX function that computes what `op` does."""

    def register(function: JaxFunction) -> JaxFunction:
        jax_funcify.register(op)(lambda op, **kwargs: function)
        return function

    return register


def pullback(function: JaxFunction, position: int) -> JaxFunction:
    """From the inputs of `function` and then a cotangent, the vector-Jacobian product for the input at `position`."""

    def product(*arguments: jax.Array) -> jax.Array:
        *inputs, cotangent = arguments
        _, products = jax.vjp(function, *inputs)
        return products(cotangent)[position]

    return product


class OnHost(Op):
    """A graph that Numba runs when JAX calls for it."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self.inputs = [variable.type() for variable in inputs]
        self.outputs = substitute(outputs, dict(zip(inputs, self.inputs, strict=True)))
        self.data = [variable if isinstance(variable, SharedVariable) else None for variable in inputs]

    @cached_property
    def function(self) -> Function:
        return pytensor.function(self.inputs, self.outputs, mode="NUMBA", on_unused_input="ignore")

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, list(inputs), [output.type() for output in self.outputs])

    def perform(self, node: Apply, inputs: list[NDArray], outputs: list[list[NDArray]]) -> None:
        for storage, result in zip(outputs, self.function(*inputs), strict=True):
            storage[0] = result


def _as_bytes(array: jax.Array) -> jax.Array:
    return jnp.ravel(array).view(np.uint8)


@jax_funcify.register(OnHost)
def _lower_on_host(op: OnHost, **kwargs: object) -> Callable[..., object]:
    def run(*values: jax.Array) -> jax.Array | list[jax.Array]:
        inputs = [jnp.asarray(value) for value in values]
        layouts = [(array.shape, array.dtype) for array in inputs]
        # JAX must be told the results' shapes, which one trial on the model's data shows.
        trial = [
            np.zeros(*layout) if shared is None else shared.get_value()
            for layout, shared in zip(layouts, op.data, strict=True)
        ]
        examples = op.function(*trial)

        # Arrays cross as bytes, since JAX calls back on a thread of its own, where they would be cut to 32 bits.
        def call(*contents: NDArray) -> list[NDArray]:
            pairs = zip(contents, layouts, strict=True)
            arrays = (np.array(content).view(dtype).reshape(shape) for content, (shape, dtype) in pairs)
            return [np.ravel(result).view(np.uint8) for result in op.function(*arrays)]

        sizes = [jax.ShapeDtypeStruct((example.nbytes,), np.uint8) for example in examples]
        contents = jax.pure_callback(call, sizes, *map(_as_bytes, inputs), vmap_method="sequential")
        results = [
            content.view(example.dtype).reshape(example.shape)
            for content, example in zip(contents, examples, strict=True)
        ]
        return results if len(results) > 1 else results[0]

    return run


def move_to_host(fgraph: FunctionGraph) -> None:
    outputs = list(dict.fromkeys(output for output in fgraph.outputs if output.owner))
    fgraph.replace_all(zip(outputs, OnHost(fgraph.inputs, outputs).make_node(*fgraph.inputs).outputs, strict=True))
