"""The objects whose terms in a signal are most alike, and which must therefore move together."""

from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.boxes import list_meeting
from pmjump.steppers.jump_diffusion.loop.codes import NOBODY
from pmjump.steppers.jump_diffusion.loop.state import Chain
from pmjump.steppers.jump_diffusion.loop.terms.kinds import likeness_of
from pmjump.steppers.jump_diffusion.loop.vectors import Ids, copy, holds

# Objects whose terms are less alike than this do not move together.
_LEAST_LIKENESS = 0.02


@compiled
def most_alike(chain: Chain, focus: int, extra: Ids, extra_size: int, wanted: int) -> int:
    """Put in `scratch.partners` up to `wanted` objects most like `focus`, from those not removed and `extra`."""
    candidates = at(chain.scratch.neighbours, 0)
    likeness = at(chain.scratch.likeness, 0)
    count = list_meeting(chain, chain.signal.spans, focus)
    copy(at(candidates, count), extra, extra_size)
    count += extra_size
    for position in range(count):
        other = candidates[position]
        likeness[position] = 0.0 if other == focus else likeness_of(chain, focus, other)
    for size in range(wanted):
        best = NOBODY
        best_likeness = _LEAST_LIKENESS
        for position in range(count):
            if likeness[position] > best_likeness:
                best = position
                best_likeness = likeness[position]
        if best == NOBODY:
            return size
        chain.scratch.partners[size] = candidates[best]
        likeness[best] = 0.0
    return wanted


@compiled
def still_partners(chain: Chain, focus: int, members: Ids, size: int, wanted: int) -> bool:
    """Whether `most_alike` picks `members` in the proposed scene, as the reverse move needs it to."""
    if most_alike(chain, focus, members, size, wanted) != size:
        return False
    for position in range(size):  # noqa: SIM110
        if not holds(at(chain.scratch.partners, 0), size, members[position]):
            return False
    return True
