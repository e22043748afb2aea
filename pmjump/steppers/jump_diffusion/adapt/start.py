"""Where a chain starts."""

from pmjump.distributions.scene.layout import LOG_DENSITY_ENTRY, UNCHOSEN
from pmjump.steppers.jump_diffusion.block import Block

_TRIES = 20


def start_apart(block: Block) -> None:
    """Replace the initial scene, which PyMC gives to every chain alike, by a draw of this chain's own."""
    if not block.program.is_scene or block.value[LOG_DENSITY_ENTRY] != UNCHOSEN:
        return
    block.evaluate()
    given = block.value.copy()
    probabilities = block.count_probabilities()
    for _ in range(_TRIES):
        block.put(block.draw_rows(int(block.rng.choice(len(probabilities), p=probabilities))))
        block.evaluate()
        if not block.chain.scene.is_impossible:
            return
    block.value[:] = given
