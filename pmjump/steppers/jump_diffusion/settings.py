"""The options of the step methods, and the mix of moves that follows from them."""

from dataclasses import dataclass, fields
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from pmjump.distributions.scene.jumps import LARGEST_GROUP
from pmjump.steppers.jump_diffusion.compile.coordinates import SMALL_DIMENSION
from pmjump.steppers.jump_diffusion.compile.program import Program
from pmjump.steppers.jump_diffusion.loop.codes import (
    BIRTH,
    CUSTOM,
    DEATH,
    GROUP_LANGEVIN,
    LANGEVIN,
    MERGE,
    NUDGE,
    RELOCATE,
    RESCALE,
    RETYPE,
    SPLIT,
    WALK,
)

type Diffusion = Literal["langevin", "unadjusted", "random_walk"]

# Beyond this, a partition of the marks' space, or a blind split, no longer finds anything.
LOW_DIMENSION = 8


@dataclass(frozen=True, kw_only=True)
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
    rungs: int | None = None
    collapse: bool = True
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
            (self.rungs is None or self.rungs >= 1, "rungs must be at least 1."),
            (
                (self.temperature is None and self.rungs in (None, 1)) or self.diffusion != "unadjusted",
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

    @property
    def collapses(self) -> bool:
        """An option that asks for a certain kind of move is taken at its word."""
        asked = {"diffusion", "step_size", "tries", "refine", "jump_rate"} & self.chosen().keys()
        return self.collapse and not asked and self.births == "learned"

    def chosen(self) -> dict[str, str | float]:
        """The options that are not at their defaults."""
        return {one.name: getattr(self, one.name) for one in fields(self) if getattr(self, one.name) != one.default}


def largest_group(program: Program) -> int:
    """How many overlapping objects may move at once."""
    if "term" not in program.functions or not program.has_gradient:
        return 1
    return min(LARGEST_GROUP, max(2, SMALL_DIMENSION // program.continuous))


def _diffusion_odds(program: Program, settings: Settings) -> dict[int, float]:
    if largest_group(program) > 1:
        return {LANGEVIN: 1.7, GROUP_LANGEVIN: 0.6}
    if not program.has_gradient:
        return {WALK: 2, NUDGE: 1} if program.continuous else {}
    if program.dimension > LOW_DIMENSION:
        return {LANGEVIN: 6}
    # Gradients do not see a step in the density, as at a change point.
    may_have_steps = settings.diffusion == "langevin" and not {"whole", "pair"}.isdisjoint(program.functions)
    return {LANGEVIN: 1, NUDGE: 1} if may_have_steps else {LANGEVIN: 3}


def has_dense_metric(program: Program) -> bool:
    """Whether it is a few ordinary variables, whose correlations are learned."""
    return not program.is_scene and program.has_gradient and program.dimension <= SMALL_DIMENSION


def learns_births(program: Program, settings: Settings) -> bool:
    return settings.births == "learned" and program.dimension <= LOW_DIMENSION


def _cell_odds(is_nearest: bool, settings: Settings) -> dict[int, float]:
    """A walk moves a run of places, a relocation redraws a window, and a split is the birth of a pair."""
    odds = {NUDGE: 2, BIRTH: 2.5, DEATH: 2.5} | ({WALK: 3.0} if is_nearest else {RELOCATE: 0.15})
    return odds | dict.fromkeys((SPLIT, MERGE) if settings.split_merge else (), 0.5 if is_nearest else 1.5)


def _jump_odds(program: Program, settings: Settings) -> dict[int, float]:
    odds = {CUSTOM + direction: 1.0 for direction in range(len(program.proposals.directions))}
    if program.dimension > program.continuous + bool(program.batch):
        odds[RETYPE] = 1
    if settings.births != "none":
        odds |= {BIRTH: 2, DEATH: 2}
    if learns_births(program, settings):
        odds[RELOCATE] = (
            0.2 if program.signal.window_axes or program.pair_window_axes else 0.5 if program.continuous else 3
        )
    if program.signal.is_joined and program.coordinates and program.coordinates.logarithms:
        odds[RESCALE] = 0.05 * program.continuous
    can_split = program.dimension <= LOW_DIMENSION or largest_group(program) > 1 or "divide" in program.functions
    if settings.split_merge and program.continuous and can_split:
        odds |= {SPLIT: 1, MERGE: 1}
    return odds


def move_odds(program: Program, settings: Settings) -> NDArray:
    """How often each move is made at first. The odds were chosen by hand, and a jump's equal its reverse's."""
    if program.cells:
        chosen = _cell_odds(program.cells.is_nearest, settings)
    else:
        chosen = _diffusion_odds(program, settings) | (_jump_odds(program, settings) if program.is_scene else {})
    odds = np.zeros(CUSTOM + len(program.proposals.directions))
    odds[list(chosen)] = list(chosen.values())
    return odds / odds.sum()
