"""Moving targets, and the arrays and cameras that record them."""

from pmjump.distributions.tracks.sensor_array import SnapshotLikelihood

__all__ = ["SnapshotLikelihood"]
