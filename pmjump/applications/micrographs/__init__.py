"""Counting and outlining objects in micrographs."""
