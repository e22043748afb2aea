"""Detecting, following and recognising targets from array snapshots."""
