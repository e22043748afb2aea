"""Textures, and the likelihood of an image given a scene of regions."""

from pmjump.distributions.textures.log_ratios import require_image

__all__ = ["require_image"]
