"""The inference engine for group cascades: a coarse-to-fine search, then Hamiltonian draws."""

from pmjump.steppers.cascade.search import Search
from pmjump.steppers.cascade.target import Point, at_any_scale, leading, resized

__all__ = ["Point", "Search", "at_any_scale", "leading", "resized"]
