"""Where a chain starts."""

import numpy as np

from pmjump.distributions.scene.layout import LOG_DENSITY_ENTRY, UNCHOSEN
from pmjump.steppers.jump_diffusion.block import Block

_TRIES = 20
_DRAWS_FOR_A_SPREAD = 8
_LEAST_POWER = 1e-10


def is_unchosen(block: Block) -> bool:
    """Whether it is the initial scene, which PyMC gives to every chain alike."""
    return block.program.is_scene and block.value[LOG_DENSITY_ENTRY] == UNCHOSEN


def start_apart(block: Block) -> None:
    """Replace the scene by a draw from its prior that has any density, if one is found."""
    block.evaluate()
    given = block.value.copy()
    for _ in range(_TRIES):
        block.put(block.draw_scene())
        block.evaluate()
        if not block.chain.scene.is_impossible:
            return
    block.value[:] = given


def power_like_the_prior(block: Block, best: float = -np.inf) -> float:
    """One at which the likelihood hardly tells draws of the prior from each other, or from one with the `best`."""
    given = block.point.copy()
    found = [best]
    for _ in range(_DRAWS_FOR_A_SPREAD):
        start_apart(block)
        found.append(-np.inf if block.chain.scene.is_impossible else block.chain.scene.log_likelihood)
    block.point[:] = given
    finite = [value for value in found if np.isfinite(value)] or [0.0]
    return max(_LEAST_POWER, 1 / max(1.0, max(finite) - float(np.median(finite))))
