"""The paper's virtual object array: all objects that touch no other moving one diffuse at once, on JAX's device.

A sweep picks objects at random, and proposes a Langevin step for each, given the unpicked. One takes part if the box
around its old and new places meets no other picked one's. That box is the same for the way back, and no two that take
part interact, so each is accepted by its own ratio. The densities are the graphs that the Numba loop compiles.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray
from pytensor.compile.mode import get_mode
from pytensor.graph import FunctionGraph
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort

from pmjump.ops.jax_linker import graph_precision, jax_funcify
from pmjump.ops.kernel import KernelOp
from pmjump.ops.linking import unpack
from pmjump.steppers.jump_diffusion.block import Block
from pmjump.steppers.jump_diffusion.compile.program import Program
from pmjump.steppers.jump_diffusion.loop.codes import BOX, GRADIENT, LANGEVIN, MARKS, POWERS, VALUE, WEIGHTED

_MOST_NEIGHBOURS = 6
# Picking all suits objects that lie apart, and picking few gives crowded ones their turn.
_PICKED_SHARES = (1.0, 0.5, 0.2)
_sweepers: WeakKeyDictionary[Program, "_Sweeper"] = WeakKeyDictionary()


# Coordinates, and rows as in the loop's `Scene.cache`.
type _State = tuple[Array, Array]


class _Tuned(NamedTuple):
    """A chain's Langevin step, and its metric."""

    step: ArrayLike
    feature: ArrayLike
    knots: ArrayLike
    precision: ArrayLike


class _Place(NamedTuple):
    """Each object at some coordinates, given the objects that stand still."""

    coordinates: Array
    boxes: Array
    log_density: Array
    mean: Array
    deviation: Array


def _meet(boxes: Array, others: Array) -> Array:
    """(boxes, others)."""
    lows = boxes[:, None, ::2]
    highs = boxes[:, None, 1::2]
    return ((lows <= others[:, 1::2]) & (others[:, ::2] <= highs)).all(axis=-1)


def _lowered(inputs: list[Variable], outputs: list[Variable]) -> Callable[..., Sequence[Array]]:
    fgraph = FunctionGraph(inputs, outputs)
    get_mode("JAX").including("local_check_parameter_to_ninf_switch").optimizer.rewrite(fgraph)
    return jax_funcify(fgraph)


class _Sweeper:
    """Its `data` are the values of `static`, and then of the program's dynamic inputs."""

    def __init__(self, program: Program) -> None:
        self.continuous = program.continuous
        self.width = program.width
        functions = {
            name: function
            for name, function in program.functions.items()
            if name in ("single", "pair", "coordinate_gradient")
        }
        outputs = [output for function in functions.values() for output in function.outputs]
        self.static = [variable for variable in ancestors(outputs) if variable in program.static_inputs]
        self.readers = {variable: [n for n in toposort(outputs) if variable in n.inputs] for variable in self.static}
        data = [*self.static, *program.dynamic_inputs]
        self.functions = {
            name: _lowered([*function.inputs, *data], function.outputs) for name, function in functions.items()
        }
        self.run_chains = jax.jit(jax.vmap(self._run, (None, 0, 0, 0, 0, 0)))

    def padded(self, variable: Variable, array: NDArray) -> NDArray:
        """JAX compiles for each shape, so an array is padded to a round one where its only reader knows how."""
        node, *others = self.readers[variable]
        if others or not isinstance(node.op, KernelOp):
            return array
        return node.op.padded_input(node.inputs.index(variable), array)

    def _call(self, name: str, data: Sequence[Array], first: Array, second: Array) -> Array:
        return jnp.concatenate([jnp.ravel(x) for x in self.functions[name](first, second, *data)], dtype=float)

    def cache(self, data: Sequence[Array], coordinates: Array) -> Array:
        return jax.vmap(partial(self._call, "single", data), (0, None))(coordinates, jnp.ones(POWERS))

    def _place(
        self, data: Sequence[Array], tuned: _Tuned, coordinates: Array, cache: Array, standing: Array, is_still: Array
    ) -> _Place:
        log_density = cache[:, WEIGHTED]
        gradient = cache[:, MARKS + self.width :]
        boxes = cache[:, BOX:MARKS]
        if "pair" in self.functions:
            near = _meet(boxes, standing[:, BOX:MARKS]) & is_still
            is_real, neighbours = jax.lax.top_k(near.astype(jnp.float32), min(_MOST_NEIGHBOURS, len(near)))
            marks, theirs = (rows[:, MARKS : MARKS + self.width] for rows in (cache, standing))
            terms = jax.vmap(jax.vmap(partial(self._call, "pair", data), (None, 0)))(marks, theirs[neighbours])
            terms = jnp.where(is_real[..., None] > 0, terms, 0).sum(axis=1)
            log_density += jnp.where(near.sum(axis=1) > _MOST_NEIGHBOURS, jnp.nan, terms[:, VALUE])
            gradient += jax.vmap(partial(self._call, "coordinate_gradient", data))(coordinates, terms[:, GRADIENT:])
        step = tuned.step
        precision = jax.vmap(partial(jnp.interp, coordinates[:, tuned.feature], tuned.knots), 1, 1)(tuned.precision)
        mean = coordinates[:, : self.continuous] + step * gradient / precision
        return _Place(coordinates, boxes, log_density, mean, jnp.sqrt(step * (2 - step) / precision))

    def sweep(
        self, data: Sequence[Array], tuned: _Tuned, is_present: Array, state: _State, key: Array
    ) -> tuple[_State, Array]:
        coordinates, cache = state
        for_picks, for_share, for_jitter, for_noise, for_acceptance = jax.random.split(key, 5)
        count = len(is_present)
        is_picked = is_present & (
            jax.random.uniform(for_picks, (count,)) < jax.random.choice(for_share, jnp.array(_PICKED_SHARES))
        )
        # Jittered, so that objects unlike the rest move too.
        tuned = tuned._replace(
            step=tuned.step * jnp.minimum(5 * jax.random.uniform(for_jitter, (count, 1)), 1) ** 3 + 1e-12
        )
        old = self._place(data, tuned, coordinates, cache, cache, is_present & ~is_picked)
        drawn = old.mean + old.deviation * jax.random.normal(for_noise, old.mean.shape)
        proposed = coordinates.at[:, : self.continuous].set(
            jnp.where(jnp.isfinite(drawn), drawn, coordinates[:, : self.continuous])
        )
        new_cache = self.cache(data, proposed)
        new = self._place(data, tuned, proposed, new_cache, cache, is_present & ~is_picked)

        def log_proposal(origin: _Place, end: _Place) -> Array:
            reached = end.coordinates[:, : self.continuous]
            return jax.scipy.stats.norm.logpdf(reached, origin.mean, origin.deviation).sum(axis=1)

        log_ratio = new.log_density - old.log_density + log_proposal(new, old) - log_proposal(old, new)
        is_accepted = is_picked & (-jax.random.exponential(for_acceptance, (count,)) < log_ratio)
        if "pair" in self.functions:
            hulls = jnp.where(
                jnp.arange(MARKS - BOX) % 2, jnp.fmax(old.boxes, new.boxes), jnp.fmin(old.boxes, new.boxes)
            )
            is_accepted &= (_meet(hulls, hulls) & is_picked).sum(axis=1) == 1
        kept = jax.tree.map(
            lambda after, before: jnp.where(is_accepted[:, None], after, before), (proposed, new_cache), state
        )
        return kept, is_accepted.sum()

    def _run(
        self,
        static: Sequence[Array],
        dynamic: Sequence[Array],
        tuned: _Tuned,
        coordinates: Array,
        is_present: Array,
        keys: Array,
    ) -> tuple[Array, Array, Array]:
        data = [*static, *dynamic]
        start = coordinates, self.cache(data, coordinates)
        (coordinates, cache), accepted = jax.lax.scan(partial(self.sweep, data, tuned, is_present), start, keys)
        return coordinates, cache[:, MARKS : MARKS + self.width], accepted.sum()


def _tuned(block: Block) -> _Tuned:
    moves = block.chain.moves
    metric = moves.metric
    knots = metric.first_knot + metric.knot_spacing * np.arange(len(metric.precision))
    return _Tuned(min(1.0, np.exp(moves.log_steps[LANGEVIN])), metric.feature, knots, metric.precision)


def _stacked(rows: Sequence[Sequence[ArrayLike]]) -> list[NDArray]:
    return [np.array(column) for column in zip(*rows, strict=True)]


class ObjectArray:
    """One scene in several chains, given as their blocks, whose step sizes and metrics it borrows."""

    @graph_precision()
    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = blocks
        program = blocks[0].program
        self.program = program
        if program not in _sweepers:
            _sweepers[program] = _Sweeper(program)
        self.sweeper = _sweepers[program]
        values = dict(
            zip(program.static_inputs, unpack(blocks[0].chain.target.static, program.static_inputs), strict=True)
        )
        self.static = [jnp.asarray(self.sweeper.padded(v, values[v])) for v in self.sweeper.static]

    @graph_precision()
    def diffuse(self, coordinates: NDArray, is_present: NDArray, sweeps: int) -> tuple[NDArray, NDArray, NDArray]:
        """For (chains, slots, coordinates): the new coordinates, their marks, and each chain's accepted moves."""
        seeds = np.array([block.rng.integers(2**62) for block in self.blocks])
        keys = jax.vmap(lambda seed: jax.random.split(jax.random.key(seed), sweeps))(seeds)
        dynamic = _stacked([unpack(block.chain.target.dynamic, self.program.dynamic_inputs) for block in self.blocks])
        tuned = _Tuned(*_stacked([_tuned(block) for block in self.blocks]))
        return jax.device_get(self.sweeper.run_chains(self.static, dynamic, tuned, coordinates, is_present, keys))

    def advance(self, sweeps: int) -> None:
        slots = np.arange(self.program.capacity)
        rows = []
        for block in self.blocks:
            block.evaluate()
            scene = block.chain.scene
            rows.append((scene.coordinates[scene.order[slots % max(1, scene.count)]], slots < scene.count))
        coordinates, is_present = _stacked(rows)
        _, marks, _ = self.diffuse(coordinates, is_present, sweeps)
        for block, of_chain in zip(self.blocks, marks, strict=True):
            block.put(of_chain[: block.chain.scene.count])
