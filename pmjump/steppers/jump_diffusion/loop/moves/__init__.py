"""The loop's moves. Each proposes a change and returns its log acceptance ratio."""
