"""Fitting a `MicrographModel` to labelled images."""
