"""Matejic's groups, their composition, and the sensors that read a deformed template."""
