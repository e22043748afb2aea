"""Whenever a graph of pmjump's Ops is compiled for JAX, this makes it ready. JAX is imported only then."""

from importlib import import_module
from importlib.util import find_spec

from pytensor.compile import optdb
from pytensor.graph import FunctionGraph, Op
from pytensor.graph.rewriting.basic import graph_rewriter
from pytensor.raise_op import Assert
from pytensor.tensor.math import Sum
from pytensor.tensor.random.type import RandomType


def _tidy_for_device(fgraph: FunctionGraph) -> None:
    """PyTensor's JAX back end warns of each assertion that it drops, and leaves sums in double precision."""
    for node in fgraph.toposort():
        op = node.op
        result = node.outputs[0]
        if type(op) is Assert:
            fgraph.replace(result, node.inputs[0])
        elif isinstance(op, Sum) and result.dtype == "float32":
            fgraph.replace(result, node.inputs[0].sum(op.axis, dtype="float64").astype("float32"))


@graph_rewriter
def _prepare(fgraph: FunctionGraph) -> None:
    kinds = {type(getattr(node.op, "core_op", node.op)) for node in fgraph.apply_nodes}
    if not (own := [kind for kind in kinds if kind.__module__.startswith("pmjump.")]):
        return
    from pmjump.ops.jax_host import OnHost, jax_funcify, move_to_host

    beside_kernels = sorted({kind.__module__.rpartition(".")[0] + ".jax_lowerings" for kind in own})
    lowerings = [import_module(name) for name in beside_kernels if find_spec(name)]
    # Pickled by name with the graph, so that a chain's process imports the lowerings before it needs them.
    fgraph.prepared_with = (OnHost, *lowerings)
    if all(jax_funcify.dispatch(kind) is not jax_funcify.dispatch(Op) for kind in own):
        _tidy_for_device(fgraph)
    elif not any(isinstance(variable.type, RandomType) for variable in fgraph.inputs):
        move_to_host(fgraph)


# After constants are folded, and before any rewrite that suits JAX alone.
optdb.register("pmjump_prepare_for_jax", _prepare, "jax", position=4)
