"""Whether a chain's first scene has room for all that follow."""

import numpy as np

from pmjump.distributions.scene.scene import SceneVariable
from pmjump.steppers.jump_diffusion.compile.point import Point


def require_all_slots(scene: SceneVariable, point: Point) -> None:
    """PyMC sizes a chain's storage by its first point."""
    if np.shape(point[scene.name]) != scene.prior.shape:
        raise ValueError(
            f"The initial value of {scene.name!r} does not have the scene's {scene.prior.capacity} slots. Results "
            "leave out the empty ones, so start from a draw with scene.pack(**scene.unpack(draw))."
        )
