"""Refusing a density that is NaN for the objects that the prior proposes. They would all be rejected in silence."""

from math import prod

import numpy as np
from numpy.typing import NDArray

from pmjump.steppers.jump_diffusion.block import Block
from pmjump.steppers.jump_diffusion.loop import codes

_OBJECTS = 12
_OFFSETS = (0.0, 0.5, 2.0)
# Enough to meet NaN that only a few objects see, as in one predictor's column.
_OBJECTS_IF_DATA_HOLD_NAN = 1000


def require_numbers(block: Block) -> None:
    """NaN for some objects is a rejection, as anywhere in PyMC, unless the data hold NaN and may be its cause."""
    program = block.program
    # Cells have no function of an object, and NaN in their data stops them at once.
    if not program.is_scene or program.cells:
        return
    holds_nan = block.data.holds_nan
    # With a generator of its own, so that a chain's draws do not depend on the check.
    rows = block.draw_rows(_OBJECTS_IF_DATA_HOLD_NAN if holds_nan else _OBJECTS, rng=np.random.default_rng(0))
    is_nan = _objects_give_nan(block, rows)
    is_always_nan = is_nan.size > 0 and is_nan.all()
    if is_always_nan or (
        holds_nan and (is_nan.any() or _signal_gives_nan(block) or _scenes_give_nan(block, rows).any())
    ):
        raise ValueError(
            f"The log density is NaN for objects that the prior of {program.name!r} allows, so they could never be "
            "found. Look for NaN in the data, and in what its summed functions, windows and interactions return."
        )


def _objects_give_nan(block: Block, rows: NDArray) -> NDArray:
    program = block.program
    coordinates = block.coordinates_of(rows)
    powers = np.ones((len(coordinates), codes.POWERS))
    cache = block.call("single", coordinates, powers, codes.MARKS + program.width + program.continuous)
    is_possible = np.isfinite(cache[:, codes.PRIOR])
    is_nan = np.isnan(cache[is_possible, codes.WEIGHTED])
    if "term" in program.functions:
        is_nan |= np.array([_term_is_nan(block, one) for one in coordinates[is_possible]], dtype=bool)
    if "pair" in program.functions:
        marks = cache[is_possible, codes.MARKS : codes.MARKS + program.width]
        is_nan |= np.isnan(block.call("pair", marks, np.roll(marks, 1, axis=0), 1 + program.width)[:, codes.VALUE])
    return is_nan


def _term_is_nan(block: Block, coordinates: NDArray) -> bool:
    # A layer, and at most two numbers, for the term or each linear mark.
    room = codes.BOX_SIZE + max(1, len(block.program.signal.linear_marks)) * (prod(block.data.signal_shape) + 2)
    [patch] = block.call("term", coordinates[None], coordinates[None], room)
    span = patch[: codes.BOX_SIZE]
    points = np.prod(span[1::2] - span[::2])
    return bool(np.isnan(points) or np.isnan(patch[codes.BOX_SIZE :][: int(points)]).any())


def _signal_gives_nan(block: Block) -> bool:
    """Whether some point's likelihood is NaN under the present signal and offsets of it, as with missing data."""
    if "likelihood" not in block.program.functions:
        return False
    signal = block.chain.signal
    totals = signal.total + np.array(_OFFSETS)[:, None]
    *leading, columns = block.data.signal_shape
    spans = np.tile(signal.frame, (len(totals), 1))
    responses = block.call("likelihood", totals, spans, len(signal.response), shape=(prod(leading), columns))
    return bool(np.isnan(responses[:, : len(signal.total)]).all(axis=0).any())


def _scenes_give_nan(block: Block, rows: NDArray) -> NDArray:
    """For the terms that are not local, on scenes of the likeliest count above 0."""
    if "whole" not in block.program.functions:
        return np.zeros(0, dtype=bool)
    count = 1 + int(np.argmax(block.count_probabilities()[1:]))
    scenes = rows[: len(rows) // count * count].reshape(-1, count * block.program.width)
    return np.isnan(block.call("whole", scenes, scenes, 1, shape=(count, 0))[:, codes.VALUE])
