"""One positive mark of all objects is multiplied by one factor.

A mixture's likelihood ignores the total of its weights, which moves of one object change only slowly. This move is made
in place, and is undone if it is rejected.
"""

import math

from pmjump.ops._numba.jit import compiled
from pmjump.steppers.jump_diffusion.loop.calls import pick
from pmjump.steppers.jump_diffusion.loop.density import build, coordinates_of, remove_nothing
from pmjump.steppers.jump_diffusion.loop.loading import add_up
from pmjump.steppers.jump_diffusion.loop.moves.proposing import NO_MOVE, REJECTED, add_nothing
from pmjump.steppers.jump_diffusion.loop.state import Chain

# The best step of a random walk, in deviations. A weight's prior leaves its logarithm one of about 1.
_STEP = 2.4


@compiled
def _shift_all(chain: Chain, shift: float) -> bool:
    """Return whether all objects have any density."""
    is_possible = True
    for position in range(chain.scene.count):
        member = chain.scene.order[position]
        coordinates_of(chain, member)[chain.proposal.rescaled] += shift
        is_possible &= build(chain, member)
    if is_possible:
        add_up(chain)
    return is_possible


@compiled
def rescale(chain: Chain) -> float:
    proposal = chain.proposal
    proposal.rescaled = pick(chain, chain.space.continuous)
    if not chain.space.is_logarithm[proposal.rescaled]:
        return NO_MOVE
    deviation = _STEP * chain.space.spread[proposal.rescaled] / math.sqrt(chain.scene.count + 1)
    proposal.log_scale = deviation * chain.rng.standard_normal()
    before = chain.scene.weighted_density
    is_possible = _shift_all(chain, proposal.log_scale)
    remove_nothing(chain)
    add_nothing(chain)
    return chain.scene.weighted_density - before if is_possible else REJECTED


@compiled
def undo_rescaling(chain: Chain) -> None:
    _shift_all(chain, -chain.proposal.log_scale)
