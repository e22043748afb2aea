"""`Grid`, imported together with the step method of its groups so that `pm.sample` knows of both."""

import pmjump.steppers.cascade.step  # noqa: F401
from pmjump.distributions.deformations.grid import Grid

__all__ = ["Grid"]
