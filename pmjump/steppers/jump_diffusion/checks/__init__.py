"""Checks that refuse a model or a move which would give wrong draws."""
