"""A user's jump between uniformly chosen objects and new ones.

The k! orders of a list cancel against the chances of choosing the objects, so that the ratio is the
change in density times what the jump's piece returns: its auxiliary densities and its Jacobian.
"""

from pmjump.steppers._numba.jit import compiled
from pmjump.steppers._numba.struct import at
from pmjump.steppers.jump_diffusion.loop.calls import call_for_output, copy, pick, take_from_pool
from pmjump.steppers.jump_diffusion.loop.density import lift, spare
from pmjump.steppers.jump_diffusion.loop.moves.birth import may_have
from pmjump.steppers.jump_diffusion.loop.moves.diffusion import NO_MOVE, judge_added
from pmjump.steppers.jump_diffusion.loop.neighbours import is_lifted
from pmjump.steppers.jump_diffusion.loop.state import FIRST_CUSTOM_POOL, Chain


@compiled
def custom_jump(chain: Chain, direction: int) -> float:
    piece = chain.custom[direction, 0]
    taken = chain.custom[direction, 1]
    given = chain.custom[direction, 2]
    if taken > chain.count or not may_have(chain, chain.count - taken + given):
        return NO_MOVE
    inputs = at(chain.whitened, 0)
    lift(chain, 0)
    while chain.lifted_size < taken:
        member = chain.order[pick(chain, chain.count)]
        if not is_lifted(chain, member):
            chain.lifted[chain.lifted_size] = member
            copy(
                at(inputs, chain.lifted_size * chain.dimension),
                at(chain.coordinates, member),
                chain.dimension,
            )
            chain.lifted_size += 1
    result = call_for_output(chain, piece, inputs, take_from_pool(chain, FIRST_CUSTOM_POOL + direction))
    log_correction = result[0]
    for position in range(given):
        chain.added[position] = spare(chain, position)
        copy(
            at(chain.coordinates, chain.added[position]),
            at(result, 1 + position * chain.dimension),
            chain.dimension,
        )
    return judge_added(chain, given) + log_correction
