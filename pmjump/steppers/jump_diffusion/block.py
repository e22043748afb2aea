"""One scene, or one block of ordinary variables, in one chain: Python's side of the loop."""

import ctypes
import weakref
from collections.abc import Mapping
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln, softmax

from pmjump.distributions.scene.capacity import SceneFullError
from pmjump.steppers.jump_diffusion.compile.program import Data, Program
from pmjump.steppers.jump_diffusion.loop import codes
from pmjump.steppers.jump_diffusion.loop.calls import FIXED_SHAPE, call_on_rows
from pmjump.steppers.jump_diffusion.loop.cells.run import run_cells
from pmjump.steppers.jump_diffusion.loop.run import run_loop
from pmjump.steppers.jump_diffusion.memory import aligned_zeros, allocate
from pmjump.steppers.jump_diffusion.settings import Settings

_Service = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)


class Block:
    """`point` is the chain's vector of all variables, and `value` this block's part of it."""

    def __init__(
        self, program: Program, settings: Settings, point: NDArray, rng: np.random.Generator, data: Data | None = None
    ) -> None:
        """`data` are those of the same block in another chain, if they are worked out already."""
        self.program = program
        self.point = point
        self.value = point[program.span]
        self.rng = rng
        self.data = data or program.data(point)
        self._error: BaseException | None = None
        # Weakly, or a chain's large arrays would outlive it until the next collection of garbage.
        self._service = _Service(partial(Block._serve, weakref.proxy(self)))
        service = ctypes.cast(self._service, ctypes.c_void_p).value or 0
        self.chain = allocate(program, settings, self.data, point, rng, service)

    def run(self, moves: int) -> None:
        """Read the value from the point, make `moves` moves, and write it back."""
        chain = self.chain
        status = run_cells(chain, moves) if self.program.cells else run_loop(chain, codes.MAKE_MOVES, moves)
        if status != codes.FINISHED:
            self._raise_unless_finished(status)

    def perform(self, task: int, amount: int = 0) -> None:
        """One of the loop's other tasks."""
        self._raise_unless_finished(run_loop(self.chain, task, amount))

    def evaluate(self) -> None:
        """Bring the loop's scene and its densities up to date with the point."""
        self.run(0)

    def put(self, rows: NDArray) -> None:
        """Make the objects with these marks the scene's value."""
        assert self.program.prior is not None
        self.value[:] = self.program.prior.layout.pack(rows, self.program.capacity)

    def draw_rows(
        self, size: int, given: Mapping[str, NDArray] | None = None, rng: np.random.Generator | None = None
    ) -> NDArray:
        """The marks of objects from the prior, given the other variables as they stand."""
        assert self.program.prior is not None
        marks = self.program.prior.marks
        return marks.layout.join(marks.draw(rng or self.rng, size, self.program.mark_parameters(self.point), given))

    def coordinates_of(self, rows: NDArray) -> NDArray:
        """Of those among these objects that have finite ones."""
        excesses = np.random.default_rng(0).exponential(size=(len(rows), len(self.chain.scratch.excesses)))
        coordinates = self.call("unconstrain", rows, excesses, self.program.dimension)
        return coordinates[np.isfinite(coordinates).all(axis=1)]

    def call(
        self, function: str, firsts: NDArray, seconds: NDArray, length: int, shape: tuple[int, int] = FIXED_SHAPE
    ) -> NDArray:
        """One of the program's functions on corresponding rows. Each result is padded with zeros to `length`."""
        results = np.zeros((len(firsts), length))
        self.chain.status = codes.FINISHED
        firsts, seconds = (np.ascontiguousarray(rows, dtype=float) for rows in (firsts, seconds))
        call_on_rows(self.chain, self.program.addresses[function], firsts, seconds, shape, results)
        self._raise_unless_finished(self.chain.status)
        return results

    def log_count_weights(self) -> NDArray:
        """The prior and any terms of the count alone, for each count that there are slots for."""
        return self._count_tables().sum(axis=0)

    def count_probabilities(self) -> NDArray:
        return softmax(self.log_count_weights())

    def draw_scene(self) -> NDArray:
        """The marks of independent objects, as many as the count's prior draws and the other terms allow."""
        if (batch := self.program.batch) is None:
            of_prior, of_others = self._count_tables()
            probabilities = softmax(np.where(of_others > -np.inf, of_prior, -np.inf))
            return self.draw_rows(int(self.rng.choice(len(probabilities), p=probabilities)))
        start = self.program.constants_at + codes.COUNT_TABLES + 2 * (batch.capacity + 2)
        counts = np.arange(batch.scene_capacity + 1)
        tables = self.chain.target.dynamic[
            start + self.chain.batch.table_stride * np.arange(batch.size)[:, None] + counts
        ]
        drawn = np.argmax(tables - gammaln(counts + 1) + self.rng.gumbel(size=tables.shape), axis=1)
        scenes = np.repeat(np.arange(batch.size), drawn)[: batch.capacity]
        return self.draw_rows(len(scenes), {batch.scene_mark: scenes})

    def _count_tables(self) -> NDArray:
        tables = self.chain.target.dynamic[self.program.constants_at + codes.COUNT_TABLES :]
        length = self.program.capacity + 2
        return np.nan_to_num(tables[: 2 * length].reshape(2, length)[:, :-1], nan=-np.inf, neginf=-np.inf)

    def _draw_for(self, pool: int, size: int) -> NDArray:
        proposals = self.program.proposals
        if pool == codes.PRIOR_POOL:
            return self.draw_rows(size)
        if pool == codes.GUIDE_POOL:
            assert proposals.births is not None
            return self.draw_rows(size, proposals.births.draw(self.rng, size, self.data.guide_parameters))
        direction = pool - codes.FIRST_CUSTOM_POOL
        _, there, _ = proposals.directions[direction]
        draws = there.auxiliary.draw(self.rng, size, self.data.auxiliary_parameters[direction])
        return there.layout.join(draws) if draws else np.zeros(size)

    def _serve(self, request: int, amount: int) -> int:
        """Answer the loop; return 1 if all went well."""
        chain = self.chain
        signal = chain.signal
        try:
            if request == codes.REFILL:
                start, width, rows = chain.pools.table[amount, [codes.START, codes.WIDTH, codes.ROWS]]
                chain.pools.draws[start : start + width * rows] = self._draw_for(amount, rows).ravel()
            elif request == codes.GROW_DYNAMIC:
                chain.target.dynamic = np.zeros(amount)
            elif request == codes.GROW_PATCHES:
                grown = aligned_zeros(2 * len(signal.patches) + amount)
                grown[: len(signal.patches)] = signal.patches
                signal.patches = grown
            else:
                signal.design = aligned_zeros(2 * amount)
        except BaseException as error:
            # An exception cannot cross compiled code, and is raised on the other side.
            self._error = error
            return 0
        return 1

    def _raise_unless_finished(self, status: int) -> None:
        if status == codes.FINISHED:
            return
        name = self.program.name
        if status == codes.FULL:
            slots = f"{self.program.capacity} slots"
            slots += f", or {batch.scene_capacity} in one scene" if (batch := self.program.batch) else ""
            raise SceneFullError(
                f"Scene {name!r} needs more than its {slots}, and its count prior allows more. "
                "Pass a larger max_count to pj.Scene."
            )
        if status == codes.OUTSIDE_PRIOR:
            raise ValueError(
                f"The value of {name!r} is outside its prior, or its summed function or window is not finite there. "
                "Check its initial value, that the data hold no NaN, and that those functions are finite "
                "wherever the marks' priors allow."
            )
        error = self._error
        self._error = None
        raise error or RuntimeError(
            f"The log density raised an error while {name!r} moved; it is printed above. If it picks objects by "
            "position, the count prior must rule out scenes with too few, such as the empty one."
        )
