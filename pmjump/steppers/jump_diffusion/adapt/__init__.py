"""What a chain learns while it tunes."""
