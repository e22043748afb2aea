"""The paper's virtual object array: all objects that touch no other moving one diffuse at once, on JAX's device.

A sweep picks objects at random, and proposes a Langevin step for each, given the unpicked. One takes part if the box
around its old and new places meets no other picked one's. That box is the same for the way back, and no two that take
part interact, so each is accepted by its own ratio. The densities are the graphs that the Numba loop compiles.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from pytensor.compile.mode import get_mode
from pytensor.graph import FunctionGraph
from pytensor.graph.traversal import ancestors, toposort

from pmjump.ops.jax_linker import graph_precision, jax_funcify
from pmjump.steppers._numba.linking import unpack
from pmjump.steppers.jump_diffusion.block import Block
from pmjump.steppers.jump_diffusion.compile.program import Program
from pmjump.steppers.jump_diffusion.loop.state import BOX, LANGEVIN, MARKS, WEIGHTED

_MOST_NEIGHBOURS = 6
# Picking all suits objects that lie apart, and picking few gives crowded ones their turn.
_PICKED_SHARES = (1.0, 0.5, 0.2)
_sweepers: WeakKeyDictionary[Program, Any] = WeakKeyDictionary()


class _Place(NamedTuple):
    """Each object at some coordinates, given the objects that stand still."""

    coordinates: Any
    boxes: Any
    log_density: Any
    mean: Any
    deviation: Any


def _meet(boxes: Any, others: Any) -> Any:
    """(boxes, others)."""
    lows = boxes[:, None, ::2]
    highs = boxes[:, None, 1::2]
    return ((lows <= others[:, 1::2]) & (others[:, ::2] <= highs)).all(axis=-1)


def _lowered(inputs: list[Any], outputs: list[Any]) -> Any:
    fgraph = FunctionGraph(inputs, outputs)
    get_mode("JAX").including("local_check_parameter_to_ninf_switch").optimizer.rewrite(fgraph)
    return jax_funcify(fgraph)


class _Sweeper:
    """Its `data` are the values of `static`, and then of the program's dynamic inputs."""

    def __init__(self, program: Program) -> None:
        self.free = program.free
        self.width = program.width
        pieces = {name: piece for name, piece in program.pieces.items() if name in ("single", "pair", "pull")}
        outputs = [output for piece in pieces.values() for output in piece.outputs]
        self.static = [variable for variable in ancestors(outputs) if variable in program.static_inputs]
        self.readers = {variable: [n for n in toposort(outputs) if variable in n.inputs] for variable in self.static}
        data = [*self.static, *program.dynamic_inputs]
        self.pieces = {name: _lowered([*piece.inputs, *data], piece.outputs) for name, piece in pieces.items()}
        self.run_chains = jax.jit(jax.vmap(self._run, (None, 0, 0, 0, 0, 0)))

    def widened(self, variable: Any, array: Any) -> Any:
        """JAX compiles for each shape, so an array is padded to a round one where its only reader knows how."""
        node, *others = self.readers[variable]
        return (
            array if others or not hasattr(node.op, "widened") else node.op.widened(node.inputs.index(variable), array)
        )

    def _call(self, name: str, data: Any, first: Any, second: Any) -> Any:
        return jnp.concatenate([jnp.ravel(x) for x in self.pieces[name](first, second, *data)], dtype=float)

    def facts(self, data: Any, coordinates: Any) -> Any:
        return jax.vmap(partial(self._call, "single", data), (0, None))(coordinates, jnp.ones(3))

    def _place(self, data: Any, tuned: Any, coordinates: Any, facts: Any, standing: Any, is_still: Any) -> _Place:
        log_density = facts[:, WEIGHTED]
        gradient = facts[:, MARKS + self.width :]
        boxes = facts[:, BOX : BOX + 4]
        if "pair" in self.pieces:
            near = _meet(boxes, standing[:, BOX : BOX + 4]) & is_still
            is_real, neighbours = jax.lax.top_k(near.astype(jnp.float32), min(_MOST_NEIGHBOURS, len(near)))
            marks, theirs = (rows[:, MARKS : MARKS + self.width] for rows in (facts, standing))
            terms = jax.vmap(jax.vmap(partial(self._call, "pair", data), (None, 0)))(marks, theirs[neighbours])
            terms = jnp.where(is_real[..., None] > 0, terms, 0).sum(axis=1)
            log_density += jnp.where(near.sum(axis=1) > _MOST_NEIGHBOURS, jnp.nan, terms[:, 0])
            gradient += jax.vmap(partial(self._call, "pull", data))(coordinates, terms[:, 1:])
        step, feature, knots, table = tuned
        precision = jax.vmap(partial(jnp.interp, coordinates[:, feature], knots), 1, 1)(table)
        mean = coordinates[:, : self.free] + step * gradient / precision
        return _Place(coordinates, boxes, log_density, mean, jnp.sqrt(step * (2 - step) / precision))

    def sweep(self, data: Any, tuned: Any, is_present: Any, state: Any, key: Any) -> tuple[Any, Any]:
        (coordinates, facts) = state
        keys = jax.random.split(key, 5)
        count = len(is_present)
        is_picked = is_present & (
            jax.random.uniform(keys[0], (count,)) < jax.random.choice(keys[1], jnp.array(_PICKED_SHARES))
        )
        # Jittered, so that objects unlike the rest move too.
        tuned = (tuned[0] * jnp.minimum(5 * jax.random.uniform(keys[2], (count, 1)), 1) ** 3 + 1e-12, *tuned[1:])
        old = self._place(data, tuned, coordinates, facts, facts, is_present & ~is_picked)
        drawn = old.mean + old.deviation * jax.random.normal(keys[3], old.mean.shape)
        proposed = coordinates.at[:, : self.free].set(
            jnp.where(jnp.isfinite(drawn), drawn, coordinates[:, : self.free])
        )
        new_facts = self.facts(data, proposed)
        new = self._place(data, tuned, proposed, new_facts, facts, is_present & ~is_picked)

        def log_proposal(origin: _Place, end: _Place) -> Any:
            reached = end.coordinates[:, : self.free]
            return jax.scipy.stats.norm.logpdf(reached, origin.mean, origin.deviation).sum(axis=1)

        log_ratio = new.log_density - old.log_density + log_proposal(new, old) - log_proposal(old, new)
        is_accepted = is_picked & (-jax.random.exponential(keys[4], (count,)) < log_ratio)
        if "pair" in self.pieces:
            hulls = jnp.where(jnp.arange(4) % 2, jnp.fmax(old.boxes, new.boxes), jnp.fmin(old.boxes, new.boxes))
            is_accepted &= (_meet(hulls, hulls) & is_picked).sum(axis=1) == 1
        kept = jax.tree.map(
            lambda after, before: jnp.where(is_accepted[:, None], after, before), (proposed, new_facts), state
        )
        return kept, is_accepted.sum()

    def _run(self, static: Any, dynamic: Any, tuned: Any, coordinates: Any, is_present: Any, keys: Any) -> Any:
        data = [*static, *dynamic]
        start = coordinates, self.facts(data, coordinates)
        (coordinates, facts), accepted = jax.lax.scan(partial(self.sweep, data, tuned, is_present), start, keys)
        return coordinates, facts[:, MARKS : MARKS + self.width], accepted.sum()


def _tuned(block: Block) -> tuple[Any, ...]:
    metric = block.chain.metric
    knots = metric.first_knot + metric.knot_spacing * np.arange(len(metric.precision))
    return min(1.0, np.exp(block.chain.log_steps[LANGEVIN])), metric.feature, knots, metric.precision


def _stacked(rows: list[Any]) -> list[Any]:
    return [np.stack(column) for column in zip(*rows, strict=True)]


class ObjectArray:
    """One scene in several chains, given as their blocks, whose step sizes and metrics it borrows."""

    @graph_precision()
    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = blocks
        self.program = program = blocks[0].program
        if program not in _sweepers:
            _sweepers[program] = _Sweeper(program)
        self.sweeper = _sweepers[program]
        values = dict(zip(program.static_inputs, unpack(blocks[0].chain.static, program.static_inputs), strict=True))
        self.static = [jnp.asarray(self.sweeper.widened(v, values[v])) for v in self.sweeper.static]

    @graph_precision()
    def diffuse(self, coordinates: Any, is_present: Any, sweeps: int) -> tuple[Any, Any, Any]:
        """For (chains, slots, coordinates): the new coordinates, their marks, and each chain's accepted moves."""
        seeds = np.array([block.rng.integers(2**62) for block in self.blocks])
        keys = jax.vmap(lambda seed: jax.random.split(jax.random.key(seed), sweeps))(seeds)
        dynamic = _stacked([unpack(block.chain.dynamic, self.program.dynamic_inputs) for block in self.blocks])
        tuned = _stacked([_tuned(block) for block in self.blocks])
        return jax.device_get(self.sweeper.run_chains(self.static, dynamic, tuned, coordinates, is_present, keys))

    def advance(self, sweeps: int) -> None:
        slots = np.arange(self.blocks[0].capacity)
        rows = []
        for block in self.blocks:
            block.visit(0)
            chain = block.chain
            rows.append((chain.coordinates[chain.order[slots % max(1, chain.count)]], slots < chain.count))
        coordinates, is_present = _stacked(rows)
        for block, marks in zip(self.blocks, np.asarray(self.diffuse(coordinates, is_present, sweeps)[1]), strict=True):
            block.put(marks[: block.chain.count])
