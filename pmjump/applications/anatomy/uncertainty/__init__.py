"""Error bars about the best estimate."""
