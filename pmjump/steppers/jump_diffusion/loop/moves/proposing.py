"""What all moves share.

A move removes objects, builds those that it would add under spare ids, leaves the change in density in
`proposal.gain`, and returns its log acceptance ratio. The loop does the rest.
"""

import math

from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.calls import random_member
from pmjump.steppers.jump_diffusion.loop.density import (
    build,
    build_displaced,
    coordinates_of,
    remove_only,
    score,
    score_unchanged,
    spare,
)
from pmjump.steppers.jump_diffusion.loop.state import Chain, History
from pmjump.steppers.jump_diffusion.loop.vectors import Floats, Ids, copy

# In place of a log ratio: the move does not apply to this scene, and is not counted.
NO_MOVE = math.inf
REJECTED = -math.inf


@compiled
def remove_random(chain: Chain) -> int:
    member = random_member(chain)
    remove_only(chain, member)
    return member


@compiled
def add_nothing(chain: Chain) -> None:
    chain.proposal.added_size = 0


@compiled
def add_also(chain: Chain, member: int) -> None:
    proposal = chain.proposal
    proposal.added[proposal.added_size] = member
    proposal.added_size += 1


@compiled
def add_only(chain: Chain, member: int) -> None:
    add_nothing(chain)
    add_also(chain, member)


@compiled
def add_spare(chain: Chain) -> int:
    """Add the next of the first spare ids, whose coordinates the move then sets."""
    member = spare(chain, chain.proposal.added_size)
    add_also(chain, member)
    return member


@compiled
def add_displaced(chain: Chain, origins: Ids, size: int) -> bool:
    """Add just copies of `origins`, moved by the proposal's displacement; return whether they have any density."""
    add_nothing(chain)
    for position in range(size):
        displacement = at(chain.proposal.displacement, position * chain.space.continuous)
        if not build_displaced(chain, add_spare(chain), origins[position], displacement):
            return False
    return True


@compiled
def score_added(chain: Chain) -> float:
    """What the added objects, which are built, gain over the removed ones."""
    proposal = chain.proposal
    unchanged = score_unchanged(chain)
    proposal.gain = score(chain, at(proposal.added, 0), proposal.added_size, 0) - unchanged
    return proposal.gain


@compiled
def build_and_score_added(chain: Chain) -> float:
    for position in range(chain.proposal.added_size):
        if not build(chain, chain.proposal.added[position]):
            return REJECTED
    return score_added(chain)


@compiled
def draft_row(chain: Chain, history: History, member: int) -> Floats:
    """Start the history's next row with an object's coordinates. It counts once `written` is raised."""
    row = at(history.rows, history.written % len(history.rows))
    copy(row, coordinates_of(chain, member), chain.space.dimension)
    return row
