"""Membranes in micrographs, as scenes of ribbons."""
