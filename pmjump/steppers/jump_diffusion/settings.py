"""The options of the step methods, and the mix of moves that follows from them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from pmjump.steppers.jump_diffusion.compile.coordinates import SMALL_DIMENSION
from pmjump.steppers.jump_diffusion.compile.program import Program
from pmjump.steppers.jump_diffusion.loop import state as move

type Diffusion = Literal["langevin", "unadjusted", "random_walk"]

# Beyond this, a partition of the marks' space, or a blind split, no longer finds anything.
LOW_DIMENSION = 8


@dataclass(frozen=True)
class Settings:
    diffusion: Diffusion = "langevin"
    step_size: float | None = None
    births: str = "learned"
    split_merge: bool = True
    tries: int = 1
    refine: int = 0
    moves: int | None = None
    jump_rate: float | None = None
    temperature: float | None = None
    on_device: bool = False

    def __post_init__(self) -> None:
        checks = [
            (
                self.diffusion in ("langevin", "unadjusted", "random_walk"),
                "diffusion must be 'langevin', 'unadjusted' or 'random_walk'.",
            ),
            (
                self.births in ("learned", "prior", "none"),
                "births must be 'learned', 'prior', 'none' or a pj.Births.",
            ),
            (self.step_size is None or 0 < self.step_size <= 1, "step_size must be above 0 and at most 1."),
            (self.tries >= 1 and self.refine >= 0, "tries must be at least 1, and refine at least 0."),
            (self.tries == 1 or self.refine == 0, "Choose one of tries and refine; they do not combine."),
            (self.moves is None or self.moves >= 1, "moves must be at least 1."),
            (self.jump_rate is None or self.jump_rate > 0, "jump_rate must be positive."),
            (self.temperature is None or self.temperature > 1, "temperature must be above 1."),
            (
                self.temperature is None or self.diffusion != "unadjusted",
                "Tempering needs reversible moves, and unadjusted Langevin is not one.",
            ),
            (
                self.refine == 0 or self.diffusion != "random_walk",
                "refine follows the gradient, so it needs a Langevin diffusion.",
            ),
        ]
        for passed, message in checks:
            if not passed:
                raise ValueError(message)


def largest_group(program: Program) -> int:
    """How many overlapping objects may move at once."""
    if "term" not in program.pieces or not program.has_gradient:
        return 1
    return min(move.LARGEST_GROUP, max(2, SMALL_DIMENSION // program.free))


def move_odds(program: Program, settings: Settings) -> NDArray:
    """How often each move is made. A jump and its reverse have equal odds."""
    odds = np.zeros(move.CUSTOM + len(program.directions))
    grouped = largest_group(program) > 1
    low = program.dimension <= LOW_DIMENSION
    if grouped:
        odds[[move.LANGEVIN, move.GROUP_LANGEVIN]] = 1.7, 0.6
    elif program.has_gradient:
        # Gradients do not see a step in the density, as at a change point.
        steps_possible = low and settings.diffusion == "langevin" and not {"whole", "pair"}.isdisjoint(program.pieces)
        odds[[move.LANGEVIN, move.NUDGE]] = (1, 1) if steps_possible else (3 if low else 6, 0)
    elif program.free:
        odds[[move.WALK, move.NUDGE]] = 2, 1
    if program.prior is not None:
        odds[move.RETYPE] = program.dimension > program.free
        odds[[move.BIRTH, move.DEATH]] = 2 * (settings.births != "none")
        odds[[move.SPLIT, move.MERGE]] = (
            settings.split_merge and program.free > 0 and (low or grouped or "divide" in program.pieces)
        )
        odds[move.CUSTOM :] = 1
    return odds / odds.sum()
