"""One object leaves, and another is born in its stead: the way between separated modes, such as aliases."""

from pmjump.ops._numba.jit import compiled
from pmjump.steppers.jump_diffusion.loop.density import coordinates_of
from pmjump.steppers.jump_diffusion.loop.moves.proposing import (
    add_nothing,
    add_spare,
    build_and_score_added,
    remove_random,
)
from pmjump.steppers.jump_diffusion.loop.partition import draw_from_partition, log_partition_density
from pmjump.steppers.jump_diffusion.loop.state import Chain


@compiled
def relocate(chain: Chain) -> float:
    places = chain.moves.relocations
    old = remove_random(chain)
    add_nothing(chain)
    new = add_spare(chain)
    draw_from_partition(chain, places, coordinates_of(chain, new))
    log_forward = log_partition_density(chain, places, coordinates_of(chain, new))
    log_reverse = log_partition_density(chain, places, coordinates_of(chain, old))
    return build_and_score_added(chain) + log_reverse - log_forward
