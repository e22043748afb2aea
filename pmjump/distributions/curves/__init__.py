"""Closed and open curves in the plane: the paper's organelles and membranes."""
