"""Textures, and the likelihood of an image given a scene of regions."""
