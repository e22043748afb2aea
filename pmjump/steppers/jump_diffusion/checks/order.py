"""Refusing a model whose density depends on the order of a scene's objects, or on one that may not be there."""

import numpy as np

from pmjump.steppers.jump_diffusion.block import Block
from pmjump.steppers.jump_diffusion.loop.codes import LOOKUP, VALUE

_SCENES = 6
_PAIRS = 500


def require_symmetry(block: Block) -> None:
    """Try scenes and pairs from the prior in several orders. Sums over single objects need no test."""
    functions = block.program.functions
    # Where objects tie for the nearest, the first listed wins.
    may_see_order = "whole" in functions or block.program.signal.kind == LOOKUP
    if (may_see_order and not _ignores_order(block)) or ("pair" in functions and not _pairs_ignore_order(block)):
        raise ValueError(
            f"The model's density changes when the objects of {block.program.name!r} are listed in another "
            "order, but their order means nothing. Use .sorted where order matters, and make functions of "
            "pairs symmetric."
        )


def require_an_object_to_be_nearest(block: Block) -> None:
    if block.program.needs_an_object and block.count_probabilities()[0] > 0:
        raise ValueError(
            f"Points take the value of the nearest object of {block.program.name!r}, so its count prior must rule out "
            "the empty scene, as pm.DiscreteUniform.dist(1, 30) does."
        )


def _ignores_order(block: Block) -> bool:
    probabilities = block.count_probabilities()[2:]
    allowed = 2 + np.flatnonzero(probabilities)
    counts = [*allowed[:2], *[2 + np.argmax(probabilities)] * _SCENES] if len(allowed) else []
    for count in counts:
        rows = block.draw_rows(int(count))
        densities = []
        for ordered in (rows, np.roll(rows, 1, axis=0), rows[::-1]):
            block.put(ordered)
            block.evaluate()
            densities.append(block.chain.scene.log_density)
        if not np.allclose(densities, densities[0], rtol=1e-9, atol=1e-8):
            return False
    return True


def _pairs_ignore_order(block: Block) -> bool:
    firsts = block.draw_rows(_PAIRS)
    seconds = block.draw_rows(_PAIRS)
    length = 1 + block.program.width
    there = block.call("pair", firsts, seconds, length)[:, VALUE]
    back = block.call("pair", seconds, firsts, length)[:, VALUE]
    return np.allclose(there, back, rtol=1e-6, atol=1e-5, equal_nan=True)
