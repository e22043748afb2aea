"""A step of one discrete mark, which is its own reverse."""

import math

from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.calls import pick
from pmjump.steppers.jump_diffusion.loop.codes import NOBODY
from pmjump.steppers.jump_diffusion.loop.density import build, coordinates_of, copy_coordinates, spare
from pmjump.steppers.jump_diffusion.loop.moves.proposing import REJECTED, add_only, remove_random, score_added
from pmjump.steppers.jump_diffusion.loop.moves.refit import HELD, add_refitted, log_refit_ratio
from pmjump.steppers.jump_diffusion.loop.state import Chain
from pmjump.steppers.jump_diffusion.loop.vectors import copy


@compiled
def _step_a_type(chain: Chain, member: int) -> None:
    """By a symmetric whole step, on the scale of the prior half of the time and otherwise on any smaller one."""
    space = chain.space
    rng = chain.rng
    axis = space.continuous + pick(chain, space.dimension - space.continuous)
    stride = rng.standard_normal() * space.spread[axis]
    if rng.random() >= 0.5:
        stride *= rng.random() ** 2
    coordinates_of(chain, member)[axis] += math.copysign(1 + abs(stride) // 1, stride)


@compiled
def retype(chain: Chain) -> float:
    """Half of the time, the continuous marks are refitted, where that is possible."""
    old = remove_random(chain)
    retyped = spare(chain, HELD)
    copy_coordinates(chain, retyped, old)
    _step_a_type(chain, retyped)
    if not build(chain, retyped):
        return REJECTED
    if chain.moves.largest_group == 1 or chain.rng.random() < 0.5:
        add_only(chain, retyped)
        return score_added(chain)
    start = at(chain.scratch.retyped, 0)
    start[0] = retyped
    distance = add_refitted(chain, start, 1, NOBODY)
    if math.isnan(distance):
        return REJECTED
    # The way back starts from the new continuous marks, with the old types.
    copy_coordinates(chain, retyped, old)
    copy(coordinates_of(chain, retyped), coordinates_of(chain, chain.proposal.added[0]), chain.space.continuous)
    if not build(chain, retyped):
        return REJECTED
    return chain.proposal.gain + log_refit_ratio(chain, start, 1, NOBODY, distance)
