"""The search for tracks from which the chains start."""
