"""A loop of its own for cells on a line, whose levels are integrated out, so that a move costs a few operations."""
