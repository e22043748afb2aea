"""Whenever a graph of pmjump's Ops is compiled for JAX, this makes it ready. JAX is imported only then."""

from pytensor.compile import optdb
from pytensor.graph import FunctionGraph
from pytensor.graph.rewriting.basic import graph_rewriter


@graph_rewriter
def _prepare(fgraph: FunctionGraph) -> None:
    ops = (getattr(node.op, "core_op", node.op) for node in fgraph.apply_nodes)
    if own := [op for op in ops if type(op).__module__.startswith("pmjump.")]:
        from pmjump.ops.jax_host import move_to_host_if_needed

        # Pickled by name with the graph, so that a chain's process imports the lowerings before it needs them.
        fgraph.prepared_by = move_to_host_if_needed
        move_to_host_if_needed(fgraph, own)


# After constants are folded, and before any rewrite that suits JAX alone.
optdb.register("pmjump_prepare_for_jax", _prepare, "jax", position=4)
