"""The compiled loop. It is the same for every model, and is cached on disk."""
