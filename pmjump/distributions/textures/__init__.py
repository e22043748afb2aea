"""Textures, and the likelihood of an image given a scene of regions."""

from pmjump.distributions.textures.log_ratios import (
    CachedTexture,
    between_objects,
    require_image,
    smoothed_log_ratios,
    with_gaps,
)
from pmjump.distributions.textures.network import DEFAULT_STEPS, RIM, NetworkTraining
from pmjump.distributions.textures.tiles import Tile, even_tiles

__all__ = [
    "DEFAULT_STEPS",
    "RIM",
    "CachedTexture",
    "NetworkTraining",
    "Tile",
    "between_objects",
    "even_tiles",
    "require_image",
    "smoothed_log_ratios",
    "with_gaps",
]
