"""The best estimate of the map."""
