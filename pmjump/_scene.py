"""`Scene`, imported together with its step method so that `pm.sample` knows of both."""

import pmjump.steppers.step_methods  # noqa: F401
from pmjump.distributions.scene import Scene

__all__ = ["Scene"]
