"""Allocating all that the loop works on, for one program in one chain."""

from math import prod

import numpy as np
from numpy.typing import NDArray

from pmjump.distributions.scene.jumps import LARGEST_GROUP
from pmjump.distributions.scene.layout import WATCHED_MARKS
from pmjump.steppers.jump_diffusion.compile.program import Data, Program, SignalShape
from pmjump.steppers.jump_diffusion.loop import codes, state
from pmjump.steppers.jump_diffusion.loop.cells.line import LONGEST_RUN
from pmjump.steppers.jump_diffusion.loop.cells.window import GAPS
from pmjump.steppers.jump_diffusion.settings import Settings, has_dense_metric, largest_group

_POOL_ROWS = 2048
# A pool that follows other variables is thrown away at each draw.
_SHORT_POOL_ROWS = 64
_HISTORY_VALUES = 300_000
_HISTORY_ROWS = (200, 20_000)
# Of an array that grows when the loop asks.
_FIRST_SIZE = 1024
# The most objects that a move scores at once: a group, and a child that is held beside it.
_GROUP = LARGEST_GROUP + 1
_WATCHED_ENTRIES_OF_A_MARK = 2
# On a line of cells. A shift reaches from half a gap to this share of the line over the root of the capacity.
_STEPS_PER_GAP = 4
_LONGEST_SHIFT = 0.5
_LEAST_DISTANCE_RANGE = 8


def allocate(
    program: Program, settings: Settings, data: Data, point: NDArray, rng: np.random.Generator, service: int
) -> state.Chain:
    ids = program.capacity + codes.SPARE_IDS
    unknowns = _GROUP * program.continuous
    kinds = codes.CUSTOM + len(program.proposals.directions)
    is_dense = bool(data.signal_shape) or has_dense_metric(program)
    addresses = {
        name: address for name, address in program.addresses.items() if name in state.Functions.__annotations__
    }
    return state.Chain(
        rng=rng,
        service=service,
        functions=state.Functions(**addresses),
        target=state.Target(
            static=data.static,
            dynamic=data.dynamic.copy(),
            constants_at=program.constants_at,
            powers=np.ones(codes.POWERS),
        ),
        space=_space(program),
        storage=_storage(program, point),
        scene=state.Scene(
            order=np.zeros(ids),
            place=np.zeros(ids),
            coordinates=np.zeros((ids, program.dimension)),
            cache=np.zeros((ids, codes.MARKS + program.width + program.continuous)),
            windows=_box_index(ids, program.pair_window_axes),
        ),
        batch=_batch(program),
        signal=_signal(data.signal_shape, program.signal, ids, unknowns),
        collapsed=_collapsed(program, ids, unknowns),
        lookup=_lookup(data.signal_shape if program.signal.kind in (codes.LOOKUP, codes.TILED) else (0,)),
        tiles=_tiles(data.signal_shape, ids) if program.signal.kind == codes.TILED else state.Tiles(),
        cells=_cells(program, data),
        survey=state.Survey(extents=np.zeros(program.continuous)),
        proposal=state.Proposal(
            removed=np.zeros(_GROUP),
            added=np.zeros(_GROUP),
            displacement=np.zeros(unknowns),
            forward=_gaussian(unknowns, is_dense),
            reverse=_gaussian(unknowns, is_dense),
        ),
        scored=state.Scored(
            members=np.zeros(_GROUP), gradient=np.zeros(unknowns), mark_gradient=np.zeros((_GROUP, program.width))
        ),
        moves=_moves(program, settings, kinds),
        pools=_pools(program),
        adaptation=state.Adaptation(
            target_acceptance=np.zeros(codes.FIRST_NUDGE_STEP + program.continuous),
            step_updates=np.zeros(codes.FIRST_NUDGE_STEP + program.continuous),
            chosen=np.zeros(kinds),
            accepted=np.zeros(kinds),
            work=np.zeros(kinds),
            diffused=_history(program.dimension + program.continuous),
            born=_history(program.dimension),
            split_off=_history(program.dimension),
        ),
        tally=state.Tally(proposed=np.zeros(kinds), accepted=np.zeros(kinds), imbalance=np.zeros(kinds)),
        effort=state.Effort(),
        scratch=_scratch(program, ids),
    )


def aligned_zeros(size: int) -> NDArray:
    """They start on a cache line."""
    padded = np.zeros(size + codes.CACHE_LINE)
    start = -padded.ctypes.data // padded.itemsize % codes.CACHE_LINE
    return padded[start : start + size]


def _space(program: Program) -> state.Space:
    coordinates = program.coordinates
    return state.Space(
        width=program.width,
        dimension=program.dimension,
        continuous=program.continuous,
        periodic=coordinates.periodic if coordinates else [],
        is_logarithm=np.isin(np.arange(program.dimension), coordinates.logarithms if coordinates else []),
        weight=codes.NOBODY,
        centre=np.zeros(program.dimension),
        spread=np.ones(program.dimension),
    )


def _storage(program: Program, point: NDArray) -> state.Storage:
    columns = [column for column in program.prior.layout.columns if not column.discrete] if program.prior else []
    watched = [entry for column in columns for entry in range(column.start, column.stop)[:_WATCHED_ENTRIES_OF_A_MARK]]
    return state.Storage(
        point=point,
        offset=program.span.start,
        is_scene=program.is_scene,
        capacity=program.capacity,
        watched=watched[:WATCHED_MARKS],
    )


def _batch(program: Program) -> state.Batch:
    if (prior := program.batch) is None:
        return state.Batch()
    return state.Batch(
        counts=np.zeros(prior.size),
        capacity=prior.scene_capacity,
        table_stride=(prior.scene_capacity + 2) * prior.count.outputs[0].ndim,
        changes=np.zeros(prior.size),
    )


def _box_index(ids: int, axes: int) -> state.BoxIndex:
    return state.BoxIndex(
        first_axis=codes.AXES - axes,
        boxes=np.zeros((ids, codes.BOX_SIZE)),
        cells=np.zeros((ids, codes.AXES)),
        heads=np.zeros(2 << ids.bit_length()),
        following=np.zeros(ids),
        cell_size=np.ones(codes.AXES),
        reach=np.zeros(codes.AXES),
    )


def _signal(shape: tuple[int, ...], signal: SignalShape, ids: int, unknowns: int) -> state.Signal:
    if not shape:
        return state.Signal(spans=_box_index(0, 0))
    size = prod(shape)
    lengths = [1] * (codes.AXES - len(shape)) + list(shape)
    # The last patch belongs to no object.
    patches = ids + 1
    return state.Signal(
        kind=signal.kind,
        frame=[end for length in lengths for end in (0, length)],
        total=aligned_zeros(size),
        log_likelihood=aligned_zeros(size),
        patches=aligned_zeros(_FIRST_SIZE),
        patches_used=-codes.BOX_SIZE % codes.CACHE_LINE,
        patch_start=np.zeros(patches),
        patch_room=np.zeros(patches),
        has_derivatives=np.zeros(patches),
        spans=_box_index(patches, signal.window_axes),
        trial_span=np.zeros(codes.BOX_SIZE),
        trial=aligned_zeros(size),
        response=aligned_zeros(codes.RESPONSES * size),
        design=aligned_zeros(_FIRST_SIZE),
        gradient=np.zeros(unknowns),
        curvature=np.zeros((unknowns, unknowns)),
    )


def _collapsed(program: Program, ids: int, unknowns: int) -> state.Collapsed:
    signal = program.signal
    columns = 1 + len(signal.linear_variables) + ids * len(signal.linear_marks)

    def coefficients() -> state.Coefficients:
        return state.Coefficients(
            columns=np.zeros(columns), mean=np.zeros(columns), covariance=np.zeros((columns, columns))
        )

    return state.Collapsed(
        marks=signal.linear_marks,
        variables=signal.linear_variables,
        start=np.zeros(columns),
        prior_mean=np.zeros(columns),
        prior_deviation=np.zeros(columns),
        made_at=np.zeros(columns),
        twin=np.zeros(columns),
        products=np.zeros((columns, columns)),
        products_made_at=np.zeros((columns, columns), dtype=np.int64),
        held=coefficients(),
        trial=coefficients(),
        extents=np.zeros((ids if signal.linear_marks else 0, program.continuous)),
        with_held=np.zeros(columns),
        regression=np.zeros(columns),
        own_coefficients=np.zeros(len(signal.linear_marks)),
        design_with_held=np.zeros((unknowns, columns)),
    )


def _lookup(shape: tuple[int, ...]) -> state.Lookup:
    return state.Lookup(
        owner=np.zeros(shape), distance=np.zeros(shape), trial_owner=np.zeros(shape), trial_distance=np.zeros(shape)
    )


def _tiles(shape: tuple[int, ...], ids: int) -> state.Tiles:
    return state.Tiles(
        sums=np.zeros((ids, 3)), trial_sums=np.zeros((ids, 3)), changed=np.zeros(shape), touched=np.zeros(ids)
    )


def _cells(program: Program, data: Data) -> state.Cells:
    if (signal := program.signal).kind == codes.TILED:
        sums = np.zeros(codes.RUNNING_SUMS + 2 * prod(data.signal_shape))
        return state.Cells(level_mark=signal.level_mark, level_prior=signal.level_prior, sums=sums)
    shape = program.cells
    ends = data.gap_ends
    if shape is None or ends is None:
        return state.Cells()
    widths = np.diff(ends)
    steps = _STEPS_PER_GAP * len(widths)
    length = ends[-1] - ends[0]
    # Each starts a little early, so that rounding cannot lead past the right gap.
    starts = ends[0] + length * (np.arange(steps + 1) - 1e-6) / steps
    shortest = 0.5 * np.median(widths[widths > 0])
    longest = max(_LONGEST_SHIFT * length / max(1, program.capacity) ** 0.5, _LEAST_DISTANCE_RANGE * shortest)
    return state.Cells(
        is_nearest=shape.is_nearest,
        place_mark=shape.place_mark,
        level_mark=shape.level_mark,
        level_prior=shape.level_prior,
        first_level_prior=shape.first_level_prior,
        first_level_at=shape.first_level_at,
        ends=ends,
        first_gaps=np.searchsorted(ends[1:], starts),
        steps_per_unit=steps / length,
        sums=np.zeros(codes.RUNNING_SUMS + 2 * len(widths)),
        places=np.zeros(program.capacity + 1),
        edges=np.zeros(program.capacity + 2),
        evidence=np.zeros(program.capacity + 1),
        new_places=np.zeros(2 * LONGEST_RUN),
        new_edges=np.zeros(2 * LONGEST_RUN),
        changes=np.zeros(len(widths)),
        least_distance=shortest,
        log_distance_range=np.log(longest / shortest),
        forward=np.zeros(GAPS + 2),
        chances=np.zeros((GAPS + 2, GAPS + 2)),
    )


def _gaussian(unknowns: int, is_dense: bool) -> state.Gaussian:
    return state.Gaussian(
        factor=np.zeros((unknowns, unknowns) if is_dense else (0, 0)),
        newton=np.zeros(unknowns),
        diagonal=np.zeros(unknowns),
        mean=np.zeros(unknowns),
    )


def _moves(program: Program, settings: Settings, kinds: int) -> state.Moves:
    directions = program.proposals.directions
    jumps = np.zeros((len(directions), codes.JUMP_COLUMNS), dtype=np.int64)
    for index, (jump, there, back) in enumerate(directions):
        jumps[index, codes.FUNCTION] = program.addresses[f"jump {index}"]
        jumps[index, codes.TAKES] = there.takes
        jumps[index, codes.GIVES] = back.takes
        jumps[index, codes.AMONG_NEIGHBOURS] = jump.choose == "neighbours"
    split_merge = program.proposals.split_merge
    return state.Moves(
        jumps_per_sweep=settings.jump_rate if settings.jump_rate and program.is_scene else 0.0,
        ratio_errors=np.zeros(kinds),
        log_steps=np.zeros(codes.FIRST_NUDGE_STEP + program.continuous),
        is_adjusted=settings.diffusion != "unadjusted",
        largest_group=largest_group(program),
        tries=settings.tries,
        refinements=settings.refine if program.has_gradient else 0,
        cut_deviation=split_merge.cut_deviation if split_merge else 0.0,
        jumps=jumps,
    )


def _pools(program: Program) -> state.Pools:
    directions = program.proposals.directions
    table = np.zeros(
        (codes.FIRST_CUSTOM_POOL + len(directions) if program.is_scene else 0, codes.POOL_COLUMNS), dtype=np.int64
    )
    of_marks = table[: codes.FIRST_CUSTOM_POOL]
    of_marks[:, codes.WIDTH] = program.width
    of_marks[:, codes.FOLLOWS_POINT] = program.prior_follows_point
    table[codes.FIRST_CUSTOM_POOL :, codes.WIDTH] = [max(1, there.layout.width) for _, there, _ in directions]
    table[:, codes.ROWS] = np.where(table[:, codes.FOLLOWS_POINT], _SHORT_POOL_ROWS, _POOL_ROWS)
    table[:, codes.USED] = table[:, codes.ROWS]
    sizes = table[:, codes.WIDTH] * table[:, codes.ROWS]
    table[:, codes.START] = np.cumsum(sizes) - sizes
    return state.Pools(draws=np.zeros(sizes.sum()), table=table)


def _history(columns: int) -> state.History:
    return state.History(rows=np.zeros((np.clip(_HISTORY_VALUES // columns, *_HISTORY_ROWS), columns)))


def _scratch(program: Program, ids: int) -> state.Scratch:
    split_merge = program.proposals.split_merge
    cut_size = split_merge.cut_size if split_merge else 0
    return state.Scratch(
        result=np.zeros(max(cut_size, 1 + ids * max(program.width, program.dimension))),
        excesses=np.zeros(program.dimension if program.coordinates and program.coordinates.has_atoms else 0),
        all_marks=np.zeros((ids, program.width)),
        whitened=np.zeros(_GROUP * program.continuous),
        precision=np.zeros(program.continuous),
        extent=np.zeros(program.continuous),
        neighbours=np.zeros(ids),
        neighbour_weights=np.zeros(ids),
        likeness=np.zeros(ids),
        partners=np.zeros(_GROUP),
        candidate=np.zeros(1),
        refitted=np.zeros(_GROUP),
        retyped=np.zeros(1),
        shift=np.zeros(program.continuous),
        offset_scale=np.zeros(program.continuous),
        cut=np.zeros(cut_size),
        children=np.zeros((2, program.width)),
        jump_inputs=np.zeros(LARGEST_GROUP * program.dimension),
    )
