"""Closed and open curves in the plane: the paper's organelles and membranes."""

from pmjump.distributions.curves.kernels.polygons import are_simple, shifted_outwards
from pmjump.distributions.curves.kernels.regions import covered_pixels
from pmjump.distributions.curves.template import resampled_outline, trace_labels

__all__ = ["are_simple", "covered_pixels", "resampled_outline", "shifted_outwards", "trace_labels"]
