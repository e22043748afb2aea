"""The paper's virtual object array: all objects that touch no other moving one diffuse at once, on JAX's device.

A sweep picks objects at random, and proposes a Langevin step for each, given the unpicked. One takes part if the box
around its old and new places meets no other picked one's. That box is the same for the way back, and no two that take
part interact, so each is accepted by its own ratio. The densities are the graphs that the Numba loop compiles.
"""

from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from pymc.sampling.jax import get_jaxified_graph

from pmjump.steppers.block import Block
from pmjump.steppers.linking import unpack
from pmjump.steppers.loop.state import BOX, LANGEVIN, MARKS, WEIGHTED
from pmjump.steppers.program import Program

_MOST_NEIGHBOURS = 6
# Picking all suits objects that lie apart, and picking few gives crowded ones their turn.
_PICKED_SHARES = (1.0, 0.5, 0.2)
_compiled: WeakKeyDictionary[Program, Any] = WeakKeyDictionary()


class _Place(NamedTuple):
    """Each object at some coordinates, given the objects that stand still."""

    coordinates: Any
    boxes: Any
    log_density: Any
    mean: Any
    deviation: Any


def _meet(boxes: Any, others: Any) -> Any:
    """(boxes, others)."""
    lows, highs = boxes[:, None, ::2], boxes[:, None, 1::2]
    return ((lows <= others[:, 1::2]) & (others[:, ::2] <= highs)).all(axis=-1)


class _Sweeper:
    def __init__(self, program: Program) -> None:
        if {"whole", "term"} & program.pieces.keys() or not program.has_gradient:
            raise ValueError(
                f"Scene {program.name!r} cannot run on JAX: that needs a differentiable density made of terms for "
                "single objects and pairs, such as a GibbsTexture. Use the default back end."
            )
        self.free, self.width, self.pieces = program.free, program.width, {}
        for name in program.pieces.keys() & {"single", "pair", "pull"}:
            piece = program.pieces[name]
            self.pieces[name] = get_jaxified_graph(
                [*piece.inputs, *program.static_inputs, *program.dynamic_inputs], piece.outputs
            )

    def _call(self, name: str, data: Any, first: Any, second: Any) -> Any:
        return jnp.concatenate([jnp.ravel(x) for x in self.pieces[name](first, second, *data)], dtype=float)

    def facts(self, data: Any, coordinates: Any) -> Any:
        return jax.vmap(partial(self._call, "single", data), (0, None))(coordinates, jnp.ones(3))

    def _place(self, data: Any, tuned: Any, coordinates: Any, facts: Any, standing: Any, is_still: Any) -> _Place:
        log_density, gradient, boxes = facts[:, WEIGHTED], facts[:, MARKS + self.width :], facts[:, BOX : BOX + 4]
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
        (coordinates, facts), keys, count = state, jax.random.split(key, 5), len(is_present)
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
            return jax.scipy.stats.norm.logpdf(end.coordinates[:, : self.free], origin.mean, origin.deviation).sum(
                axis=1
            )

        log_ratio = new.log_density - old.log_density + log_proposal(new, old) - log_proposal(old, new)
        is_accepted = is_picked & (-jax.random.exponential(keys[4], (count,)) < log_ratio)
        if "pair" in self.pieces:
            hulls = jnp.where(jnp.arange(4) % 2, jnp.fmax(old.boxes, new.boxes), jnp.fmin(old.boxes, new.boxes))
            is_accepted &= (_meet(hulls, hulls) & is_picked).sum(axis=1) == 1
        kept = jax.tree.map(
            lambda after, before: jnp.where(is_accepted[:, None], after, before), (proposed, new_facts), state
        )
        return kept, is_accepted.sum()

    def run(self, data: Any, tuned: Any, coordinates: Any, is_present: Any, keys: Any) -> tuple[Any, Any, Any]:
        start = coordinates, self.facts(data, coordinates)
        (coordinates, facts), accepted = jax.lax.scan(partial(self.sweep, data, tuned, is_present), start, keys)
        return coordinates, facts[:, MARKS : MARKS + self.width], accepted.sum()


class ObjectArray:
    """The scene of a block, whose step size and metric it borrows."""

    def __init__(self, block: Block) -> None:
        program, self.block = block.program, block
        if program not in _compiled:
            _compiled[program] = jax.jit(jax.vmap(_Sweeper(program).run, (None, None, 0, 0, 0)))
        self.static = [jnp.asarray(array) for array in unpack(block.chain.static, program.static_inputs)]

    def diffuse(self, coordinates: Any, is_present: Any, sweeps: int) -> tuple[Any, Any, Any]:
        """For (chains, slots, coordinates): the new coordinates, their marks, and each chain's accepted moves."""
        chain, program, metric = self.block.chain, self.block.program, self.block.chain.metric
        knots = metric.first_knot + metric.knot_spacing * np.arange(len(metric.precision))
        tuned = min(1.0, np.exp(chain.log_steps[LANGEVIN])), metric.feature, knots, metric.precision
        keys = jax.random.split(jax.random.key(self.block.rng.integers(2**62)), (len(coordinates), sweeps))
        data = [*self.static, *unpack(chain.dynamic, program.dynamic_inputs)]
        return _compiled[program](data, tuned, coordinates, is_present, keys)

    def advance(self, sweeps: int) -> None:
        block, chain = self.block, self.block.chain
        block.visit(0)
        if chain.count:
            slots = np.arange(block.capacity)
            coordinates = chain.coordinates[chain.order[slots % chain.count]]
            marks = self.diffuse(coordinates[None], slots[None] < chain.count, sweeps)[1]
            block.put(np.asarray(marks)[0, : chain.count])
            block.visit(0)
