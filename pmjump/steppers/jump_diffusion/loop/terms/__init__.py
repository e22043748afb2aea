"""The ways in which the terms of many objects make one likelihood."""
