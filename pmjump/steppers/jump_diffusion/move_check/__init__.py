"""The published statistical test of a move."""
