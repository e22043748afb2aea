"""Refusing a continuous mark whose prior puts mass on single values, which no diffusion or birth density reaches."""

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray

from pmjump.distributions.scene.interpreted import InterpretedFunction
from pmjump.steppers.jump_diffusion.block import Block

_DRAWS = 1000
_REPEATS = 4


def require_no_point_masses(block: Block) -> None:
    if block.program.prior is None:
        return
    rows = block.draw_rows(_DRAWS)
    ordered = np.sort(rows, axis=0)
    is_repeated = ordered[_REPEATS:] == ordered[:-_REPEATS]
    for column in (column for column in block.program.prior.layout.columns if not column.discrete):
        for entry in range(column.start, column.stop):
            # An entry of a vector may be fixed by construction, as a correlation matrix's diagonal is.
            if not is_repeated[:, entry].any() or (column.shape and is_repeated[:, entry].all()):
                continue
            value = ordered[is_repeated[:, entry].argmax(), entry]
            if _has_density(block, rows[np.argmax(rows[:, entry] == value)]):
                raise ValueError(
                    f"Mark {column.name!r} is continuous, but its prior puts mass on the single value {value:g}, as a "
                    "censored or hurdle distribution does. Use a discrete mark to choose between that value and a "
                    "continuous mark."
                )


def _has_density(block: Block, row: NDArray) -> bool:
    """Draws that only round to the end of their range repeat too, but have no finite density there."""
    assert block.program.prior is not None
    marks = block.program.prior.marks
    parameters = block.program.mark_parameters(block.point)
    density = marks.log_density(marks.layout.split(pt.constant(row)), list(map(pt.constant, parameters)))
    with np.errstate(all="ignore"):
        return bool(np.isfinite(InterpretedFunction([], [density])(None)[0]))
