"""Carrying a labelled template onto a patient's image."""
