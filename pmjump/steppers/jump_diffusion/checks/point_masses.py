"""Refusing a continuous mark whose prior puts mass on single values, which no diffusion or birth density reaches."""

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.logprob.transforms import SimplexTransform

from pmjump.distributions.scene.atoms import MassAtEnds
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
    transforms = block.program.coordinates.transforms if block.program.coordinates else {}
    for column in block.program.prior.layout.columns:
        if column.discrete or isinstance(transforms.get(column.name), MassAtEnds):
            continue
        if isinstance(transforms.get(column.name), SimplexTransform):
            if np.count_nonzero(column.entries(rows) == 0) > _REPEATS:
                raise ValueError(
                    f"Mark {column.name!r} has such small concentrations that its shares often round to 0. "
                    "Keep them at about 0.01 or more."
                )
            continue
        for entry in range(column.start, column.stop):
            # An entry of a vector may be fixed by construction, as a correlation matrix's diagonal is.
            if not is_repeated[:, entry].any() or (column.shape and is_repeated[:, entry].all()):
                continue
            value = ordered[is_repeated[:, entry].argmax(), entry]
            if _has_density(block, rows[np.argmax(rows[:, entry] == value)]):
                raise ValueError(
                    f"Mark {column.name!r} is continuous, but its prior puts mass on the single value {value:g}, and "
                    "is not itself a censored or hurdle distribution. Use a discrete mark to choose between that value "
                    "and a continuous mark."
                )


def _has_density(block: Block, row: NDArray) -> bool:
    """Draws that only round to the end of their range repeat too, but have no finite density there."""
    assert block.program.prior is not None
    marks = block.program.prior.marks
    parameters = block.program.mark_parameters(block.point)
    density = marks.log_density(marks.layout.split(pt.constant(row)), list(map(pt.constant, parameters)))
    with np.errstate(all="ignore"):
        return bool(np.isfinite(InterpretedFunction([], [density])(None)[0]))
