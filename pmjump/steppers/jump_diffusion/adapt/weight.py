"""Finding the mark that is a mixture's weight."""

import numpy as np

from pmjump.steppers.jump_diffusion.block import Block
from pmjump.steppers.jump_diffusion.loop.codes import BOX_SIZE, NOBODY

_OBJECTS = 4


def weight_coordinate(block: Block) -> int:
    """The logarithm that doubles whatever it changes of an object's terms when it doubles, or NOBODY."""
    program = block.program
    if not (program.signal.is_joined and program.has_gradient and program.coordinates):
        return NOBODY
    objects = block.coordinates_of(block.draw_rows(_OBJECTS, rng=np.random.default_rng(0)))
    length = BOX_SIZE + len(block.chain.signal.total)
    terms = block.call("term", objects, objects, length)
    for axis in program.coordinates.logarithms:
        shifted = objects + np.log(2) * np.eye(program.dimension)[axis]
        doubled = block.call("term", shifted, shifted, length)
        is_changed = doubled != terms
        if is_changed.any() and np.allclose(doubled[is_changed], 2 * terms[is_changed], atol=1e-300):
            return axis
    return NOBODY
