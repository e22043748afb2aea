"""Scenes: a variable number of objects, their prior, sums over them, and the interface of templates."""

from pmjump.distributions.scene import results as results  # Importing it makes PyMC leave out empty slots.
from pmjump.distributions.scene.births import Births
from pmjump.distributions.scene.interpreted import InterpretedFunction
from pmjump.distributions.scene.jumps import Jump, Jumped, SplitMerge
from pmjump.distributions.scene.layout import Marked
from pmjump.distributions.scene.mark_distribution import MarkDistribution
from pmjump.distributions.scene.mark_prior import MarkPrior, MarkPriors
from pmjump.distributions.scene.region import Region
from pmjump.distributions.scene.scene import SceneVariable
from pmjump.distributions.scene.sequences import redrawn

__all__ = [
    "Births",
    "InterpretedFunction",
    "Jump",
    "Jumped",
    "MarkDistribution",
    "MarkPrior",
    "MarkPriors",
    "Marked",
    "Region",
    "SceneVariable",
    "SplitMerge",
    "redrawn",
]
