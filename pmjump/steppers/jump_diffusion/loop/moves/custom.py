"""A `Jump` between chosen objects and new ones.

The k! orders of a list cancel against the chances of choosing the objects uniformly, so that the ratio is the change
in density times what the jump's function returns: its auxiliary densities and its Jacobian.
"""

from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.boxes import is_removed
from pmjump.steppers.jump_diffusion.loop.calls import random_member, result_of, take_from_pool
from pmjump.steppers.jump_diffusion.loop.codes import (
    AMONG_NEIGHBOURS,
    FIRST_CUSTOM_POOL,
    FUNCTION,
    GIVES,
    LOG_CORRECTION,
    NEW_COORDINATES,
    NOBODY,
    TAKES,
)
from pmjump.steppers.jump_diffusion.loop.counts import may_have
from pmjump.steppers.jump_diffusion.loop.density import coordinates_of, remove_also, remove_nothing
from pmjump.steppers.jump_diffusion.loop.moves.proposing import (
    NO_MOVE,
    REJECTED,
    add_nothing,
    add_spare,
    build_and_score_added,
)
from pmjump.steppers.jump_diffusion.loop.neighbours import draw_neighbour, log_choice_odds
from pmjump.steppers.jump_diffusion.loop.state import Chain
from pmjump.steppers.jump_diffusion.loop.vectors import copy


@compiled
def _remove_chosen(chain: Chain, size: int, among_neighbours: bool) -> bool:
    """Return whether there were enough to choose."""
    proposal = chain.proposal
    remove_nothing(chain)
    while proposal.removed_size < size:
        if among_neighbours and proposal.removed_size > 0:
            member = draw_neighbour(chain, proposal.removed[0])
        else:
            member = random_member(chain)
        if member == NOBODY:
            return False
        if not is_removed(chain, member):
            remove_also(chain, member)
    return True


@compiled
def custom_jump(chain: Chain, direction: int) -> float:
    proposal = chain.proposal
    dimension = chain.space.dimension
    jump = at(chain.moves.jumps, direction)
    takes = jump[TAKES]
    gives = jump[GIVES]
    among_neighbours = jump[AMONG_NEIGHBOURS] != 0
    if takes > chain.scene.count or not may_have(chain, chain.scene.count - takes + gives):
        return NO_MOVE
    if not _remove_chosen(chain, takes, among_neighbours):
        return NO_MOVE
    inputs = at(chain.scratch.jump_inputs, 0)
    for position in range(takes):
        copy(at(inputs, position * dimension), coordinates_of(chain, proposal.removed[position]), dimension)
    result = result_of(chain, jump[FUNCTION], inputs, take_from_pool(chain, FIRST_CUSTOM_POOL + direction))
    log_correction = result[LOG_CORRECTION]
    if not log_correction > REJECTED:
        return REJECTED
    add_nothing(chain)
    for position in range(gives):
        copy(coordinates_of(chain, add_spare(chain)), at(result, NEW_COORDINATES + position * dimension), dimension)
    log_target_ratio = build_and_score_added(chain)
    if log_target_ratio == REJECTED or not among_neighbours:
        return log_target_ratio + log_correction
    log_forward = log_choice_odds(chain, at(proposal.removed, 0), takes)
    log_reverse = log_choice_odds(chain, at(proposal.added, 0), gives)
    return log_target_ratio + log_correction + log_reverse - log_forward
