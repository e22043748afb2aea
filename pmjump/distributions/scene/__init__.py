"""Scenes: a variable number of objects, their prior, sums over them, and the interface of templates."""
