"""`Scene`, imported together with its step method so that `pm.sample` knows of both."""

import pmjump.steppers.jump_diffusion.step  # noqa: F401
from pmjump.distributions.scene.scene import Scene

__all__ = ["Scene"]
