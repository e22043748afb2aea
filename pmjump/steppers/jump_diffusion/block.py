"""One scene, or one block of ordinary variables, in one chain: the memory that the loop works on."""

import ctypes
import weakref
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pmjump.distributions.scene.capacity import SceneFullError
from pmjump.distributions.scene.layout import HEADER_SIZE
from pmjump.steppers.jump_diffusion.compile.program import PointLayout, Program
from pmjump.steppers.jump_diffusion.loop import state
from pmjump.steppers.jump_diffusion.loop.calls import call_on_rows
from pmjump.steppers.jump_diffusion.loop.run import visit
from pmjump.steppers.jump_diffusion.loop.state import Chain, Field, Gaussian, Grid, Log
from pmjump.steppers.jump_diffusion.settings import Settings, largest_group

_Service = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
_POOL_ROWS = 2048
# A pool that follows other variables is thrown away at each draw.
_SHORT_POOL_ROWS = 64
_LOGGED_VALUES = 300_000
_LOGGED_ROWS = 20_000
_CHAIN_PIECES = (
    "prepare",
    "unconstrain",
    "single",
    "pull",
    "pair",
    "whole",
    "whole_gradient",
    "guide",
    "divide",
    "unite",
    "seam",
)


def _grid(ids: int) -> Grid:
    return Grid(
        boxes=np.zeros((ids, 4)),
        cells=np.zeros((ids, 2)),
        heads=np.zeros(2 << ids.bit_length()),
        following=np.zeros(ids),
        found=np.zeros(ids),
        cell_size=np.ones(2),
        reach=np.zeros(2),
    )


def _log(columns: int) -> Log:
    return Log(rows=np.zeros((min(_LOGGED_ROWS, max(200, _LOGGED_VALUES // columns)), columns)))


def _field(addresses: dict[str, int], shape: list[Any], ids: int, unknowns: int) -> Field:
    if not shape:
        return Field()
    size = int(np.prod(shape))
    if size == 0:
        raise ValueError("A scene is summed over no points at all. Check the coordinates and the data.")
    return Field(
        term=addresses["term"],
        likelihood=addresses["likelihood"],
        columns=int(shape[-1]),
        total=np.zeros(size),
        log_likelihood=np.zeros(size),
        patches=np.zeros(1024),
        patch_start=np.zeros(ids),
        patch_room=np.zeros(ids),
        grid=_grid(ids),
        region=np.zeros(4),
        trial=np.zeros(size),
        response=np.zeros(3 * size),
        design=np.zeros(1024),
        gradient=np.zeros(unknowns),
        curvature=np.zeros((unknowns, unknowns)),
        likeness=np.zeros(ids),
    )


class Block:
    def __init__(
        self,
        program: Program,
        settings: Settings,
        layout: PointLayout,
        point: NDArray,
        rng: np.random.Generator,
        data: dict[str, Any] | None = None,
    ) -> None:
        """`data` are those of the same block in another chain, if they are worked out already."""
        self.program = program
        self.layout = layout
        self.point = point
        self.rng = rng
        self.data = data or program.evaluate(self.values())
        self.capacity = program.prior.capacity if program.prior else 1
        size = program.prior.shape[0] if program.prior else program.width
        self.value = point[program.offset : program.offset + size]
        self._error: BaseException | None = None
        # Weakly, or a chain's large arrays would outlive it until the next collection of garbage.
        self._service = _Service(partial(Block._serve, weakref.proxy(self)))
        self.chain = self._allocate(settings)
        self._add_pools()

    def _allocate(self, settings: Settings) -> Chain:
        program = self.program
        addresses = self.program.addresses
        ids = self.capacity + state.SPARE_IDS
        group = state.LARGEST_GROUP + 1
        unknowns = group * program.free
        kinds = state.CUSTOM + len(program.directions)
        dense = unknowns if "term" in addresses else 0
        chart = program.chart
        steps = state.FIRST_NUDGE_STEP + program.free
        continuous = [c for c in chart.layout.columns if not c.discrete] if chart else []
        return Chain(
            rng=self.rng,
            service=ctypes.cast(self._service, ctypes.c_void_p).value,
            **{name: addresses.get(name, 0) for name in _CHAIN_PIECES},
            static=self.data["static"],
            dynamic=self.data["dynamic"].copy(),
            constant_at=program.constant_at,
            point=self.point,
            offset=program.offset,
            is_scene=program.prior is not None,
            capacity=self.capacity,
            width=program.width,
            dimension=program.dimension,
            free=program.free,
            periodic=chart.periodic if chart else [],
            additive=np.isin(np.arange(program.dimension), chart.positive if chart else []),
            centre=np.zeros(program.dimension),
            spread=np.ones(program.dimension),
            watched=[entry for c in continuous for entry in range(c.start, c.stop)[:2]][: (HEADER_SIZE - 2) // 3],
            order=np.zeros(ids),
            place=np.zeros(ids),
            coordinates=np.zeros((ids, program.dimension)),
            facts=np.zeros((ids, state.MARKS + program.width + program.free)),
            grid=_grid(ids),
            field=_field(addresses, self.data["field_shape"], ids, dense),
            weights=np.ones(3),
            **{name: np.zeros(group) for name in ("lifted", "added", "scored", "trial_ids", "partners")},
            gradient=np.zeros(unknowns),
            mark_gradient=np.zeros((group, program.width)),
            objects=np.zeros((ids, program.width)),
            output=np.zeros(1 + ids * max(program.width, program.dimension)),
            **{name: np.zeros(group * program.dimension) for name in ("displacement", "whitened", "extent")},
            **{
                name: Gaussian(
                    factor=np.zeros((dense, dense)),
                    **{v: np.zeros(unknowns) for v in ("newton", "diagonal", "mean")},
                )
                for name in ("forward", "reverse")
            },
            **{name: np.zeros(steps) for name in ("log_steps", "step_targets", "step_updates")},
            adjusted=settings.diffusion != "unadjusted",
            largest_group=largest_group(program),
            tries=settings.tries,
            refinements=settings.refine if program.has_gradient else 0,
            custom=np.reshape(
                [
                    (addresses[f"jump {i}"], there.takes, back.takes)
                    for i, (there, back) in enumerate(program.directions)
                ],
                (-1, 3),
            ),
            standing=_log(program.dimension + program.free),
            born=_log(program.dimension),
            split_off=_log(program.dimension),
            **{name: np.zeros(kinds) for name in ("proposed", "accepted", "log_bias")},
        )

    def _add_pools(self) -> None:
        program = self.program
        follows = program.prior_follows_point
        pools = [(program.width, _SHORT_POOL_ROWS if follows else _POOL_ROWS, follows)] * 2 if program.prior else []
        pools += [(max(1, there.layout.width), _POOL_ROWS, False) for there, _ in program.directions]
        starts = np.cumsum([0] + [width * rows for width, rows, _ in pools])
        table = [(start, width, rows, rows, stale) for start, (width, rows, stale) in zip(starts, pools, strict=False)]
        self.chain.pool = np.zeros(starts[-1])
        self.chain.pools = np.array(table).reshape(-1, 5)

    def values(self) -> list[NDArray]:
        """The model's value variables as they stand."""
        layout = self.layout
        return [
            self.point[layout.slices[v.name]].reshape(layout.shapes[v.name]).astype(v.dtype) for v in layout.variables
        ]

    def draw_rows(self, size: int, given: dict[str, NDArray] | None = None) -> NDArray:
        """Objects from the prior, given the other variables as they stand."""
        assert self.program.prior is not None
        marks = self.program.prior.marks
        return marks.layout.join(marks.draw(self.rng, size, self.program.mark_parameters(self.values()), given))

    def draw_coordinates(self, size: int) -> NDArray:
        rows = self.draw_rows(size)
        coordinates = np.empty((size, self.program.dimension))
        call_on_rows(self.chain, self.chain.unconstrain, rows, rows, coordinates)
        return coordinates[np.isfinite(coordinates).all(axis=1)]

    def interactions(self, firsts: NDArray, seconds: NDArray) -> NDArray:
        """The pair terms between corresponding rows of marks."""
        results = np.empty((len(firsts), 1 + self.program.width))
        call_on_rows(self.chain, self.chain.pair, np.ascontiguousarray(firsts), np.ascontiguousarray(seconds), results)
        return results[:, 0]

    def put(self, rows: NDArray) -> None:
        assert self.program.prior is not None
        self.value[:] = self.program.prior.layout.pack(rows, self.capacity)

    def count_probabilities(self) -> NDArray:
        start = self.program.constant_at + 1
        table = np.nan_to_num(self.chain.dynamic[start : start + self.capacity + 1], nan=-np.inf, neginf=-np.inf)
        weights = np.exp(table - table.max())
        return weights / weights.sum()

    def _refill(self, pool: int) -> None:
        start, width, size = self.chain.pools[pool, :3]
        births = self.program.births
        if pool == state.PRIOR_POOL:
            rows = self.draw_rows(size)
        elif pool == state.GUIDE_POOL:
            assert births is not None
            rows = self.draw_rows(size, births.draw(self.rng, size, self.data["proposal 0"]))
        else:
            index = pool - state.FIRST_CUSTOM_POOL
            there = self.program.directions[index][0]
            draws = there.auxiliary.draw(self.rng, size, self.data[f"proposal {index + (births is not None)}"])
            rows = there.layout.join(draws) if draws else np.zeros(size)
        self.chain.pool[start : start + width * size] = rows.ravel()

    def _serve(self, request: int, amount: int) -> int:
        chain = self.chain
        field = self.chain.field
        try:
            if request == state.REFILL:
                self._refill(amount)
            elif request == state.GROW_DYNAMIC:
                chain.dynamic = np.zeros(amount)
            elif request == state.GROW_PATCHES:
                field.patches = np.concatenate([field.patches, np.zeros(len(field.patches) + amount)])
            else:
                field.design = np.zeros(2 * amount)
        except BaseException as error:
            # An exception cannot cross compiled code; `visit` raises it on the other side.
            self._error = error
            return 0
        return 1

    def visit(self, moves: int) -> None:
        """Read the value from the point, make `moves` moves, and write it back."""
        status = visit(self.chain, moves)
        if status == state.FINISHED:
            return
        name = self.program.name
        if status == state.FULL:
            raise SceneFullError(
                f"Scene {name!r} needs more than its {self.capacity} slots, and its count prior allows more. "
                "Pass a larger max_count to pj.Scene."
            )
        if status == state.OUTSIDE_PRIOR:
            raise ValueError(
                f"The value of {name!r} is outside its prior, or its summed function is not finite there. "
                "Check its initial value, that the data in that function hold no NaN, and that it is finite wherever "
                "the marks' priors allow."
            )
        error = self._error
        self._error = None
        raise error or RuntimeError(
            f"The log density raised an error while {name!r} moved; it is printed above. If it picks objects by "
            "position, the count prior must rule out scenes with too few, such as the empty one."
        )
