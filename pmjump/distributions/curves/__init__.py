"""Closed and open curves in the plane: the paper's organelles and membranes."""

from pmjump.distributions.curves.kernels.regions import covered_pixels

__all__ = ["covered_pixels"]
